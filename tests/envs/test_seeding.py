"""Environments that keep statistics of their own, or that take a seed only when they are made."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

import tfrl
from tests.helpers import running
from tfrl.envs.factory import EnvConfig, make_env


def first_observation(make, seed=0, **settings):
    with running(make, 2, seed, **settings) as runner:
        return runner.observation[0]


def single():
    return gymnasium.make("CartPole-v1")


def vector(mode="sync", *inner):
    return gymnasium.make_vec("CartPole-v1", 2, mode, wrappers=inner)


@pytest.mark.parametrize("kind", ["Observation", "Reward"])
@pytest.mark.parametrize("place", ["single", "vector", "sync", "async"])
def test_running_statistics_are_refused_with_the_setting_to_use(kind, place):
    one, many = (getattr(module, f"Normalize{kind}") for module in (wrappers, wrappers.vector))

    def make():
        if place == "single":
            return wrappers.RecordEpisodeStatistics(one(single()))
        return many(vector()) if place == "vector" else vector(place, one)

    with pytest.raises(tfrl.UsageError, match=f"Normalize{kind}.* normalize_{kind.lower()}s"):
        first_observation(make)
    first_observation(make, env_version=1)


def test_frozen_statistics_may_stay():
    env = wrappers.NormalizeObservation(single())
    env.update_running_mean = False
    with running(env) as runner:
        assert runner.observation.shape == (1, 6)


class Pool(CartPoleVectorEnv):
    def __init__(self, num_envs, seed):
        super().__init__(num_envs)
        super().reset(seed=seed)

    def reset(self, *, seed=None, options=None):
        return super().reset()


@pytest.mark.parametrize("make", [Pool, lambda num_envs, seed=0: Pool(num_envs, seed)])
def test_the_seed_reaches_a_simulator_that_takes_it_only_when_it_is_made(make):
    first, other, again = (first_observation(make, seed) for seed in (1, 2, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_an_older_run_keeps_the_functions_own_seed():
    seen = first_observation(lambda num_envs, seed=7: Pool(num_envs, seed), 1, env_version=1)
    assert np.array_equal(seen[:4], Pool(2, 7).reset()[0][0])


def test_envpool_with_a_fixed_seed_is_refused(monkeypatch):
    monkeypatch.setattr(Pool, "__module__", "envpool.python")
    with pytest.raises(tfrl.UsageError, match="parameter `seed`"):
        make_env(lambda num_envs: Pool(num_envs, 0), EnvConfig())


@pytest.mark.parametrize(
    "source", [3, object(), [single], {"id": "CartPole-v1"}, gymnasium, lambda size: None, int]
)
def test_what_is_no_environment_gets_a_message(source, train, tmp_path):
    with pytest.raises(tfrl.UsageError, match=r"must be an id|Cannot call|must return"):
        train(source)
    assert not (tmp_path / "runs").exists()
