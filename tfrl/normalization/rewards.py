"""Scaling rewards by running statistics."""

import tensorflow as tf

from tfrl.normalization.moments import RunningMoments
from tfrl.runtime.replicas import ALONE, Replicas


class RewardScaler:
    """Divides rewards by the deviation of a running discounted sum of them."""

    def __init__(self, num_envs: int, discount: float) -> None:
        self._discount = discount
        self.moments = RunningMoments([])
        self.sums = tf.Variable(tf.zeros([num_envs], tf.float64), trainable=False)

    def update(self, reward: tf.Tensor, ended: tf.Tensor, replicas: Replicas = ALONE) -> None:
        """Takes in consecutive steps, of shape [T, num_envs]."""

        def step(carried: tuple, inputs: tuple) -> tuple[tf.Tensor, tf.Tensor]:
            sums = self._discount * carried[1] + inputs[0]
            return sums, tf.where(inputs[1], tf.zeros_like(sums), sums)

        first = self.sums.value()
        sums, kept = tf.scan(step, (tf.cast(reward, tf.float64), ended), (first, first))
        self.sums.assign(kept[-1])
        self.moments.update(tf.reshape(sums, [-1]), replicas)

    def normalize(self, reward: tf.Tensor) -> tf.Tensor:
        """The scaled rewards. They are not centred, which would change the task."""
        return self.moments.normalize(reward, centre=False)
