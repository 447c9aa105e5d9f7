"""Seeding vector environments that take a seed only when they are made, as envpool's do."""

import contextlib
import copy
import inspect
from collections.abc import Callable
from typing import Any

from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv, VectorWrapper

from tfrl.errors import UsageError


class _Remade(VectorWrapper):
    """Makes the simulator anew for each reset that has a seed."""

    def __init__(self, env: VectorEnv, make: Callable[[int], VectorEnv]) -> None:
        super().__init__(env)
        self._make = make

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if seed is None:
            return self.env.reset(options=options)
        self.env.close()
        self.env = self._make(seed)
        return self.env.reset() if _is_envpool(self.env) else self.env.reset(seed=seed)


def make_seeded(function: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    """Calls a user's function. Where a reset cannot seed its result, its parameter `seed` does."""
    if "seed" in kwargs:
        return function(**kwargs)
    seed = None
    with contextlib.suppress(ValueError):  # a built-in may have no signature
        seed = inspect.signature(function).parameters.get("seed")
    required = seed is not None and seed.default is seed.empty
    env = function(**kwargs, seed=0) if required else function(**kwargs)
    if seed and isinstance(env, VectorEnv) and (required or not _obeys_seeds(env)):
        return _Remade(env, lambda number: function(**kwargs, seed=number))
    if required:
        raise UsageError(
            "tfrl seeds a single environment through its reset. Give the function's parameter "
            "seed a default, or a value in env_kwargs."
        )
    if _is_envpool(env):
        raise UsageError(
            "envpool takes a seed only when it is made, so the run's seed would not reach it. Give "
            "your function a parameter `seed`, and pass that on to envpool."
        )
    return env


def _obeys_seeds(env: VectorEnv) -> bool:
    if _is_envpool(env):
        return False
    first = copy.deepcopy(env.reset(seed=0)[0])
    return data_equivalence(first, env.reset(seed=0)[0], exact=True)


def _is_envpool(env: Any) -> bool:
    bases = type(getattr(env, "unwrapped", env)).__mro__
    return any(base.__module__.partition(".")[0] == "envpool" for base in bases)
