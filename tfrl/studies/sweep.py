"""Planning a sweep: a run for each combination of values, each with a folder that names it."""

import dataclasses
import glob
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfrl.config.fields import option, parse_all, to_text
from tfrl.config.settings import SPELLED_OUT, Settings
from tfrl.errors import UsageError
from tfrl.runs.folder import holds_run, stored_settings
from tfrl.runs.lookup import began_with_former_default, find_in, find_run
from tfrl.runs.redaction import redacted
from tfrl.studies.planning import MOST_RUNS, PlannedRun, RayConfig, RunPlanner
from tfrl.training.resolution import as_former_default

_LONGEST_VALUE = 40
_LONGEST_NAME = 200
_SINGULARS = {"agents": "agent", "env_names": "env_name", "datasets": "dataset", "seeds": "seed"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepConfig:
    """Sweep (any other flag of train_online or train_offline goes to each run that has it)"""

    agents: str = option("", "Compare these agents, as in sac,td3.")
    env_names: str = option(
        "", "Train in these environments, as in Hopper-v4,Ant-v4. D4RL names make the runs offline."
    )
    datasets: str = option("", "Train offline on these data sets, with commas between them.")
    seeds: tuple[int, ...] = option((), "Run each combination with these seeds, as in 0,1,2.")
    grid: dict[str, Any] = option(
        {}, 'Try these values of other flags, as in {"actor_lr": [1e-3, 3e-4]}.'
    )


def plan_runs(sweep: SweepConfig, ray: RayConfig, argv: list[str]) -> list[PlannedRun]:
    """Returns a sweep's runs, whose settings it has checked. `argv` is the whole command line."""
    axes = _axes(sweep)
    planner = RunPlanner(argv, ray, SweepConfig, axes)
    if twice := sorted(planner.flags.keys() & axes.keys()):
        raise UsageError(f"{twice[0]} has both one value and a list. Drop one of them.")
    unknown = {name: values[0] for name, values in axes.items() if name not in planner.options}
    parse_all(planner.options, unknown)  # which refuses them, and suggests what was meant

    runs = {}
    folders = _RunFolders()
    for values in itertools.product(*axes.values()):
        given = planner.applicable(dict(zip(axes, values, strict=True)))
        settings = planner.settings(given)
        key = json.dumps(settings.values)
        if key not in runs:  # An agent that lacks one of the grid's flags runs only once.
            runs[key] = PlannedRun.of(folders.assign(settings, [k for k in axes if k in given]))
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


class _RunFolders:
    """Gives each run the folder that holds it already, or else one that no other run has.

    A new folder has a name such as sac-Hopper-v4-seed0-actor_lr=0.001,tau=0.01.
    """

    def __init__(self) -> None:
        self._taken: set[Path] = set()
        self._listings: dict[Path, list[Path]] = {}

    def assign(self, settings: Settings, swept: Sequence[str]) -> Settings:
        """Returns the settings with their folder. `swept` names the settings that vary."""
        swept = [name for name in swept if name not in SPELLED_OUT]
        found = self._stored(settings, swept)
        if not found and (former := as_former_default(settings)):
            earlier = self._stored(former, swept)
            found = earlier if earlier and began_with_former_default(earlier.directory()) else None
        found = found or self._new(settings, swept)
        self._taken.add(found.directory())
        return found

    def _stored(self, settings: Settings, swept: Sequence[str]) -> Settings | None:
        # These do not make another run for `find_run`, but here they do.
        incidental = {
            name: settings.values[name]
            for name in sorted(swept)
            if not settings.declared[name].affects_learning
        }
        stem = _stem(settings)
        if stem not in self._listings:
            self._listings[stem] = sorted(stem.parent.glob(f"{glob.escape(stem.name)}[-,]*"))
        names, values = [*settings.in_digest(settings.values), *swept], settings.values
        # Earlier releases left secrets in the names.
        spelled = {*_spelled_out(redacted(values), names), *_spelled_out(values, names)}
        named = [
            folder
            for folder in self._listings[stem]
            if spelled >= _settings_in(folder.name.removeprefix(stem.name))
        ]
        for folder in [stem, *named]:
            if folder in self._taken or not holds_run(folder):
                continue
            stored, options = stored_settings(folder), settings.declared
            same = all(
                k in stored and options[k].parse(stored[k]) == v for k, v in incidental.items()
            )
            if same and (found := find_in(folder, settings)):
                return found
        # Earlier releases named a sweep's runs as `train_online` does, with this suffix.
        digest = hashlib.sha256(json.dumps(incidental).encode()).hexdigest()[:8]
        found = find_run(settings, f"-{digest}" if incidental else "")
        is_there = holds_run(found.directory()) and found.directory() not in self._taken
        return found if is_there else None

    def _new(self, settings: Settings, swept: Sequence[str]) -> Settings:
        """Names a folder after the swept settings and all others that depart from the preset."""
        stem, names = _stem(settings), dict.fromkeys([*swept, *settings.changes()])
        if not settings.values["env_name"]:  # so the stem names the data
            names.pop("dataset", None)
        suffix = ",".join(_spelled_out(redacted(settings.values), names))
        name = f"{stem.name}-{suffix}" if suffix else stem.name
        if len(name) > _LONGEST_NAME:  # File systems limit it, so drop whole settings.
            name = name[:_LONGEST_NAME].rsplit(",", 1)[0]
        numbered = (f"{name},{number}" for number in itertools.count(2))
        free = next(
            folder
            for folder in map(stem.with_name, itertools.chain([name], numbered))
            if folder not in self._taken and not holds_run(folder)
        )
        return settings.with_given({"run_name": free.name})


def _settings_in(suffix: str) -> set[str]:
    """Returns the settings that a name spells out after its stem, without any added number."""
    if not suffix.startswith("-"):
        return set()
    return set(re.sub(r",\d+$", "", suffix[1:]).split(","))


def _stem(settings: Settings) -> Path:
    return settings.directory().with_name(settings.default_run_name({}))


def _spelled_out(values: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    texts = {
        name: re.sub(r"[^\w.+-]+", "_", to_text(values[name]), flags=re.ASCII) for name in names
    }
    return [f"{name}={text.strip('_')[-_LONGEST_VALUE:]}" for name, text in texts.items()]
