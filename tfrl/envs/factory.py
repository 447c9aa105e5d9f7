"""From whatever the user gives to a batch of environments."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import logging
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeAlias

import gymnasium
from gymnasium.vector import VectorEnv

from tfrl.config.fields import option
from tfrl.envs.atari import is_atari, make_atari, make_atari_vector
from tfrl.envs.batch import EnvBatch
from tfrl.envs.interface import SHIMMY_HELP, guarded, refuse_running_statistics, time_limit
from tfrl.envs.seeding import make_seeded
from tfrl.envs.separate import SeparateEnvs
from tfrl.envs.subprocesses import SubprocessEnvs
from tfrl.envs.team import Team
from tfrl.envs.vector import VectorBatch
from tfrl.errors import UsageError, did_you_mean
from tfrl.wrappers.config import PipelineConfig
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.spaces import DEEPEST_NESTING, LARGEST_OBSERVATION, check_nesting

EnvSource: TypeAlias = str | gymnasium.Env | VectorEnv | Callable[..., Any]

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
class SourceConfig:
    """The settings by which environments are made."""

    env_name: str = option(
        "",
        "The environment is an id, as HalfCheetah-v4 or my_module:MyEnv-v0, or a function that "
        "makes one, as my_module:make_env.",
    )
    env_kwargs: dict[str, Any] = option({}, "The environment gets these arguments, given as JSON.")
    eval_env_kwargs: dict[str, Any] = option(
        {}, "In evaluation, these arguments replace those of env_kwargs.", affects_learning=False
    )
    native_vector: bool = option(
        False, "Make the simulator's own vector environment, with num_envs sub-environments."
    )
    max_episode_steps: int | None = option(
        None, "This time limit takes the place of the registered one.", at_least=1
    )
    env_version: int = option(
        2,
        "A stored run keeps the rules by which it began to make and seed its environments, so that "
        "it resumes exactly.",
        at_least=1,
        at_most=2,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig(PipelineConfig, SourceConfig):
    """Environment"""

    cost_limit: float | None = option(
        None,
        'Keep the mean of an episode\'s summed info["cost"] at or below this. This is for brisk.',
        inherited=True,
    )

    def for_evaluation(self, **kwargs: Any) -> Self:
        """Returns the settings of the evaluation environments, with any further arguments."""
        return dataclasses.replace(self, env_kwargs=self.env_kwargs | self.eval_env_kwargs | kwargs)


def open_envs(
    source: EnvSource,
    config: EnvConfig,
    count: int = 1,
    subprocesses: bool = False,
    check: Callable[[EnvBatch], Any] | None = None,
) -> EnvBatch:
    """Makes a batch, which the caller must close.

    Args:
        source: An id, a function or its name, or an instance, which stays the user's to close.
        config: The settings by which each environment is made.
        count: The number of sub-environments. A vector environment may have another.
        subprocesses: Whether each sub-environment gets a process.
        check: It sees a batch of the first environment, and may refuse before others are made.
    """
    owned = not isinstance(source, gymnasium.Env | VectorEnv)
    made = [first := make_env(source, config, count)]
    try:
        if isinstance(first, VectorEnv):
            limit = config.max_episode_steps or _registered_limit(source, first)
            batch: EnvBatch = VectorBatch(first, limit, config.detect_masks, owned)
        else:
            batch = SeparateEnvs([first], config.detect_masks, owned)
        if check:
            check(batch)
        if subprocesses:
            if not batch.independent:
                raise UsageError("A vector environment steps by itself: drop subprocess_envs.")
            make = functools.partial(make_env, source, config)
            batch = SubprocessEnvs(made.pop(), make, count, config.detect_masks)
        elif batch.independent:
            made.extend(make_env(source, config) for _ in range(count - 1))
            check_distinct(made)
            batch = SeparateEnvs(made, config.detect_masks, owned)
        batch.has_costs = config.cost_limit is not None
        return batch
    except BaseException:
        for env in made if owned else ():
            env.close()
        raise


def pipeline_for(envs: EnvBatch, config: EnvConfig) -> Pipeline:
    """Makes the stages that the settings ask for, between these environments and an agent."""
    if config.env_version > 1:
        refuse_running_statistics(envs.example)
    with _within_means():
        return Pipeline(envs.observation_space, envs.action_space, config, envs.time_limit)


def check_distinct(envs: Sequence[Any]) -> None:
    """Refuses wrappers around one and the same simulator."""
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise UsageError(
            "The function returned the same environment twice. Make a new one in each call or, "
            "if there can be only one, set eval_in_training_env."
        )


def make_env(source: EnvSource, config: SourceConfig, count: int = 1) -> Any:
    """Makes one `gymnasium.Env`, or a `VectorEnv` that is asked for `count` sub-environments."""
    with _within_means():
        env = _make(source, config, count)
    if isinstance(env, VectorEnv):
        check_nesting(env.single_observation_space, "observation_space")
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


def _make(source: EnvSource, config: SourceConfig, count: int) -> Any:
    kwargs, limit, native = config.env_kwargs, config.max_episode_steps, config.native_vector

    def call(function: Callable[..., Any]) -> Any:
        given = ({"num_envs": count} if _takes_count(function, native) else {}) | kwargs
        env = make_seeded(function, given) if config.env_version > 1 else function(**given)
        return _limited(env, limit, native)

    if isinstance(source, gymnasium.Env | VectorEnv):
        return _limited(source, limit, native)
    if not isinstance(source, str):
        _check_callable(source, {"num_envs": count, "seed": 0}, kwargs)
        return call(source)
    try:
        if function := _named_function(source):
            return call(function)
        if native:
            return _make_vector(source, {"num_envs": count} | kwargs, limit)
        # Gymnasium's checker would fail before tfrl's, which name the cure.
        kwargs = {"max_episode_steps": limit, "disable_env_checker": True} | kwargs
        with _without_notices(source):
            return (make_atari if is_atari(source) else gymnasium.make)(source, **kwargs)
    except _REFUSALS as error:
        raise UsageError(_explain(source, error)) from error


def _check_callable(source: Any, offered: dict[str, Any], kwargs: dict[str, Any]) -> None:
    """Checks before the call, as a TypeError from inside a user's function keeps its traceback."""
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


