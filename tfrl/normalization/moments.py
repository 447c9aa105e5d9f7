"""Running statistics, as variables: they are checkpointed, and saved inside the policy."""

import numpy as np
import tensorflow as tf

from tfrl.runtime.replicas import ALONE, Replicas
from tfrl.types import LARGEST_BOUND

_CLIP = 10.0


class RunningMoments:
    """Mean and variance of each feature, merged block by block (Chan et al. 1979).

    Attributes:
        fixed: Whether they stand for bounds, and so are to take in no rows.
    """

    def __init__(self, shape: list[int], prior: float = 1e-4) -> None:
        """`prior` is the weight, in rows, of a first mean of 0 and variance of 1."""
        self.fixed = False
        self.count = tf.Variable(tf.constant(prior, tf.float64), trainable=False)
        self.mean = tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
        self.variance = tf.Variable(tf.ones(shape, tf.float64), trainable=False)

    def update(self, rows: tf.Tensor, replicas: Replicas = ALONE) -> None:
        """Takes in rows of shape [N, *shape], and as many from each other worker."""
        offsets = tf.cast(rows, tf.float64) - self.mean
        sums = [tf.reduce_sum(offsets, axis=0), tf.reduce_sum(tf.square(offsets), axis=0)]
        total = self.count + replicas.count * tf.cast(tf.shape(rows)[0], tf.float64)
        shift, squares = (each * replicas.count / total for each in replicas.average(sums))
        mean = self.mean + shift
        self.variance.assign(self.count / total * self.variance + squares - tf.square(shift))
        self.mean.assign(mean)
        self.count.assign(total)

    def set(self, count: int, mean: np.ndarray, std: np.ndarray) -> None:
        """Takes a data set's statistics, with TD3+BC's floor under each standard deviation."""
        self.count.assign(float(count))
        self.mean.assign(mean)
        self.variance.assign(np.square(std + 1e-3))

    def fix_to_bounds(self, low: np.ndarray, high: np.ndarray) -> None:
        """Maps `low` to -1 and `high` to 1. A feature without such bounds keeps its scale."""
        bounded = (np.maximum(abs(low), abs(high)) < LARGEST_BOUND) & (low < high)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self.mean.assign((high + low) / 2)
        self.variance.assign(np.square((high - low) / 2))
        self.fixed = True

    def scale(self) -> tf.Tensor:
        """Returns one over the standard deviation."""
        # In float32, so that an exported policy, where TFLite has no float64, gives the same.
        return tf.cast(tf.math.rsqrt(tf.maximum(self.variance, 0) + 1e-8), tf.float32)

    def normalize(self, values: tf.Tensor, centre: bool = True) -> tf.Tensor:
        """Standardises values, and clips them to +-10 unless the moments stand for bounds."""
        scale = self.scale()
        centred = values - tf.cast(self.mean, tf.float32) if centre else values
        return centred * scale if self.fixed else tf.clip_by_value(centred * scale, -_CLIP, _CLIP)
