"""The space of a log's actions: declared, or else inferred."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import Dataset, DatasetConfig
from tfrl.errors import DatasetError, UsageError
from tfrl.text import first_few
from tfrl.wrappers.action_columns import ActionColumns
from tfrl.wrappers.spaces import Combinations, discrete_ranges, leaves

_MAX_COMBINATIONS, _MAX_STAGES = 1_000, 10
_MAX_DISCRETE_ACTIONS = 100_000


def declared_action_space(config: DatasetConfig, size: int) -> spaces.Space | None:
    """Returns the space that the settings give to actions of `size` columns, if any."""
    if config.num_actions:
        return spaces.Discrete(config.num_actions)
    if not config.action_low:
        return None
    if {len(config.action_low), len(config.action_high)} - {1, size}:
        raise UsageError(f"action_low and action_high need one number or {size}, one a column.")
    low = np.full(size, config.action_low, np.float32)
    high = np.full(size, config.action_high, np.float32)
    if (low >= high).any():
        raise UsageError("action_low must be below action_high.")
    return spaces.Box(low, high)


def infer_action_space(actions: np.ndarray) -> spaces.Space:
    """Returns a Discrete for one column of integers, and otherwise a Box around the actions."""
    if actions.dtype.kind != "f" and actions.size == len(actions):
        start = min(int(actions.min()), 0)
        if (count := int(actions.max()) - start + 1) <= _MAX_DISCRETE_ACTIONS:
            return spaces.Discrete(count, start=start)
    rows = actions.reshape(len(actions), -1)
    return spaces.Box(rows.min(axis=0).astype(np.float32), rows.max(axis=0).astype(np.float32))


def switch_space(actions: np.ndarray) -> Combinations | None:
    """Returns the logged combinations of several integer columns, if one of them is a switch."""
    rows = actions.reshape(len(actions), -1)
    if rows.shape[1] == 1 or not _switches(rows).any() or (rows % 1).any() or abs(rows).max() > 255:
        return None
    logged = np.unique(rows, axis=0)
    return Combinations(logged) if len(logged) <= _MAX_COMBINATIONS else None


def column_space(
    actions: np.ndarray,
    names: Sequence[str],
    labels: Mapping[str, Sequence[str]],
    config: DatasetConfig,
    stages: bool = True,
) -> ActionColumns | None:
    """Returns a space with a part for each column, if some are labels, switches or stages.

    Declared bounds may be for all columns, or only for the set-points among them. They make a
    quantity of a stage, and so does `stages=False`.
    """
    low, high = actions.min(axis=0), actions.max(axis=0)
    is_stage = (actions % 1 == 0).all(axis=0) & (low < high) & (high - low < _MAX_STAGES)
    if not stages or len(config.action_low) in (1, len(names)):
        is_stage = _switches(actions)
    is_choice = is_stage | np.isin(names, list(labels))
    if len(names) == 1 or not is_choice.any():
        return None
    bounded = slice(None) if len(config.action_low) == len(names) else ~is_choice
    box = declared_action_space(config, len(low[bounded]))
    lowest, highest = low.astype(np.float32), high.astype(np.float32)
    if isinstance(box, spaces.Box):
        lowest[bounded], highest[bounded] = box.low, box.high

    def part(index: int, name: str) -> spaces.Space:
        if name in labels:
            return spaces.Discrete(len(labels[name]))
        if is_choice[index]:
            return spaces.Discrete(int(high[index] - low[index]) + 1, start=int(low[index]))
        return spaces.Box(lowest[[index]], highest[[index]])

    return ActionColumns([(name, part(index, name)) for index, name in enumerate(names)], labels)


def with_switches(dataset: Dataset, stages: bool = True) -> Dataset:
    """Tells the switches and stages among a Box's columns from its set-points."""
    box, config = dataset.action_space, DatasetConfig()
    if not isinstance(box, spaces.Box):
        return dataset
    if dataset.action_space_declared:
        config = DatasetConfig(
            action_low=tuple(box.low.ravel()), action_high=tuple(box.high.ravel())
        )
    space = column_space(dataset.actions, action_column_names(dataset), {}, config, stages)
    return dataclasses.replace(dataset, action_space=space) if space else dataset


def action_column_names(dataset: Dataset) -> list[str]:
    """Returns a name for each number of a logged action."""
    names, size = dataset.columns["actions"], dataset.actions[0].size
    return names if len(names) == size else [f"action[{index}]" for index in range(size)]


