"""One-step targets, and the regression onto them."""

import tensorflow as tf


def td_target(
    reward: tf.Tensor, terminated: tf.Tensor, next_value: tf.Tensor, discount: float
) -> tf.Tensor:
    """The reward plus the discounted next value, which a termination (but no time limit) drops.

    Args:
        reward: Shape [B].
        terminated: Booleans, shape [B].
        next_value: Value of the next observation, shape [B]. Gradients flow through it.
        discount: In [0, 1].
    """
    reward.shape.assert_is_compatible_with(next_value.shape)  # [B, 1] would broadcast to [B, B]
    return reward + discount * tf.where(terminated, 0.0, next_value)


def squared_error(value: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Mean squared error over the batch.

    Args:
        value: Predictions, shape [B].
        target: Shape [B]. Receives no gradient.
    """
    value.shape.assert_is_compatible_with(target.shape)
    return tf.reduce_mean(tf.square(value - tf.stop_gradient(target)))
