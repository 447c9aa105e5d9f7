"""The learned weight of a policy's entropy."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tfrl.agents.configs import ADAM_BETAS
from tfrl.optimizers.first_order import Adam


class Temperature:
    """Rises while the entropy is below its target, and falls above (arXiv:1812.05905, eq. 18)."""

    def __init__(
        self,
        initial: float,
        target_entropy: float,
        learning_rate: float,
        *,
        betas: Sequence[float] = ADAM_BETAS,
    ) -> None:
        self._target_entropy = target_entropy
        self.log_value = tf.Variable(math.log(initial))
        self.optimizer = Adam([self.log_value], learning_rate, betas=betas)

    def __call__(self) -> tf.Tensor:
        """The current temperature, a scalar."""
        return tf.exp(self.log_value)

    def update(self, entropy: tf.Tensor) -> tf.Tensor:
        """Takes one step, given the policy's mean entropy, and returns the loss."""
        with tf.GradientTape() as tape:
            loss = self() * (entropy - self._target_entropy)
        self.optimizer.minimize(loss, tape)
        return loss