def check_switches(dataset: Dataset) -> None:
    """Refuses to learn a switch as a quantity, unless its bounds have been declared."""
    if dataset.action_space_declared or not isinstance(dataset.action_space, spaces.Box):
        return
    switches = np.flatnonzero(_switches(dataset.actions))
    if switches.size and dataset.actions.shape[1] > 1:
        raise DatasetError(
            f"{action_column_names(dataset)[switches[0]]} is only ever 0 or 1, and this agent "
            "would answer with fractions for it. Use --agent=brisk. If fractions will do, declare "
            "the bounds with --action_low and --action_high."
        )


def _switches(rows: np.ndarray) -> np.ndarray:
    """Marks the columns that hold both 0 and 1, and nothing else."""
    off, on = rows == 0, rows == 1
    return (off | on).all(axis=0) & off.any(axis=0) & on.any(axis=0)


def fit_actions(
    actions: np.ndarray, space: spaces.Space, order: np.ndarray | None = None
) -> np.ndarray:
    """Returns the actions, unclipped, in the type and shape that a `Dataset` has for the space.

    `order` has the number of each row in the source, for a message.
    """
    rows = actions.reshape(len(actions), -1)
    sizes = [math.prod(leaf.shape) for _, leaf in leaves(space)]
    if rows.shape[1] != (size := sum(sizes)):
        raise DatasetError(f"A logged action has {rows.shape[1]} numbers, but {space} has {size}.")
    if isinstance(space, Combinations):
        for row in np.unique(rows, axis=0).tolist():
            if tuple(row) not in space.indices:
                raise DatasetError(
                    f"The action {row} is in the data, but the policy's log never had it. Leave "
                    "out the episodes that have it."
                )
    for (_, leaf), part in zip(
        leaves(space), np.split(rows, np.cumsum(sizes)[:-1], 1), strict=True
    ):
        if isinstance(leaf, spaces.Box):
            continue
        first, count = discrete_ranges(leaf)
        if (bad := (part % 1 != 0) | (part < first) | (part >= first + count)).any():
            row, column = np.argwhere(bad)[0]
            logged = row if order is None else order[row]
            raise DatasetError(
                f"The action {part[row, column]:g} in row {logged:,} (from 0) is not in {leaf}."
            )
    if isinstance(space, spaces.Discrete):
        return rows[:, 0].astype(np.int64)
    return rows.astype(np.float32, copy=False)


def action_notes(dataset: Dataset) -> list[str]:
    """Returns sentences on what was inferred about the actions, and on those out of bounds."""
    space, actions = dataset.action_space, dataset.actions
    if isinstance(space, spaces.Box) and dataset.action_space_declared:
        return _out_of_bounds(actions, space)
    if isinstance(space, Combinations):
        return [
            f"The actions are read as switches, so a policy chooses among the {len(space.rows):,} "
            "logged combinations. Declare action_low and action_high if they are quantities."
        ]
    if isinstance(space, ActionColumns):
        return [
            note
            for k, name in enumerate(space)
            for note in _column_notes(name, space, actions[:, k])
        ]
    if dataset.action_space_declared:
        return []
    if isinstance(space, spaces.Discrete):
        unseen = np.setdiff1d(space.start + np.arange(space.n), actions)
        gap = f", of which {first_few(unseen.tolist(), 10)} never occur" if unseen.size else ""
        return [
            f"Actions were inferred to be {space}{gap}. Declare them with num_actions, or with "
            "action_low and action_high if they are quantities."
        ]
    return [
        f"Action bounds were inferred from the data, which spans {actions.min():g} to "
        f"{actions.max():g}. Declare them with action_low and action_high."
    ]


def _column_notes(name: str, space: ActionColumns, values: np.ndarray) -> list[str]:
    part: Any = space[name]
    span = f"from {values.min():g} to {values.max():g}"
    if isinstance(part, spaces.Discrete):
        is_stage = name not in space.labels and (part.start, part.n) != (0, 2)
        cure = "If it is a quantity, declare action_low and action_high for all columns."
        return [f"{name} is read as a choice among the whole numbers {span}. {cure}"] * is_stage
    if (values.min(), values.max()) != (*part.low, *part.high):
        return _out_of_bounds(values, part)
    cure = "Declare them with action_low and action_high."
    return [f"The bounds of {name} are those of the data, {span}. {cure}"]


def _out_of_bounds(actions: np.ndarray, space: spaces.Box) -> list[str]:
    # The margin forgives a rounding of the bound itself.
    margin = 1e-5 * np.nan_to_num(space.high - space.low, posinf=0).ravel()
    low, high = space.low.ravel() - margin, space.high.ravel() + margin
    if not (outside := np.count_nonzero((actions < low) | (actions > high))):
        return []
    return [
        f"{outside:,} action values ({outside / actions.size:.1%}) are out of bounds, from "
        f"{actions.min():g} to {actions.max():g}. Training clips them."
    ]
