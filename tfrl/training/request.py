"""The checked arguments of a run, from a command's flags or from Python."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import gymnasium
from gymnasium.vector import VectorEnv

from tfrl.config.settings import Settings
from tfrl.config.stored_names import UNNAMED
from tfrl.datasets.dataset import Dataset
from tfrl.envs.mailbox import Mailbox
from tfrl.errors import UsageError
from tfrl.runs.folder import run_folder_of
from tfrl.runs.lookup import began_with_former_default, begun_folder, find_in, find_run
from tfrl.training.callbacks import Callback
from tfrl.training.resolution import (
    DISCRETE_DATA,
    OFFLINE,
    agent_for_discrete_data,
    as_former_default,
    resolve,
    try_agent,
    with_agent,
)
from tfrl.types import ModeName

INTERACTIVE = "interactive"  # what a summary lists in place of an environment


class NeedsOtherAgent(Exception):
    """The task turns out to be one for another agent. The argument is the request to go on with."""


@dataclasses.dataclass(frozen=True)
class Request:
    """What to train, and where.

    Attributes:
        settings: All that can be written as a flag.
        resume: Whether to go on with a stored run that has these settings.
        config_folder: The folder of the run whose `config.toml` was given, unless `save_dir` or
            `run_name` was given too.
        objects: The environment, data set, teacher or controller that was given as an object.
        networks: The functions that make custom networks, by role.
        optimizers: A Keras optimiser or schedule, or a dict of them by role.
        callbacks: The user's functions and `Callback` objects.
        writes: Whether the run has a folder.
        instance_defaults: The defaults that an environment given as an instance imposes.
        read: The data set, if it was read before the agent was replaced.
        notes: Sentences on the defaults that were fitted to the run.
    """

    settings: Settings
    resume: bool
    config_folder: Path | None
    objects: Mapping[str, Any]
    networks: Mapping[str, Any]
    optimizers: Any
    callbacks: Sequence[Any]
    writes: bool
    instance_defaults: Mapping[str, Any]
    read: Dataset | None = None
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.settings.mode == "online" and not self.source("env_name"):
            raise UsageError("Name an environment, as in --env_name=HalfCheetah-v4.")

    @classmethod
    def of_arguments(
        cls,
        mode: ModeName,
        /,
        *,
        config: str | os.PathLike[str] | None = None,
        resume: bool = True,
        networks: Mapping[str, Any] | None = None,
        optimizers: Any = None,
        callbacks: Sequence[Any] = (),
        **given: Any,
    ) -> Self:
        """Checks the arguments of `train_online` or `train_offline`, or a command's flags."""
        if not isinstance(callbacks, Sequence) or not all(map(_is_callback, callbacks)):
            raise UsageError("callbacks must be a list of functions, or of tfrl.Callback objects.")
        networks = networks or {}
        if not isinstance(networks, Mapping):
            raise UsageError('networks must be a dict by role, as in {"actor": make_actor}.')
        if isinstance(given.get("baselines"), list | tuple):
            given["baselines"] = ",".join(map(_baseline_name, given["baselines"]))
        writes = given.get("save_dir", "") is not None
        if not writes:
            del given["save_dir"]
        objects = {}
        for key in ("env_name", "dataset", "teacher"):
            source = given.pop(key, None)
            if isinstance(source, str | os.PathLike):
                given[key] = source
            elif source is not None:
                objects[key], given[key] = source, ""
        if not isinstance(controller := given.pop("controller", None), str | None):
            objects["controller"], controller = controller, _importable_name(controller) or UNNAMED
        given |= {} if controller is None else {"controller": controller}
        settings = resolve(mode, given, config)

        instance_defaults = {}
        if isinstance(env := objects.get("env_name"), gymnasium.Env | VectorEnv):
            instance_defaults = _instance_defaults(settings, env)
        custom = {**objects, **networks} | ({"optimizers": optimizers} if optimizers else {})
        if controller != UNNAMED:  # so its name tells it from others
            custom.pop("controller", None)
        names = {key: _name_of(value) for key, value in custom.items()}
        is_placed = "save_dir" in given or "run_name" in given
        return cls(
            settings=dataclasses.replace(settings.with_defaults(instance_defaults), objects=names),
            # Settings cannot tell one object from another, so only a name can say it is this run.
            resume=resume and bool(settings.run.run_name or not custom),
            config_folder=None if is_placed else run_folder_of(config),
            objects=objects,
            networks=networks,
            optimizers=optimizers,
            callbacks=callbacks,
            writes=writes,
            instance_defaults=instance_defaults,
        )

    def for_agent(self, agent: str, read: Dataset | None, why: str = DISCRETE_DATA) -> Self:
        """The same request for an agent that replaces this one."""
        settings = with_agent(self.settings, agent, why).with_defaults(self.instance_defaults)
        return dataclasses.replace(self, settings=settings, read=read)

    def with_settings(self, settings: Settings, notes: Sequence[str] = ()) -> Self:
        """A copy with other settings, and with more to say about them."""
        return dataclasses.replace(self, settings=settings, notes=[*self.notes, *notes])

    def as_stored(self, suffix: str = "") -> Self:
        """The request with the folder, agent and defaults of any stored run that it resumes.

        `suffix` follows a default name. Call this again after the defaults have changed.
        """
        if not (self.resume and self.writes):
            return self
        settings = self.settings
        if self.config_folder and (found := find_in(self.config_folder, settings)):
            return self.with_settings(found)
        # Another agent may have begun this command's run. That is settled before any data is
        # read, as the run may read it by earlier rules.
        stand_in = agent_for_discrete_data(settings) if settings.mode == OFFLINE else None
        others = try_agent(settings, stand_in), as_former_default(settings)
        for other in filter(None, others) if not begun_folder(settings, suffix) else ():
            folder = begun_folder(other, suffix)
            if folder and (other.run.agent == stand_in or began_with_former_default(folder)):
                settings = other.with_defaults(self.instance_defaults)
                break
        return self.with_settings(find_run(settings, suffix))

    def source(self, setting: str) -> Any:
        """The object that was given for a setting, or else its text."""
        return self.objects.get(setting, self.settings.values[setting])

    def object_names(self, env: gymnasium.Env | None) -> dict[str, str]:
        """Names the objects. The environment gains its id, by which a report tells tasks apart."""
        names = dict(self.settings.objects)
        if env is not None and names.get("env_name", INTERACTIVE) != INTERACTIVE:
            bare = env.unwrapped
            names["env_name"] += f": {getattr(bare.spec, 'id', type(bare).__name__)}"
        return names


