"""The stages that turn the raw numbers of an observation into a frame.

A frame is an observation as `gymnasium.spaces.flatten` gives it, and as a data set holds it.
"""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike

from tfrl.types import Array
from tfrl.wrappers.checks import same_order
from tfrl.wrappers.rows import Table
from tfrl.wrappers.spaces import discrete_ranges, leaf_at, leaves
from tfrl.wrappers.stage import Inputs, Stage


def one_hot_sizes(space: spaces.Space) -> list[int]:
    """Returns the length of each one-hot code that a leaf of a space gets. A Box gets none."""
    is_coded = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return discrete_ranges(space)[1].tolist() if is_coded else []


class OneHot(Stage):
    """Replaces each entry of a Discrete or a MultiDiscrete by its one-hot code."""

    def __init__(self, space: spaces.Space, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._paths = [path for path, _ in leaves(space)]
        # For each leaf: its raw columns and, if it is discrete, the value that each must equal.
        self._parts: list[tuple[Any, np.ndarray | None]] = []
        start = 0
        for _, leaf in leaves(space):
            size = math.prod(leaf.shape)
            if one_hot_sizes(leaf):
                firsts, counts = discrete_ranges(leaf)
                values = np.concatenate([*map(np.arange, firsts, firsts + counts)])
                self._parts.append((start + np.arange(size).repeat(counts), values))
            else:
                self._parts.append((slice(start, start + size), None))
            start += size
        self.has_codes = any(values is not None for _, values in self._parts)

    def join(self, observations: Array) -> np.ndarray:
        """Puts the raw numbers of a nested batch side by side, as an export takes them."""
        dtype = np.float64 if self.has_codes else self._dtype  # float32 would round large states
        if isinstance(observations, np.ndarray):
            return observations.reshape(len(observations), -1).astype(dtype)
        arrays = [leaf_at(observations, path) for path in self._paths]
        rows = [array.reshape(len(array), -1) for array in arrays]
        return np.concatenate(rows, axis=1, dtype=dtype, casting="unsafe")

    def flatten(self, observations: Array) -> np.ndarray:
        """Returns the frames of a nested batch."""
        inputs = Inputs(self.join(observations), steps=None)
        return self.transform_observation(np, inputs, None)[0].numbers

    def transform_observation(self, xp: Any, inputs: Inputs, state: Array) -> tuple[Inputs, Array]:
        parts = []
        for columns, values in self._parts:
            if values is None:
                parts.append(inputs.numbers[:, columns])
            else:
                parts.append(xp.equal(xp.take(inputs.numbers, columns, 1), values))
        frame = xp.concatenate([xp.asarray(part, self._dtype) for part in parts], 1)
        return inputs._replace(numbers=frame), state


def flatten_rows(space: spaces.Space, observations: Array, dtype: DTypeLike) -> np.ndarray:
    """Returns the frames of a batch of observations that has been checked against its space."""
    parts = []
    for path, leaf in leaves(space):
        rows = leaf_at(observations, path)
        if leaf.shape is None:  # such as the Text of a mission, which only data sets may have
            parts.append(np.array([spaces.flatten(leaf, row) for row in rows], dtype))
        else:
            parts.append(OneHot(leaf, dtype).flatten(rows))
    return np.hstack(parts)


class FillGaps(Stage):
    """Fills the empty cells of a table's row, which are NaN, as they were filled in its log.

    With `fill_missing="previous"`, the state is the last frame.
    """

    def __init__(self, table: Table) -> None:
        self._usual = np.concatenate([column.usual for column in table.columns], dtype=np.float32)
        self.state_size = len(self._usual) if table.fill_missing == "previous" else 0

    def transform_observation(self, xp: Any, inputs: Inputs, state: Array) -> tuple[Inputs, Array]:
        filling = xp.where(inputs.steps > 0, state, self._usual) if self.state_size else self._usual
        given = inputs.numbers
        # A NaN is neither, and TFLite has no test for one.
        frame = xp.where((given > 0) | (given <= 0), given, filling)
        return inputs._replace(numbers=frame), frame if self.state_size else state


def matching_columns(given: spaces.Space, wanted: spaces.Space) -> np.ndarray | None:
    """Finds where each number of a frame of `wanted` lies in one of `given`, going by keys.

    Returns None if the two differ in their keys, or a part in its size, its axes or its states.
    """
    found, start = {}, 0
    for path, leaf in leaves(given):
        found[path] = leaf, start + np.arange(spaces.flatdim(leaf))
        start += spaces.flatdim(leaf)
    parts = dict(leaves(wanted))
    if parts.keys() != found.keys() or not all(_alike(found[p][0], parts[p]) for p in parts):
        return None
    return np.concatenate([found[path][1] for path in parts])


def _alike(one: spaces.Space, other: spaces.Space) -> bool:
    if one_hot_sizes(one) and one_hot_sizes(other):
        return np.array_equal(discrete_ranges(one), discrete_ranges(other))
    shapes = [(spaces.flatdim(s),) if one_hot_sizes(s) else s.shape or () for s in (one, other)]
    return same_order(*shapes)
