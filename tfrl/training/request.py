"""The checked arguments of a run, from a command's flags or from Python."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import gymnasium
from gymnasium.vector import VectorEnv

from tfrl.datasets.dataset import Dataset
from tfrl.envs.first_world import FirstWorld, first_world
from tfrl.errors import UsageError
from tfrl.runs.lookup import find_in, find_run
from tfrl.runs.settings import Mode, Settings, resolve, run_folder_of, settings_in
from tfrl.training.callbacks import Callback


class NeedsOtherAgent(Exception):
    """The task turns out to be one for another agent. The argument is the request to go on with."""


@dataclasses.dataclass(frozen=True)
class Request:
    """What to train, and where.

    Attributes:
        own_folder: That of the run whose `config.toml` was given, unless another place was too.
        objects: The environment, data set or teacher, by its setting, if it has no name.
        writes: Whether the run has a folder.
        names_agent: Whether the agent was chosen, and is not the default.
        with_agent: Makes the same request for another agent.
        read: The data, if it has been read already.
        notes: Sentences on the defaults that were fitted to the run.
    """

    settings: Settings
    resume: bool
    own_folder: Path | None
    objects: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    networks: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    optimizers: Any = None
    callbacks: Sequence[Any] = ()
    writes: bool = True
    names_agent: bool = True
    with_agent: Callable[[str], "Request"] | None = None
    read: Dataset | None = None
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.settings.mode == "online" and not self.source("env_name"):
            raise UsageError("Name an environment, as in --env_name=HalfCheetah-v4.")

    @classmethod
    def of_arguments(
        cls,
        mode: Mode,
        /,
        *,
        config: str | os.PathLike[str] | None = None,
        resume: bool = True,
        networks: Mapping[str, Any] | None = None,
        optimizers: Any = None,
        callbacks: Sequence[Any] = (),
        **given: Any,
    ) -> Self:
        """From the arguments of `train_online` or `train_offline`."""
        arguments: Any = given | {"config": config, "resume": resume, "networks": networks}
        arguments |= {"optimizers": optimizers, "callbacks": callbacks}

        def with_agent(agent: str) -> "Request":
            return cls.of_arguments(mode, **arguments | {"agent": agent})

        if not isinstance(callbacks, Sequence) or not all(map(_is_callback, callbacks)):
            raise UsageError("callbacks must be a list of functions, or of tfrl.Callback objects.")
        if not isinstance(networks := networks or {}, Mapping):
            raise UsageError('networks must be a dict by role, as in {"actor": make_actor}.')
        if isinstance(listed := given.get("baselines"), list | tuple):
            given["baselines"] = ",".join(map(_baseline_name, listed))
        if not (writes := given.get("save_dir", "") is not None):
            del given["save_dir"]
        sources = {key: given.pop(key, None) for key in ("env_name", "dataset", "teacher")}
        sources = {key: source for key, source in sources.items() if source is not None}
        objects = {k: v for k, v in sources.items() if not isinstance(v, str | os.PathLike)}
        settings = resolve(mode, {**given, **sources, **dict.fromkeys(objects, "")}, config)
        if isinstance(env := objects.get("env_name"), VectorEnv):
            env = FirstWorld(env, settings.values["max_episode_steps"])
        if isinstance(env, gymnasium.Env):
            settings, objects["env_name"] = _with_one_env(settings, env), _lender_of(env)
        own = {**objects, **networks} | ({"optimizers": optimizers} if optimizers else {})
        names = {key: _name_of(value) for key, value in own.items()}
        settings = dataclasses.replace(settings, objects=names)
        # The settings cannot tell one object from another, so only a name can say it is this run.
        if own and not settings.run.run_name:
            name, resume = f"{settings.default_run_name()}-own", False
            settings = settings.restacked(given={"run_name": name})
        folder = own_folder(config, given)
        request = cls(settings, resume, folder, objects, networks, optimizers, callbacks, writes)
        named = "agent" in given or "agent" in settings_in(config)
        return dataclasses.replace(request, names_agent=named, with_agent=with_agent)

    def for_agent(
        self, agent: str, read: Dataset | None, why: str = "the data has discrete actions"
    ) -> "Request":
        """The request for an agent that stands in for this one."""
        assert self.with_agent
        try:
            other = self.with_agent(agent)
        except UsageError as error:
            raise UsageError(
                f"As {why}, the agent is {agent}, which takes other settings. {error} In a sweep, "
                f"name it with --agents={agent}."
            ) from None
        settings = dataclasses.replace(other.settings, why_agent=why, base=self.settings.base)
        return dataclasses.replace(other, settings=settings, read=read)

    def with_settings(self, settings: Settings, notes: Sequence[str] = ()) -> Self:
        """A copy with other settings, and with more to say about them."""
        return dataclasses.replace(self, settings=settings, notes=[*self.notes, *notes])

    def as_stored(self, suffix: str = "") -> Self:
        """The request with the folder and the settings of any stored run that it resumes."""
        if not (self.resume and self.writes):
            return self
        found = find_in(self.own_folder, self.settings) if self.own_folder else None
        return self.with_settings(found or find_run(self.settings, suffix))

    def placed_anew(self, suffix: str) -> Self:
        """Looks for the folder again, after the defaults have changed."""
        unplaced = dataclasses.replace(self.settings, folder=None)
        return dataclasses.replace(self, settings=unplaced, own_folder=None).as_stored(suffix)

    def source(self, setting: str) -> Any:
        """The object that was given for a setting, or else its text."""
        return self.objects.get(setting, self.settings.values[setting])

    def object_names(self, env: gymnasium.Env | None) -> dict[str, str]:
        """With what a function made added to its name, by which a report tells tasks apart."""
        names = dict(self.settings.objects)
        if env is not None and "env_name" in self.objects:
            bare = (first.vector if (first := first_world(env)) else env).unwrapped
            names["env_name"] += f": {getattr(bare.spec, 'id', type(bare).__name__)}"
        return names


def own_folder(config: str | os.PathLike[str] | None, given: Mapping[str, Any]) -> Path | None:
    """For `Request`, from the file of settings and those that were given beside it."""
    placed = not {"save_dir", "run_name"}.isdisjoint(given)
    return None if config is None or placed else run_folder_of(config)


def _is_callback(given: Any) -> bool:
    return isinstance(given, Callback) or (callable(given) and not isinstance(given, type))


class _Lent(gymnasium.Wrapper):
    def close(self) -> None:
        """Leaves that to the environment's owner."""


