"""What a sweep and a search share in planning: Ray's flags, and the settings of one run."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tfrl.agents.catalogue import find_agent
from tfrl.commands import cli
from tfrl.config.fields import Option, option, options_of
from tfrl.config.stored_names import check_file
from tfrl.datasets.readers.d4rl import CATALOGUE
from tfrl.envs.factory import EnvConfig, make_env
from tfrl.errors import UsageError
from tfrl.runs.modes import BRISK, OFFLINE, ONLINE, agent_in_place_of_brisk, algae_options
from tfrl.runs.settings import Mode, Settings, resolve, settings_in
from tfrl.runs.summary import read_summary

MOST_RUNS = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class RayConfig:
    """Running on Ray"""

    offline: bool = option(False, "Train from --dataset alone, and only evaluate in --env_name.")
    ray_address: str | None = option(
        None, "The address of a cluster's head node. With none, Ray starts on this machine."
    )
    cpus_per_run: int = option(1, "Cores for each run, or for each of its workers.", at_least=1)
    gpus_per_run: float = option(
        0.0, "GPUs for each run, or for each of its workers. 0.5 lets two share one.", at_least=0
    )
    max_retries: int = option(3, "How often a run is resumed after its process died.", at_least=0)


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    """One run: the keyword arguments of its training function, and where it will be."""

    mode: str
    arguments: dict[str, Any]
    directory: Path
    steps: int
    workers: int
    finished: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """From settings whose folder has been looked for."""
        directory, values = settings.directory().absolute(), settings.values
        place = {"save_dir": str(directory.parent), "run_name": directory.name}
        return cls(
            settings.mode,
            settings.for_another_process() | place | {"quiet": True},
            directory,
            values["max_timesteps"],
            values.get("num_workers", 1),
            settings.run.is_finished(read_summary(directory)),
        )


def choose_mode(
    ray: RayConfig, choice: Mapping[str, Any], file: str | None, axes: Mapping[str, list[Any]]
) -> Mode:
    """Online or offline, by the flags that decide it and the lists that take their place."""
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


def options_for(mode: Mode, agent: str | None, file: str | None) -> dict[str, Option]:
    """The settings that runs have, with the agent that is named or else that of the file."""
    agent = agent or settings_in(file).get("agent")  # whose name `choose_mode` has checked
    options = resolve(mode, {"agent": agent} if agent else {}, None).options
    return options if agent or mode is OFFLINE else algae_options() | options


def training_flags(argv: list[str], options: Mapping[str, Option], own: type) -> dict[str, Any]:
    """The flags that go to the runs: all but Ray's, and those that the section `own` declares."""
    others = options_of(own) | options_of(RayConfig)
    others["config"] = options_of(cli.CommandFlags)["config"]
    return {
        k: v for k, v in cli.parse_flags(argv, {**options, **others}).items() if k not in others
    }


def checked_settings(
    mode: Mode, given: Mapping[str, Any], file: str | None, ray: RayConfig
) -> Settings:
    """One run's, without a name."""
    settings = _on_own_device(_resolved(mode, given, file), ray).restacked(given={"run_name": ""})
    for config_class in [*mode.sections(settings.traits), settings.traits.Config]:
        settings.section(config_class)  # for the checks between its settings
    return settings


def _resolved(mode: Mode, given: Mapping[str, Any], file: str | None) -> Settings:
    """With the agent that `train_online` would take, as folders and spaces go by the agent."""
    settings = resolve(mode, given, file)
    if not settings.why_agent or settings.run.agent != BRISK or settings.values["init_from"]:
        return settings
    if not (other := _agent_for(json.dumps(vars(settings.section(EnvConfig))))):
        return settings
    agent, why = other
    try:
        return dataclasses.replace(resolve(mode, {**given, "agent": agent}, file), why_agent=why)
    except UsageError as error:
        raise UsageError(f"As {why}, the agent is {agent}. {error}") from None


@functools.cache
def _agent_for(env_settings: str) -> tuple[str, str] | None:
    config = EnvConfig(**json.loads(env_settings))
    # Only a cluster's nodes may have the simulator, and each run reports its own failure.
    with contextlib.suppress(Exception), make_env(config.env_name, config) as env:
        return agent_in_place_of_brisk(env)
    return None


def _on_own_device(settings: Settings, ray: RayConfig) -> Settings:
    """Ray shows every GPU to a task that has reserved none, and all would take the first."""
    device = settings.values["device"].lower()
    if device.startswith("gpu") and not (ray.gpus_per_run and device in ("gpu", "gpu:0")):
        raise UsageError("Ray gives each run its GPU. Use --gpus_per_run in place of --device.")
    if device == "auto" and not ray.gpus_per_run:
        return settings.restacked(given={"device": "cpu"})
    return settings
