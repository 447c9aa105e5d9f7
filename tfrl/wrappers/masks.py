"""Action masks: where they are found, in the forms that other libraries read, and what they mean.

Only "action_mask" and the method `action_masks` are masks by their name alone. An entry "mask" may
be anything, so it counts only if it has a 0 or a 1 for each discrete action.

A mask is flat, or has the structure of the actions, as Gymnasium's `sample` takes it. There, a part
that is None or left out allows everything.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.types import Array
from tfrl.wrappers.spaces import discrete_ranges, is_nested, leaves, nest_like

MASK = "action_mask"
MASK_METHOD, PLAIN_MASK = "action_masks", "mask"  # as in MaskablePPO, and in Tianshou
# Gymnasium's mask of a MultiBinary holds a switch at 0 or at 1, or leaves it free with a 2.
FREE, _HELD_OTHERWISE = 2, (1, 0)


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
    if part is None or not all(_is_binary(leaf) for _, leaf in leaves(part)):
        return []
    with contextlib.suppress(UsageError):
        sizes = [spaces.flatdim(leaf) for _, leaf in leaves(part)]
        read_mask(nest_like(part, map(np.ones, sizes)), mask_size(actions), actions)
        return [(PLAIN_MASK, *path) for path, _ in leaves(part)]
    return []


def mask_columns(
    space: spaces.Space, columns: Sequence[np.ndarray], actions: spaces.Space
) -> tuple[np.ndarray, np.ndarray]:
    """Finds each discrete action's column in an observed mask, and the value that rules it out.

    Args:
        space: The space of the mask.
        columns: The columns of each of its leaves.
        actions: The action space.
    """
    parts = zip(leaves(space), columns, strict=True)
    holding = {c for (_, x), each in parts if np.all(getattr(x, "high", 1) == FREE) for c in each}
    found, barring = [], []
    for part, given in _pairs(nest_like(space, iter(columns)), actions):
        if given is None:  # any column serves, as no frame holds an infinity
            found += [np.hstack(columns)[0]] * mask_size(part)
            barring += [np.inf] * mask_size(part)
        elif _is_per_switch(part, given) and given[0] in holding:
            found += given.repeat(2).tolist()
            barring += _HELD_OTHERWISE * len(given)
        else:
            found += given.tolist()
            barring += [0] * len(given)
    return np.array(found, int), np.array(barring, np.float32)


def observes_mask(observations: spaces.Space, actions: spaces.Space) -> bool:
    """Tells whether observations have an entry "action_mask", so no other form is looked for."""
    return any(MASK in path for path in mask_paths(observations, actions))


def plain_mask(info: Mapping[str, Any], actions: spaces.Space) -> np.ndarray | None:
    """Returns the entry "mask" of an info as a flat array, if it has a 0 or a 1 for each action."""
    given: Any = info.get(PLAIN_MASK)
    by_key = isinstance(given, Mapping) and isinstance(actions, spaces.Dict)
    if not (by_key or isinstance(given, np.ndarray | list | tuple)):
        return None
    with contextlib.suppress(UsageError, ValueError):  # it has other keys, or is ragged
        pairs = _pairs(given, actions)
        flat = _legal(pairs) if _has_parts(given) or by_key else np.ravel(given)
        fits = flat.size == mask_size(actions) > 0 and any(x is not None for _, x in pairs)
        if fits and flat.dtype.kind in "biuf" and ((flat == 0) | (flat == 1)).all():
            return flat
    return None


def read_mask(mask: Any, size: int, actions: spaces.Space) -> np.ndarray:
    """Turns a mask, flat or in parts, into `size` booleans."""
    is_flat = isinstance(mask, np.ndarray) and mask.shape == (size,)
    flat = mask if is_flat else _legal(_pairs(mask, actions))
    if flat.shape != (size,) or not size:
        raise _wrong_size(flat.size, actions)
    if flat.dtype.kind not in "biu" and not all(map(_is_finite, flat.tolist())):
        raise UsageError(
            f"An {MASK} holds a NaN, an infinity or something that is no number. Give 1 for each "
            "legal action, and else 0."
        )
    return flat != 0


def mask_rows(masks: Any, count: int, actions: spaces.Space) -> Any:
    """Splits a dict or tuple of arrays with `count` rows into a list. Other forms stay as they are.

    In a vector environment's info, an entry "_key" marks the rows that have "key".
    """

    def arrays(part: Any) -> Iterator[Any]:
        if isinstance(part, Mapping | tuple):
            for each in _unmarked(part).values() if isinstance(part, Mapping) else part:
                yield from arrays(each)
        elif part is not None:
            yield part

    def has_rows(x: Any) -> bool:
        is_array = isinstance(x, np.ndarray) and (x.ndim > 1 or x.dtype == object)
        return is_array and len(x) == count

    def row(part: Any, index: int) -> Any:
        if isinstance(part, Mapping):
            keys = [k for k in _unmarked(part) if f"_{k}" not in part or part[f"_{k}"][index]]
            return {key: row(part[key], index) for key in keys}
        if isinstance(part, tuple):
            return tuple(row(each, index) for each in part)
        return None if part is None else part[index]

    is_nest = isinstance(masks, Mapping) or (isinstance(masks, tuple) and is_nested(actions))
    if is_nest and (found := list(arrays(masks))) and all(map(has_rows, found)):
        return [row(masks, index) for index in range(count)]
    return masks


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


def _pairs(mask: Any, actions: Any) -> list[tuple[spaces.Space, np.ndarray | None]]:
    """Pairs parts of the actions, in their order, with the flat numbers that a mask gives them."""
    if mask is None:
        return [(actions, None)]
    if isinstance(mask, Mapping) and isinstance(actions, spaces.Dict):
        if unknown := [key for key in mask if key not in actions.spaces]:
            raise UsageError(f"An {MASK} has the key {unknown[0]!r}, which {actions} lacks.")
        pairs = [pair for key, part in actions.items() for pair in _pairs(mask.get(key), part)]
        for part, given in pairs:  # one by one, as two wrong sizes may add up to the right one
            if given is not None and not _fits(part, given):
                raise _wrong_size(given.size, part)
        return pairs
    if not is_nested(actions):
        return [(actions, _joined(list(mask.values()) if isinstance(mask, Mapping) else mask))]
    parts = list(actions.values() if isinstance(actions, spaces.Dict) else actions)
    if _has_parts(mask):
        parts = parts if len(parts) == len(mask) else list(filter(mask_size, parts))
        pairs = [pair for each in zip(mask, parts, strict=False) for pair in _pairs(*each)]
        if len(parts) == len(mask) and all(x is None or _fits(part, x) for part, x in pairs):
            return pairs
    return [(actions, _joined(mask))]  # such as an array for each branch


def _wrong_size(size: int, actions: spaces.Space) -> UsageError:
    has_switches = any(isinstance(leaf, spaces.MultiBinary) for _, leaf in leaves(actions))
    hint = (
        " A MultiBinary needs two for each switch, or Gymnasium's own mask: an int8 array with 0 "
        "or 1 to hold a switch there, and 2 to leave it free."
    )
    return UsageError(
        f"An {MASK} needs one entry for each discrete action, but this has {size} for "
        f"{actions}.{hint if has_switches else ''}"
    )


def _legal(pairs: Sequence[tuple[spaces.Space, np.ndarray | None]]) -> np.ndarray:
    """Joins the parts into numbers that are nonzero for each legal action."""
    parts = []
    for space, given in pairs:
        if given is None:
            given = np.ones(mask_size(space), bool)
        # Only Gymnasium's type, as a 1 that means "may be on" would hold the switch on.
        elif given.dtype == np.int8 and _is_per_switch(space, given):
            given = np.not_equal.outer(given, _HELD_OTHERWISE).ravel()
        parts.append(given)
    return np.concatenate(parts)


def _joined(mask: Any) -> np.ndarray:
    parts = [_joined(part) for part in mask if part is not None] if _has_parts(mask) else []
    return np.concatenate(parts) if parts else np.ravel(mask)


def _has_parts(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and len(mask) > 0 and not np.isscalar(mask[0])


def _fits(space: spaces.Space, given: np.ndarray) -> bool:
    return given.size == mask_size(space) or _is_per_switch(space, given)


def _is_per_switch(space: spaces.Space, given: np.ndarray) -> bool:
    return isinstance(space, spaces.MultiBinary) and given.size == math.prod(space.shape)


def _is_binary(space: spaces.Space) -> bool:
    is_unit = isinstance(space, spaces.Box) and (space.low >= 0).all() and (space.high <= 1).all()
    return bool(is_unit) or isinstance(space, spaces.MultiBinary)


def _unmarked(masks: Mapping[Any, Any]) -> dict[Any, Any]:
    marks = {f"_{key}" for key in masks}
    return {key: part for key, part in masks.items() if key not in marks}


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real | np.bool_) and math.isfinite(value)
