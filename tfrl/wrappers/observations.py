"""Checking observations against their space, and flattening them.

Gymnasium's `flatten` trusts its input: it codes -1 as the last of a Discrete's states, cuts 0.7 to
0 for a Box of integers, and takes a transposed image. Its `contains` is slow, and refuses what does
no harm, such as another float type or a number beyond a Box's bounds.
"""

import math
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError

_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Misfit(Exception):
    """A value is not of its space. The text begins with the entry's name, and has no full stop."""

    def from_environment(self, step: int) -> UsageError:
        """The error for an environment that gave the value after so many steps of an episode."""
        return UsageError(
            f"The environment's {self}, {moment(step)}. Correct what it returns, or its "
            "observation_space."
        )


def moment(step: int) -> str:
    """The place in an episode, for a message."""
    return f"at step {step:,} of the episode" if step else "at the episode's reset (step 0)"


def flatten(space: spaces.Space, value: Any, dtype: np.dtype, finite: bool = False) -> np.ndarray:
    """As `gymnasium.spaces.flatten`, in a new array. With `finite`, NaN and infinity misfit too."""
    if isinstance(space, spaces.Box) and not finite:  # most steps of most runs
        array = _checked(space, value, "observation", ())
        return array.astype(space.dtype, copy=False).astype(dtype, order="C").ravel()
    parts = []
    for name, leaf, array in checked_parts(space, value):
        if isinstance(leaf, spaces.Box):
            array = array.astype(leaf.dtype, copy=False).astype(dtype, copy=False)
            if finite:
                _require(np.isfinite(array), array, name, "not a finite float32")
            parts.append(array.ravel())
        elif isinstance(leaf, spaces.Discrete):  # as `_coded`, in a fraction of the time
            parts.append(np.zeros(leaf.n, dtype))
            parts[-1][int(array) - int(leaf.start)] = 1
        else:
            parts.append(_coded(leaf, array[None], dtype)[0])
    return np.concatenate(parts)


def flatten_rows(space: spaces.Space, rows: Any, count: int, dtype: np.dtype) -> np.ndarray:
    """Flattens `count` observations, given as a nest of arrays with a row for each."""
    parts = checked_parts(space, rows, "observations", (count,))
    return np.hstack([_coded(leaf, array, dtype) for _, leaf, array in parts])


def checked_parts(
    space: spaces.Space, value: Any, name: str = "observation", lead: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any, Any]]:
    """The name, space and value of each part. Numbers are arrays, with the axes `lead` first."""
    if isinstance(space, _NUMERIC):
        yield name, space, _checked(space, value, name, lead)
    elif isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            try:
                entry = value[key]
            except (LookupError, TypeError, ValueError):
                raise Misfit(f"{name} lacks the key {key!r} of its Dict space") from None
            yield from checked_parts(part, entry, f"{name}[{key!r}]", lead)
    elif isinstance(space, spaces.Tuple):
        if not np.iterable(value) or len(entries := tuple(value)) != len(space):
            raise Misfit(f"{name} is {reprlib.repr(value)}, not a tuple of {len(space)}")
        for index, part in enumerate(space.spaces):
            yield from checked_parts(part, entries[index], f"{name}[{index}]", lead)
    else:
        yield name, space, value


def same_order(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether reshaping one to the other only flattens, unflattens, or changes axes of length 1."""
    long, other_long = ([side for side in each if side != 1] for each in (shape, other))
    flat = min(len(long), len(other_long)) <= 1
    return math.prod(shape) == math.prod(other) and (flat or long == other_long)


def _checked(space: Any, value: Any, name: str, lead: tuple[int, ...]) -> np.ndarray:
    array = _numbers(value, name)
    if array.shape != (shape := lead + space.shape):
        if array.shape[: len(lead)] != lead or not same_order(
            array.shape[len(lead) :], space.shape
        ):
            raise Misfit(f"{name} has the shape {array.shape}, but {space} needs {shape}")
        array = array.reshape(shape)
    if isinstance(space, spaces.Box):
        if array.dtype != space.dtype and space.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                fits = array.astype(space.dtype) == array
            _require(fits, array, name, f"which a Box of {space.dtype} cannot hold")
        return array
    start, count = _options(space)
    if not array.ndim and array.dtype.kind != "f" and start <= array.item() < start + count:
        return array  # the usual Discrete, for which NumPy's operators take far longer
    fits = (array >= start) & (array < start + count)
    _require(
        fits & (array == np.floor(array)) if array.dtype.kind == "f" else fits, array, name, space
    )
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
    raise Misfit(f"{name} is {reprlib.repr(value)}, not a number or an array of numbers")


def _options(space: Any) -> tuple[Any, Any]:
    """The first value and the number of values, of each entry of a discrete space."""
    if isinstance(space, spaces.Discrete):
        return int(space.start), int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return np.asarray(space.start, np.int64), np.asarray(space.nvec, np.int64)
    return 0, 2


def _require(fits: np.ndarray, array: np.ndarray, name: str, why: str | spaces.Space) -> None:
    if np.count_nonzero(fits) < array.size:
        index = np.unravel_index(np.argmin(fits), array.shape)
        place = str([int(each) for each in index]) if index else ""
        why = why if isinstance(why, str) else f"which is outside {why}"
        raise Misfit(f"{name}{place} is {array[index]!s}, {why}")


def _coded(space: spaces.Space, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Flat rows, with a one-hot code for each choice."""
    if not isinstance(space, _NUMERIC):  # such as the Text of a mission
        return np.array([spaces.flatten(space, row) for row in rows], dtype)
    rows = rows.reshape(len(rows), -1)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return rows.astype(dtype, copy=False)
    starts, counts = (np.asarray(each).ravel() for each in _options(space))
    ends = counts.cumsum()
    codes = np.zeros((len(rows), ends[-1]), dtype)
    codes[np.arange(len(rows))[:, None], rows.astype(np.int64) + (ends - counts - starts)] = 1
    return codes
