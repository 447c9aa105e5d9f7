"""Action masks: where they are found, in the forms that other libraries read, and what they mean.

Only "action_mask" and the method `action_masks` are masks by their name alone. An entry "mask" may
be anything, so it counts only if it has a 0 or a 1 for each discrete action.
"""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.types import Array
from tfrl.wrappers.spaces import discrete_ranges, leaves

MASK = "action_mask"
MASK_METHOD, PLAIN_MASK = "action_masks", "mask"  # as in MaskablePPO, and in Tianshou


def mask_size(actions: spaces.Space) -> int:
    """Counts the entries in a mask of these actions, which is 0 if none of them is discrete."""
    discrete = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    parts = [leaf for _, leaf in leaves(actions) if isinstance(leaf, discrete)]
    return sum(int(discrete_ranges(leaf)[1].sum()) for leaf in parts)


def mask_paths(observations: spaces.Space, actions: spaces.Space) -> list[tuple]:
    """Finds the keys that lead to the mask in a Dict observation, or to each player's mask."""
    if not isinstance(observations, spaces.Dict):
        return []
    if isinstance(actions, spaces.Dict) and list(observations) == list(actions):
        paths = [(n, *path) for n in actions for path in mask_paths(observations[n], actions[n])]
        return paths if len(paths) == len(actions) else []
    if MASK in observations.spaces:
        return [(MASK,)]
    part: Any = observations.spaces.get(PLAIN_MASK)
    binary = isinstance(part, spaces.MultiBinary) or (
        isinstance(part, spaces.Box) and (part.low >= 0).all() and (part.high <= 1).all()
    )
    return [(PLAIN_MASK,)] if binary and spaces.flatdim(part) == mask_size(actions) > 0 else []


def observes_mask(observations: spaces.Space, actions: spaces.Space) -> bool:
    """Tells whether observations have an entry "action_mask", so no other form is looked for."""
    return any(MASK in path for path in mask_paths(observations, actions))


def plain_mask(info: Mapping[str, Any], size: int) -> np.ndarray | None:
    """Returns the entry "mask" of an info as a flat array, if it holds `size` zeros and ones."""
    if not (size and isinstance(given := info.get(PLAIN_MASK), np.ndarray | list | tuple)):
        return None
    try:
        parts = given if isinstance(given, list | tuple) else [given]
        flat = np.concatenate([np.ravel(part) for part in parts])
    except ValueError:  # it is empty or ragged
        return None
    fits = flat.size == size and flat.dtype.kind in "biuf" and ((flat == 0) | (flat == 1)).all()
    return flat if fits else None


def read_mask(mask: Any, size: int, actions: spaces.Space) -> np.ndarray:
    """Turns a mask, flat or with a part for each branch, into `size` booleans."""
    mask = list(mask.values()) if isinstance(mask, dict) else mask
    parts = mask if isinstance(mask, tuple | list) and len(mask) else [mask]
    flat = np.hstack([*map(np.ravel, parts)]) if np.ndim(parts[0]) else np.ravel(mask)
    if flat.shape != (size,) or not size:
        raise UsageError(
            f"An {MASK} needs one entry for each discrete action, but this has {flat.size} for "
            f"{actions}."
        )
    if flat.dtype.kind not in "biu" and not all(map(_is_finite, flat.tolist())):
        raise UsageError(
            f"An {MASK} holds a NaN, an infinity or something that is no number. Give 1 for each "
            "legal action, and else 0."
        )
    return flat != 0


def read_masks(masks: Any, size: int, actions: spaces.Space) -> np.ndarray:
    """Reads an array with a row for each observation, or a list in which None allows all."""
    is_plain = isinstance(masks, np.ndarray) and masks.dtype.kind in "biuf"
    if is_plain and masks.size == len(masks) * size and np.isfinite(masks).all():
        return masks.reshape(len(masks), size) != 0
    rows = [np.ones(size, bool) if x is None else read_mask(x, size, actions) for x in masks]
    return np.array(rows)


def allows_action(xp: Any, mask: Array, branches: tuple[int, ...], team: bool) -> Array:
    """Tells for each row whether the mask leaves an action in every branch.

    In a team one is enough, as a player who has left the game may have none.
    """
    if team or len(branches) == 1:
        return xp.max(mask, 1) > 0
    ends = np.cumsum(branches).tolist()
    each = [xp.max(mask[:, end - n : end], 1) for n, end in zip(branches, ends, strict=True)]
    return xp.min(xp.stack(each, 1), 1) > 0


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real | np.bool_) and math.isfinite(value)
