"""Nested spaces and their values: walking them, their limits, and saving them without pickle."""

import math
import reprlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from tfrl.errors import UsageError
from tfrl.types import Array
from tfrl.wrappers.action_columns import ActionColumns

DEEPEST_NESTING = 50
MOST_PARTS = 100_000
LARGEST_OBSERVATION = 10_000_000
LARGEST_ACTION = 1_000_000


class Combinations(spaces.MultiDiscrete):
    """Switches that are set together, as one choice among the logged `rows` of positions."""

    def __init__(self, rows: Any) -> None:
        self.rows = np.array(rows, np.int64)
        self.indices = {tuple(row): index for index, row in enumerate(self.rows.tolist())}
        super().__init__(np.ptp(self.rows, axis=0) + 1, start=self.rows.min(axis=0))

    def contains(self, x: Any) -> bool:
        return super().contains(x) and tuple(np.ravel(x).tolist()) in self.indices

    def sample(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return self.rows[self.np_random.integers(len(self.rows))].copy()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Combinations) and np.array_equal(self.rows, other.rows)

    def __repr__(self) -> str:
        return f"Combinations({reprlib.repr(self.rows.tolist())})"


def is_nested(space: spaces.Space) -> bool:
    """Tells whether the space has parts that go by key or position."""
    return isinstance(space, spaces.Dict | spaces.Tuple)


