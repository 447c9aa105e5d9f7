"""Callbacks, and curricula that resume exactly."""

import shutil

import numpy as np
import pytest

import tfrl
from tests.helpers import curves, live_weights, weights
from tests.toys import Follow
from tests.training.idle import IDLE


class Levels(Follow):
    """Its level shifts every reward."""

    level = 0

    def harder(self, by):
        self.level += by

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - self.level, *rest


class Counting(Levels):
    """It also grows harder by itself, with each episode."""

    def reset(self, **arguments):
        self.level += 0.01
        return super().reset(**arguments)

    def get_carried_state(self):
        return {"level": np.array(self.level)}

    def set_carried_state(self, state):
        self.level = float(state["level"])


class Curriculum(tfrl.Callback):
    state = {"episodes": 0, "returns": np.zeros(2)}

    def on_episode_end(self, trainer, episode):
        self.state["episodes"] += 1
        self.state["returns"] += episode.total_reward
        trainer.envs.call("harder", by=self.state["episodes"] / 100)

    def on_log(self, trainer, metrics):
        trainer.log({"mine/episodes": self.state["episodes"]})

    def on_evaluation(self, trainer, metrics):
        trainer.envs.set_attr("level", [each / 2 for each in trainer.envs.get_attr("level")])
        if trainer.step == 60:
            trainer.change(**{"tau" if trainer.replay else "entropy_weight": 0.5})


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Levels, {"agent": "ddpg", "num_envs": 2}),
        (Counting, {"agent": "a2c", "num_envs": 2}),
        pytest.param(
            Counting, {"agent": "ddpg", "eval_in_training_env": True}, marks=pytest.mark.long
        ),
        pytest.param(
            Levels, {"agent": "a2c", "num_envs": 2, "subprocess_envs": True}, marks=pytest.mark.long
        ),
    ],
)
@pytest.mark.long
def test_a_curriculum_resumes_exactly(train, tmp_path, caplog, env, settings):
    def copy_as_if_killed(record):
        if record["step"] == 80:
            shutil.copytree(tmp_path / "runs/whole", tmp_path / "runs/broken")

    first, second, settings = Curriculum(), Curriculum(), settings | {"max_episode_steps": 23}
    whole = train(env, run_name="whole", callbacks=[first, copy_as_if_killed], **settings)
    broken = train(env, run_name="broken", callbacks=[second], **settings)
    assert first.state["episodes"] == second.state["episodes"] > 2
    assert Curriculum.state["episodes"] == 0
    np.testing.assert_array_equal(first.state["returns"], second.state["returns"])
    assert weights(broken.directory) == weights(whole.directory)
    assert curves(broken.directory) == curves(whole.directory)
    assert not caplog.records


def test_an_episodes_end_is_heard_in_its_own_step_and_changes_nothing(trainer):
    class Listener(tfrl.Callback):
        def on_episode_end(self, trainer, episode):
            self.state.setdefault("ends", []).append([trainer.step, episode.length])

    listener = Listener()
    heard, plain = (
        trainer("Counter-v0", "a2c", save_dir=None, callbacks=callbacks)
        for callbacks in ([listener], [])
    )
    for run in (heard, plain):
        run.learn(10)
    assert listener.state["ends"] == [[3, 3], [6, 3], [9, 3]]
    assert live_weights(heard) == live_weights(plain)


@pytest.mark.parametrize(
    ("method", "stops"),
    [("on_episode_end", [3, 6]), ("on_log", [20, 30]), ("on_evaluation", [30, 60])],
)
def test_each_method_can_stop_learning_which_can_then_go_on(trainer, method, stops):
    stopper = type("Stopper", (tfrl.Callback,), {method: lambda *_: True})()
    run = trainer("Counter-v0", IDLE, save_dir=None, callbacks=[stopper])
    for stop in stops:
        run.learn(100)
        assert run.step == stop


def test_state_that_would_not_come_back_is_refused_and_a_missing_callbacks_is_kept(trainer, caplog):
    class Keeper(tfrl.Callback):
        def __init__(self, state):
            self.state = state

    for state, message in [({"a": {range(2): 2}}, "a range"), ({"a": [print]}, "cannot hold")]:
        with pytest.raises(tfrl.UsageError, match=message):
            trainer(agent=IDLE, callbacks=[Keeper(state)])
    for callbacks in [Keeper({"a": 1}), Keeper({"a": 2})], []:
        with trainer(agent=IDLE, callbacks=callbacks) as run:
            run.learn(5)
    assert "had a callback of the class Keeper" in caplog.text
    keepers = [Keeper({}), Keeper({})]
    trainer(agent=IDLE, callbacks=keepers)
    assert [keeper.state for keeper in keepers] == [{"a": 1}, {"a": 2}]


def test_calls_reach_only_the_training_environments_and_outlive_a_lost_episode(trainer):
    settings = {"agent": IDLE, "run_name": "mine", "num_envs": 2, "max_episode_steps": 9}
    for env in (Levels, Counting):
        with trainer(env, **settings | {"run_name": env.__name__}) as run:
            before = run.evaluate()["mean_return"]
            run.learn(6)
            run.envs.call("harder", 100)
            assert run.evaluate()["mean_return"] == pytest.approx(before, abs=1)
        again = trainer(env, **settings | {"run_name": env.__name__}, replay_open_episode=False)
        assert again.envs.get_attr("level") == pytest.approx([100, 100], abs=0.1)
    with pytest.raises(tfrl.UsageError, match="level was given a range"):
        again.envs.set_attr("level", range(2))
    assert again.envs.get_attr("level") == pytest.approx([100, 100], abs=0.1)


def test_a_resumed_run_gets_its_calls_and_its_callbacks_state_as_they_were_given(trainer):
    class Keeping(Levels):
        def keep(self, value, queue):
            self.kept = value, queue.pop()

    value, callback = {(1, 2): {3}}, tfrl.Callback()
    with trainer(Keeping, IDLE, run_name="mine", callbacks=[callback]) as run:
        run.envs.call("keep", value, queue=[4, 5])
        callback.state["seen"] = value
        run.learn(3)
    again = trainer(Keeping, IDLE, run_name="mine", callbacks=[callback := tfrl.Callback()])
    assert again.envs.get_attr("kept") == ((value, 5),)
    assert callback.state == {"seen": value}


def test_callbacks_after_one_that_raises_have_their_turn(train):
    steps = []
    callbacks = [lambda line: 0 / (line["step"] - 20), lambda line: steps.append(line["step"])]
    with pytest.raises(ZeroDivisionError):
        train(agent=IDLE, callbacks=callbacks, max_timesteps=30)
    train(agent=IDLE, callbacks=callbacks, max_timesteps=30)
    assert steps == [20, 30]
