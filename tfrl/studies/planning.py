"""From a sweep's flags to the settings of each of its runs."""

import dataclasses
import hashlib
import itertools
import json
import math
from pathlib import Path
from typing import Any

from tfrl import cli
from tfrl.config import option, options_of, stack
from tfrl.datasets.d4rl import CATALOGUE
from tfrl.errors import UsageError
from tfrl.runs.finding import find_run
from tfrl.runs.modes import OFFLINE, ONLINE
from tfrl.runs.settings import Mode, Settings, read_toml, resolve
from tfrl.runs.summary import read_summary

MOST_RUNS = 10_000
_SINGULARS = {"agents": "agent", "env_names": "env_name", "datasets": "dataset", "seeds": "seed"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepConfig:
    """Sweep (any other flag of train_online or train_offline goes to each run that has it)"""

    agents: str = option("", "Names, with commas between them.")
    env_names: str = option("", "Likewise. D4RL's names make the sweep an offline one.")
    datasets: str = option("", "Likewise, for an offline sweep.")
    seeds: tuple[int, ...] = option((), "As in 0,1,2.")
    grid: dict[str, Any] = option({}, 'Values of other flags, as in {"actor_lr": [1e-3, 3e-4]}.')
    offline: bool = option(False, "Train offline, also where no list says so.")
    ray_address: str | None = option(None, "A cluster's head; none starts Ray on this machine.")
    cpus_per_run: int = option(1, "Cores for each run, or each of its workers.", at_least=1)
    gpus_per_run: float = option(
        0.0, "GPUs for each run, or each of its workers; 0.5 shares one.", at_least=0
    )
    max_retries: int = option(3, "Times that a run resumes after its process died.", at_least=0)


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    """One run: the keyword arguments of its training function, and where it will be."""

    mode: str
    arguments: dict[str, Any]
    directory: Path
    steps: int
    workers: int
    finished: bool


def plan_runs(sweep: SweepConfig, argv: list[str]) -> list[PlannedRun]:
    """Checks every run's settings. `argv` has the flags to pass on, among the sweep's own."""
    axes = _axes(sweep)
    chosen = cli.deciding_flags(argv)
    file = chosen.get("config")
    stated = (read_toml(Path(file)) if file else {}) | chosen
    names = [name for name in axes.get("env_name", [stated.get("env_name")]) if name]
    offline = sweep.offline or "dataset" in axes or not names or names[0] in CATALOGUE
    if not (names or "dataset" in axes or stated.get("dataset")):
        raise UsageError("Name the tasks, as in --env_names=Hopper-v4,Walker2d-v4.")
    mode = OFFLINE if offline else ONLINE
    agents = [{"agent": name} for name in axes.get("agent", [])] or [{}]
    choice = {"agent": chosen["agent"]} if "agent" in chosen else {}
    known = [resolve(mode, choice | agent, file).options for agent in agents]
    options = {name: declared for each in known for name, declared in each.items()}

    own = options_of(SweepConfig) | {"config": options_of(cli.CommandFlags)["config"]}
    common = {k: v for k, v in cli.parse_flags(argv, options | own).items() if k not in own}
    if "run_name" in common.keys() | axes.keys():
        raise UsageError("A sweep names its runs itself. Give it a folder with --save_dir.")
    if twice := sorted(common.keys() & axes.keys()):
        raise UsageError(f"{twice[0]} has both one value and a list. Drop one of them.")
    stack(options, [{name: values[0] for name, values in axes.items() if name not in options}])

    runs = {}
    for values in itertools.product(*axes.values()):
        given = common | dict(zip(axes, values, strict=True))
        taken = known[agents.index({"agent": given["agent"]}) if "agent" in axes else 0]
        given = {name: value for name, value in given.items() if name in taken}
        settings = _on_own_device(resolve(mode, given, file), sweep)
        run = _plan(mode, settings, given.keys() & axes.keys())
        runs[run.directory] = run  # an agent without one of the grid's flags runs only once
    return list(runs.values())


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


def _on_own_device(settings: Settings, sweep: SweepConfig) -> Settings:
    """Ray shows every GPU to a task that has reserved none, and all would take the first."""
    device = settings.values["device"].lower()
    if device.startswith("gpu") and not (sweep.gpus_per_run and device in ("gpu", "gpu:0")):
        raise UsageError("Ray gives each run its GPU. Use --gpus_per_run in place of --device.")
    if device == "auto" and not sweep.gpus_per_run:
        return settings.restacked(given={"device": "cpu"})
    return settings


def _plan(mode: Mode, settings: Settings, swept: set[str]) -> PlannedRun:
    for config_class in [*mode.sections(settings.traits), settings.traits.Config]:
        settings.section(config_class)  # for the checks between its settings
    # The usual name leaves out what does not affect learning, and those runs would share a folder.
    options, suffix = settings.options, ""
    if unnamed := {k: settings.values[k] for k in sorted(swept) if not options[k].affects_learning}:
        suffix = "-" + hashlib.sha256(json.dumps(unnamed).encode()).hexdigest()[:8]
    settings = find_run(settings.restacked(given={"run_name": ""}), suffix)
    directory, values = settings.directory().absolute(), settings.values
    place = {"save_dir": str(directory.parent), "run_name": directory.name}
    return PlannedRun(
        mode.name,
        values | place | {"quiet": True},
        directory,
        values["max_timesteps"],
        values.get("num_workers", 1),
        settings.run.is_finished(read_summary(directory)),
    )
