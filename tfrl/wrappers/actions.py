"""Translation between an environment's actions and an agent's."""

import abc
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.types import LARGEST_BOUND, ActionKind, unit_span
from tfrl.wrappers.spaces import Combinations

_LARGEST_GRID = 100_000


class ActionCoder(abc.ABC):
    """The translation for one space. Its attributes are those of `Spec`."""

    kind: ActionKind
    size: int
    choices: tuple[int, ...] = ()
    parameter_bounds: tuple[tuple[tuple[float, float], ...], ...] = ()

    @abc.abstractmethod
    def to_env(self, action: np.ndarray) -> Any:
        """An agent's action as the environment's own, or rows of them as a vector environment's."""

    def to_agent(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `to_env`, for rows of flat actions."""
        raise UsageError("Data sets hold Box and Discrete actions, and no others.")

    def one_to_agent(self, action: Any) -> np.ndarray:
        """The inverse of `to_env`, for one of the environment's own actions."""
        return self.to_agent(np.reshape(action, (1, -1))).ravel()


def action_coder(space: spaces.Space, bins: int | None) -> ActionCoder:
    """The translation that fits the space. With `bins`, a Box becomes one choice."""
    if _is_range(space):
        return _Grid(space, bins) if bins else Range(space)
    if bins:
        raise UsageError(f"action_bins divides a Box of floats, which {space} is not.")
    if isinstance(space, spaces.Discrete):
        return _Choice(space)
    if isinstance(space, Combinations):
        return _Combination(space)
    if isinstance(space, spaces.MultiDiscrete):
        return _Choices(space)
    if isinstance(space, spaces.Dict) and all(type(s) is spaces.Discrete for s in space.values()):
        return _NamedChoices(space)
    match space.spaces if isinstance(space, spaces.Tuple) else ():
        case [spaces.Discrete() as choice, spaces.Tuple(spaces=boxes)] if all(
            map(_is_range, boxes)
        ):
            return _Hybrid(choice, boxes, nested=True)
        case [spaces.Discrete() as choice, *boxes] if all(map(_is_range, boxes)):
            return _Hybrid(choice, boxes, nested=False)
    raise UsageError(
        f"No agent takes the action space {space}. Wrap the environment so that its actions are "
        "Discrete, MultiDiscrete, a Box of floats, a Dict of Discrete, or a Tuple of a Discrete "
        "and a Box for each of its options."
    )


def _is_range(space: spaces.Space) -> TypeGuard[spaces.Box]:
    return isinstance(space, spaces.Box) and space.dtype.kind == "f"


class Range(ActionCoder):
    """[-1, 1] spans the bounds, and what lies outside them is clipped."""

    def __init__(self, space: spaces.Box) -> None:
        self._shape, self._dtype = space.shape, space.dtype
        self.low = space.low.ravel().astype(np.float64)
        self.high = space.high.ravel().astype(np.float64)
        low = np.where(self.low > -LARGEST_BOUND, self.low, -np.inf)
        high = np.where(self.high < LARGEST_BOUND, self.high, np.inf)
        self.centre, self.radius = unit_span(low, high)
        self.kind, self.size = "bounded" if np.isfinite(high - low).all() else "unbounded", low.size
        self.bounds = tuple(zip(low.tolist(), high.tolist(), strict=True))

    def to_env(self, action: np.ndarray) -> np.ndarray:
        scaled = np.minimum(np.maximum(self.centre + self.radius * action, self.low), self.high)
        return scaled.astype(self._dtype).reshape(scaled.shape[:-1] + self._shape)

    def to_agent(self, actions: np.ndarray) -> np.ndarray:
        offsets = actions.clip(self.low, self.high) - self.centre
        return (offsets / np.where(self.radius > 0, self.radius, 1)).astype(np.float32)


class _Grid(ActionCoder):
    """One option for each combination of evenly spaced values, the bounds among them."""

    def __init__(self, space: spaces.Box, bins: int) -> None:
        self._range, self._bins = Range(space), bins
        self._shape = (bins,) * self._range.size
        if self._range.kind == "unbounded":
            raise UsageError(f"action_bins needs finite bounds, which {space} lacks.")
        if (size := bins**self._range.size) > _LARGEST_GRID:
            raise UsageError(
                f"{bins} action_bins for each of {self._range.size} numbers make more than "
                f"{_LARGEST_GRID:,} actions. Use fewer, or an agent for continuous actions."
            )
        self.kind, self.size, self.choices = "discrete", size, (size,)

    def to_env(self, action: np.ndarray) -> np.ndarray:
        levels = np.stack(np.unravel_index(action, self._shape), axis=-1)
        return self._range.to_env(2 * levels / (self._bins - 1) - 1)

    def to_agent(self, actions: np.ndarray) -> np.ndarray:
        levels = np.rint((self._range.to_agent(actions) + 1) / 2 * (self._bins - 1)).astype(int)
        return np.asarray(np.ravel_multi_index(tuple(levels.T), self._shape), np.int32)


class _Combination(ActionCoder):
    def __init__(self, space: Combinations) -> None:
        self._space = space
        self.kind, self.size, self.choices = "discrete", len(space.rows), (len(space.rows),)

    def to_env(self, action: np.ndarray) -> np.ndarray:
        return self._space.rows[np.asarray(action)].copy()

    def to_agent(self, actions: np.ndarray) -> np.ndarray:
        return np.array([self._space.options[tuple(row)] for row in actions.tolist()], np.int32)


class _Choice(ActionCoder):
    def __init__(self, space: spaces.Discrete) -> None:
        self._start = int(space.start)
        self.kind, self.size, self.choices = "discrete", int(space.n), (int(space.n),)

    def to_env(self, action: np.ndarray) -> Any:
        return self._start + (action.astype(np.int64) if np.ndim(action) else int(action))

    def to_agent(self, actions: np.ndarray) -> np.ndarray:
        return (actions - self._start).astype(np.int32)


class _Choices(ActionCoder):
    def __init__(self, space: spaces.MultiDiscrete) -> None:
        self._start = space.start
        self.choices = tuple(space.nvec.ravel().tolist())
        self.kind, self.size = "multi_discrete", sum(self.choices)

    def to_env(self, action: np.ndarray) -> np.ndarray:
        shape = np.shape(action)[:-1] + self._start.shape
        return self._start + np.reshape(action, shape).astype(self._start.dtype)

    def to_agent(self, actions: np.ndarray) -> np.ndarray:
        return (actions - self._start.ravel()).astype(np.int32)


class _NamedChoices(ActionCoder):
    def __init__(self, space: spaces.Dict) -> None:
        self._parts = {name: action_coder(part, None) for name, part in space.items()}
        self.choices = tuple(part.size for part in self._parts.values())
        self.kind, self.size = "multi_discrete", sum(self.choices)

    def to_env(self, action: np.ndarray) -> dict[Any, Any]:
        pairs = zip(self._parts.items(), np.transpose(action), strict=True)
        return {name: part.to_env(column) for (name, part), column in pairs}

    def one_to_agent(self, action: Any) -> np.ndarray:
        return np.hstack([part.one_to_agent(action[name]) for name, part in self._parts.items()])


class _Hybrid(ActionCoder):
    """A choice, and a range of parameters for each of its options."""

    def __init__(self, choice: spaces.Discrete, boxes: Sequence[Any], nested: bool) -> None:
        if len(boxes) != choice.n:
            raise UsageError(
                f"A hybrid action needs one Box for each option of its {choice}, but has "
                f"{len(boxes)}. An option without parameters takes a Box of shape (0,)."
            )
        self._choice, self._ranges, self._nested = _Choice(choice), [*map(Range, boxes)], nested
        self._ends = np.cumsum([1, *(each.size for each in self._ranges)]).tolist()
        self.kind, self.size, self.choices = "hybrid", self._choice.size, self._choice.choices
        self.parameter_bounds = tuple(each.bounds for each in self._ranges)

    def to_env(self, action: np.ndarray) -> tuple[Any, ...]:
        spans = zip(self._ranges, self._ends, self._ends[1:], strict=False)
        parameters = tuple(each.to_env(action[..., start:end]) for each, start, end in spans)
        choice = self._choice.to_env(action[..., 0])
        return choice, *([parameters] if self._nested else parameters)

    def one_to_agent(self, action: Any) -> np.ndarray:
        given = zip(self._ranges, action[1] if self._nested else action[1:], strict=True)
        parameters = [each.one_to_agent(values) for each, values in given]
        return np.hstack([self._choice.one_to_agent(action[0]), *parameters], dtype=np.float32)
