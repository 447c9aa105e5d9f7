"""The run's folder, and resuming within one process."""

import io
import json
import multiprocessing
from functools import partial

import gymnasium
import keras
import numpy as np
import pytest

import tfrl
from tests.helpers import STATED_UNITS, curves, records, stored_rows, weights
from tests.toys import Counter, Follow
from tests.training.idle import IDLE


@pytest.fixture
def train(train):
    def train_idle(env="Follow-v0", agent=IDLE, **settings):
        return train(env, agent, **STATED_UNITS | settings)

    return train_idle


def test_the_folder_holds_what_the_docs_say(train):
    run = train(agent="algae", log_interval=30, eval_interval=6)
    assert sorted(path.name for path in run.directory.glob("[!.]*")) == [
        "checkpoints",
        "config.toml",
        "eval_returns.npy",
        "metrics.jsonl",
        "summary.json",
        "tb",
    ]
    assert len(list(run.directory.glob("checkpoints/state-*"))) == 2
    lines, scalars, returns = curves(run.directory)
    assert [line["step"] for line in lines] == list(range(6, 91, 6))
    figures = "returns,FPS,critic_loss,actor_loss,alpha_loss,actor entropy,alpha,lambda"
    assert {f"train/{name}" for name in figures.split(",")} <= records(run.directory)[-1].keys()
    assert returns == [line["eval/average returns"] for line in lines]
    assert [value for _, value in scalars["eval/average returns"]] == pytest.approx(returns)
    assert scalars["final/average returns"] == [(90, pytest.approx(np.mean(returns[-10:])))]
    assert run.summary == json.loads((run.directory / "summary.json").read_text())
    assert run.summary["average_score"] == pytest.approx(np.mean(returns[-10:]))
    assert (run.summary["steps"], run.summary["finished"]) == (90, True)
    assert run.summary["versions"]["gymnasium"] != "unknown"


@pytest.mark.long
def test_only_settings_that_affect_learning_affect_the_weights(train, tmp_path):
    learning = {"agent": "sac", "num_envs": 2, "normalize_observations": True}
    first = train(run_name="first", **learning)
    others = [
        train(run_name="often", log_interval=1, eval_interval=7, checkpoint_interval=0, **learning),
        train(run_name="processes", subprocess_envs=True, **learning),
        train(run_name="borrowing", eval_in_training_env=True, **learning),
        tfrl.train_online(config=first.directory / "config.toml", save_dir=tmp_path / "again"),
    ]
    for other in others:
        assert weights(other.directory) == weights(first.directory)
    for other in others[1:]:
        assert curves(other.directory) == curves(first.directory)


def test_a_finished_run_is_not_trained_again(train, capsys):
    first = train()
    log = (first.directory / "metrics.jsonl").read_bytes()
    assert train() == train(max_timesteps=50) == first
    assert (first.directory / "metrics.jsonl").read_bytes() == log
    assert "finished already" in capsys.readouterr().out


def test_a_callback_stops_the_run_and_the_same_call_goes_on(train):
    seen = []
    stopped = train(callbacks=[lambda record: record["step"] == 40, seen.append])
    assert seen == records(stopped.directory)
    assert (stopped.summary["steps"], tfrl.load_policy(stopped.directory).step) == (40, 40)
    assert curves(train().directory) == curves(train(run_name="whole").directory)


@pytest.mark.long
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(train, caplog, capsys):
    whole = train(agent="a2c", run_name="whole", keep_policies=True)
    broken = train(agent="a2c", run_name="broken", keep_policies=True, max_timesteps=67)
    newest = max(broken.directory.glob("checkpoints/state-*"))
    newest.write_bytes(newest.read_bytes()[:-100])
    train(agent="a2c", run_name="broken", keep_policies=True)
    assert "is damaged" in caplog.text
    assert "at step 50." in capsys.readouterr().out
    assert weights(broken.directory) == weights(whole.directory)
    assert curves(broken.directory) == curves(whole.directory)
    assert {p.name for p in broken.directory.glob("checkpoints/policy-*")} == {
        p.name for p in whole.directory.glob("checkpoints/policy-*")
    }


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"env_kwargs": {"noisy": True}}, "did not replay it the same"),
        ({"replay_open_episode": False}, "replay_open_episode is off"),
    ],
)
def test_an_episode_that_cannot_be_replayed_is_ended(train, caplog, settings, reason):
    settings = settings | {"agent": "tests.toys:Probe"}
    train(max_timesteps=2, **settings)
    run = train(max_timesteps=12, **settings)
    assert reason in caplog.text
    _, _, _, _, terminated, ended, age, _ = stored_rows(run.directory)
    assert age[:3, 0].tolist() == [0, 1, 0]
    assert (ended[1, 0], terminated[1, 0]) == (True, False)


