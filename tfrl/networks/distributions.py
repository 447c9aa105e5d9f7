"""Sampling. All of it is stateless: the same seed gives the same draw, also after a resume."""

import math

import tensorflow as tf


def split_seed(seed: tf.Tensor, count: int) -> list[tf.Tensor]:
    """`count` independent seeds from one."""
    return tf.unstack(tf.random.split(seed, count))


def perturb(action: tf.Tensor, deviation: float, seed: tf.Tensor, limit: float = 2.0) -> tf.Tensor:
    """Adds Gaussian noise of at most `limit` to each entry, and keeps the action in [-1, 1]."""
    noise = deviation * tf.random.stateless_normal(tf.shape(action), seed)
    return tf.clip_by_value(action + tf.clip_by_value(noise, -limit, limit), -1.0, 1.0)


def gaussian_log_prob(action: tf.Tensor, mean: tf.Tensor, log_std: tf.Tensor) -> tf.Tensor:
    """The log-density of actions [B, A] under independent Gaussians, shape [B]."""
    squares = tf.square((action - mean) * tf.exp(-log_std))
    return tf.reduce_sum(-0.5 * (squares + math.log(2 * math.pi)) - log_std, axis=-1)


def sample_tanh_gaussian(
    mean: tf.Tensor, log_std: tf.Tensor, seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """A reparameterised draw of tanh(N(mean, std)) (arXiv:1812.05905, appendix C).

    Args:
        mean: Shape [B, A].
        log_std: Shape [B, A].
        seed: Shape [2].

    Returns:
        The action, shape [B, A], and its log-density, shape [B].
    """
    noise = tf.random.stateless_normal(tf.shape(mean), seed)
    unsquashed = mean + tf.exp(log_std) * noise
    gaussian = -0.5 * (tf.square(noise) + math.log(2 * math.pi)) - log_std
    # log(1 - tanh(u)^2), in a form that stays finite where tanh rounds to +-1.
    log_slope = 2 * (math.log(2) - unsquashed - tf.nn.softplus(-2 * unsquashed))
    return tf.tanh(unsquashed), tf.reduce_sum(gaussian - log_slope, axis=-1)
