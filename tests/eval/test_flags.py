"""Flags in `info` that an environment sets only when they are true."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tfrl
from tests.helpers import records
from tfrl.eval.episodes import summarize

FORMS = {"is_success": True, "success": 1.0, "task/Success": 1, "crashed": np.True_}
FORMS |= {"scalar": np.array(True), "array": np.array([True]), "won": [1]}


class Raffle(gymnasium.Env):
    """Every fourth episode wins, and only that one has an info."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, played=0):
        self.played = played

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.played += 1
        won = self.played % 4 == 0
        info = FORMS | {"prize": np.array([8.0]), "path": np.zeros(2)} if won else {}
        return np.zeros(1, np.float32), float(won), True, False, info


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_flags_rate_is_over_all_episodes_and_a_numbers_mean_over_those_that_gave_it(mode):
    makers = [functools.partial(Raffle, played) for played in (0, 1)]
    with tfrl.Collector(SyncVectorEnv(makers, autoreset_mode=mode) if mode else Raffle) as envs:
        envs.collect(lambda seen: np.zeros(len(seen), int), episodes=8)
    found = {k[5:]: v for k, v in summarize(envs.episodes).items() if k.startswith("info/")}
    assert found == dict.fromkeys(FORMS, 0.25) | {"prize": 8}


def test_the_curves_give_the_rate_also_where_it_falls_to_zero(train):
    settings = {"log_interval": 2, "eval_interval": 2, "num_eval_envs": 1, "max_timesteps": 8}
    lines = records(train(Raffle, **settings).directory)
    for tag, returns in ("train/info/", "train/returns"), ("eval/info/", "eval/average returns"):
        rates = [line[f"{tag}is_success"] for line in lines[1:]]
        assert rates == [line[returns] for line in lines[1:]] and set(rates) == {0, 0.5}
