"""The terms of AlgaeDICE's objectives (arXiv:1912.02074)."""

from collections.abc import Sequence

import tensorflow as tf


def convex_penalty(residual: tf.Tensor, exponent: float) -> tf.Tensor:
    """f(x) = |x|^p / p, per element."""
    return tf.abs(residual) ** exponent / exponent


def occupancy_weight(residual: tf.Tensor, exponent: float) -> tf.Tensor:
    """f'(x) where x > 0 and otherwise 0, per element. Passes no gradient.

    At the best critic f'(x) is proportional to the ratio of the policy's occupancy to the data's,
    which cannot be negative.
    """
    return tf.stop_gradient(tf.clip_by_value(residual, 0.0, 1e6) ** (exponent - 1))


def orthogonality_penalty(kernels: Sequence[tf.Tensor]) -> tf.Tensor:
    """The sum of the squared off-diagonal entries of W^T W, over kernels of shape [in, out]."""
    grams = [tf.matmul(kernel, kernel, transpose_a=True) for kernel in kernels]
    return tf.add_n([tf.reduce_sum(tf.square(g * (1 - tf.eye(g.shape[0])))) for g in grams])
