"""Where a policy's actions differ from the logged ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.inspection import observation_names
from tfrl.eval.offline.logged_steps import LoggedSteps
from tfrl.wrappers.pipeline import Pipeline

_SAMPLE_ROWS, _MAX_NUMBERS = 50_000, 1_200
_SMALLEST_SEGMENT, _SEGMENTS = 0.03, 6
_SMALLEST_SHIFT = 0.05
_CONSTANT = 0.995


def compare_practice(steps: LoggedSteps, dataset: Dataset, pipeline: Pipeline) -> dict[str, Any]:
    """Returns the spread of "actions", the share that "differ", and "segments" where most do."""
    rows = np.arange(0, len(dataset), max(len(dataset) // _SAMPLE_ROWS, 1))
    names = action_names(dataset, pipeline)
    if steps.num_actions:
        logged, chosen = steps.action[rows], steps.chosen[rows]
        used = np.union1d(logged, chosen)
        names = [names[action] for action in used]
        logged, chosen = (1.0 * (each[:, None] == used) for each in (logged, chosen))
        differs = (logged != chosen).any(axis=1)
    else:
        logged, chosen = (
            np.float64(pipeline.actions.to_env(each[rows])).reshape(len(each[rows]), -1)
            for each in (steps.action, steps.chosen)
        )
        differs = (abs(logged - chosen) > logged.std(axis=0) / 2).any(axis=1)
    actions = []
    for name, in_log, by_policy in zip(names, logged.T, chosen.T, strict=True):
        spread = {"name": name, "log": float(in_log.mean()), "policy": float(by_policy.mean())}
        if not steps.num_actions:
            spread |= {"log_std": float(in_log.std()), "policy_std": float(by_policy.std())}
        actions.append(spread)
    scale = 1 if steps.num_actions else np.maximum(logged.std(axis=0), 1e-30)
    segments: dict[Any, tuple[float, dict[str, Any]]] = {}
    for column, where, inside in _segments(dataset, rows):
        if not _SMALLEST_SEGMENT <= inside.mean() <= 1 - _SMALLEST_SEGMENT:
            continue
        before, after = logged[inside].mean(axis=0), chosen[inside].mean(axis=0)
        shift = (after - before) / scale
        index = int(shift.argmax() if steps.num_actions else abs(shift).argmax())
        found = {"where": where, "share": float(inside.mean()), "action": names[index]}
        found |= {"log": float(before[index]), "policy": float(after[index])}
        # Of one column's segments with the same change, the strongest says it all.
        key, size = (column, index, shift[index] > 0), float(abs(shift[index]))
        if size > (segments[key][0] if key in segments else _SMALLEST_SHIFT):
            segments[key] = size, found
    strongest = sorted(segments.values(), key=lambda each: -each[0])[:_SEGMENTS]
    return {
        "actions": actions,
        "differ": float(differs.mean()),
        "segments": [x for _, x in strongest],
    }


def action_names(dataset: Dataset, pipeline: Pipeline) -> list[str]:
    """Returns a name for each discrete action, or for each number of a continuous one."""
    size, names = pipeline.spec.action_size, dataset.columns["actions"]
    if dataset.table and dataset.table.action_labels:
        return list(dataset.table.action_labels)
    if pipeline.spec.action_choices:
        return [f"action {action}" for action in pipeline.actions.to_env(np.arange(size))]
    return names if len(names) == size else [f"action[{index}]" for index in range(size)]


def constant_action(chosen: np.ndarray, logged: np.ndarray, names: list[str]) -> str | None:
    """Returns a warning if a policy always takes one action, and the log did not."""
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
    """Yields the rows with each label, and in each number's lowest and highest quarter."""
    if dataset.observations.shape[1] > _MAX_NUMBERS:
        return
    columns = dataset.table.columns if dataset.table else []
    labels = {f"{c.name}={label}": (c.name, label) for c in columns for label in c.labels}
    for name, values in zip(observation_names(dataset), dataset.observations[rows].T, strict=True):
        if name in labels:
            column, label = labels[name]
            yield column, f"{column} is {label}", values > 0
            continue
        low, high = np.quantile(values, [0.25, 0.75], method="nearest")
        yield name, f"{name} is at most {low:.4g}", values <= low
        yield name, f"{name} is at least {high:.4g}", values >= high
