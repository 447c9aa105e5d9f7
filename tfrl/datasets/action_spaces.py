"""The space of a log's actions: declared, or else inferred."""

import math

import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import Dataset, DatasetConfig
from tfrl.errors import DatasetError, UsageError
from tfrl.text import first_few
from tfrl.wrappers.spaces import Combinations

_MAX_COMBINATIONS = 1_000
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


def check_switches(dataset: Dataset) -> None:
    """Refuses to learn a switch as a quantity, unless its bounds have been declared."""
    if dataset.action_space_declared or not isinstance(dataset.action_space, spaces.Box):
        return
    size = dataset.actions.shape[1]
    switches = np.flatnonzero(_switches(dataset.actions))
    if switches.size and size > 1:
        names = dataset.columns["actions"]
        name = names[switches[0]] if len(names) == size else f"action[{switches[0]}]"
        raise DatasetError(
            f"{name} is only ever 0 or 1, but the actions are not a few combinations of switches, "
            "so a policy would answer with fractions for it. If those will do, declare the bounds "
            "with --action_low and --action_high. If not, leave it out of --action_columns."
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
    if not isinstance(space, spaces.Box | spaces.Discrete | Combinations):
        raise DatasetError(f"No offline agent takes the action space {space}.")
    if rows.shape[1] != (size := math.prod(space.shape or ())):
        raise DatasetError(f"A logged action has {rows.shape[1]} numbers, but {space} has {size}.")
    if isinstance(space, Combinations):
        for row in np.unique(rows, axis=0).tolist():
            if tuple(row) not in space.indices:
                raise DatasetError(
                    f"The action {row} is in the data, but the policy's log never had it. Leave "
                    "out the episodes that have it."
                )
    if not isinstance(space, spaces.Discrete):
        return rows.astype(np.float32, copy=False)
    whole = rows[:, 0].astype(np.int64)
    bad = (whole != rows[:, 0]) | (whole < space.start) | (whole >= space.start + space.n)
    if bad.any():
        row = int(bad.argmax())
        logged = row if order is None else order[row]
        raise DatasetError(
            f"The action {rows[row, 0]:g} in row {logged:,} (from 0) is not in {space}."
        )
    return whole


def action_notes(dataset: Dataset) -> list[str]:
    """Returns sentences on what was inferred about the actions, and on those out of bounds."""
    space, actions = dataset.action_space, dataset.actions
    if isinstance(space, spaces.Box) and dataset.action_space_declared:
        # The margin forgives a rounding of the bound itself.
        margin = 1e-5 * np.nan_to_num(space.high - space.low, posinf=0).ravel()
        low, high = space.low.ravel() - margin, space.high.ravel() + margin
        if not (outside := np.count_nonzero((actions < low) | (actions > high))):
            return []
        return [
            f"{outside:,} action values ({outside / actions.size:.1%}) are out of bounds, from "
            f"{actions.min():g} to {actions.max():g}. Training clips them."
        ]
    if isinstance(space, Combinations):
        return [
            f"The actions are read as switches, so a policy chooses among the {len(space.rows):,} "
            "logged combinations. Declare action_low and action_high if they are quantities."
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
