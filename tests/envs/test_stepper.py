"""Environments that reuse what they return, change what they get, or fail twice."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from tests.helpers import STATED_UNITS, play, running
from tests.toys import Counter
from tfrl.eval.baselines import play_baseline
from tfrl.eval.episodes import EvalConfig


class Thrifty(gymnasium.Env):
    """It has one array for each thing that it returns, and is cut after two steps."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.MultiDiscrete([2, 2])

    def __init__(self):
        self.seen, self.success = np.zeros(1, np.float32), np.zeros(1, bool)
        self.masks = np.ones(2, np.int8), np.ones(2, np.int8)

    def action_masks(self):
        return self.masks

    def reset(self, *, seed=None, options=None):
        self.seen[:], self.success[:], self.masks[0][:] = 0, False, 1
        return self.seen, {}

    def step(self, action):
        self.seen += 1
        self.success[:], self.masks[0][1] = True, 0
        action[:] = 7
        return self.seen, 0.0, False, self.seen[0] == 2, {"is_success": self.success}


@pytest.mark.parametrize("make", [Thrifty, lambda: SyncVectorEnv([Thrifty])])
def test_neither_a_reset_nor_the_environment_changes_what_a_step_gave(make):
    with running(make) as runner:
        rows = play(runner, lambda _: np.int32([[0, 1]]), 2)
    assert rows.next_observation[-1, 0].tolist() == [2, 1, 0, 1, 1]
    assert runner.observation[0].tolist() == [0, 1, 1, 1, 1]
    assert runner.episodes[0].info == {"is_success": True}
    assert runner.last_action.tolist() == rows.action[-1].tolist() == [[0, 1]]


def test_a_failure_during_the_replay_of_another_loses_nothing(trainer):
    calls = iter(range(1, 1_000))

    class Flaky(Counter):
        def step(self, action):
            if next(calls) in (10, 14):
                raise OSError("The simulator has crashed.")
            return super().step(action)

    live = trainer(lambda: Flaky(100), "tests.toys:Probe", max_episode_steps=50, **STATED_UNITS)
    for _ in range(2):
        with pytest.raises(OSError, match="crashed"):
            live.learn(20 - live.step)
    live.learn(20 - live.step)
    assert np.ravel(live.replay.gather_all().observation[..., 0]).tolist() == list(range(19))


class Unreadable(Exception):
    def __init__(self, first, second):
        super().__init__(first)


def test_an_answer_that_cannot_be_read_does_not_block_the_next():
    make = type("Odd", (Counter,), {"odd": Unreadable(1, 2)})
    with running(make, subprocesses=True) as runner:
        with pytest.raises(TypeError):
            runner.envs.attribute("odd")
        assert runner.envs.is_method("step")


def nested_rule(observation):
    return {"flow": np.array([0.5, 9.0]), "count": [1.9], "switch": True}


def test_a_rule_gives_any_nest_in_any_types():
    parts = {"flow": spaces.Box(-2, 2, (2,)), "count": spaces.Box(0, 5, (1,), np.int64)}
    env = Counter(2, action_space=spaces.Dict(parts, switch=spaces.Discrete(2)))
    with running(env) as runner:
        config = EvalConfig(eval_episodes=1)
        play_baseline(f"{__name__}:nested_rule", runner.envs, runner.pipeline, config, 0)
    assert {key: np.ravel(x).tolist() for key, x in env.actions[-1].items()} == {
        "count": [2],
        "flow": [0.5, 2],
        "switch": [1],
    }
