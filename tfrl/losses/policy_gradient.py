"""The losses of on-policy agents. All arrays have one shape, and each loss is their mean."""

import tensorflow as tf

from tfrl.losses.temporal_difference import check_same_shape


def policy_gradient_loss(log_prob: tf.Tensor, advantage: tf.Tensor) -> tf.Tensor:
    """The loss whose gradient is REINFORCE's (Williams 1992). `advantage` receives none."""
    check_same_shape(log_prob, advantage)
    return -tf.reduce_mean(log_prob * tf.stop_gradient(advantage))


def ppo_loss(
    log_prob: tf.Tensor, old_log_prob: tf.Tensor, advantage: tf.Tensor, clip_range: float
) -> tf.Tensor:
    """PPO's clipped surrogate (Schulman et al. 2017, arXiv:1707.06347, eq. 7), negated.

    Args:
        log_prob: Of the actions taken, under the policy that is trained.
        old_log_prob: Under the policy that took them.
        advantage: Receives no gradient.
        clip_range: The change in a probability's ratio beyond which nothing more is gained.
    """
    check_same_shape(log_prob, old_log_prob, advantage)
    advantage = tf.stop_gradient(advantage)
    # Beyond e^20 lies only overflow, whose gradient would be NaN even where it is clipped.
    ratio = tf.exp(tf.minimum(log_prob - tf.stop_gradient(old_log_prob), 20.0))
    clipped = tf.clip_by_value(ratio, 1 - clip_range, 1 + clip_range)
    return -tf.reduce_mean(tf.minimum(ratio * advantage, clipped * advantage))


def clipped_value_loss(
    value: tf.Tensor, old_value: tf.Tensor, target: tf.Tensor, clip_range: float
) -> tf.Tensor:
    """Squared error that gains nothing from moving further than `clip_range` from `old_value`."""
    check_same_shape(value, old_value, target)
    old_value, target = tf.stop_gradient(old_value), tf.stop_gradient(target)
    clipped = old_value + tf.clip_by_value(value - old_value, -clip_range, clip_range)
    return tf.reduce_mean(tf.maximum(tf.square(value - target), tf.square(clipped - target)))
