"""Reading a folder of runs, and grouping those that differ only in their seed."""

import collections
import dataclasses
import hashlib
import json
import logging
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.config.sections import OF_SCORING
from tfrl.errors import RunFolderError, UsageError
from tfrl.files import check_version
from tfrl.runs.metrics import parse_line
from tfrl.runs.migrations import FORMER_SETTINGS, migrate_summary
from tfrl.runs.redaction import redacted
from tfrl.studies.search import FINALISTS, SEARCH_FILE, TRIALS, Search
from tfrl.types import COST_SCORE, SCORE

ENOUGH_SEEDS = 3
_NORMALIZED = "eval/normalized score"
_TASK_SETTINGS = ("env_kwargs", "max_episode_steps")
_IDENTITY = {"agent", "env_name", "dataset", "seed", *_TASK_SETTINGS}


@dataclasses.dataclass(frozen=True, eq=False)
class RunResult:
    """What a report needs to know of one run.

    Attributes:
        evaluations: A row of step, seconds, return and normalised score for each evaluation.
        changed: The settings that depart from the preset.
        ignored: The settings in which runs of the same method may differ.
        details: Rows of step and value, for each loss and each number of an evaluation's `info`.
    """

    name: str
    directory: Path
    settings: dict[str, Any]
    summary: dict[str, Any]
    evaluations: np.ndarray
    changed: set[str]
    ignored: set[str]
    details: dict[str, np.ndarray]

    @property
    def task(self) -> str:
        """The name of the environment, data set or both, with any settings that change the task."""
        names = self.settings["env_name"], self.settings.get("dataset")
        changes = [f"{k}={_text(self.settings[k])}" for k in _TASK_SETTINGS if k in self.changed]
        return " ".join([" from ".join(filter(None, names)), *changes])

    @property
    def finalist(self) -> str | None:
        """The name of the trial that this run repeats on a fresh seed, if a search made it."""
        folder = self.directory.parent
        is_one = folder.name == FINALISTS and folder.with_name(SEARCH_FILE).is_file()
        return self.directory.name.rpartition("-seed")[0] if is_one else None

    @property
    def finished(self) -> bool:
        """Whether the run has used all its steps or time. One that a callback stopped has not."""
        summary, minutes = self.summary, self.settings.get("max_minutes", "none")
        timed_out = minutes != "none" and summary["wall_time"] >= 60 * minutes
        return summary["finished"] and (
            timed_out or summary["steps"] >= self.settings["max_timesteps"]
        )


@dataclasses.dataclass(frozen=True, eq=False)
class SeedGroup:
    """The evaluated runs of one method on one task, one for each seed."""

    task: str
    label: str
    runs: list[RunResult]
    normalized: bool

    def curve(self, run: RunResult) -> np.ndarray:
        """Gives a run's returns, or D4RL-normalised scores if all the task's runs have them."""
        return run.evaluations[:, 3 if self.normalized else 2]

    @property
    def scores(self) -> np.ndarray:
        """The last score of each finished run."""
        return np.array([self.curve(run)[-1] for run in self.runs if run.finished])

    @property
    def baselines(self) -> dict[str, float]:
        """Each baseline's mean return, over the runs that scored it."""
        scores = collections.defaultdict(list)
        for run in self.runs:
            for name, score in run.summary["baselines"].items():
                scores[name].append(score)
        return {name: float(np.mean(each)) for name, each in scores.items()}

    @property
    def steps(self) -> int:
        """The length of each run."""
        return self.runs[0].settings["max_timesteps"]

    @property
    def caveat(self) -> str:
        """Why the group's figures deserve less trust, if they do."""
        unfinished = len(self.runs) - len(self.scores)
        notes = [f"{unfinished} unfinished"] if unfinished else []
        if len(self.scores) < ENOUGH_SEEDS:
            notes.append("too few seeds")
        return ", ".join(notes)


def read_results(save_dir: Path) -> tuple[list[RunResult], dict[str, Search]]:
    """Reads every run and search in the folder, at any depth, and warns of unreadable ones."""
    results, searches = [], {}
    for folder in _run_folders(save_dir):
        name = str(folder.relative_to(save_dir)) if folder != save_dir else save_dir.resolve().name
        try:
            if (folder / SEARCH_FILE).is_file():
                searches[name] = Search.read(folder)
            else:
                results.append(_read(folder, name))
        except (OSError, ValueError, KeyError, TypeError, RunFolderError) as error:
            logging.getLogger(__name__).warning(f"Leaving out {folder}: {error}")
    if not (results or searches):
        raise UsageError(f"There is no run in {save_dir}. Name their folder with --save_dir.")
    return results, searches


def _run_folders(save_dir: Path) -> Iterator[Path]:
    """Links are followed, as that is how runs are picked for a report. Each folder counts once."""
    seen = set()
    for name, folders, files in os.walk(save_dir, followlinks=True):
        folders.sort()
        if (real := Path(name).resolve()) in seen:
            folders.clear()
        elif "metrics.jsonl" in files or SEARCH_FILE in files:
            yield Path(name)
        if SEARCH_FILE in files and TRIALS in folders:  # which the search's own section shows
            folders.remove(TRIALS)
        seen.add(real)


