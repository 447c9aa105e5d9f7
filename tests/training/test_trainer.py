"""A live run: training in pieces, looking into it, interrupting it, and its folder."""

import json
import signal

import numpy as np
import pytest

import tfrl
from tests.helpers import STATED_UNITS, curves, live_weights, records, weights
from tests.toys import Follow
from tests.training.idle import IDLE
from tfrl.studies.results import read_results


def summary(trainer):
    return json.loads((trainer.directory / "summary.json").read_text())


@pytest.fixture
def unbroken(trainer):
    whole = trainer(save_dir=None)
    whole.learn(60)
    return live_weights(whole)


@pytest.mark.long
def test_two_trainers_take_turns_and_one_that_is_opened_again_goes_on(trainer, train, unbroken):
    first, other = trainer(), trainer(seed=1)
    for _ in range(3):
        first.learn(11)
        other.learn(7)
    first.close()
    again = trainer()
    assert again.step == again.policy.step == 33
    again.learn(27)
    assert live_weights(again) == unbroken != live_weights(other)
    again.learn()
    assert summary(again)["finished"]
    whole = train(agent="sac", run_name="whole")
    assert weights(again.directory) == weights(whole.directory)
    assert curves(again.directory) == curves(whole.directory)


def test_pieces_add_up_where_environments_step_together(trainer):
    run = trainer(agent=IDLE, num_envs=4)
    steps = []
    for piece in (1, 2, 2, 5):
        run.learn(piece)
        steps.append(run.step)
    run.close()
    run = trainer(agent=IDLE, num_envs=4)
    run.learn(2)
    assert [*steps, run.step] == [4, 4, 8, 12, 12]


def test_without_a_folder_nothing_is_written(trainer, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    run = trainer(save_dir=None, agent=IDLE)
    run.learn()
    run.log({"mine": 1})
    run.save()
    run.close()
    assert (run.directory, run.step, list(tmp_path.iterdir())) == (None, 90, [])
    assert "nothing is saved" in caplog.text
    with pytest.raises(tfrl.UsageError, match=r"Use tfrl\.Trainer"):
        tfrl.train_online("Follow-v0", save_dir=None)


def test_it_shows_its_agent_replay_and_scores(trainer):
    run = trainer(baselines="random")
    run.learn(30)
    assert run.replay.gather_all().reward.shape == (1, 29)
    output = run.agent.actor(np.float32([[0.5]]))
    assert run.policy([0.5]) == pytest.approx(np.tanh(output[0, 0]), abs=1e-6)
    scores, line = run.evaluate(), records(run.directory)[-1]
    assert scores["mean_return"] == line["eval/average returns"]
    assert scores["baselines"]["random"]["mean_return"] == line["baseline/random"]
    more = run.evaluate(episodes=5)
    assert len(more["returns"]) == len(more["baselines"]["random"]["returns"]) == 5
    assert records(run.directory)[-1] == line

    axes = run.plot()
    assert {each.get_label(): each.get_ydata()[-1] for each in axes.lines} == {
        "train/returns": records(run.directory)[0]["train/returns"],
        "eval/average returns": scores["mean_return"],
        "baseline/random": line["baseline/random"],
    }
    with pytest.raises(tfrl.UsageError, match="Did you mean train/critic_loss"):
        run.plot("train/critic loss")


def test_a_users_lines_are_in_every_file_and_survive_a_resume(trainer):
    run = trainer(agent=IDLE)
    run.log({"mine/level": 1})
    run.learn(20)
    run.log({"mine/level": np.float32(2)})
    run.log({"mine/level": 3, "mine/other": True})
    run.close()
    run = trainer(agent=IDLE)
    run.learn()
    assert curves(run.directory)[1]["mine/level"] == [(0, 1), (20, 2), (20, 3)]
    assert [line["step"] for line in records(run.directory) if "train/FPS" in line][:2] == [20, 40]
    assert read_results(run.directory)[0][0].finished
    for bad in [
        {"step": 1},
        {"eval/average returns": 1},
        {"a": "1"},
        {"a": np.nan},
        {"a": [1, 2]},
        3,
    ]:
        with pytest.raises(tfrl.UsageError):
            run.log(bad)


def test_a_finished_run_is_left_as_it_is_until_it_changes(trainer, train):
    done = train(agent=IDLE)
    files = {path: path.read_bytes() for path in done.directory.rglob("*") if path.is_file()}
    with trainer(agent=IDLE) as run:
        assert run.evaluate()["mean_return"] == done.summary["last_score"]
        run.envs.get_attr("centre")
    assert files == {path: path.read_bytes() for path in files}
    with trainer(agent=IDLE) as run:
        run.learn(15)
    assert (summary(run)["finished"], summary(run)["steps"]) == (True, 105)
    assert train(agent=IDLE).summary["steps"] == 105


def test_weights_that_are_set_by_hand_are_saved_on_leaving(trainer):
    with trainer(agent="ddpg", eager=True) as run:
        run.learn(12)
        run.save()
        run.agent.actor.set_weights([0 * each for each in run.agent.actor.get_weights()])
    assert tfrl.load_policy(run.directory)([0.7]) == run.policy([0.7]) == 0
    with pytest.raises(tfrl.UsageError, match="closed"):
        run.learn(1)


def test_weights_that_are_nan_are_not_saved_until_they_are_mended(trainer):
    with trainer(agent="ddpg", eager=True) as run:
        run.learn(3)
        finite = run.agent.actor.get_weights()
        run.agent.actor.set_weights([np.nan * each for each in finite])
        with pytest.raises(tfrl.NumericalError, match="NaN or infinite"):
            run.save()
        run.agent.actor.set_weights(finite)
        run.learn(2)
    assert summary(run)["steps"] == 5


def test_a_cell_that_is_run_again_takes_over_and_loses_nothing(trainer, caplog):
    first = trainer(agent=IDLE)
    first.learn(7)
    assert trainer(agent=IDLE).step == 7
    assert "An earlier trainer" in caplog.text


@pytest.mark.parametrize(
    "mishap", ["signal", "interrupt", "error", "in evaluation", "in a callback"]
)
@pytest.mark.long
def test_after_an_interruption_it_goes_on_to_the_same_bits(trainer, request, mishap):
    ignored = signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, ignored))
    armed = []

    def strike(*_):
        if armed and armed.pop():
            if mishap == "signal":
                return signal.raise_signal(signal.SIGINT)
            raise RuntimeError if mishap == "error" else KeyboardInterrupt
        return None

    class Struck(Follow):
        def step(self, action):
            result = super().step(action)
            if mishap == "in evaluation" or (self.steps == 25 and mishap != "in a callback"):
                strike()
            return result

    def make(**given):
        settings = {"save_dir": None, "max_episode_steps": 9, "eval_in_training_env": True}
        return trainer(Struck, "ddpg", **STATED_UNITS | settings | given)

    whole, run = make(), make(callbacks=[strike] if "callback" in mishap else [])
    whole.learn(50)
    run.learn(15)
    armed.append(True)
    with pytest.raises((KeyboardInterrupt, RuntimeError)):
        run.evaluate() if mishap == "in evaluation" else run.learn(35)
    assert run.step < 50
    run.learn(50 - run.step)
    assert live_weights(run) == live_weights(whole)


