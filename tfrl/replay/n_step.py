"""Several consecutive steps as one transition."""

import tensorflow as tf

from tfrl.types import Transition


def fold_steps(window: Transition, discount: float) -> Transition:
    """Transitions [B] from windows [B, n], each of which stops where its first episode does.

    The reward is the discounted sum, and the extra "discount" the weight of the next value.
    """
    stops = tf.cast(window.terminated | window.ended, tf.int32)
    counted = tf.cumsum(stops, axis=1, exclusive=True) == 0
    steps = tf.reduce_sum(tf.cast(counted, tf.int32), axis=1)
    powers = tf.constant([discount**k for k in range(window.reward.shape[1] + 1)], tf.float32)
    first, last = window[:, 0], window.map(lambda field: tf.gather(field, steps - 1, batch_dims=1))
    return last.replace(
        observation=first.observation,
        action=first.action,
        reward=tf.einsum("bn,bn...->b...", tf.where(counted, powers[:-1], 0.0), window.reward),
        extras={**first.extras, "discount": tf.gather(powers, steps)},
    )
