"""Making one environment."""

import contextlib
import dataclasses
import importlib
import inspect
import logging
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import gymnasium
from gymnasium.vector import VectorEnv

from tfrl.config.fields import option
from tfrl.envs.atari import is_atari, make_atari, vector_settings
from tfrl.envs.first_world import FirstWorld
from tfrl.envs.running_statistics import refuse_running_statistics
from tfrl.envs.seeding import make_seeded
from tfrl.errors import UsageError, did_you_mean
from tfrl.wrappers.adapter import Adapted, Adapter
from tfrl.wrappers.episodes import RecordedEpisodes
from tfrl.wrappers.interface import SHIMMY_HELP, guarded
from tfrl.wrappers.spaces import DEEPEST_NESTING, LARGEST_OBSERVATION, check_nesting
from tfrl.wrappers.team import Team

EnvSource: TypeAlias = str | Callable[..., gymnasium.Env | VectorEnv]

# How environments refuse a name or an argument.
_REFUSALS = (
    gymnasium.error.Error,
    AssertionError,
    ImportError,
    KeyError,
    OSError,
    TypeError,
    ValueError,
)

RENDERER_HELP = (
    "Install EGL or OSMesa: on Debian or Ubuntu, `apt install libegl1 libgl1-mesa-dri` or "
    "`apt install libosmesa6`."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig:
    """Environment"""

    env_name: str = option(
        "", "An id such as HalfCheetah-v4 or my_module:MyEnv-v0, or my_module:make_env."
    )
    env_kwargs: dict[str, Any] = option({}, "Arguments of the environment, as JSON.")
    eval_env_kwargs: dict[str, Any] = option(
        {}, "Arguments that replace those of env_kwargs in evaluation.", affects_learning=False
    )
    native_vector: bool = option(
        False, "Make the simulator's own vector environment, which steps num_envs worlds at once."
    )
    max_episode_steps: int | None = option(
        None, "A time limit in place of the registered one.", at_least=1
    )
    num_stack_frames: int = option(
        1, "Observations that the agent sees at once.", at_least=1, at_most=1_000, inherited=True
    )
    time_feature: bool = option(
        False, "Append the share of the time limit used to observations.", inherited=True
    )
    action_bins: int | None = option(
        None,
        "Make Box actions discrete, with so many values for each number.",
        at_least=2,
        inherited=True,
    )
    detect_masks: bool = option(
        True,
        'Also read an action mask from a method action_masks() or an entry "mask" that fits the '
        "actions, and refuse a mask that allows no action.",
    )
    env_version: int = option(
        2,
        "The rules by which an environment is made and seeded. A stored run keeps those that it "
        "began with, so that it resumes exactly.",
        at_least=1,
        at_most=2,
    )


def make_env(
    source: EnvSource, config: EnvConfig, worlds: int = 1, /, **overrides: Any
) -> RecordedEpisodes:
    """The environment behind its adapter. `overrides` replace entries of `env_kwargs`.

    A vector environment is asked for so many `worlds`, and comes as its `FirstWorld`.
    """
    kwargs = config.env_kwargs | overrides
    limit, version = config.max_episode_steps, config.env_version
    env = make_bare(source, kwargs, limit, worlds, config.native_vector, version)
    try:
        if version > 1:
            refuse_running_statistics(env)
        with _within_means():
            adapter = adapter_for(env.observation_space, env.action_space, config, time_limit(env))
            return RecordedEpisodes(Adapted(env, adapter))
    except UsageError:
        env.close()
        raise


def adapter_for(
    observations: gymnasium.Space, actions: gymnasium.Space, config: EnvConfig, limit: int | None
) -> Adapter:
    """The adapter that the settings ask for, on a task with these spaces and time limit."""
    if config.time_feature and limit is None:
        raise UsageError("time_feature needs a time limit: set max_episode_steps.")
    limit = limit if config.time_feature else None
    stack, bins = config.num_stack_frames, config.action_bins
    return Adapter(observations, actions, stack, limit, bins, detect_masks=config.detect_masks)


def time_limit(env: gymnasium.Env) -> int | None:
    """The steps after which the environment's `TimeLimit` ends an episode, if it has one."""
    name = "_max_episode_steps"
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def make_bare(
    source: EnvSource,
    kwargs: dict[str, Any],
    limit: int | None,
    worlds: int = 1,
    native: bool = False,
    version: int = 2,
) -> gymnasium.Env:
    """The environment with its own spaces."""
    with _within_means():
        env = _make(source, kwargs, limit, worlds, native, version)
    if isinstance(env, RecordedEpisodes):  # from `make_env`, so checked already
        return env
    for name in ("observation_space", "action_space"):
        if not isinstance(space := getattr(env, name, None), gymnasium.Space):
            raise UsageError(
                f"The environment's {name} is {space!r}. Set it in __init__, to a space from "
                "`gymnasium.spaces`; those of the old Gym will not do."
            )
        check_nesting(space, name)
    return guarded(env)


@contextlib.contextmanager
def _within_means() -> Iterator[None]:
    """A huge or deep space can fail while it is made, before its size can be looked at."""
    try:
        yield
    except (MemoryError, RecursionError) as error:
        raise UsageError(
            f"Cannot make the environment: {str(error) or 'out of memory'}{_origin(error)}. If its "
            f"spaces are the cause, make them smaller: tfrl takes at most {LARGEST_OBSERVATION:,} "
            f"numbers in an observation, nested up to {DEEPEST_NESTING} deep."
        ) from error


def _make(
    source: EnvSource,
    kwargs: dict[str, Any],
    limit: int | None,
    worlds: int,
    native: bool,
    version: int,
) -> gymnasium.Env:
    def call(function: Callable[..., Any]) -> gymnasium.Env:
        asks = {"num_envs": worlds} if _takes_count(function, native) else {}
        env = make_seeded(function, asks | kwargs) if version > 1 else function(**asks | kwargs)
        return _limited(env, limit, native)

    if not isinstance(source, str):
        _check_callable(source, {"num_envs": worlds, "seed": 0}, kwargs)
        return call(source)
    try:
        if function := _named_function(source):
            return call(function)
        if native:
            return _make_vector(source, {"num_envs": worlds} | kwargs, limit)
        # Gymnasium's checker would fail before tfrl's, which name the cure.
        kwargs = {"max_episode_steps": limit, "disable_env_checker": True} | kwargs
        with _without_notices(source):
            return (make_atari if is_atari(source) else gymnasium.make)(source, **kwargs)
    except _REFUSALS as error:
        raise UsageError(_explain(source, error)) from error


def _check_callable(source: Any, offered: dict[str, Any], kwargs: dict[str, Any]) -> None:
    """Before the call, as a TypeError from inside the user's function keeps its traceback."""
    if not callable(source):
        if hasattr(source, "reset") and hasattr(source, "step"):
            _limited(source, None, False)  # which names the cure for other libraries' environments
        raise UsageError(
            "The environment must be an id, a function that makes one, a gymnasium.Env or a "
            f"VectorEnv, not a {type(source).__name__}. For a PettingZoo environment or for "
            "several, pass a function that makes one, and set num_envs."
        )
    with contextlib.suppress(ValueError):  # a built-in may have no signature
        signature = inspect.signature(source, follow_wrapped=False)
        try:
            signature.bind(
                **{k: offered[k] for k in offered.keys() & signature.parameters} | kwargs
            )
        except TypeError as error:
            raise UsageError(
                f"Cannot call the environment's function: {error}. It gets the entries of "
                "env_kwargs as its arguments."
            ) from None


def _takes_count(function: Callable[..., Any], native: bool) -> bool:
    with contextlib.suppress(ValueError):  # a built-in may have no signature
        count = inspect.signature(function).parameters.get("num_envs")
        return count is not None and (native or count.default is count.empty)
    return False


def _make_vector(name: str, kwargs: dict[str, Any], limit: int | None) -> FirstWorld:
    if is_atari(name):
        kwargs = vector_settings(name, limit) | kwargs
    elif limit:
        kwargs = {"max_episode_steps": limit} | kwargs
    try:
        vector = gymnasium.make_vec(name, vectorization_mode="vector_entry_point", **kwargs)
    except gymnasium.error.Error as error:
        if "vector entry point" not in str(error):
            raise
        raise UsageError(
            f"{name} has no vector environment of its own. Without native_vector, num_envs makes "
            "several single ones."
        ) from None
    return FirstWorld(vector, limit or (vector.spec.max_episode_steps if vector.spec else None))


def _named_function(name: str) -> Callable[..., Any] | None:
    """What `my_module:make_env` names. An id that the module registers comes first."""
    module, _, attribute = name.rpartition(":")
    found = getattr(importlib.import_module(module), attribute, None) if module else None
    registered = any(spec.name == attribute for spec in gymnasium.registry.values())
    return found if callable(found) and not registered else None


def _limited(env: Any, limit: int | None, native: bool) -> gymnasium.Env:
    """What a user's function made, as a Gymnasium environment with the time limit."""
    if isinstance(env, VectorEnv):
        return FirstWorld(env, limit)
    if isinstance(env, gymnasium.Env) and isinstance(env.unwrapped, FirstWorld):
        return env
    if native:
        raise UsageError(
            f"With native_vector, the function must return a VectorEnv, not a {type(env).__name__}."
        )
    if hasattr(env, "possible_agents"):
        env = Team(env)
    if not isinstance(env, gymnasium.Env):
        if any(base.__module__ == "gym.core" for base in type(env).__mro__):
            raise UsageError(f"The function returned a gym.Env, not a gymnasium.Env. {SHIMMY_HELP}")
        raise UsageError(
            "The function must return a gymnasium.Env, a VectorEnv or a PettingZoo ParallelEnv, "
            f"not a {type(env).__name__}. For several at once, set num_envs."
        )
    if limit and (time_limit(env) or limit) < limit:
        raise UsageError(
            f"max_episode_steps cannot lengthen the time limit of {time_limit(env)} steps that "
            "the function's environment has. Set it inside the function."
        )
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


@contextlib.contextmanager
def _without_notices(name: str) -> Iterator[None]:
    """Hides what Gymnasium and MuJoCo say, for each instance, of Gymnasium's own tasks."""
    with warnings.catch_warnings(), contextlib.ExitStack() as undo:
        # Published results use the v4 tasks, so choosing one is no oversight.
        warnings.filterwarnings("ignore", message=".*is out of date")
        if _is_mujoco(name):
            mujoco = _import_mujoco()
            # Its notice of a deprecated attribute would also leave a MUJOCO_LOG.TXT behind.
            undo.callback(mujoco.set_mju_user_warning, mujoco.get_mju_user_warning())
            mujoco.set_mju_user_warning(_pass_on_warning)
        yield


def _import_mujoco() -> Any:
    """It loads the library that MUJOCO_GL names at once, even if nothing will be rendered."""
    try:
        import mujoco
    except (AttributeError, RuntimeError) as error:
        if not (backend := os.environ.get("MUJOCO_GL")):
            raise
        raise UsageError(
            f"MuJoCo cannot load with MUJOCO_GL={backend}: {error}. Unset it, or choose egl or "
            f"osmesa. {RENDERER_HELP}"
        ) from error
    return mujoco


def _pass_on_warning(text: str) -> None:
    if "settotalmass" not in text:
        logging.getLogger(__name__).warning(f"MuJoCo: {text}")


def _is_mujoco(name: str) -> bool:
    spec = gymnasium.registry.get(name)
    return spec is not None and str(spec.entry_point).startswith("gymnasium.envs.mujoco")


def _explain(name: str, error: Exception) -> str:
    known = [id_ for id_ in gymnasium.registry if not _successor(id_)]
    if successor := _successor(name.removeprefix("DM-")):
        return f"{name} is retired, as it needs mujoco-py. Use {successor}."
    if isinstance(error, gymnasium.error.UnregisteredEnv | gymnasium.error.DeprecatedEnv):
        hint = did_you_mean(name.rpartition(":")[2], known)
        old = f" {SHIMMY_HELP}" if "gym" in sys.modules else ""  # it has a registry of its own
        return f"Unknown environment {name}.{hint or ' Name your own as my_module:MyEnv-v0.'}{old}"
    if "gym" in sys.modules and isinstance(error, TypeError) and "gymnasium.Env" in str(error):
        return f"The environment {name} is not a gymnasium.Env. {SHIMMY_HELP}"
    if isinstance(error, gymnasium.error.DependencyNotInstalled) and "Box2D" in str(error):
        return f"{name} needs tfrl's extra `box2d`: in its checkout, run `pip install '.[box2d]'`."
    terse = isinstance(error, AssertionError | KeyError)  # their texts alone say too little
    return f"Cannot make the environment {name}: {repr(error) if terse else error}{_origin(error)}"


def _origin(error: BaseException) -> str:
    """The innermost line of the environment's own code, as the commands print no traceback."""
    passing = ("tfrl", "gymnasium", "importlib", "numpy")
    lines = [
        f" (in {frame.f_code.co_filename}, line {line})"
        for each in filter(None, (error, error.__cause__))  # Gymnasium raises a TypeError anew
        for frame, line in traceback.walk_tb(each.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in passing
    ]
    return lines[-1] if lines else ""


def _successor(name: str) -> str | None:
    """The id to use in place of a MuJoCo task's retired version."""
    if not (match := re.fullmatch(r"(\w+)-v[0-3]", name)):
        return None
    # Gymnasium runs Pusher-v4 only on MuJoCo 2.
    successor = "Pusher-v5" if match[1] == "Pusher" else f"{match[1]}-v4"
    return successor if _is_mujoco(successor) else None
