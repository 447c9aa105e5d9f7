"""Returns and advantages along the first axis, which is time. Any further axes are environments."""

import tensorflow as tf

from tfrl.losses.temporal_difference import check_same_shape, td_target


def generalized_advantages(
    reward: tf.Tensor,
    terminated: tf.Tensor,
    ended: tf.Tensor,
    value: tf.Tensor,
    next_value: tf.Tensor,
    discount: float,
    gae_lambda: float,
) -> tf.Tensor:
    """Generalised advantage estimation (Schulman et al. 2015, arXiv:1506.02438).

    All arrays have one shape, [T, ...]. No sum crosses an episode's end.

    Args:
        reward: Each step's reward.
        terminated: Where nothing is bootstrapped.
        ended: Where an episode ended for any reason. A time limit is bootstrapped through.
        value: V of each observation.
        next_value: V of each step's next observation, which at an episode's end is its last.
        discount: In [0, 1].
        gae_lambda: 0 gives the one-step error, and 1 the whole return less the value.
    """
    reward, value, next_value = (tf.cast(x, tf.float32) for x in (reward, value, next_value))
    check_same_shape(reward, value)
    error = td_target(reward, terminated, next_value, discount) - value
    carry = tf.where(tf.logical_or(terminated, ended), 0.0, float(discount * gae_lambda))
    return tf.scan(
        lambda later, now: now[0] + now[1] * later,
        (error, carry),
        tf.zeros_like(error[0]),
        reverse=True,
    )


def discounted_returns(
    reward: tf.Tensor,
    terminated: tf.Tensor,
    ended: tf.Tensor,
    discount: float,
    next_value: tf.Tensor | None = None,
) -> tf.Tensor:
    """Each step's discounted sum of rewards, up to its episode's end or the last step given.

    Where a time limit or the last step cuts an episode, `next_value` stands in for the rest. The
    arguments are those of `generalized_advantages`.
    """
    zeros = tf.zeros_like(reward, tf.float32)
    last = tf.concat([tf.zeros_like(ended[1:]), tf.ones_like(ended[:1])], axis=0)
    rest = zeros if next_value is None else tf.cast(next_value, tf.float32)
    check_same_shape(zeros, rest)
    rest = tf.where(tf.logical_or(ended, last), rest, 0.0)
    return generalized_advantages(reward, terminated, ended, zeros, rest, discount, 1.0)


def standardize(values: tf.Tensor) -> tf.Tensor:
    """All values less their mean, over their sample deviation. A single one stays as it is."""
    count = tf.cast(tf.size(values), tf.float32)
    centred = values - tf.reduce_mean(values)
    deviation = tf.sqrt(tf.reduce_sum(tf.square(centred)) / tf.maximum(count - 1, 1))
    return tf.where(count > 1, centred / (deviation + 1e-8), values)
