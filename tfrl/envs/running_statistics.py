"""Refusing wrappers that normalise by statistics of their own, which no checkpoint would hold."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tfrl.envs.first_world import FirstWorld
from tfrl.errors import UsageError

_OBSERVATIONS = (
    "observations, as NormalizeObservation does. Evaluation and the saved policy would lack its "
    "statistics. Remove it, with any clipping of its results, and set normalize_observations."
)
_REWARDS = (
    "rewards, as NormalizeReward does. Every score would be on a scale that moves. Remove it, with "
    "any clipping of its results, and set normalize_rewards."
)
# The attributes of Gymnasium's wrappers, and of those that follow OpenAI's Baselines.
_STATISTICS = {
    "obs_rms": _OBSERVATIONS,
    "ob_rms": _OBSERVATIONS,
    "return_rms": _REWARDS,
    "ret_rms": _REWARDS,
}
_UPDATES = "update_running_mean"


def refuse_running_statistics(env: gymnasium.Env) -> None:
    """A wrapper whose statistics are frozen is a fixed function, and may stay."""
    if found := dict.fromkeys(_STATISTICS[name] for name in _running(env)):
        raise UsageError(" ".join(f"A wrapper of the environment normalises {x}" for x in found))


def _running(env: Any) -> Iterator[str]:
    if vars(env).get(f"_{_UPDATES}", True):
        yield from (name for name in _STATISTICS if vars(env).get(name) is not None)
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from _running(env.env)
    elif isinstance(env, FirstWorld):
        yield from _running(env.vector)
    elif isinstance(env, SyncVectorEnv):
        yield from _running(env.envs[0])
    elif isinstance(env, AsyncVectorEnv):  # whose environments are in other processes
        names = [name for name in _STATISTICS if env.call("has_wrapper_attr", name)[0]]
        if names and (not env.call("has_wrapper_attr", _UPDATES)[0] or env.get_attr(_UPDATES)[0]):
            yield from names
