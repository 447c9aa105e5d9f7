"""Turning the flags of a sweep or a search into the checked settings of each run."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tfrl.agents.catalogue import find_agent
from tfrl.commands import cli
from tfrl.config.fields import Setting, declared_settings, option
from tfrl.config.flags import parse_flags
from tfrl.config.settings import Settings
from tfrl.config.stored_names import check_file
from tfrl.datasets.readers.d4rl import CATALOGUE
from tfrl.envs.factory import EnvConfig, open_envs, pipeline_for
from tfrl.errors import UsageError
from tfrl.runs.folder import settings_in
from tfrl.runs.summary import read_summary
from tfrl.training.resolution import (
    ALGAE,
    OFFLINE,
    ONLINE,
    TD3_BC,
    agent_in_place_of_brisk,
    has_provisional_agent,
    own_settings,
    resolve,
    sections_of,
    with_agent,
)
from tfrl.types import ModeName

MOST_RUNS = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class RayConfig:
    """Running on Ray"""

    offline: bool = option(False, "Train from --dataset alone, and only evaluate in --env_name.")
    ray_address: str | None = option(
        None, "Join the cluster with this head node. By default, Ray starts on this machine."
    )
    cpus_per_run: int = option(1, "Each run or worker gets this many cores.", at_least=1)
    gpus_per_run: float = option(
        0.0,
        "Each run or worker gets this many GPUs. With 0.5, two runs share one.",
        at_least=0,
    )
    max_retries: int = option(3, "A run whose process dies is resumed this often.", at_least=0)


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    """A run to hand to Ray, with the keyword arguments of its training function."""

    mode: str
    arguments: dict[str, Any]
    directory: Path
    steps: int
    workers: int
    finished: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Plans a run from settings that already name its folder."""
        directory, values = settings.directory().absolute(), settings.values
        place = {"save_dir": str(directory.parent), "run_name": directory.name}
        return cls(
            mode=settings.mode,
            arguments=settings.given | place | {"quiet": True},
            directory=directory,
            steps=values["max_timesteps"],
            workers=values.get("num_workers", 1),
            finished=settings.run.is_finished(read_summary(directory)),
        )


class RunPlanner:
    """Reads the training flags of a sweep or a search, and makes each run's settings from them.

    Args:
        argv: The whole command line.
        ray: The flags for Ray.
        command: The class that declares the command's other flags, which go to no run.
        axes: The list of values of each setting that a sweep varies.

    Attributes:
        options: The declarations of the settings that at least one of the agents has.
        flags: The training flags that were given, which are the same for all runs.
    """

    def __init__(
        self, argv: list[str], ray: RayConfig, command: type, axes: Mapping[str, list[Any]]
    ) -> None:
        deciding = cli.deciding_flags(argv)
        self._ray = ray
        self._file = deciding.pop("config", None)
        self._mode = _choose_mode(ray, deciding, self._file, axes)
        self._agent_options = {
            str(agent): self._options_for(agent)
            for agent in axes.get("agent", [deciding.get("agent")])
        }
        self.options = {k: v for each in self._agent_options.values() for k, v in each.items()}

        others = declared_settings(command) | declared_settings(RayConfig)
        others["config"] = declared_settings(cli.CommandFlags)["config"]
        given = parse_flags(argv, self.options | others)
        self.flags = {name: value for name, value in given.items() if name not in others}
        if "run_name" in self.flags or "run_name" in axes:
            raise UsageError("This command names its runs itself. Give a folder with --save_dir.")

    def applicable(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the flags and these values, without settings that only other agents have."""
        given = {**self.flags, **values}
        options = self._agent_options[str(given.get("agent"))]
        return {name: value for name, value in given.items() if name in options}

    def settings(self, given: Mapping[str, Any]) -> Settings:
        """Resolves and checks the settings of one run, which has no name yet."""
        settings = resolve(self._mode, given, self._file)
        if self._mode == ONLINE and has_provisional_agent(settings):
            # Folders and search spaces depend on the agent that `train_online` would take.
            other = _agent_for(json.dumps(vars(settings.section(EnvConfig))))
            settings = with_agent(settings, *other) if other else settings
        device = settings.values["device"].lower()
        if device.startswith("gpu") and not (self._ray.gpus_per_run and device in ("gpu", "gpu:0")):
            raise UsageError("Ray gives each run its GPU. Use --gpus_per_run in place of --device.")
        if device == "auto" and not self._ray.gpus_per_run:
            # Ray shows every GPU to a task that has reserved none, and all would take the first.
            settings = settings.with_given({"device": "cpu"})
        settings = settings.with_given({"run_name": ""})
        for config_class in sections_of(self._mode, settings.agent_class):
            settings.section(config_class)  # for the checks between its settings
        return settings

    def _options_for(self, agent: str | None) -> dict[str, Setting]:
        agent = agent or settings_in(self._file).get("agent")  # which `_choose_mode` has checked
        options = resolve(self._mode, {"agent": agent} if agent else {}, None).declared
        former = TD3_BC if self._mode == OFFLINE else ALGAE  # whose own settings choose it
        return options if agent else own_settings(former) | options


def _choose_mode(
    ray: RayConfig, choice: Mapping[str, Any], file: str | None, axes: Mapping[str, list[Any]]
) -> ModeName:
    """Decides between online and offline training, from the flags and the sweep's lists."""
    stated = settings_in(file) | dict(choice)
    names = [name for name in axes.get("env_name", [stated.get("env_name")]) if name]
    if not (names or "dataset" in axes or stated.get("dataset")):
        raise UsageError("Name the tasks, as in --env_names=Hopper-v4,Walker2d-v4.")
    agents = axes.get("agent", [stated.get("agent")])
    if file and "agent" not in {*choice, *axes}:
        check_file({"agent": stated.get("agent")}, file)
    only_offline = any(name and "online" not in find_agent(name).modes for name in agents)
    from_data = "dataset" in axes or not names or names[0] in CATALOGUE
    return (
        OFFLINE if ray.offline or from_data or (only_offline and stated.get("dataset")) else ONLINE
    )


@functools.cache
def _agent_for(env_settings: str) -> tuple[str, str] | None:
    config = EnvConfig(**json.loads(env_settings))
    # Only a cluster's nodes may have the simulator, and each run reports its own failure.
    with contextlib.suppress(Exception), open_envs(config.env_name, config) as envs:
        return agent_in_place_of_brisk(envs.example, pipeline_for(envs, config))
    return None
