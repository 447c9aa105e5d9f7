"""Where a policy's actions differ from the logged ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.inspection import observation_names
from tfrl.eval.offline.logged_steps import LoggedSteps
from tfrl.wrappers.pipeline import Pipeline

_SAMPLE_ROWS, _MOST_NUMBERS = 50_000, 1_200
_SMALLEST_SEGMENT, _SEGMENTS = 0.03, 6
_CONSTANT = 0.995


def compare_practice(steps: LoggedSteps, dataset: Dataset, pipeline: Pipeline) -> dict[str, Any]:
    """The spread of "actions", the share of rows that "differ", and the "segments" that do most."""
    rows = np.arange(0, len(dataset), max(len(dataset) // _SAMPLE_ROWS, 1))
    names = action_names(dataset, pipeline)
    if steps.options:
        logged, chosen = steps.action[rows], steps.chosen[rows]
        used = np.union1d(logged, chosen)
        names = [names[option] for option in used]
        logged, chosen = (1.0 * (each[:, None] == used) for each in (logged, chosen))
        differs = (logged != chosen).any(axis=1)
    else:
        logged, chosen = (
            np.float64(pipeline.actions.to_env(each[rows])).reshape(len(each[rows]), -1)
            for each in (steps.action, steps.chosen)
        )
        differs = (abs(logged - chosen) > logged.std(axis=0) / 2).any(axis=1)
    actions = [
        {"name": name, "log": float(ours.mean()), "policy": float(theirs.mean())}
        | (
            {}
            if steps.options
            else {"log_std": float(ours.std()), "policy_std": float(theirs.std())}
        )
        for name, ours, theirs in zip(names, logged.T, chosen.T, strict=True)
    ]
    unit = 1 if steps.options else np.maximum(logged.std(axis=0), 1e-30)
    segments: dict[Any, tuple[float, dict[str, Any]]] = {}
    for column, where, inside in _segments(dataset, rows):
        if not _SMALLEST_SEGMENT <= inside.mean() <= 1 - _SMALLEST_SEGMENT:
            continue
        before, after = logged[inside].mean(axis=0), chosen[inside].mean(axis=0)
        shift = (after - before) / unit
        index = int(shift.argmax() if steps.options else abs(shift).argmax())
        found = {"where": where, "share": float(inside.mean()), "action": names[index]}
        found |= {"log": float(before[index]), "policy": float(after[index])}
        # Of one column's segments with the same change, the strongest says it all.
        key, size = (column, index, shift[index] > 0), float(abs(shift[index]))
        if size > segments.get(key, (0.05,))[0]:
            segments[key] = size, found
    strongest = sorted(segments.values(), key=lambda each: -each[0])[:_SEGMENTS]
    return {
        "actions": actions,
        "differ": float(differs.mean()),
        "segments": [x for _, x in strongest],
    }


def action_names(dataset: Dataset, pipeline: Pipeline) -> list[str]:
    """Of each option, or of each number in an action."""
    size, names = pipeline.spec.action_size, dataset.columns["actions"]
    if dataset.table and dataset.table.action_labels:
        return list(dataset.table.action_labels)
    if pipeline.spec.actions.branches:
        return [f"action {action}" for action in pipeline.actions.to_env(np.arange(size))]
    return names if len(names) == size else [f"action[{index}]" for index in range(size)]


def constant_action(chosen: np.ndarray, logged: np.ndarray, names: list[str]) -> str | None:
    """A warning, if a policy ignores what it sees where the log did not. Actions are an agent's."""
    cure = "Check that the observations hold what the choice depends on, and the rewards its costs."
    if chosen.dtype.kind == "f":
        still = (np.ptp(chosen, axis=0) < 1e-3).all() and np.ptp(logged, axis=0).max() > 0.01
        return f"The policy gives one constant action, whatever it sees. {cure}" if still else None
    usual = int(np.bincount(chosen).argmax())
    if np.mean(chosen == usual) < _CONSTANT or np.mean(logged == usual) > 0.95:
        return None
    return (
        f"The policy chooses {names[usual]} everywhere, where the log did in "
        f"{np.mean(logged == usual):.0%} of steps. {cure}"
    )


def _segments(dataset: Dataset, rows: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each label of a category, and the lowest and highest quarter of each number."""
    if dataset.observations.shape[1] > _MOST_NUMBERS:
        return
    table = dataset.table
    labels = (
        {f"{c.name}={x}": (c.name, x) for c in table.columns for x in c.labels} if table else {}
    )
    for name, values in zip(observation_names(dataset), dataset.observations[rows].T, strict=True):
        if name in labels:
            yield labels[name][0], "{} is {}".format(*labels[name]), values > 0
            continue
        low, high = np.quantile(values, [0.25, 0.75], method="nearest")
        yield name, f"{name} is at most {low:.4g}", values <= low
        yield name, f"{name} is at least {high:.4g}", values >= high