def _lender_of(env: gymnasium.Env) -> Any:
    def instance() -> gymnasium.Env:
        return _Lent(env)

    instance.__qualname__ = "instance"
    return instance


def _with_one_env(settings: Settings, env: gymnasium.Env) -> Settings:
    """An instance cannot be made again, so it both trains and evaluates."""
    only: dict[str, Any] = {"num_eval_envs": 1, "record_video": False}
    only |= {"env_kwargs": {}, "eval_env_kwargs": {}}
    if settings.mode == "online":
        only |= {"num_envs": 1, "subprocess_envs": False, "eval_in_training_env": True}
        if first := first_world(env):
            only["num_envs"] = first.vector.num_envs
    for name, value in only.items():
        if settings.given.get(name, value) != value:
            raise UsageError(
                f"{name}={settings.given[name]} needs more environments than this one instance. "
                "Pass a function that makes one."
            )
    return settings.restacked(defaults=only)


def _baseline_name(given: Any) -> str:
    if isinstance(given, str):
        return given
    name = f"{getattr(given, '__module__', '')}:{getattr(given, '__qualname__', '<object>')}"
    if "<" in name:
        raise UsageError(
            f"A baseline is stored by its name, which {given!r} lacks. Define it with def or "
            "class, outside any function."
        )
    return name


def _name_of(given: Any) -> str:
    if isinstance(given, dict) and all(
        callable(v) or hasattr(v, "get_config") for v in given.values()
    ):
        return ", ".join(f"{role}={_name_of(each)}" for role, each in given.items())
    if not isinstance(given, functools.partial):
        return getattr(given, "__qualname__", type(given).__name__)
    arguments = [*(("", a) for a in given.args), *((f"{k}=", a) for k, a in given.keywords.items())]
    # Another object's text may hold its address, which would set each seed apart.
    plain = [f"{key}{value}" for key, value in arguments if isinstance(value, str | int | float)]
    return f"{_name_of(given.func)}({', '.join(plain)})"
