"""The spaces that tfrl takes, and their form as plain data, which a policy saves unpickled."""

import math
import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError

DEEPEST_NESTING = 50
MOST_PARTS = 100_000
LARGEST_OBSERVATION = 10_000_000
LARGEST_ACTION = 1_000_000


class Combinations(spaces.MultiDiscrete):
    """Switches that are set together, as one choice among the logged `rows` of positions."""

    def __init__(self, rows: Any) -> None:
        self.rows = np.array(rows, np.int64)
        self.options = {tuple(row): option for option, row in enumerate(self.rows.tolist())}
        super().__init__(np.ptp(self.rows, axis=0) + 1, start=self.rows.min(axis=0))

    def contains(self, x: Any) -> bool:
        return super().contains(x) and tuple(np.ravel(x).tolist()) in self.options

    def sample(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return self.rows[self.np_random.integers(len(self.rows))].copy()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Combinations) and np.array_equal(self.rows, other.rows)

    def __repr__(self) -> str:
        return f"Combinations({reprlib.repr(self.rows.tolist())})"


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
    """As `gymnasium.spaces.flatdim`, whose sums can overflow."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum(dtype=np.float64))
    if isinstance(space, spaces.Text):
        return space.max_length
    return sum(map(flat_size, _parts(space))) if space.shape is None else math.prod(space.shape)


def check_sizes(observations: spaces.Space, actions: spaces.Space, stack: int) -> None:
    """Refuses spaces beyond the limits, before anything of their size is made."""
    check_nesting(observations, "observation space")
    check_nesting(actions, "action space")
    if (size := flat_size(observations) * stack) > LARGEST_OBSERVATION:
        raise UsageError(
            f"An observation has {size:,} numbers, counting each stacked frame and each state of a "
            f"Discrete, but tfrl's limit is {LARGEST_OBSERVATION:,}. Shrink images, lower "
            "num_stack_frames, or describe a state by its features in a Box."
        )
    if (size := flat_size(actions)) > LARGEST_ACTION:
        raise UsageError(
            f"The action space has {size:,} options or numbers, but tfrl's limit is "
            f"{LARGEST_ACTION:,}. Use fewer, as by splitting one choice into a MultiDiscrete."
        )


def ordered_like(space: spaces.Space, model: spaces.Space) -> spaces.Space:
    """The space with the keys of each Dict in the order of the model's, where they are the same."""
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
    """The space as dicts, lists, numbers and arrays."""
    match space:
        case spaces.Box():
            return {"type": "Box", "low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case Combinations():
            return {"type": "Combinations", "rows": space.rows}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [describe_space(part) for part in space.spaces]}
        case spaces.Dict():
            # As pairs, since the order of the keys is the order of the flattened observation.
            return {"type": "Dict", "parts": [[k, describe_space(v)] for k, v in space.items()]}
    raise UsageError(
        f"tfrl cannot use the space {space}. Wrap the environment so that its spaces are made of "
        "Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict."
    )


def rebuild_space(description: dict[str, Any]) -> spaces.Space:
    """The inverse of `describe_space`."""
    match description:
        case {"type": "Box", "low": low, "high": high}:
            return spaces.Box(low, high, dtype=np.asarray(low).dtype.type)
        case {"type": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, start=start)
        case {"type": "Combinations", "rows": rows}:
            return Combinations(rows)
        case {"type": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple([rebuild_space(part) for part in parts])
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict([(key, rebuild_space(part)) for key, part in parts])
    raise ValueError(f"not a space: {description}")
