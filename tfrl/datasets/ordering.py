"""Putting a log's rows in the order of time, and what is suspect in its times."""

import itertools
import shlex

import numpy as np

from tfrl.datasets.columns import natural_order
from tfrl.datasets.episodes import name_rows
from tfrl.datasets.log import Log
from tfrl.datasets.times import CHECKED_ROWS, read_times
from tfrl.errors import DatasetError

_LONG_GAP = 3.5  # times the usual step, so that a weekend in a daily log is none


def sort_rows(log: Log, one_step: bool) -> None:
    """By episode id and then by time, so that the order of the file makes no difference."""
    times = log.fields["times"] = read_times(log.fields["times"], log.columns["times"])
    if log.file_lengths and "episodes" not in log.fields and not one_step:
        files = np.split(times, np.cumsum(log.file_lengths)[:-1])
        spans = sorted((each.min(), each.max()) for each in files)
        if any(earlier[1] > later[0] for earlier, later in itertools.pairwise(spans)):
            log.fields["episodes"] = np.arange(len(files)).repeat(log.file_lengths)
            log.columns["episodes"] = ["the files"]
            log.notes.append("The files overlap in time, so each is taken for a unit of its own.")
    ids = log.fields.get("episodes", np.zeros(len(times)))
    if ids.dtype.kind in "OU":
        labels = sorted(set(ids), key=lambda label: (natural_order(label), label))
        ranks = {label: rank for rank, label in enumerate(labels)}
        ids = np.array([ranks[label] for label in ids])
    log.order, log.file_lengths = np.lexsort((times, ids)), ()
    log.fields = {field: values[log.order] for field, values in log.fields.items()}


def time_notes(log: Log, ends: np.ndarray) -> list[str]:
    """Duplicate times and long gaps inside the episodes of a sorted log."""
    name, inside = " ".join(log.columns["times"]), np.flatnonzero(~ends[:-1])
    steps, notes = np.diff(log.fields["times"])[inside], []
    if "episodes" not in log.fields and 2 * np.sum(steps == 0) >= max(len(steps) - 1, 2):
        raise DatasetError(
            f"Half of the rows or more share their {name} with another, as those of several units "
            "do. Name the column that tells the units apart with --episode_column. If each row "
            "is a decision of its own, add --max_episode_steps=1."
        )
    if (steps == 0).any():
        rows = name_rows(log.logged_rows(inside[steps == 0] + 1))
        notes.append(
            f"{name} repeats inside an episode, in {rows}. Each is kept as a step, in the order "
            "of the file. Delete any that were exported twice."
        )
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else np.inf
    if (long := steps > _LONG_GAP * usual).any():
        rows = name_rows(log.logged_rows(inside[long]))
        notes.append(
            f"{name} has long gaps, of up to {steps.max() / usual:.0f} times its usual step, after "
            f"{rows}. Each is taken for one step. If an episode ends there, flag the row as a "
            "timeout."
        )
    return notes


def backward_notes(clock: np.ndarray, name: str, ends: np.ndarray) -> list[str]:
    """For a column that was not named as the time, and so may be anything."""
    try:
        times = read_times(clock[:CHECKED_ROWS], [name])
    except DatasetError:
        return []
    if not (rows := np.flatnonzero((np.diff(times) < 0) & ~ends[: len(times) - 1])).size:
        return []
    return [
        f"{name} runs backward inside an episode, after {name_rows(rows)}. Rows are read in the "
        f"order of the file. To sort them, add --time_column={shlex.quote(name)}, with "
        "--episode_column if there are several units."
    ]
