"""Reading a folder of runs, and grouping those that differ only in their seed."""

import collections
import dataclasses
import hashlib
import json
import logging
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.errors import RunFolderError, UsageError
from tfrl.runs.files import check_version

ENOUGH_SEEDS = 3
_RETURN, _NORMALIZED = "eval/average returns", "eval/normalized score"
_IDENTITY = {"agent", "env_name", "dataset", "seed"}
# They leave learning as it is, but change what a last score means.
_OF_SCORING = {"max_timesteps", "eval_env_kwargs", "eval_max_steps"}


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """One run, with a row of `evaluations` for each: step, seconds, return and normalised score."""

    name: str
    settings: dict[str, Any]
    summary: dict[str, Any]
    evaluations: np.ndarray

    @property
    def task(self) -> str:
        """The environment, the data set, or both."""
        names = self.settings["env_name"], self.settings.get("dataset")
        return " from ".join(filter(None, names)) or "unnamed task"

    @property
    def finished(self) -> bool:
        """Whether it has made all its steps, which a run that a callback stopped has not."""
        return self.summary["finished"] and self.summary["steps"] >= self.settings["max_timesteps"]


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """The evaluated runs of one method on one task, one for each seed."""

    task: str
    label: str
    runs: list[Result]
    normalized: bool

    def curve(self, run: Result) -> np.ndarray:
        """A run's scores: D4RL-normalised if all runs of the task have those, and else returns."""
        return run.evaluations[:, 3 if self.normalized else 2]

    @property
    def scores(self) -> np.ndarray:
        """The last of each finished run."""
        return np.array([self.curve(run)[-1] for run in self.runs if run.finished])

    @property
    def caveat(self) -> str:
        """Why the group's figures deserve less trust, if they do."""
        unfinished = len(self.runs) - len(self.scores)
        notes = [f"{unfinished} unfinished"] if unfinished else []
        return ", ".join(notes + ["too few seeds"] * (len(self.scores) < ENOUGH_SEEDS))


def read_results(save_dir: Path) -> list[Result]:
    """Every run in the folder, at any depth. One that cannot be read is named and left out."""
    results = []
    for path in sorted(save_dir.rglob("metrics.jsonl")):
        name = str(path.parent.relative_to(save_dir)).removeprefix(".") or save_dir.resolve().name
        try:
            results.append(_read(path.parent, name))
        except (OSError, ValueError, KeyError, TypeError, RunFolderError) as error:
            logging.getLogger(__name__).warning(f"Leaving out {path.parent}: {error}")
    if not results:
        raise UsageError(f"There is no run in {save_dir}. Name their folder with --save_dir.")
    return results


def _read(directory: Path, name: str) -> Result:
    summary = json.loads((directory / "summary.json").read_bytes())
    check_version(summary["format_version"], directory)
    settings = tomllib.loads((directory / "config.toml").read_text("utf-8"))
    lines = (
        (directory / "metrics.jsonl").read_bytes().split(b"\n")[:-1]
    )  # a last may be half written
    records = [json.loads(line) for line in lines if _RETURN.encode() in line]
    rows = [[r["step"], r["wall_time"], r[_RETURN], r.get(_NORMALIZED, np.nan)] for r in records]
    return Result(name, settings, summary, np.reshape(rows, (-1, 4)))


def group_results(results: Sequence[Result]) -> list[Group]:
    """Of runs that repeat a seed, only the longest counts."""
    evaluated = [result for result in results if len(result.evaluations)]
    labels = _labels(evaluated)
    seeds: dict[tuple[str, str], dict[int, Result]] = collections.defaultdict(dict)
    for run in sorted(evaluated, key=lambda run: (run.finished, run.summary["steps"])):
        seeds[run.task, labels[run]][run.settings["seed"]] = run
    raw = {run.task for run in evaluated if np.isnan(run.evaluations[:, 3]).any()}
    return [
        Group(task, label, [runs[seed] for seed in sorted(runs)], task not in raw)
        for (task, label), runs in sorted(seeds.items())
    ]


def _labels(results: Sequence[Result]) -> dict[Result, str]:
    """The agent, and each setting that differs within a task or departs from a preset unevenly."""
    values = collections.defaultdict(set)
    for run in results:
        agent, summary = run.settings["agent"], run.summary
        ignored = _IDENTITY | (set(summary["incidental_settings"]) - _OF_SCORING)
        for key in run.settings.keys() - ignored:
            text = _text(run.settings[key])
            values[agent, key, run.task].add(text)
            values[agent, key, None].add(text if key in summary["changed_settings"] else None)
    telling = {(agent, key) for (agent, key, _), seen in values.items() if len(seen) > 1}
    labels = {}
    for run in results:
        agent = run.settings["agent"]
        shown = [f"{k}={_text(v)}" for k, v in run.settings.items() if (agent, k) in telling]
        labels[run] = " ".join([agent, *shown])
    return labels


def _text(value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    if len(text) <= 60 and "\n" not in text:
        return text
    return f"{text[:30].splitlines()[0]}...{hashlib.sha256(text.encode()).hexdigest()[:6]}"