def _make_vector(name: str, kwargs: dict[str, Any], limit: int | None) -> VectorEnv:
    try:
        if is_atari(name):
            return make_atari_vector(name, limit, **kwargs)
        kwargs = ({"max_episode_steps": limit} if limit else {}) | kwargs
        return gymnasium.make_vec(name, vectorization_mode="vector_entry_point", **kwargs)
    except gymnasium.error.Error as error:
        if "vector entry point" not in str(error):
            raise
        raise UsageError(
            f"{name} has no vector environment of its own. Without native_vector, num_envs makes "
            "several single ones."
        ) from None


def _registered_limit(source: EnvSource, vector: VectorEnv) -> int | None:
    """Only an id's own vector environment is known to keep the limit that its spec names."""
    is_id = isinstance(source, str) and not _named_function(source)
    return vector.spec.max_episode_steps if is_id and vector.spec else None


def _named_function(name: str) -> Callable[..., Any] | None:
    """Finds what `my_module:make_env` names. An id that the module registers comes first."""
    module, _, attribute = name.rpartition(":")
    found = getattr(importlib.import_module(module), attribute, None) if module else None
    registered = any(spec.name == attribute for spec in gymnasium.registry.values())
    return found if callable(found) and not registered else None


def _limited(env: Any, limit: int | None, native: bool) -> Any:
    """Makes a Gymnasium environment with the time limit of what a user's function has made."""
    if isinstance(env, VectorEnv):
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
    """MuJoCo loads the library that MUJOCO_GL names at once, even if nothing will be rendered."""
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
    """Names the innermost line of the environment's own code, as commands print no traceback."""
    passing = ("tfrl", "gymnasium", "importlib", "numpy")
    lines = [
        f" (in {frame.f_code.co_filename}, line {line})"
        for each in filter(None, (error, error.__cause__))  # Gymnasium raises a TypeError anew
        for frame, line in traceback.walk_tb(each.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in passing
    ]
    return lines[-1] if lines else ""


def _successor(name: str) -> str | None:
    """Finds the id to use in place of a MuJoCo task's retired version."""
    if not (match := re.fullmatch(r"(\w+)-v[0-3]", name)):
        return None
    # Gymnasium runs Pusher-v4 only on MuJoCo 2.
    successor = "Pusher-v5" if match[1] == "Pusher" else f"{match[1]}-v4"
    return successor if _is_mujoco(successor) else None
