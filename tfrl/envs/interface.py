"""Holding a user's environment to Gymnasium's interface, and refusing what tfrl cannot follow."""

import inspect
import numbers
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from tfrl.errors import UsageError
from tfrl.types import COST
from tfrl.wrappers.checks import moment

SHIMMY_HELP = (
    "An environment of the old Gym package needs Shimmy: `pip install shimmy`, and give tfrl a "
    "function that returns `shimmy.GymV21CompatibilityV0(env=old_env)`, or "
    "`shimmy.GymV26CompatibilityV0(env=old_env)` if its step gives five values."
)
_RESET = "`reset(self, *, seed=None, options=None)` must return `observation, info`"
_STEP = "`step` must return `observation, reward, terminated, truncated, info`"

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


def time_limit(env: gymnasium.Env) -> int | None:
    """Returns the steps after which the environment's `TimeLimit` ends an episode, or None."""
    name = "_max_episode_steps"
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def guarded(env: gymnasium.Env) -> gymnasium.Env:
    """Adds a check of the form of what `reset` and `step` return.

    The check goes beneath Gymnasium's wrappers, which would fail first and say less. It stays above
    any wrapper with a `reset` or `step` of its own, which may be there to mend that form.
    """
    above, inner = None, env
    while isinstance(inner, gymnasium.Wrapper) and all(
        getattr(type(inner), name).__module__.startswith("gymnasium.") for name in ("reset", "step")
    ):
        above, inner = inner, inner.env
    checked = inner if isinstance(inner, _CheckedForm) else _CheckedForm(inner)
    if above is None:
        return checked
    above.env = checked
    return env


class _CheckedForm(gymnasium.Wrapper):
    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        try:
            result = self.env.reset(**kwargs)
        except TypeError:
            try:
                inspect.signature(self.env.reset).bind(**kwargs)
            except TypeError as error:
                raise UsageError(
                    f"The environment's reset does not take Gymnasium's arguments ({error}). Its "
                    f"{_RESET}. {SHIMMY_HELP}"
                ) from None
            raise
        match result:
            case [observation, Mapping() | None as info]:
                return observation, {} if info is None else info  # type: ignore[return-value]
        raise UsageError(
            f"The environment's reset returned {reprlib.repr(result)}. In Gymnasium, {_RESET}, "
            f"where info is a dict. {SHIMMY_HELP}"
        )

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not isinstance(result, (tuple, list)):
            raise UsageError(f"The environment's step returned {reprlib.repr(result)}. {_STEP}.")
        if len(result) == 6 and isinstance(result[5], Mapping):  # as in Safety-Gymnasium
            observation, reward, cost, terminated, truncated, info = result
            return observation, reward, terminated, truncated, {**info, COST: cost}
        if len(result) != 5:
            raise UsageError(
                f"The environment's step returned {len(result)} values. In Gymnasium, {_STEP}. "
                f"{SHIMMY_HELP}"
            )
        if not isinstance(result[4], (dict, Mapping)):  # the first is quicker to test
            raise UsageError(
                f"The environment's step returned {reprlib.repr(result[4])} as its info. Return a "
                "dict, which may be empty."
            )
        return result


def read_reward(reward: Any, step: int) -> float:
    """Returns a reward as a float. Many environments give an array of one."""
    try:
        return float(reward if isinstance(reward, float) else np.asarray(reward).item())
    except (TypeError, ValueError, OverflowError):
        raise UsageError(
            f"The environment's reward is {reprlib.repr(reward)}, {moment(step)}. Its step must "
            "return one number as the reward, and 0.0 where there is none."
        ) from None


def read_cost(info: Mapping[str, Any]) -> float:
    """Returns a step's cost as a float."""
    try:
        return float(np.asarray(info[COST]).item())
    except (KeyError, TypeError, ValueError):
        found = f"it is {reprlib.repr(info[COST])}" if COST in info else f"info has {[*info]}"
        raise UsageError(
            f'cost_limit needs one number as info["{COST}"] in every step, and 0.0 where there is '
            f"no cost, but {found}."
        ) from None


def read_flag(flag: Any, name: str, step: int) -> bool:
    """Returns `terminated` or `truncated` as a bool."""
    try:
        value = np.asarray(flag).item()
        if not value or isinstance(value, numbers.Real):
            return bool(value)
    except ValueError:
        pass
    raise UsageError(
        f"The environment's {name} is {reprlib.repr(flag)}, not True or False, {moment(step)}. "
        f"{_STEP}."
    )


def refuse_running_statistics(env: Any) -> None:
    """Refuses a wrapper that normalises by statistics of its own, which no checkpoint would hold.

    One whose statistics are frozen is a fixed function, and may stay.
    """
    if found := dict.fromkeys(_STATISTICS[name] for name in _running_statistics(env)):
        raise UsageError(" ".join(f"A wrapper of the environment normalises {x}" for x in found))


def _running_statistics(env: Any) -> Iterator[str]:
    if vars(env).get(f"_{_UPDATES}", True):
        yield from (name for name in _STATISTICS if vars(env).get(name) is not None)
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield from _running_statistics(env.env)
    elif isinstance(env, SyncVectorEnv):
        yield from _running_statistics(env.envs[0])
    elif isinstance(env, AsyncVectorEnv):  # whose environments are in other processes
        names = [name for name in _STATISTICS if env.call("has_wrapper_attr", name)[0]]
        if names and (not env.call("has_wrapper_attr", _UPDATES)[0] or env.get_attr(_UPDATES)[0]):
            yield from names
