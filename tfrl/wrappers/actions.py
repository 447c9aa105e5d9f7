"""The codec between any nest of action spaces and an agent's branches and continuous part."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.types import LARGEST_BOUND, ActionSpec, Array, unit_span
from tfrl.wrappers.spaces import Combinations, discrete_ranges, leaf_at, leaves, nest_like, unstack

_LARGEST_GRID = 100_000
_LARGEST_INTEGER = 2**31 - 3  # Gymnasium stores an infinite bound as about the largest of its type


class ActionCodec:
    """Translates batches of actions, one leaf of the space at a time.

    Attributes:
        spec: The actions as an agent gives them.
    """

    def __init__(self, space: spaces.Space, bins: int | None = None) -> None:
        """With `bins`, a Box becomes one discrete branch."""
        self._space = space
        self._paths = [path for path, _ in leaves(space)]
        self._parts = (
            [_Grid(space, bins)] if bins else [_part_for(leaf) for _, leaf in leaves(space)]
        )
        branches = tuple(size for part in self._parts for size in part.branches)
        self.spec = ActionSpec(
            branches,
            tuple(bounds for part in self._parts for bounds in part.bounds),
            scalar=bool(bins) or isinstance(space, spaces.Discrete | Combinations),
            parameter_sizes=_parameter_sizes(space),
        )
        # Each part's columns in an agent's action, where all branches come first.
        self._columns, index, entry = [], 0, len(branches)
        for part in self._parts:
            start = index if part.branches else entry
            self._columns.append(slice(start, start + len(part.branches or part.bounds)))
            index, entry = index + len(part.branches), entry + len(part.bounds)

    def to_env(self, actions: Array, xp: Any = np) -> Array:
        """Turns a batch of an agent's actions into the environment's, as a nest of arrays."""
        rows = actions[:, None] if self.spec.scalar else actions
        if self._paths == [()]:  # the usual case, which each step of training pays for
            return self._parts[0].to_env(xp, rows)
        pairs = zip(self._parts, self._columns, strict=True)
        return nest_like(self._space, (part.to_env(xp, rows[:, span]) for part, span in pairs))

    def to_agent(self, actions: Array) -> np.ndarray:
        """Turns a batch of the environment's actions into an agent's."""
        arrays = [np.asarray(leaf_at(actions, path)) for path in self._paths]
        count = len(arrays[0])
        rows = np.empty((count, math.prod(self.spec.shape)), self.spec.dtype)
        for part, span, array in zip(self._parts, self._columns, arrays, strict=True):
            rows[:, span] = part.to_agent(array.reshape(count, part.size))
        return rows.reshape(count, *self.spec.shape)

    def one_to_agent(self, action: Any) -> np.ndarray:
        """Turns one of the environment's actions into an agent's."""
        rows = (np.asarray(leaf_at(action, path))[None] for path in self._paths)
        return self.to_agent(nest_like(self._space, rows))[0]

    def join(self, action: Any) -> np.ndarray:
        """Puts the raw numbers of one of the environment's actions side by side."""
        return np.concatenate([np.ravel(leaf_at(action, path)) for path in self._paths], dtype="f")

    def from_rows(self, rows: np.ndarray) -> np.ndarray:
        """Turns a data set's actions, whose raw numbers lie side by side, into an agent's."""
        ends = np.cumsum([part.size for part in self._parts])[:-1]
        parts = np.split(rows.reshape(len(rows), -1), ends, axis=1)
        return self.to_agent(nest_like(self._space, iter(parts)))

    def to_rows(self, actions: np.ndarray) -> np.ndarray:
        """Turns a batch of an agent's actions into rows of raw numbers."""
        nest = self.to_env(actions)
        return np.hstack(
            [leaf_at(nest, x).reshape(len(actions), -1) for x in self._paths], dtype="f"
        )

    def raw_columns(self) -> tuple[np.ndarray, ...]:
        """Gives each column of an agent's action its place in `join`, its offset and its unit."""
        if not all(isinstance(part, _Continuous | _Branches) for part in self._parts):
            raise UsageError("action_bins goes with neither controller nor max_action_change.")
        offsets, units = (
            np.concatenate([np.ravel(getattr(part, name)) for part in self._parts])
            for name in ("offset", "unit")
        )
        places = np.argsort(np.r_[tuple(self._columns)])
        return places, offsets[places], np.where(units > 0, units, 1)[places]

    def paths_by_column(self) -> list[tuple]:
        """Lists the keys of the space's leaves, in the order of an agent's action."""
        return [self._paths[k] for k in np.argsort([x.start for x in self._columns], stable=True)]

    def entry_types(self) -> list[np.dtype]:
        """Lists the environment's type of each continuous entry."""
        return [part.dtype for part in self._parts for _ in part.bounds]

    def stays_within(self, space: spaces.Space) -> bool:
        """Tells whether another space, such as an environment's, holds all of these actions."""
        branches, ones = np.array(self.spec.branches), np.ones(len(self.spec.bounds))
        corners = np.stack([np.r_[0 * branches, -ones], np.r_[branches - 1, ones]])
        extremes = self.to_env(corners.astype(self.spec.dtype).reshape(2, *self.spec.shape))
        return (
            isinstance(self._space, type(space))
            and self._paths == [x for x, _ in leaves(space)]
            and all(map(space.contains, unstack(self._space, extremes)))
        )


