"""From a sweep's flags to the settings of each of its runs."""

import dataclasses
import itertools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tfrl import cli
from tfrl.config import Option, option, options_of, stack
from tfrl.datasets.d4rl import CATALOGUE
from tfrl.errors import UsageError
from tfrl.runs.modes import OFFLINE, ONLINE
from tfrl.runs.settings import Mode, Settings, read_toml, resolve, traits_of
from tfrl.runs.summary import read_summary
from tfrl.studies.naming import RunNames

MOST_RUNS = 10_000
_SINGULARS = {"agents": "agent", "env_names": "env_name", "datasets": "dataset", "seeds": "seed"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepConfig:
    """Sweep (any other flag of train_online or train_offline goes to each run that has it)"""

    agents: str = option("", "The agents to compare, as in sac,td3.")
    env_names: str = option(
        "", "The environments, as in Hopper-v4,Ant-v4. With D4RL names, the runs are offline."
    )
    datasets: str = option("", "Data sets to train on offline, with commas between them.")
    seeds: tuple[int, ...] = option((), "The seeds to run each combination with, as in 0,1,2.")
    grid: dict[str, Any] = option({}, 'Values of other flags, as in {"actor_lr": [1e-3, 3e-4]}.')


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
            values | place | {"quiet": True},
            directory,
            values["max_timesteps"],
            values.get("num_workers", 1),
            settings.run.is_finished(read_summary(directory)),
        )


def plan_runs(sweep: SweepConfig, ray: RayConfig, argv: list[str]) -> list[PlannedRun]:
    """Checks every run's settings. `argv` has the flags to pass on, among the sweep's own."""
    axes = _axes(sweep)
    choice = cli.deciding_flags(argv)
    file = choice.pop("config", None)
    mode = choose_mode(ray, choice, file, axes)
    agents = [{"agent": name} for name in axes.get("agent", [])] or [{}]
    choice = {"agent": choice["agent"]} if "agent" in choice else {}
    known = [resolve(mode, choice | agent, file).options for agent in agents]
    options = {name: declared for each in known for name, declared in each.items()}

    common = training_flags(argv, options, SweepConfig)
    if "run_name" in common.keys() | axes.keys():
        raise UsageError("A sweep names its runs itself. Give it a folder with --save_dir.")
    if twice := sorted(common.keys() & axes.keys()):
        raise UsageError(f"{twice[0]} has both one value and a list. Drop one of them.")
    stack(options, [{name: values[0] for name, values in axes.items() if name not in options}])

    runs, names = {}, RunNames()
    for values in itertools.product(*axes.values()):
        given = common | dict(zip(axes, values, strict=True))
        taken = known[agents.index({"agent": given["agent"]}) if "agent" in axes else 0]
        given = {name: value for name, value in given.items() if name in taken}
        settings = checked_settings(mode, given, file, ray)
        # An agent without one of the grid's flags runs only once.
        if (key := json.dumps(settings.values)) not in runs:
            runs[key] = PlannedRun.of(names.place(settings, [k for k in axes if k in given]))
    return list(runs.values())


def choose_mode(
    ray: RayConfig, choice: Mapping[str, Any], file: str | None, axes: Mapping[str, list[Any]]
) -> Mode:
    """Online or offline, by the flags that decide it and the lists that take their place."""
    stated = (read_toml(Path(file)) if file else {}) | dict(choice)
    names = [name for name in axes.get("env_name", [stated.get("env_name")]) if name]
    if not (names or "dataset" in axes or stated.get("dataset")):
        raise UsageError("Name the tasks, as in --env_names=Hopper-v4,Walker2d-v4.")
    agents = axes.get("agent", [stated.get("agent")])
    only_offline = any(name and "online" not in traits_of(name).modes for name in agents)
    from_data = "dataset" in axes or not names or names[0] in CATALOGUE
    return (
        OFFLINE if ray.offline or from_data or (only_offline and stated.get("dataset")) else ONLINE
    )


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
    settings = _on_own_device(resolve(mode, given, file), ray).restacked(given={"run_name": ""})
    for config_class in [*mode.sections(settings.traits), settings.traits.Config]:
        settings.section(config_class)  # for the checks between its settings
    return settings


def _axes(sweep: SweepConfig) -> dict[str, list[Any]]:
    axes = {}
    for plural, name in _SINGULARS.items():
        given = getattr(sweep, plural)
        values = [part.strip() for part in given.split(",")] if isinstance(given, str) else given
        if values := [value for value in values if value != ""]:
            axes[name] = values
    for name, values in sweep.grid.items():
        if name in axes or not (isinstance(values, list) and values):
            raise UsageError(f"The grid must give {name} one list of values, and only once.")
        axes[name] = values
    if (count := math.prod(map(len, axes.values()))) > MOST_RUNS:
        raise UsageError(f"This makes {count:,} runs, and a sweep takes {MOST_RUNS:,} at most.")
    return axes


def _on_own_device(settings: Settings, ray: RayConfig) -> Settings:
    """Ray shows every GPU to a task that has reserved none, and all would take the first."""
    device = settings.values["device"].lower()
    if device.startswith("gpu") and not (ray.gpus_per_run and device in ("gpu", "gpu:0")):
        raise UsageError("Ray gives each run its GPU. Use --gpus_per_run in place of --device.")
    if device == "auto" and not ray.gpus_per_run:
        return settings.restacked(given={"device": "cpu"})
    return settings