def leaves(space: spaces.Space, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    """Yields the spaces inside Dicts and Tuples in Gymnasium's order, each with its keys."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def path_name(path: tuple) -> str:
    """Joins the keys that lead to a part of an observation into the name that users see."""
    return "/".join(map(str, path)) if path else "observation"


def leaf_at(nest: Any, path: tuple) -> Any:
    """Returns the part of a nested value that the keys lead to."""
    for key in path:
        nest = nest[key]
    return nest


def nest_like(space: spaces.Space, values: Iterator[Any]) -> Any:
    """Puts a value for each of the space's leaves into its dicts and tuples."""
    if space.shape is not None:
        return next(values)
    if isinstance(space, spaces.Dict):
        return {key: nest_like(part, values) for key, part in space.items()}
    return tuple(nest_like(part, values) for part in _parts(space))


def stack(space: spaces.Space, values: Sequence[Any]) -> Array:
    """Joins values of a space into a batch, which is a nest of arrays with a row for each."""
    if space.shape is not None:
        return np.array(values, space.dtype)
    empty: Any = create_empty_array(space, len(values))
    return concatenate(space, values, empty)


def unstack(space: spaces.Space, batch: Array) -> list[Any]:
    """Splits a batch into the values of its rows. Those of a Discrete are Python's integers."""
    if space.shape == ():
        return [*map(np.asarray, batch)] if isinstance(space, spaces.Box) else batch.tolist()
    if space.shape is not None or not is_nested(space):
        return [batch[index] for index in range(len(batch))]  # which is quicker than iterating
    columns = [unstack(leaf, leaf_at(batch, path)) for path, leaf in leaves(space)]
    return [nest_like(space, iter(row)) for row in zip(*columns, strict=True)]


def discrete_ranges(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first value and the number of values of each entry of a discrete space."""
    if isinstance(space, spaces.Discrete):
        return np.array([space.start], np.int64), np.array([space.n], np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.ravel().astype(np.int64), space.nvec.ravel().astype(np.int64)
    switches = math.prod(space.shape or ())
    return np.zeros(switches, np.int64), np.full(switches, 2)


def check_nesting(space: spaces.Space, name: str) -> None:
    """Refuses a nest that recursion, Gymnasium's own included, would not get through."""
    level, count = [space], 0
    for _ in range(DEEPEST_NESTING + 1):
        if (count := count + sum(len(_parts(each)) for each in level)) > MOST_PARTS:
            raise UsageError(
                f"The {name} has more than {MOST_PARTS:,} parts, which is tfrl's limit. Join its "
                "numbers in one Box."
            )
        if not (level := [part for each in level for part in _parts(each)]):
            return
    raise UsageError(
        f"The {name} nests Dicts and Tuples more than {DEEPEST_NESTING} deep, which is tfrl's "
        "limit. Put its parts side by side in one Dict."
    )


def flat_size(space: spaces.Space) -> int:
    """Counts as `gymnasium.spaces.flatdim` does, whose sums can overflow."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum(dtype=np.float64))
    if isinstance(space, spaces.Text):
        return space.max_length
    return sum(map(flat_size, _parts(space))) if space.shape is None else math.prod(space.shape)


def check_sizes(observations: spaces.Space, actions: spaces.Space, frames: int) -> None:
    """Refuses spaces beyond the limits, before anything of their size is made."""
    check_nesting(observations, "observation space")
    check_nesting(actions, "action space")
    if (size := flat_size(observations) * frames) > LARGEST_OBSERVATION:
        raise UsageError(
            f"An observation has {size:,} numbers, counting each stacked frame and each state of a "
            f"Discrete, but tfrl's limit is {LARGEST_OBSERVATION:,}. Shrink images, lower "
            "num_stack_frames, or describe a state by its features in a Box."
        )
    if (size := flat_size(actions)) > LARGEST_ACTION:
        raise UsageError(
            f"The action space has {size:,} discrete actions or numbers, but tfrl's limit is "
            f"{LARGEST_ACTION:,}. Use fewer, as by splitting one choice into a MultiDiscrete."
        )


def ordered_like(space: spaces.Space, model: spaces.Space) -> spaces.Space:
    """Sorts the keys of each Dict in a space as in the model, where both have the same keys."""
    match space, model:
        case spaces.Dict(spaces=ours), spaces.Dict(spaces=theirs) if set(ours) == set(theirs):
            return spaces.Dict([(key, ordered_like(ours[key], theirs[key])) for key in theirs])
        case spaces.Tuple(spaces=parts), spaces.Tuple(spaces=models) if len(parts) == len(models):
            return spaces.Tuple(map(ordered_like, parts, models))
    return space


def _parts(space: spaces.Space) -> Collection[spaces.Space]:
    if isinstance(space, spaces.Dict):
        return space.spaces.values()
    return space.spaces if isinstance(space, spaces.Tuple) else ()


def describe_space(space: spaces.Space) -> dict[str, Any]:
    """Describes a space in dicts, lists, numbers and arrays."""
    match space:
        case spaces.Box():
            return {"type": "Box", "low": space.low, "high": space.high}
        case spaces.Discrete():
            own = {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start), **own}
        case Combinations():
            return {"type": "Combinations", "rows": space.rows}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [describe_space(part) for part in space.spaces]}
        case ActionColumns():
            parts = [[name, describe_space(part)] for name, part in space.items()]
            return {"type": "ActionColumns", "parts": parts, "labels": space.labels}
        case spaces.Dict():
            # As pairs, since the order of the keys is the order of the flattened observation.
            return {"type": "Dict", "parts": [[k, describe_space(v)] for k, v in space.items()]}
    raise UsageError(
        f"tfrl cannot use the space {space}. Wrap the environment so that its spaces are made of "
        "Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict."
    )


def rebuild_space(description: dict[str, Any]) -> spaces.Space:
    """Makes the space that `describe_space` has described."""
    match description:
        case {"type": "Box", "low": low, "high": high}:
            return spaces.Box(low, high, dtype=np.asarray(low).dtype.type)
        case {"type": "Discrete", "n": n, "start": start, "dtype": dtype}:
            return spaces.Discrete(n, start=start, dtype=dtype)
        case {"type": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, np.asarray(nvec).dtype.type, start=start)
        case {"type": "Combinations", "rows": rows}:
            return Combinations(rows)
        case {"type": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple([rebuild_space(part) for part in parts])
        case {"type": "ActionColumns", "parts": parts, "labels": labels}:
            return ActionColumns([(name, rebuild_space(part)) for name, part in parts], labels)
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict([(key, rebuild_space(part)) for key, part in parts])
    raise ValueError(f"not a space: {description}")