def test_an_instance_trains_evaluates_and_stays_open(trainer, train_offline):
    class Own(Follow):
        closed = False

        def close(self):
            self.closed = True

    env = Own()
    with trainer(env, "a2c", max_episode_steps=17) as run:
        run.learn(60)
    made = trainer(agent="a2c", save_dir=None)
    made.learn(60)
    assert live_weights(run) == live_weights(made)
    with train_offline(agent="bc", env_name=env, live=True, max_episode_steps=17) as offline:
        offline.learn(3)
        assert offline.evaluate()["step"] == 3
        assert int(offline.replay.num_frames()) > 100
        with pytest.raises(tfrl.UsageError, match="no environment"):
            _ = offline.envs
    assert not env.closed


def test_mistakes_are_named_and_leave_it_usable(trainer):
    run = trainer(agent=IDLE, callbacks=[lambda line: line["step"] == 20 and run.learn(1)])
    for call, message in [
        (lambda: run.learn(-1), "at least 0"),
        (lambda: run.learn(1.5), "whole number"),
        (lambda: run.evaluate(0), "at least 1"),
        (run.plot, "Nothing has been logged"),
        (lambda: run.envs.call("set_level", 1), "no method or attribute set_level"),
        (lambda: run.envs.call("reset"), "Only training"),
        (lambda: run.learn(25), "learning already"),
        (lambda: trainer(agent="ppo", num_workers=2), "one process"),
        (lambda: tfrl.Trainer("Follow-v0"), r"Trainer\.online"),
    ]:
        with pytest.raises(tfrl.UsageError, match=message):
            call()
    run.learn(5)
    assert run.step == 25


def test_leaving_saves_after_an_interrupted_evaluation_or_an_error_of_the_users(trainer):
    class Interrupting(Follow):
        armed = False

        def step(self, action):
            if self.armed:
                raise KeyboardInterrupt
            return super().step(action)

    with pytest.raises(ZeroDivisionError), trainer(Interrupting, IDLE, run_name="a") as run:
        run.log({"mine": 1 / 0})
    assert run.directory.is_dir()
    with pytest.raises(KeyboardInterrupt), trainer(Interrupting, IDLE, run_name="a") as run:
        run.learn(7)
        Interrupting.armed = True
        run.evaluate()
    assert summary(run)["steps"] == 7


@pytest.mark.parametrize("ending", [{"max_timesteps": 25}, {"stop_at_return": -100}])
def test_only_more_training_takes_a_finished_runs_results_away(trainer, train, ending):
    done = train(agent=IDLE, **ending)
    lines = records(done.directory)
    run = trainer(agent=IDLE, **ending)
    run.save()
    run.log({"mine": 1})
    run.learn(0)
    for _ in range(2):
        assert summary(run) == done.summary | {"wall_time": summary(run)["wall_time"]}
        assert records(run.directory)[:-1] == lines
        assert tfrl.load_policy(run.directory, best=True).step == done.summary["best_step"]
        run.close()


def test_callbacks_can_use_the_trainer_as_it_finishes_on_closing(trainer):
    class Noting(tfrl.Callback):
        def on_evaluation(self, trainer, metrics):
            trainer.log({"mine": trainer.envs.get_attr("centre")[0]})
            trainer.change(entropy_weight=0.5)

    with trainer(agent="a2c", max_timesteps=12, callbacks=[Noting()]) as run:
        run.learn(12)
    assert records(run.directory)[-1]["mine"] == 0
    assert (summary(run)["finished"], summary(run)["changes"]) == (True, [])