def _is_callback(given: Any) -> bool:
    return isinstance(given, Callback) or (callable(given) and not isinstance(given, type))


def _instance_defaults(settings: Settings, env: gymnasium.Env | VectorEnv) -> dict[str, Any]:
    """The settings for one instance. It cannot be made again, so it trains and evaluates."""
    only: dict[str, Any] = {"num_eval_envs": 1, "record_video": False}
    only |= {"env_kwargs": {}, "eval_env_kwargs": {}}
    if settings.mode == "online":
        only |= {"num_envs": 1, "subprocess_envs": False, "eval_in_training_env": True}
        if isinstance(env, VectorEnv):
            only["num_envs"] = env.num_envs
    for name, value in only.items():
        if settings.given.get(name, value) != value:
            raise UsageError(
                f"{name}={settings.given[name]} needs more environments than this one instance. "
                "Pass a function that makes one."
            )
    return only


def _importable_name(given: Any) -> str | None:
    name = f"{getattr(given, '__module__', '')}:{getattr(given, '__qualname__', '<object>')}"
    is_bound = inspect.ismethod(given) and not inspect.isclass(given.__self__)
    return None if "<" in name or is_bound else name


def _baseline_name(given: Any) -> str:
    name = given if isinstance(given, str) else _importable_name(given)
    if name is None:
        raise UsageError(
            f"A baseline is stored by its name, which {given!r} lacks. Define it with def or "
            "class, outside any function."
        )
    return name


def _name_of(given: Any) -> str:
    """Names a Python object for the summary, in the same way in every process."""
    if isinstance(given, gymnasium.Env | VectorEnv):
        return INTERACTIVE if isinstance(given, Mailbox) else "instance"
    if isinstance(given, dict) and all(
        callable(v) or hasattr(v, "get_config") for v in given.values()
    ):
        return ", ".join(f"{role}={_name_of(each)}" for role, each in given.items())
    if not isinstance(given, functools.partial):
        return getattr(given, "__qualname__", type(given).__name__)
    # Another object's text may hold its address, which would set each seed apart.
    plain = [f"{value}" for value in given.args if isinstance(value, str | int | float)]
    plain += [f"{k}={v}" for k, v in given.keywords.items() if isinstance(v, str | int | float)]
    return f"{_name_of(given.func)}({', '.join(plain)})"
