"""What agents, buffers and loops hand to each other."""

import dataclasses
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from tfrl.errors import UsageError

# A NumPy array on the environment's side of a compiled step, a tensor on the agent's.
Array: TypeAlias = Any

# Bounds beyond this, such as the largest float32, are a way of saying "no bound".
LARGEST_BOUND = 1e15
# The conditions that a tree of rules can have.
MOST_NODES = 256

ActionKind: TypeAlias = Literal["bounded", "unbounded", "discrete", "multi_discrete", "hybrid"]
ModeName: TypeAlias = Literal["online", "offline"]

# A line of metrics.jsonl: "step", "wall_time", and metrics under their TensorBoard tags.
Record: TypeAlias = dict[str, float]
SCORE = "eval/average returns"


@dataclasses.dataclass(frozen=True)
class Spec:
    """A task as an agent sees it.

    An observation is a flat float32 vector: the pixels of any images, in [0, 1]; then all other
    numbers; then, where actions are choices, 1 for each legal option and 0 for each illegal one.

    Attributes:
        observation_size: Length of an observation, all three parts included.
        action_size: Length of a continuous action, or the number of options in all choices.
        action_kind: "bounded" actions are float32 vectors in [-1, 1]; "unbounded" ones have some
            entry without bounds; "discrete" ones are int32 indices from 0, and "multi_discrete"
            ones vectors of those. "hybrid" ones are float32 vectors: the index of an option, then
            the parameters of every option, each in [-1, 1] if it has bounds.
        action_choices: The number of options in each choice that an action makes.
        images: Height, width and channels of each image. Stacked frames count as channels.
        observation_choices: Where all other numbers are one-hot codes, the length of each.
        parameter_bounds: For each option of a hybrid action, the bounds of each of its parameters,
            which may be infinite. See `unit_span`.
        players: Where each choice is made by one player of a team, what each of them sees.
        num_envs: The rows that `act` gets in training, always from the same environments in turn.
        fields: The parts of an observation by name: each key of a Dict, with a slash between
            nested ones, or else "observation"; then any "time" and "action_mask".
            `networks.split_fields` reads them.
    """

    observation_size: int
    action_size: int
    action_kind: ActionKind = "bounded"
    action_choices: tuple[int, ...] = ()
    images: tuple[tuple[int, int, int], ...] = ()
    observation_choices: tuple[int, ...] = dataclasses.field(default=(), compare=False)
    parameter_bounds: tuple[tuple[tuple[float, float], ...], ...] = ()
    players: tuple["Player", ...] = dataclasses.field(default=(), compare=False)
    num_envs: int = dataclasses.field(default=1, compare=False)
    fields: Mapping[str, "Field"] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def numbers(self) -> slice:
        """The part of an observation between its pixels and its legal options."""
        pixels = sum(map(math.prod, self.images))
        return slice(pixels, self.observation_size - sum(self.action_choices))

    @property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of one action."""
        if self.action_kind == "discrete":
            return ()
        if self.action_kind == "hybrid":
            return (1 + sum(self.parameter_sizes),)
        return (len(self.action_choices) or self.action_size,)

    @property
    def action_dtype(self) -> np.dtype:
        """The type of an action."""
        return np.dtype(np.int32 if "discrete" in self.action_kind else np.float32)

    @property
    def parameter_sizes(self) -> tuple[int, ...]:
        """The number of parameters that each option of a hybrid action has."""
        return tuple(map(len, self.parameter_bounds))

    @property
    def stored_dtype(self) -> np.dtype:
        """The type of observations before they reach the agent, with pixels from 0 to 255."""
        return np.dtype(np.uint8 if self.numbers.start == self.numbers.stop else np.float32)


def unit_span(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and radius that [-1, 1] stands for. Without two bounds, the radius is 1."""
    low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
    high = np.where(np.isfinite(high), high, low + 2)
    return (high + low) / 2, (high - low) / 2


class Field(NamedTuple):
    """A part of an observation: its shape, and the columns that fill it, oldest frame first."""

    shape: tuple[int, ...]
    spans: tuple[slice, ...]


class Player(NamedTuple):
    """One of a team: its own task, and its own observation's columns in the team's."""

    spec: Spec
    columns: tuple[int, ...]


class Decision(NamedTuple):
    """What `Agent.act` returns for a batch of observations.

    Attributes:
        action: Shape [B, *action_shape].
        state: The policy's memory for the next step, shape [B, state_size].
        extras: Values to store with the transition; they come back in `Transition.extras`.
    """

    action: Array
    state: Array
    extras: Mapping[str, Array] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class Transition:
    """Steps of experience. Every field has the same leading axes, so a batch's rewards are [B].

    `batch[index]` indexes every field, `a + b` joins along the first axis, and `tf.nest` sees the
    fields, so a buffer takes a batch as it is.

    Attributes:
        terminated: The task itself ended, so nothing is bootstrapped from `next_observation`.
            A lost life in Atari sets this alone.
        ended: The episode ended for any reason, a time limit included, so returns stop here.
        extras: `Decision.extras`, and in a batch the fields that the agent lists in `needs`.
    """

    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    terminated: Array
    ended: Array
    extras: Mapping[str, Array] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self, index: Any) -> Self:
        return self.map(operator.itemgetter(index))

    def __add__(self, other: Self) -> Self:
        return self.join([self, other])

    def map(self, function: Callable[[Array], Any]) -> Self:
        """The result of a function on each array."""
        return self._combine(lambda arrays: function(*arrays), [self])

    def arrays(self) -> list[Array]:
        """The fields, with the extras by name: `tf.nest.flatten` of flat fields, but faster."""
        *fields, extras = vars(self).values()
        return fields + [extras[name] for name in sorted(extras)]

    def replace(self, **fields: Any) -> Self:
        """A copy with other values in some fields."""
        return dataclasses.replace(self, **fields)

    def flatten(self) -> Self:
        """NumPy arrays of shape [T, num_envs, ...] as [T * num_envs, ...]."""
        return self.map(lambda array: array.reshape(np.size(self.ended), *array.shape[2:]))

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """The batches one after another, as NumPy arrays."""
        return cls._combine(np.concatenate, batches)

    @classmethod
    def stack(cls, steps: Sequence[Self]) -> Self:
        """The steps along a new first axis, as NumPy arrays."""
        return cls._combine(np.array, steps)

    @classmethod
    def _combine(cls, function: Callable[[Any], Any], batches: Sequence[Self]) -> Self:
        return cls(**combine_leaves(function, [vars(batch) for batch in batches]))

    def __tf_flatten__(self) -> tuple[None, tuple[Any, ...]]:
        return None, tuple(vars(self).values())

    @classmethod
    def __tf_unflatten__(cls, metadata: None, fields: tuple[Any, ...]) -> Self:
        return cls(*fields)


def check_needs(needs: Sequence[str], offered: Sequence[str]) -> None:
    """Refuses extras that an agent needs, and that its loop cannot give."""
    if unknown := set(needs) - set(offered):
        raise UsageError(
            f"The agent needs {', '.join(sorted(unknown))}; this loop offers {', '.join(offered)}."
        )


def combine_leaves(function: Callable[[Sequence[Any]], Any], nests: Sequence[Any]) -> Any:
    """Calls `function` on each group of arrays that lie at the same place in dicts and tuples."""
    if isinstance(nests[0], dict):
        return {key: combine_leaves(function, [nest[key] for nest in nests]) for key in nests[0]}
    if isinstance(nests[0], tuple):
        return tuple(combine_leaves(function, group) for group in zip(*nests, strict=True))
    return function(nests)
