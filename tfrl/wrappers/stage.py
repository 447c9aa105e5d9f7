"""What a stage is, and what stages hand to each other."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfrl.types import Array, Field


class Inputs(NamedTuple):
    """A batch of observations on its way to the agent.

    Attributes:
        numbers: Everything but pixels and the action mask, of shape [B, N].
        steps: The steps that each row's episode has made so far, of shape [B, 1].
        mask: The action mask, of shape [B, mask_size]. None allows every action.
        pixels: The pixels of all images from 0 to 255, of shape [B, P], or None.
        controller_action: What a controller would do, as the raw numbers [B, A] of the
            environment's action. The stage `Proposal` turns it into an agent's action.
    """

    numbers: Array
    steps: Array
    mask: Array = None
    pixels: Array = None
    controller_action: Array = None


@dataclasses.dataclass(frozen=True)
class Features:
    """Describes the `Inputs` that a stage gets or gives.

    Attributes:
        low: The lower bound of each of the numbers, which may be infinite.
        high: The upper bound of each of the numbers.
        images: The height, width and channels of each image.
        one_hot: The length of each one-hot code, if all numbers are such codes.
        fields: Where each part lies among the pixels and the numbers. A part of the environment's
            observation goes by the tuple of its keys, and one that a stage adds by a name.
    """

    low: np.ndarray
    high: np.ndarray
    images: tuple[tuple[int, int, int], ...] = ()
    one_hot: tuple[int, ...] = ()
    fields: Mapping[tuple | str, Field] = dataclasses.field(default_factory=dict)

    @property
    def pixel_count(self) -> int:
        """The length of a row of `Inputs.pixels`."""
        return sum(map(math.prod, self.images))

    @property
    def size(self) -> int:
        """The number of pixels and numbers together."""
        return self.pixel_count + len(self.low)

    def append(self, name: str, low: ArrayLike, high: ArrayLike) -> Self:
        """Describes these features with more numbers at their end, which have the given bounds."""
        count = np.size(low)
        field = Field((count,), (slice(self.size, self.size + count),))
        return dataclasses.replace(
            self,
            low=np.append(self.low, low),
            high=np.append(self.high, high),
            one_hot=(),
            fields={**self.fields, name: field},
        )


class Stage:
    """One step of the translation between an environment and an agent.

    A stage is written once for NumPy and for TensorFlow, in operators, slices and the functions of
    `xp`. That is `numpy` in training and in a `Policy`, and its counterpart in an export. The
    methods must change neither the stage nor their arguments, and must treat each row on its own.

    Attributes:
        features: The description of the inputs that it gives, if it changes their layout.
        state_size: The length of what the stage remembers of an episode. It starts as zeros.
        state_dtype: The type of that state in NumPy.
        reads_steps: Whether it depends on `Inputs.steps` though it has no state.
    """

    features: Features | None = None
    state_size: int = 0
    state_dtype: DTypeLike = np.float32
    reads_steps: bool = False

    def transform_observation(self, xp: Any, inputs: Inputs, state: Array) -> tuple[Inputs, Array]:
        """Transforms a batch of observations, and returns it with the next state."""
        return inputs, state

    def transform_action(self, xp: Any, action: Array, state: Array) -> tuple[Array, Array]:
        """Transforms a batch of actions on its way out, and returns it with the next state.

        The actions are those that `ActionSpec` describes. Stages see them in reverse order.
        """
        return action, state


class PipelineState(NamedTuple):
    """What the stages remember of each row's episode. It is all zeros at an episode's start.

    Attributes:
        steps: The observations that each episode has had, of shape [B, 1].
        stages: Each stage's own state, of shape [B, state_size], or None if it has none.
    """

    steps: Array
    stages: Sequence[Array]

    def cleared(self, rows: np.ndarray) -> "PipelineState":
        """Returns the state in which these rows begin a new episode."""
        starting = rows[:, None]
        stages = [x if x is None else np.where(starting, x.dtype.type(0), x) for x in self.stages]
        return PipelineState(np.where(starting, 0, self.steps), stages)

    def rows(self, index: Any) -> "PipelineState":
        """Returns the state of some rows."""
        return PipelineState(self.steps[index], [x if x is None else x[index] for x in self.stages])

    def assign(self, index: Any, other: "PipelineState") -> np.ndarray:
        """Overwrites the stages' states in some rows, and marks the rows that this has changed."""
        changed = np.zeros(len(other.steps), bool)
        for ours, theirs in zip(self.stages, other.stages, strict=True):
            if ours is not None:
                changed |= (ours[index] != theirs.astype(ours.dtype)).any(axis=1)
                ours[index] = theirs
        return changed
