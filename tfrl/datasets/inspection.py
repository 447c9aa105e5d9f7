"""Describing a data set, and what is suspect in it."""

import logging
import re
from typing import Any

import numpy as np

from tfrl.datasets.action_spaces import action_notes
from tfrl.datasets.dataset import Dataset, row_blocks
from tfrl.datasets.tables.episode_ends import continues
from tfrl.datasets.tables.log import name_rows
from tfrl.wrappers.action_columns import action_labels

# A step counts as a jump if some column moves this many times its 99th percentile of steps.
_JUMP_FACTOR = 10
_SAMPLE_NUMBERS = 2**20  # from which that percentile is taken
_BETWEEN_WORDS = re.compile(r"[\x00-\x20_*]|[.,-](?=\D)|\.$")


def describe(dataset: Dataset) -> dict[str, Any]:
    """Returns the data set's sizes, ranges and findings, as JSON values."""
    returns = dataset.episode_returns
    return {
        "rows": int(dataset.episode_lengths.sum()),
        "transitions": len(dataset),
        "episodes": len(dataset.episode_lengths),
        "terminals": int(dataset.terminals.sum()),
        "action_space": str(dataset.action_space),
        "env_name": dataset.task.env_name or None,
        "reference_scores": dataset.task.reference_scores,
        "columns": dataset.columns,
        "categories": _categories(dataset),
        "observation_names": observation_names(dataset),
        "episode_lengths": _spread(dataset.episode_lengths),
        "episode_returns": None if returns is None else _spread(returns),
        "rewards": None if dataset.rewards is None else _spread(dataset.rewards),
        "observations": _spread(dataset.observations),
        "actions": _spread(dataset.actions.reshape(len(dataset), -1)),
        "suspect": suspicions(dataset),
    }


def observation_names(dataset: Dataset) -> list[str]:
    """Returns a name for each number of an observation, such as "region=north" or "lidar[3]"."""
    size, names = dataset.observations.shape[1], dataset.columns["observations"]
    if not dataset.table or dataset.table.spans[-1].stop != size:
        return names if len(names) == size else [f"observations[{i}]" for i in range(size)]
    return [
        f"{name}={labels[index]}" if labels else f"{name}[{index}]" if size > 1 else name
        for name, size, labels, *_ in dataset.table.columns
        for index in range(size)
    ]


def _categories(dataset: Dataset) -> dict[str, list[str]]:
    if not (table := dataset.table):
        return {}
    labels = {column.name: column.labels for column in table.columns}
    labels[table.action_columns[0]] = table.action_labels
    return {k: list(x) for k, x in labels.items() if x} | action_labels(dataset.action_space)


def warn_of_data(dataset: Dataset) -> None:
    """Logs what is suspect whatever environment the data is later fitted to."""
    _warn(dataset, _findings(dataset, fitted=False))


def warn_of_inferences(dataset: Dataset) -> None:
    """Logs what is suspect in data that is about to be used, unless that has been said."""
    _warn(dataset, _findings(dataset, fitted=True))


def suspicions(dataset: Dataset) -> list[str]:
    """Returns one sentence for each thing that may spoil training."""
    found = _findings(dataset, fitted=True)
    if dataset.rewards is None:  # no warning, as an agent that needs rewards refuses the data
        found.append("There are no rewards, so only cloning (bc) can learn from this.")
    return found


def _warn(dataset: Dataset, findings: list[str]) -> None:
    for finding in findings:
        if finding not in dataset.reported:
            logging.getLogger(__name__).warning(finding)
            dataset.reported.add(finding)


def _findings(dataset: Dataset, fitted: bool) -> list[str]:
    """Lists what is suspect. Until `fitted`, an environment may declare actions or drop columns."""
    pixels = dataset.observations.dtype == np.uint8  # which often rest, and move by jumps
    found = [*dataset.notes, *_similar_labels(dataset)]
    if fitted or dataset.action_space_declared:
        found += action_notes(dataset)
    if fitted and not pixels:
        found += _constant_columns(dataset, "observations")
    found += _constant_columns(dataset, "actions")
    rewards = dataset.rewards
    # Where episodes can fail, a constant reward is one for lasting, or a cost of time.
    if rewards is not None and not np.ptp(rewards) and not (rewards[0] and dataset.terminals.any()):
        found.append(f"Every reward is {rewards[0]:g}.")
    if "next_observations" in dataset.columns:  # else a terminal row's own stands in
        joined = continues(dataset.observations, dataset.next_observations)
        ends = dataset.ends[:-1]
        resets = joined & ends
        if 2 * resets.sum() > ends.sum():  # among few states, some meet by chance
            found += _where(dataset, resets, "A next observation is the next episode's first")
        found += _where(dataset, ~joined & ~ends, "A next observation is not the next row's")
    if not pixels:
        found += _where(dataset, _jumps(dataset), "Observations jump inside an episode")
    return found


def _similar_labels(dataset: Dataset) -> list[str]:
    found = []
    for name, labels in _categories(dataset).items():
        first: dict[str, str] = {}
        for label in labels:
            other = first.setdefault(_BETWEEN_WORDS.sub("", label.casefold()), label)
            if other != label:
                found.append(
                    f"{name} has both {other!r} and {label!r}, which count as two labels. "
                    "If they are one, spell them alike."
                )
                break
    return found


def _spread(values: np.ndarray) -> dict[str, Any]:
    return {
        "min": values.min(axis=0).tolist(),
        "mean": values.mean(axis=0, dtype=np.float64).tolist(),
        "max": values.max(axis=0).tolist(),
    }


def _constant_columns(dataset: Dataset, field: str) -> list[str]:
    values = getattr(dataset, field).reshape(len(dataset), -1)
    names = dataset.columns[field]
    constant = np.arange(values.shape[1])
    if field == "observations" and dataset.table and dataset.table.has_labels:
        names = observation_names(dataset)
        constant = np.flatnonzero(["=" not in name for name in names])  # a rare label is no fault
    for block in row_blocks(values):  # the first block rules out most columns
        constant = constant[(values[block, constant] == values[0, constant]).all(axis=0)]
    if not constant.size:
        return []
    labels = [names[i] if len(names) == values.shape[1] else str(i) for i in constant]
    listed = ", ".join(labels if len(labels) < 9 else [*labels[:3], "...", labels[-1]])
    return [f"Constant columns of the {field} ({len(labels)}): {listed}."]


def _jumps(dataset: Dataset) -> np.ndarray:
    def steps(rows: slice | np.ndarray) -> np.ndarray:
        moves = abs(dataset.next_observations[rows] - dataset.observations[rows])
        moves[dataset.terminals[rows]] = 0
        return moves

    count = min(max(_SAMPLE_NUMBERS // dataset.observations.shape[1], 1_000), len(dataset))
    sample = np.random.default_rng(0).choice(len(dataset), count, replace=False)
    with np.errstate(over="ignore", invalid="ignore"):
        median, high = np.percentile(steps(sample), [50, 99], axis=0)
        # A column that mostly rests, such as a contact or a set point, moves only by jumps.
        limits = np.where(median > 0, _JUMP_FACTOR * high, np.inf).astype(np.float32)
        blocks = row_blocks(dataset.observations)
        return np.concatenate([(steps(block) > limits).any(axis=1) for block in blocks])


def _where(dataset: Dataset, found: np.ndarray, what: str) -> list[str]:
    """Names the logged rows, which differ from transitions where some were dropped."""
    rows = dataset.rows[np.flatnonzero(found)]
    return [f"{what}, after {name_rows(rows)}."] if rows.size else []
