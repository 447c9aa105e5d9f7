"""How an agent says what its batches are: a sampler draws rows, and transforms rework them."""

import dataclasses
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.types import Transition


@dataclasses.dataclass(frozen=True)
class Uniform:
    """Draws every row with the same probability.

    Attributes:
        steps: If given, each draw is a sequence of so many steps of one environment, and a batch
            has the axes [B, steps]. A sequence can cross an episode's end, where `ended` is true.
    """

    steps: int | None = None

    def __post_init__(self) -> None:
        if self.steps is not None and self.steps < 1:
            raise UsageError(f"A sequence has at least 1 step, not {self.steps}.")


class Prioritized(Uniform):
    """Draws in proportion to the "priority", of shape [B], that `update` returns with its scalars.

    A batch has the extra "importance". Losses that are weighted by it have the mean that they would
    have under uniform draws.
    """


@dataclasses.dataclass(frozen=True)
class Replay:
    """How an agent's batches are made, as `Agent.compose_replay` returns it.

    Attributes:
        sampler: `Uniform` or `Prioritized`.
        transforms: Functions from a batch to a batch with as many rows, such as `NStep`. They run
            in turn, in TensorFlow, before observations and rewards are normalised.
    """

    sampler: Uniform = Uniform()
    transforms: Sequence[Callable[[Transition], Transition]] = ()


@dataclasses.dataclass(frozen=True)
class NStep:
    """Folds sequences [B, n] into transitions [B], each stopping where its first episode does.

    The reward is the discounted sum, and the extra "discount" the weight of the next value.
    """

    discount: float

    def __call__(self, window: Transition) -> Transition:
        if window.ended.shape.rank == 1:  # single steps
            discount = tf.fill(window.ended.shape, self.discount)
            return window.replace(extras={**window.extras, "discount": discount})
        stops = tf.cast(window.terminated | window.ended, tf.int32)
        counted = tf.cumsum(stops, axis=1, exclusive=True) == 0
        steps = tf.reduce_sum(tf.cast(counted, tf.int32), axis=1)
        powers = tf.constant([self.discount**k for k in range(stops.shape[1] + 1)], tf.float32)
        first = window[:, 0]
        last = window.map(lambda field: tf.gather(field, steps - 1, batch_dims=1))
        return last.replace(
            observation=first.observation,
            action=first.action,
            reward=tf.einsum("bn,bn...->b...", tf.where(counted, powers[:-1], 0.0), window.reward),
            extras={**first.extras, "discount": tf.gather(powers, steps)},
        )