def test_a_function_resumes_only_by_an_explicit_name(train, capsys):
    settings = {"max_episode_steps": 9, "max_timesteps": 12}
    first = train(Follow, **settings)
    assert train(Follow, **settings).directory != first.directory
    assert "Resuming" not in capsys.readouterr().out
    train(Follow, max_episode_steps=9, run_name=first.directory.name)
    assert capsys.readouterr().out.startswith("Resuming")


def test_custom_networks_are_not_taken_for_the_plain_run(train):
    def linear(inputs, outputs):
        return keras.Sequential([keras.layers.Dense(outputs)])

    own = train(agent="ddpg", eager=True, max_timesteps=1, networks={"actor": linear})
    assert train(agent="ddpg", eager=True, max_timesteps=1).directory != own.directory


def test_a_run_that_lost_its_checkpoints_keeps_its_results(train):
    run = train(max_timesteps=40)
    before = curves(run.directory)
    for path in run.directory.glob("checkpoints/state-*"):
        path.unlink()
    with pytest.raises(tfrl.RunFolderError, match="lost its checkpoints"):
        train()
    assert curves(run.directory) == before


def test_a_replay_with_other_rewards_is_noticed(train, caplog):
    settings = {"run_name": "run", "eval_interval": 0}
    train(lambda: Counter(reward=1.0), max_timesteps=5, **settings)
    train(lambda: Counter(reward=2.0), max_timesteps=12, **settings)
    assert "did not replay it the same" in caplog.text


def test_a_closed_pipe_does_not_stop_the_run(train, monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    def close_pipes(record):
        monkeypatch.setattr("sys.stdout", Closed())
        monkeypatch.setattr("sys.stderr", Closed())

    assert train(callbacks=[close_pipes]).summary["finished"]


def test_a_worker_that_dies_ends_the_run_and_the_other_workers(train):
    def kill_one(record):
        multiprocessing.active_children()[0].kill()

    with pytest.raises(tfrl.TfrlError, match="process died"):
        train(num_envs=2, subprocess_envs=True, callbacks=[kill_one])
    assert not multiprocessing.active_children()


def test_an_unfinished_run_cannot_end_before_its_step(train):
    run = train(max_timesteps=60)
    summary = run.directory / "summary.json"
    summary.write_text(json.dumps(run.summary | {"finished": False}))  # as a kill leaves it
    with pytest.raises(tfrl.RunFolderError, match="at step 60 already"):
        train(max_timesteps=30)
    assert "max_timesteps = 60" in (run.directory / "config.toml").read_text()


def test_scores_from_other_conditions_get_a_warning(train, caplog):
    for _ in range(2):
        train("Counter-v0", max_timesteps=12, eval_env_kwargs={"length": 5})
    assert "so far" not in caplog.text
    train("Counter-v0", max_timesteps=12, eval_env_kwargs={"length": 6})
    assert "so far are with eval_env_kwargs={" in caplog.text


def test_functions_of_one_name_are_told_apart_by_their_arguments_and_results(train):
    makers = partial(Counter, 4), partial(Counter, length=5), lambda: gymnasium.make("Follow-v0")
    names = [train(make, max_timesteps=1).summary["objects"]["env_name"] for make in makers]
    assert names[:2] == ["Counter(4): Counter", "Counter(length=5): Counter"]
    assert names[2].endswith("<lambda>: Follow-v0")


def test_a_run_finishes_at_the_return_asked_for_until_that_is_raised(train, capsys):
    for _ in range(2):
        assert train("Counter-v0", stop_at_return=3).summary["steps"] == 30
    assert capsys.readouterr().out.count("finished already") == 1
    assert train("Counter-v0", stop_at_return=3.5).summary["steps"] == 90


def test_a_path_in_advice_is_quoted(train, tmp_path):
    train(save_dir=tmp_path / "my runs", run_name="run", max_timesteps=1)
    with pytest.raises(tfrl.RunFolderError, match=r"--config='.*/my runs/run/config\.toml'"):
        train(save_dir=tmp_path / "my runs", run_name="run", seed=1)
