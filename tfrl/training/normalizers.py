"""Running statistics, as variables: they are checkpointed, and saved inside the policy."""

import numpy as np
import tensorflow as tf

from tfrl.wrappers.actions import LARGEST_BOUND

_CLIP = 10.0


class RunningMoments:
    """Mean and variance of each feature, merged block by block (Chan et al. 1979).

    Attributes:
        fixed: They stand for bounds, and are to take in no rows.
    """

    def __init__(self, shape: list[int]) -> None:
        self.fixed = False
        self.count = tf.Variable(tf.constant(1e-4, tf.float64), trainable=False)
        self.mean = tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
        self.variance = tf.Variable(tf.ones(shape, tf.float64), trainable=False)

    def update(self, rows: tf.Tensor) -> None:
        """Takes in rows of shape [N, *shape]. N may be 0."""
        rows = tf.cast(rows, tf.float64)
        total = self.count + tf.cast(tf.shape(rows)[0], tf.float64)
        mean = self.mean + tf.reduce_sum(rows - self.mean, axis=0) / total
        old_squares = self.count * (self.variance + tf.square(self.mean - mean))
        self.variance.assign((old_squares + tf.reduce_sum(tf.square(rows - mean), axis=0)) / total)
        self.mean.assign(mean)
        self.count.assign(total)

    def set(self, count: int, mean: np.ndarray, deviation: np.ndarray) -> None:
        """Takes a data set's statistics, with TD3+BC's floor under each deviation."""
        self.count.assign(float(count))
        self.mean.assign(mean)
        self.variance.assign(np.square(deviation + 1e-3))

    def fix_to_bounds(self, low: np.ndarray, high: np.ndarray) -> None:
        """Maps `low` to -1 and `high` to 1. A feature without such bounds keeps its scale."""
        bounded = (np.maximum(abs(low), abs(high)) < LARGEST_BOUND) & (low < high)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self.mean.assign((high + low) / 2)
        self.variance.assign(np.square((high - low) / 2))
        self.fixed = True

    def normalize(self, values: tf.Tensor, centre: bool = True) -> tf.Tensor:
        """Values in units of the deviation, clipped to +-10."""
        values = tf.cast(values, tf.float64)
        scaled = (values - self.mean if centre else values) * tf.math.rsqrt(self.variance + 1e-8)
        return tf.cast(tf.clip_by_value(scaled, -_CLIP, _CLIP), tf.float32)


class RewardScaler:
    """Divides rewards by the deviation of a running discounted sum of them."""

    def __init__(self, num_envs: int, discount: float) -> None:
        self._discount = discount
        self.moments = RunningMoments([])
        self.sums = tf.Variable(tf.zeros([num_envs], tf.float64), trainable=False)

    def update(self, reward: tf.Tensor, ended: tf.Tensor) -> None:
        """Takes in consecutive steps, of shape [T, num_envs]."""
        for index in tf.range(tf.shape(reward)[0]):
            sums = self._discount * self.sums + tf.cast(reward[index], tf.float64)
            self.moments.update(sums)
            self.sums.assign(tf.where(ended[index], tf.zeros_like(sums), sums))

    def normalize(self, reward: tf.Tensor) -> tf.Tensor:
        """The scaled rewards. They are not centred, which would change the task."""
        return self.moments.normalize(reward, centre=False)
