"""Keeping one wild number, such as a sensor's 65535, out of running statistics."""

import numpy as np
import tensorflow as tf

from tfrl.normalization.moments import RunningMoments
from tfrl.types import Transition

_DEVIATIONS = 30
_FEWEST_ROWS = 100  # before which a deviation says too little
_FREE_SKIPS, _SKIPPED_SHARE = 64, 0.01  # a history repeats a number for many steps
_REWARD_RATIO = 100


class ObservationGate:
    """Passes numbers on to running moments, except for rare ones that lie far outside those.

    If such numbers become common, the task has changed, and they pass too.
    """

    def __init__(self, size: int) -> None:
        self.skipped = tf.Variable(tf.zeros([size], tf.float64), trainable=False)

    def __call__(self, numbers: tf.Tensor, moments: RunningMoments) -> tf.Tensor:
        """Returns the rows [N, size] with the mean in place of each wild number."""
        numbers, count, variance = tf.cast(numbers, tf.float64), moments.count, moments.variance
        shut = (count >= _FEWEST_ROWS) & (self.skipped < _FREE_SKIPS + _SKIPPED_SHARE * count)
        wild = (
            shut & (variance > 0) & (tf.square(numbers - moments.mean) > _DEVIATIONS**2 * variance)
        )
        self.skipped.assign_add(tf.reduce_sum(tf.cast(wild, tf.float64), 0))
        return tf.where(wild, moments.mean, numbers)


def is_wild(numbers: np.ndarray) -> np.ndarray:
    """Marks the rows of an array [..., size] that have a number far beyond 99% of its column."""
    flat = numbers.reshape(-1, numbers.shape[-1]).astype(np.float64)
    distance = abs(flat - np.median(flat, 0))
    usual = np.quantile(distance, 0.99, axis=0, method="lower")
    wild = (distance > _DEVIATIONS * usual) & (usual > 0)
    return np.reshape(wild.any(1), numbers.shape[:-1])


class RewardGate:
    """Clips the largest reward so far while it is over a hundred times any other.

    Replay keeps it whole, so a real prize counts in full once it has come a second time. A reward
    that ends an episode is often such a prize, and may be another hundred times as large.
    """

    def __init__(self) -> None:
        self.sizes = tf.Variable(tf.zeros([2]), trainable=False)  # the two largest
        self.passed = tf.Variable(0.0, trainable=False)

    def update(self, step: Transition) -> None:
        """Notes the sizes of a step's rewards."""
        sizes = abs(step.reward) / _allowance(step)
        if "goal_reward" in step.extras:
            sizes = tf.maximum(sizes, abs(step.extras["goal_reward"]))
        self.sizes.assign(tf.math.top_k(tf.concat([self.sizes, sizes], 0), 2).values)

    def __call__(self, rows: Transition, steps: int = 1) -> tf.Tensor:
        """Returns the rows' rewards, each of which is a sum over up to so many `steps`."""
        return self.clip(rows.reward, steps * _allowance(rows))

    def clip(self, reward: tf.Tensor, allowance: tf.Tensor | float = 1.0) -> tf.Tensor:
        """While there is a wild reward, keeps these within so many times the next largest."""
        limit = allowance * self.sizes[1]
        return tf.where(self._is_shut(), tf.clip_by_value(reward, -limit, limit), reward)

    def has_leaked(self) -> tf.Tensor:
        """Whether the wild reward passed before the last call, as no other was there to compare."""
        shut = self._is_shut()
        leaked = shut & (self.passed == self.sizes[0])
        with tf.control_dependencies([leaked]):
            self.passed.assign(tf.where(shut, 0.0, self.sizes[0]))
        return leaked

    def _is_shut(self) -> tf.Tensor:
        return (self.sizes[0] > _REWARD_RATIO * self.sizes[1]) & (self.sizes[1] > 0)


def _allowance(rows: Transition) -> tf.Tensor:
    return tf.where(rows.ended, float(_REWARD_RATIO), 1.0)
