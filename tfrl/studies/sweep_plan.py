"""From a sweep's flags to the settings of each of its runs."""

import dataclasses
import itertools
import json
import math
from typing import Any

from tfrl.commands import cli
from tfrl.config.fields import option, stack
from tfrl.errors import UsageError
from tfrl.studies.naming import RunNames
from tfrl.studies.planning import (
    MOST_RUNS,
    PlannedRun,
    RayConfig,
    checked_settings,
    choose_mode,
    options_for,
    training_flags,
)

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


def plan_runs(sweep: SweepConfig, ray: RayConfig, argv: list[str]) -> list[PlannedRun]:
    """Checks every run's settings. `argv` has the flags to pass on, among the sweep's own."""
    axes = _axes(sweep)
    choice = cli.deciding_flags(argv)
    file = choice.pop("config", None)
    mode = choose_mode(ray, choice, file, axes)
    agents = axes.get("agent", [choice.get("agent")])
    known = [options_for(mode, agent, file) for agent in agents]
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
        taken = known[agents.index(given["agent"]) if "agent" in axes else 0]
        given = {name: value for name, value in given.items() if name in taken}
        settings = checked_settings(mode, given, file, ray)
        # An agent without one of the grid's flags runs only once.
        if (key := json.dumps(settings.values)) not in runs:
            runs[key] = PlannedRun.of(names.place(settings, [k for k in axes if k in given]))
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
