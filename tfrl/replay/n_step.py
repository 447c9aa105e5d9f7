"""Several consecutive steps as one transition."""

import dataclasses

import tensorflow as tf

from tfrl.types import Transition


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
