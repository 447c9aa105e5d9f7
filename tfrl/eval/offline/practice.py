"""Where a policy's actions differ from the logged ones, and a log's later half from its earlier."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.datasets.action_spaces import action_column_names
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.inspection import observation_names
from tfrl.eval.offline.logged_steps import LoggedSteps
from tfrl.types import unit_span
from tfrl.wrappers.action_columns import action_labels
from tfrl.wrappers.pipeline import Pipeline

_SAMPLE_ROWS, _MAX_NUMBERS = 50_000, 1_200
_SMALLEST_SEGMENT, _SEGMENTS = 0.03, 6
_SMALLEST_SHIFT = 0.05
_CONSTANT = 0.995
_SHIFTED = 4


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
        logged, chosen = (in_own_units(x[rows], pipeline) for x in (steps.action, steps.chosen))
        differs = (abs(logged - chosen) > logged.std(axis=0) / 2).any(axis=1)
    actions = []
    for index, (name, in_log, by_policy) in enumerate(zip(names, logged.T, chosen.T, strict=True)):
        spread = {"name": name, "log": float(in_log.mean()), "policy": float(by_policy.mean())}
        if not steps.num_actions and index >= steps.code_size:  # or it is a share of the steps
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


def compare_halves(
    steps: LoggedSteps, dataset: Dataset, pipeline: Pipeline
) -> list[dict[str, Any]]:
    """Returns the mean reward in each half of the log, and the other means that differ most."""
    is_later = steps.clock.argsort(kind="stable").argsort() >= len(dataset) / 2
    if not (np.ptp(steps.clock) and (steps.is_stream or dataset.times is not None)):
        return []
    columns = {"Reward": steps.reward}
    if not steps.num_actions:
        logged = in_own_units(steps.action, pipeline)
        columns |= zip(action_names(dataset, pipeline), logged.T, strict=True)
    if dataset.observations.shape[1] <= _MAX_NUMBERS:
        columns |= zip(observation_names(dataset), dataset.observations.T, strict=True)
    found: list[dict[str, Any]] = []
    for name, values in columns.items():
        earlier, later = (float(values[x].mean(dtype=np.float64)) for x in (~is_later, is_later))
        shift = (later - earlier) / float(values.std(dtype=np.float64) or 1)
        found.append({"name": name, "earlier": earlier, "later": later, "shift": shift})
    return [found[0], *sorted(found[1:], key=lambda each: -abs(each["shift"]))[:_SHIFTED]]


def in_own_units(vectors: np.ndarray, pipeline: Pipeline) -> np.ndarray:
    """Puts the continuous entries of the steps' actions into the log's units. Codes stay."""
    actions = pipeline.spec.actions
    centre, radius = unit_span(*np.reshape(actions.bounds, (-1, 2)).T)
    return np.c_[vectors[:, : actions.mask_size], centre + radius * vectors[:, actions.mask_size :]]


def action_names(dataset: Dataset, pipeline: Pipeline) -> list[str]:
    """Returns a name for each discrete action, or for each number of the steps' vectors."""
    spec, space = pipeline.spec, pipeline.action_space
    if dataset.table and dataset.table.action_labels:
        return list(dataset.table.action_labels)
    if spec.action_kind == "discrete":
        return [f"action {x}" for x in pipeline.actions.to_env(np.arange(spec.action_size))]
    names, branches = action_column_names(dataset), spec.action_choices
    if isinstance(space, spaces.Dict) and set(names) == set(space):
        names = list(space)
    places, offsets, _ = pipeline.actions.raw_columns()
    codes = []
    for place, first, size in zip(places, offsets, branches, strict=False):
        choices = action_labels(space).get(names[place], range(int(first), int(first) + size))
        codes += [f"{names[place]}={choice}" for choice in choices]
    return codes + [names[place] for place in places[len(branches) :]]


def constant_action(chosen: np.ndarray, logged: np.ndarray, names: list[str]) -> str | None:
    """Returns a warning if a policy always takes one action, and the log did not."""
    cure = "Check that the observations hold what the choice depends on, and the rewards its costs."
    if chosen.ndim > 1:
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
