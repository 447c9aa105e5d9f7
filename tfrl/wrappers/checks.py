"""Checking observations against their space.

Gymnasium's `flatten` trusts its input: it codes -1 as the last of a Discrete's states, cuts 0.7 to
0 for a Box of integers, and takes a transposed image. Its `contains` is slow, and refuses what does
no harm, such as another float type or a number beyond a Box's bounds.
"""

import math
import reprlib
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.wrappers.spaces import discrete_ranges

_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class SpaceError(Exception):
    """A value is not of its space. The text begins with the entry's name, and has no full stop."""


def moment(step: int) -> str:
    """Names a step of an episode, for a message."""
    return f"at step {step:,} of the episode" if step else "at the episode's reset (step 0)"


def checked(
    space: spaces.Space,
    value: Any,
    name: str = "observation",
    lead: tuple[int, ...] = (),
    finite: bool = False,
) -> Any:
    """Returns a copy of the value, in arrays of the space's shapes and types.

    Args:
        space: The space that the value must fit.
        value: One value of that space, or a batch of them.
        name: What a `SpaceError` calls the value.
        lead: The axes of a batch, which come before each array's own.
        finite: Whether to refuse NaN, and numbers beyond the range of float32.
    """
    if isinstance(space, _NUMERIC):
        array = _checked_array(space, value, name, lead)
        if finite:
            _require(np.isfinite(array.astype(np.float32)), array, name, "not a finite float32")
        return array.astype(space.dtype, order="C")
    if isinstance(space, spaces.Dict):
        parts = {}
        for key, part in space.spaces.items():
            try:
                entry = value[key]
            except (LookupError, TypeError, ValueError):
                raise SpaceError(f"{name} lacks the key {key!r} of its Dict space") from None
            parts[key] = checked(part, entry, f"{name}[{key!r}]", lead, finite)
        return parts
    if isinstance(space, spaces.Tuple):
        if not np.iterable(value) or len(entries := tuple(value)) != len(space):
            raise SpaceError(f"{name} is {reprlib.repr(value)}, not a tuple of {len(space)}")
        return tuple(
            checked(part, entries[index], f"{name}[{index}]", lead, finite)
            for index, part in enumerate(space.spaces)
        )
    return value  # such as the Text of a mission, which only a Collector takes


def same_order(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Tells whether a reshape would only flatten, unflatten, or change axes of length 1."""
    long, other_long = ([side for side in each if side != 1] for each in (shape, other))
    flat = min(len(long), len(other_long)) <= 1
    return math.prod(shape) == math.prod(other) and (flat or long == other_long)


def _checked_array(space: Any, value: Any, name: str, lead: tuple[int, ...]) -> np.ndarray:
    array = _numbers(value, name)
    if array.shape != (shape := lead + space.shape):
        if array.shape[: len(lead)] != lead or not same_order(
            array.shape[len(lead) :], space.shape
        ):
            raise SpaceError(f"{name} has the shape {array.shape}, but {space} needs {shape}")
        array = array.reshape(shape)
    if isinstance(space, spaces.Box):
        if array.dtype != space.dtype and space.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                fits = array.astype(space.dtype) == array
            _require(fits, array, name, f"which a Box of {space.dtype} cannot hold")
        return array
    one_integer = isinstance(space, spaces.Discrete) and array.dtype.kind != "f" and not lead
    if one_integer and 0 <= array.item() - int(space.start) < space.n:
        return array  # the usual case, for which NumPy's operators take far longer
    start, count = (each.reshape(space.shape) for each in discrete_ranges(space))
    fits = (array >= start) & (array < start + count)
    if array.dtype.kind == "f":
        fits &= array == np.floor(array)
    _require(fits, array, name, space)
    return array


def _numbers(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            return array
        if value is not None and array.dtype.kind != "c":
            return array.astype(np.float64)  # such as a row of a table, whose type is `object`
    except (TypeError, ValueError, OverflowError):
        pass
    raise SpaceError(f"{name} is {reprlib.repr(value)}, not a number or an array of numbers")


def _require(fits: np.ndarray, array: np.ndarray, name: str, why: str | spaces.Space) -> None:
    if np.count_nonzero(fits) < array.size:
        index = np.unravel_index(np.argmin(fits), array.shape)
        place = str([int(each) for each in index]) if index else ""
        why = why if isinstance(why, str) else f"which is outside {why}"
        raise SpaceError(f"{name}{place} is {array[index]!s}, {why}")