def _read(directory: Path, name: str) -> RunResult:
    summary = json.loads((directory / "summary.json").read_bytes())
    check_version(summary["format_version"], directory)
    summary = migrate_summary(summary)
    settings = tomllib.loads((directory / "config.toml").read_text("utf-8"))
    *lines, _half_written = (directory / "metrics.jsonl").read_bytes().split(b"\n")
    records = [record for record in map(parse_line, lines) if record]
    scored = [record for record in records if SCORE in record]
    rows = [[r["step"], r["wall_time"], r[SCORE], r.get(_NORMALIZED, np.nan)] for r in scored]
    details = {
        tag: np.array([[record["step"], record[tag]] for record in records if tag in record])
        for tag in {tag for record in records for tag in record}
        if tag.startswith(("eval/info/", COST_SCORE))
        or (tag.startswith("train/") and "loss" in tag)
    }
    changed = {*summary["changed_settings"], *summary["objects"]}
    # Runs that were left to fit a setting are one method, whatever each has measured.
    fitted = set(summary["fitted_settings"]) - set(summary["incidental_settings"])
    settings |= dict.fromkeys(fitted, "fitted")
    for change in summary["changes"]:  # in mid-run, which makes it another method
        for key, value in change["settings"].items():
            settings[key] = f"{settings[key]}->{value}"
            changed.add(key)
    ignored = _IDENTITY | (set(summary["incidental_settings"]) - OF_SCORING)
    ignored |= FORMER_SETTINGS.keys() - changed  # in which a run differs only by its age
    settings |= summary["objects"]
    if "dataset" in summary["objects"]:
        settings["dataset"] = f"data {summary['dataset']['digest'][:8]}"
    if settings.get("schedule_timesteps") in ("none", settings["max_timesteps"]):
        settings["schedule_timesteps"] = "none"  # it only repeats max_timesteps
        changed.discard("schedule_timesteps")
    if start := settings.get("init_from"):  # each seed may go on from its own offline run
        settings["init_from"] = re.sub(rf"seed{settings['seed']}(?!\d)", "seed*", start)
    evaluations = np.reshape(rows, (-1, 4))
    settings = redacted(settings)
    return RunResult(name, directory, settings, summary, evaluations, changed, ignored, details)


def group_results(results: Sequence[RunResult]) -> list[SeedGroup]:
    """Groups runs by task and method. Of runs that repeat a seed, only the longest counts."""
    evaluated = [result for result in results if len(result.evaluations)]
    labels = _labels(evaluated)
    seeds: dict[tuple[str, str], dict[int, RunResult]] = collections.defaultdict(dict)
    for run in sorted(evaluated, key=lambda run: (run.finished, run.summary["steps"])):
        seeds[run.task, labels[run]][run.settings["seed"]] = run
    raw = {run.task for run in evaluated if np.isnan(run.evaluations[:, 3]).any()}
    return [
        SeedGroup(task, label, [runs[seed] for seed in sorted(runs)], task not in raw)
        for (task, label), runs in sorted(seeds.items())
    ]


def _labels(results: Sequence[RunResult]) -> dict[RunResult, str]:
    """Labels each run with its agent, and the settings that tell that agent's runs apart."""
    finalists = {run: run.finalist for run in results if run.finalist}
    results = [run for run in results if run not in finalists]
    labels = {run: run.settings["agent"] for run in results}
    for agent in set(labels.values()):
        runs = [run for run in results if run.settings["agent"] == agent]
        for key in dict.fromkeys(key for run in runs for key in run.settings):
            newer_than_some_runs = any(key not in run.settings for run in runs)
            if newer_than_some_runs and not any(key in run.changed for run in runs):
                continue
            for run in _told_apart([run for run in runs if key not in run.ignored], key):
                labels[run] += f" {key}={_text(run.settings[key])}" if key in run.settings else ""
    searches = {run.directory.parent.parent for run in finalists}
    for run, name in finalists.items():
        labels[run] = f"{run.settings['agent']} {name}"
        if len(searches) > 1 or results:
            labels[run] += f" of {Path(run.name).parent.parent}"
    return labels


def _told_apart(runs: list[RunResult], key: str) -> list[RunResult]:
    """Returns those of an agent's runs whose label needs the setting `key`.

    Presets differ between tasks, so runs on them stay one method unless every task has a choice.
    """
    values: dict[str, set[str]] = collections.defaultdict(set)
    presets: dict[str, set[str]] = collections.defaultdict(set)
    for run in runs:
        text = _text(run.settings.get(key))
        values[run.task].add(text)
        if key not in run.changed:
            presets[run.task].add(text)
    if all(len(seen) > 1 for seen in values.values()):
        return runs
    choices = {_text(run.settings.get(key)) if key in run.changed else None for run in runs}
    uneven = len(choices) > 1
    return [run for run in runs if (uneven and key in run.changed) or len(presets[run.task]) > 1]


def _text(value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    if len(text) <= 60 and "\n" not in text:
        return text
    return f"{text[:30].splitlines()[0]}...{hashlib.sha256(text.encode()).hexdigest()[:6]}"
