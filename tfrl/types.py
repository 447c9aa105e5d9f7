"""What agents, buffers and loops hand to each other."""

import dataclasses
import functools
import itertools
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

ActionKind: TypeAlias = Literal[
    "bounded", "unbounded", "discrete", "multi_discrete", "hybrid", "mixed"
]
ModeName: TypeAlias = Literal["online", "offline"]

# The fields of an observation that stages add. No key of a Dict is likely to share their names.
HISTORY, PROPOSAL, REACH = "tfrl/history", "tfrl/proposal", "tfrl/reach"
# The entry of a step's `info` that `cost_limit` is about, and the extra that replay keeps of it.
COST = "cost"

# The baselines that come with tfrl.
RANDOM, CONTROLLER = "random", "controller"

# A line of metrics.jsonl: "step", "wall_time", and metrics under their TensorBoard tags.
Record: TypeAlias = dict[str, float]
SCORE, COST_SCORE = "eval/average returns", "eval/average cost"


@dataclasses.dataclass(frozen=True)
class ActionSpec:
    """Any action space as an agent sees it: some discrete branches and a continuous part.

    An action is a vector with an index from 0 for each branch, and then the continuous entries.
    For each of those that has bounds, [-1, 1] spans them.

    Attributes:
        branches: The number of discrete actions in each branch.
        bounds: The bounds of each continuous entry in the environment, which may be infinite.
        scalar: Whether the action is a single index, and not a vector.
        parameter_sizes: How many of the continuous entries belong to each discrete action, where
            the action space is a choice with parameters.
    """

    branches: tuple[int, ...] = ()
    bounds: tuple[tuple[float, float], ...] = ()
    scalar: bool = False
    parameter_sizes: tuple[int, ...] = ()

    @functools.cached_property
    def kind(self) -> ActionKind:
        """The name by which an agent's `action_kinds` says that it takes these actions."""
        if self.parameter_sizes:
            return "hybrid"
        if not self.branches:
            return "bounded" if np.isfinite(self.bounds).all() else "unbounded"
        if self.bounds:
            return "mixed"
        return "discrete" if self.scalar else "multi_discrete"

    @property
    def mask_size(self) -> int:
        """The length of an action mask, which has an entry for each action of each branch."""
        return sum(self.branches)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one action."""
        return () if self.scalar else (len(self.branches) + len(self.bounds),)

    @property
    def dtype(self) -> np.dtype:
        """The type of an action, which is an integer only if it has no continuous part."""
        return np.dtype(np.int32 if "discrete" in self.kind else np.float32)


@dataclasses.dataclass(frozen=True)
class Spec:
    """A task as an agent sees it.

    An observation is a flat float32 vector: the pixels of any images, in [0, 1]; then all other
    numbers; then, where actions are discrete, the action mask.

    Attributes:
        observation_size: The length of an observation, all three parts included.
        actions: The discrete branches and the continuous part of an action.
        images: The height, width and channels of each image. Stacked frames count as channels.
        observation_choices: The length of each one-hot code, if all numbers are such codes.
        players: What each player sees, where each branch is the action of one player of a team.
        num_envs: The rows that `act` gets in training, always from the same environments in turn.
        fields: The parts of an observation by name: each key of a Dict, with a slash between
            nested ones, or else "observation"; then any "time", "tfrl/history" and "action_mask".
            `networks.split_fields` reads them.
        has_costs: Whether each transition has the extra "cost".
    """

    observation_size: int
    actions: ActionSpec
    images: tuple[tuple[int, int, int], ...] = ()
    observation_choices: tuple[int, ...] = dataclasses.field(default=(), compare=False)
    players: tuple["Player", ...] = dataclasses.field(default=(), compare=False)
    num_envs: int = dataclasses.field(default=1, compare=False)
    fields: Mapping[str, "Field"] = dataclasses.field(default_factory=dict, compare=False)
    has_costs: bool = dataclasses.field(default=False, compare=False)

    @functools.cached_property
    def numbers(self) -> slice:
        """The part of an observation between its pixels and its action mask."""
        pixels = sum(map(math.prod, self.images))
        return slice(pixels, self.observation_size - self.actions.mask_size)

    @property
    def present(self) -> slice:
        """The `numbers` without any history, which comes last among them and ends in a clock."""
        size = self.fields[HISTORY].shape[0] if HISTORY in self.fields else 0
        return slice(self.numbers.start, self.numbers.stop - size)

    @property
    def action_size(self) -> int:
        """The number of discrete actions in all branches or, with none, of continuous entries."""
        return self.actions.mask_size or len(self.actions.bounds)

    @property
    def action_kind(self) -> ActionKind:
        """The kind of the actions, which an agent's `action_kinds` must list."""
        return self.actions.kind

    @property
    def action_choices(self) -> tuple[int, ...]:
        """The number of discrete actions in each branch."""
        return self.actions.branches

    @property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of one action."""
        return self.actions.shape

    @property
    def action_dtype(self) -> np.dtype:
        """The type of an action."""
        return self.actions.dtype

    @property
    def parameter_sizes(self) -> tuple[int, ...]:
        """The number of parameters that each discrete action of a hybrid space has."""
        return self.actions.parameter_sizes

    @property
    def parameter_bounds(self) -> tuple[tuple[tuple[float, float], ...], ...]:
        """The bounds of each of those parameters, by discrete action."""
        bounds = iter(self.actions.bounds)
        return tuple(tuple(itertools.islice(bounds, size)) for size in self.parameter_sizes)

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
    """One player of a team: its own task, and where its observation lies in the team's."""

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


@dataclasses.dataclass(eq=False)  # not frozen, which would cost each step a microsecond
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
        """Applies a function to each array."""
        return self._combine(lambda arrays: function(*arrays), [self])

    def map_observations(self, function: Callable[[Array], Any]) -> Self:
        """Applies a function to the observations and the next observations."""
        return self.replace(
            observation=function(self.observation), next_observation=function(self.next_observation)
        )

    def arrays(self) -> list[Array]:
        """Lists flat fields and their extras in the order of `tf.nest.flatten`, but faster."""
        *fields, extras = vars(self).values()
        return fields + [extras[name] for name in sorted(extras)]

    def replace(self, **fields: Any) -> Self:
        """Returns a copy with other values in some fields."""
        return dataclasses.replace(self, **fields)

    def flatten(self) -> Self:
        """Reshapes NumPy arrays of shape [T, num_envs, ...] to [T * num_envs, ...]."""
        return self.map(lambda array: array.reshape(np.size(self.ended), *array.shape[2:]))

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        """Joins batches along their first axis, as NumPy arrays."""
        return cls._combine(np.concatenate, batches)

    @classmethod
    def stack(cls, steps: Sequence[Self]) -> Self:
        """Stacks steps along a new first axis, as NumPy arrays."""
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