class _Part:
    """The codec of one leaf, which has either discrete branches or continuous entries."""

    branches: tuple[int, ...] = ()
    bounds: tuple[tuple[float, float], ...] = ()

    def __init__(self, space: Any) -> None:
        self.size, self._shape, self.dtype = math.prod(space.shape), space.shape, space.dtype

    def to_env(self, xp: Any, rows: Array) -> Array:
        """Turns the leaf's columns of an agent's actions into a batch of the leaf's space."""
        values = xp.asarray(self._decode(xp, rows), self.dtype)
        return values if len(self._shape) == 1 else xp.reshape(values, [-1, *self._shape])

    def to_agent(self, rows: np.ndarray) -> np.ndarray:
        """Turns flat rows of the leaf's space into its columns of an agent's actions."""
        raise NotImplementedError

    def _decode(self, xp: Any, rows: Array) -> Array:
        raise NotImplementedError


class _Continuous(_Part):
    """A Box. What lies outside its bounds is clipped, and integers are rounded."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space)
        # As rows, since NumPy is twice as quick on a batch of one if it need not broadcast.
        self._low, self._high = np.array([space.low, space.high], np.float64).reshape(
            2, 1, self.size
        )
        self._rounds = space.dtype.kind != "f"
        margin = 0.5 if self._rounds else 0  # so that the two ends are as likely as any other value
        largest = _LARGEST_INTEGER if self._rounds else LARGEST_BOUND
        low = np.where(self._low > -largest, self._low - margin, -np.inf)
        high = np.where(self._high < largest, self._high + margin, np.inf)
        self.offset, self.unit = unit_span(low, high)
        self.bounds = tuple(zip(low[0].tolist(), high[0].tolist(), strict=True))

    def to_agent(self, rows: np.ndarray) -> np.ndarray:
        offsets = rows.clip(self._low, self._high) - self.offset
        return (offsets / np.where(self.unit > 0, self.unit, 1)).astype(np.float32)

    def _decode(self, xp: Any, rows: Array) -> Array:
        values = xp.asarray(rows, np.float64) * self.unit + self.offset
        values = xp.floor(values + 0.5) if self._rounds else values
        return xp.minimum(xp.maximum(values, self._low), self._high)


class _Branches(_Part):
    """A Discrete, a MultiDiscrete or a MultiBinary, each of whose entries is a branch."""

    def __init__(self, space: spaces.Space) -> None:
        super().__init__(space)
        self.offset, counts = discrete_ranges(space)
        self.branches, self.unit = tuple(counts.tolist()), np.ones(self.size)

    def to_agent(self, rows: np.ndarray) -> np.ndarray:
        return rows - self.offset

    def _decode(self, xp: Any, rows: Array) -> Array:
        return xp.asarray(rows, np.int64) + self.offset


class _Combination(_Part):
    """Switches that are set together, with a discrete action for each logged combination."""

    def __init__(self, space: Combinations) -> None:
        super().__init__(space)
        self._space, self.branches = space, (len(space.rows),)

    def to_agent(self, rows: np.ndarray) -> np.ndarray:
        return np.array([[self._space.indices[tuple(row)]] for row in rows.tolist()])

    def _decode(self, xp: Any, rows: Array) -> Array:
        return xp.take(self._space.rows, rows[:, 0], 0)


class _Grid(_Part):
    """A Box with a discrete action for each combination of evenly spaced values."""

    def __init__(self, space: spaces.Space, bins: int) -> None:
        if not (isinstance(space, spaces.Box) and space.dtype.kind == "f"):
            raise UsageError(f"action_bins divides a Box of floats, which {space} is not.")
        super().__init__(space)
        self._box, self._bins = _Continuous(space), bins
        if not np.isfinite(self._box.bounds).all():
            raise UsageError(f"action_bins needs finite bounds, which {space} lacks.")
        if (count := bins**self.size) > _LARGEST_GRID:
            raise UsageError(
                f"{bins} action_bins for each of {self.size} numbers make more than "
                f"{_LARGEST_GRID:,} actions. Use fewer, or an agent for continuous actions."
            )
        levels = np.indices([bins] * self.size).reshape(self.size, count).T
        self._values = self._box.to_env(np, 2 * levels / (bins - 1) - 1).reshape(count, -1)
        self.branches = (count,)

    def to_agent(self, rows: np.ndarray) -> np.ndarray:
        levels = np.rint((self._box.to_agent(rows) + 1) / 2 * (self._bins - 1)).astype(int)
        return np.reshape(np.ravel_multi_index(tuple(levels.T), [self._bins] * self.size), (-1, 1))

    def _decode(self, xp: Any, rows: Array) -> Array:
        return xp.take(self._values, rows[:, 0], 0)


def _part_for(space: spaces.Space) -> _Part:
    if isinstance(space, spaces.Box):
        return _Continuous(space)
    return _Combination(space) if isinstance(space, Combinations) else _Branches(space)


def _parameter_sizes(space: spaces.Space) -> tuple[int, ...]:
    """Recognises a choice with parameters: a Tuple of a Discrete and a Box for each action."""
    if not (isinstance(space, spaces.Tuple) and isinstance(space[0], spaces.Discrete)):
        return ()
    choice, *boxes = (leaf for _, leaf in leaves(space))
    if len(boxes) != choice.n or not all(isinstance(box, spaces.Box) for box in boxes):
        return ()
    return tuple(math.prod(box.shape) for box in boxes)
