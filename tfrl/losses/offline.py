"""The terms that keep an offline agent near its data."""

import math

import tensorflow as tf


def squared_distance(action: tf.Tensor, logged_action: tf.Tensor) -> tf.Tensor:
    """The squared Euclidean distance between actions [B, A], shape [B]."""
    action.shape.assert_is_compatible_with(logged_action.shape)
    return tf.reduce_sum(tf.square(action - logged_action), axis=-1)


def mean_magnitude(q: tf.Tensor) -> tf.Tensor:
    """The mean of |Q|, which frees a weight from the rewards' scale (arXiv:2106.06860).

    Passes no gradient, and is never zero.
    """
    return tf.stop_gradient(tf.maximum(tf.reduce_mean(tf.abs(q)), 1e-6))


def expectile_loss(value: tf.Tensor, target: tf.Tensor, expectile: float) -> tf.Tensor:
    """IQL's asymmetric squared error (arXiv:2110.06169, eq. 5), per example.

    Args:
        value: V(s), shape [B].
        target: Q(s, a), shape [B]. Receives no gradient.
        expectile: The weight where the value is too low; elsewhere it is one minus this.
    """
    value.shape.assert_is_compatible_with(target.shape)
    shortfall = tf.stop_gradient(target) - value
    return tf.abs(expectile - tf.cast(shortfall < 0, value.dtype)) * tf.square(shortfall)


def advantage_weight(advantage: tf.Tensor, scale: float) -> tf.Tensor:
    """exp(scale * advantage), at most 100 (arXiv:2110.06169, eq. 7). Passes no gradient."""
    return tf.stop_gradient(tf.exp(tf.minimum(scale * advantage, math.log(100))))


def conservative_gap(
    proposed_q: tf.Tensor, log_density: tf.Tensor, logged_q: tf.Tensor
) -> tf.Tensor:
    """CQL's soft maximum of Q over actions, less Q of the logged one (arXiv:2006.04779, eq. 4).

    Args:
        proposed_q: Q of N sampled actions for each state, shape [N, B].
        log_density: The samples' log-densities, shape [N, B]. Receives no gradient.
        logged_q: Q of the logged action, shape [B].
    """
    return tf.reduce_logsumexp(proposed_q - tf.stop_gradient(log_density), axis=0) - logged_q
