"""The gradient steps of `brisk`: their minibatches, their learning rate and their horizon."""

from __future__ import annotations

import math

from tfrl.agents.lazy import tf

_STEPS_AT_FULL_RATE = 8_000
_GROWTH_START, _GROWTH_STEPS = 50_000, 150_000


def decayed_rate(first: float, steps: tf.Tensor) -> tf.Tensor:
    """A learning rate that decays with the steps taken, so a run can be extended."""
    return first * tf.math.rsqrt(tf.maximum(tf.cast(steps, tf.float32) / _STEPS_AT_FULL_RATE, 1.0))


def discount_power(growth: float | None, env_steps: tf.Tensor) -> tf.Tensor | float:
    """The power of the discount that makes its horizon grow by a factor (BBF, arXiv:2305.19452).

    With a long horizon from the start, a robot that can fall learns to stand still. With a short
    one to the end, it keeps falling.
    """
    if not growth:
        return 1.0
    share = (tf.cast(env_steps, tf.float32) - _GROWTH_START) / _GROWTH_STEPS
    return 1 / (1 + (growth - 1) * tf.clip_by_value(share, 0.0, 1.0))


def minibatches(rows: tf.Tensor, most: int) -> tf.Tensor:
    """An even number of minibatches, interleaved so that each gets its share of logged rows."""
    count = 2 * math.ceil(rows.shape[0] / (2 * most))
    order = tf.reshape(tf.range(count * math.ceil(rows.shape[0] / count)), [-1, count])
    return tf.gather(rows, tf.transpose(order) % rows.shape[0])
