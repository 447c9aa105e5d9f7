"""Returns, advantages and the losses of on-policy agents.

The arrays that a function takes all have one shape, and each loss is a mean over it. For returns
and advantages, the first axis is time and any further axes are sub-environments.
"""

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

    The arrays' shape is [T, ...]. No sum crosses an episode's end.

    Args:
        reward: Each step's reward.
        terminated: Where nothing is bootstrapped.
        ended: Where an episode ended for any reason. A time limit is bootstrapped through.
        value: V of each observation.
        next_value: V of each step's next observation, which at an episode's end is its last.
        discount: The discount factor, in [0, 1].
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
    """Scales values to a mean of 0 and a standard deviation of 1. A single one is unchanged."""
    count = tf.cast(tf.size(values), tf.float32)
    centred = values - tf.reduce_mean(values)
    std = tf.sqrt(tf.reduce_sum(tf.square(centred)) / tf.maximum(count - 1, 1))
    return tf.where(count > 1, centred / (std + 1e-8), values)


def policy_gradient_loss(log_prob: tf.Tensor, advantage: tf.Tensor) -> tf.Tensor:
    """The loss whose gradient is REINFORCE's (Williams 1992). `advantage` receives none."""
    check_same_shape(log_prob, advantage)
    return -tf.reduce_mean(log_prob * tf.stop_gradient(advantage))


def ppo_loss(
    log_prob: tf.Tensor, old_log_prob: tf.Tensor, advantage: tf.Tensor, clip_range: float
) -> tf.Tensor:
    """PPO's clipped surrogate (Schulman et al. 2017, arXiv:1707.06347, eq. 7), negated.

    Args:
        log_prob: The log-probabilities of the actions taken, under the policy that is trained.
        old_log_prob: Their log-probabilities under the policy that took them.
        advantage: The actions' advantages, which receive no gradient.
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
