"""How an agent says what its batches are: a sampler draws rows, and transforms rework them."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.replay.n_step import NStep
from tfrl.replay.prioritized import PrioritizedReplayBuffer
from tfrl.replay.tf_agents import TFAgentsBuffer
from tfrl.replay.uniform import TFUniformReplayBuffer
from tfrl.runtime.variables import named_variables
from tfrl.types import Transition


class Layout(NamedTuple):
    """A buffer to be made, and how many rows a draw from it has."""

    spec: Any
    streams: int
    length: int
    seed: int
    library: str
    batch_size: int


@dataclasses.dataclass(frozen=True)
class Uniform:
    """Draws every row with the same chance.

    Attributes:
        steps: If given, each draw is a sequence of so many steps of one environment, and a batch
            has the axes [B, steps]. A sequence can cross an episode's end, where `ended` is true.
    """

    steps: int | None = None

    def __post_init__(self) -> None:
        if self.steps is not None and self.steps < 1:
            raise UsageError(f"A sequence has at least 1 step, not {self.steps}.")

    def open(self, layout: Layout) -> "Table":
        """An empty buffer that is drawn from in this way."""
        return Table(layout, self.steps)


class Prioritized(Uniform):
    """Draws in proportion to the "priority", of shape [B], that `update` returns with its scalars.

    A batch has the extra "importance". Losses that are weighted by it have the mean that they would
    have under uniform draws.
    """

    def open(self, layout: Layout) -> "Table":
        return _PrioritizedTable(layout, self.steps)


@dataclasses.dataclass(frozen=True)
class Replay:
    """What `Agent.compose_replay` returns.

    Attributes:
        sampler: `Uniform` or `Prioritized`.
        transforms: Functions from a batch to a batch with as many rows, such as `NStep`. They run
            in turn, in TensorFlow, before observations and rewards are normalised.
    """

    sampler: Uniform = Uniform()
    transforms: Sequence[Callable[[Transition], Transition]] = ()


def n_step_replay(steps: int, discount: float, sampler: type[Uniform] = Uniform) -> Replay:
    """Transitions of up to so many steps, each with the extra "discount"."""
    return Replay(sampler(steps if steps > 1 else None), [NStep(discount)])


class Table:
    """A buffer with its way of drawing.

    Attributes:
        draws: Gives rows, and their places in the buffer, without end.
        repeatable: Whether a checkpoint can hold what decides the next draws.
    """

    buffer: Any

    def __init__(self, layout: Layout, steps: int | None) -> None:
        self.repeatable = layout.library == "tfrl"
        if self.repeatable:
            self.buffer = TFUniformReplayBuffer(*layout[:3], seed=layout.seed)
            self.draws: Iterator[Any] = self.buffer.quick_draws(layout.batch_size, steps)
        else:
            self.buffer = TFAgentsBuffer(*layout[:3])
            self.draws = iter(self.buffer.as_dataset(layout.batch_size, steps))

    def extras(self, places: Any) -> dict[str, tf.Tensor]:
        """What a batch is told about its draw."""
        return {}

    def times(self, places: Any) -> tf.Tensor:
        """The time step at which each draw begins, shape [B], up to a multiple of the length."""
        return places.ids[:, 0] if places.ids.shape.rank == 2 else places.ids

    def set_priorities(self, priorities: tf.Tensor) -> None:
        """Of the last draw."""

    def state(self, name: str) -> dict[str, tf.Variable]:
        """The variables that decide the next draws."""
        return {name: self.buffer.draws} if self.repeatable else {}

    def oldest(self) -> int | None:
        """What `begin_at` needs for saved rows to land where they were, if that matters."""
        return None

    def begin_at(self, oldest: int | np.ndarray) -> None:
        """Prepares the empty buffer for saved rows."""


class _PrioritizedTable(Table):
    def __init__(self, layout: Layout, steps: int | None) -> None:
        if layout.library != "tfrl":
            raise UsageError("TF-Agents' buffer has no priorities. Use replay=tfrl.")
        self.repeatable, self._streams = True, layout.streams
        self.buffer = PrioritizedReplayBuffer(*layout[:3], steps, seed=layout.seed)
        self.draws = map(self.buffer.sample, itertools.repeat(layout.batch_size))

    def extras(self, places: Any) -> dict[str, tf.Tensor]:
        self._drawn = places
        return {"importance": self.buffer.importance(places)}

    def times(self, places: Any) -> tf.Tensor:
        return places // self._streams

    def set_priorities(self, priorities: tf.Tensor) -> None:
        self.buffer.set_priorities(self._drawn, priorities)

    def state(self, name: str) -> dict[str, tf.Variable]:
        priorities = {"levels": list(self.buffer.tree.levels), "highest": self.buffer.highest}
        return super().state(name) | named_variables({"priorities": priorities})

    def oldest(self) -> int | None:
        return self.buffer.oldest()

    def begin_at(self, oldest: int | np.ndarray) -> None:
        self.buffer.begin_at(oldest)
