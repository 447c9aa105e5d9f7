"""The gradient steps of `brisk`: their minibatches, and their learning rate."""

from __future__ import annotations

import math

from tfrl.agents.lazy import tf

_STEPS_AT_FULL_RATE = 8_000


def decayed_rate(first: float, steps: tf.Tensor) -> tf.Tensor:
    """A learning rate that decays with the steps taken, so a run can be extended."""
    return first * tf.math.rsqrt(tf.maximum(tf.cast(steps, tf.float32) / _STEPS_AT_FULL_RATE, 1.0))


def minibatches(rows: tf.Tensor, most: int) -> tf.Tensor:
    """An even number of minibatches, interleaved so that each gets its share of logged rows."""
    count = 2 * math.ceil(rows.shape[0] / (2 * most))
    order = tf.reshape(tf.range(count * math.ceil(rows.shape[0] / count)), [-1, count])
    return tf.gather(rows, tf.transpose(order) % rows.shape[0])
