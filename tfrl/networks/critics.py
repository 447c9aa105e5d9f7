"""Evaluating and fitting Q-networks."""

import functools
from collections.abc import Sequence

import keras
import tensorflow as tf

from tfrl.losses import squared_error
from tfrl.optimizers.first_order import Optimizer
from tfrl.optimizers.keras_training import training_mode
from tfrl.types import Transition


def q_values(
    critics: Sequence[keras.Model], observation: tf.Tensor, action: tf.Tensor
) -> list[tf.Tensor]:
    """Each critic's value of the observation and action, shape [B] each."""
    inputs = tf.concat([observation, action], axis=-1)
    return [tf.squeeze(critic(inputs), axis=-1) for critic in critics]


def inference_q_values(
    critics: Sequence[keras.Model], observation: tf.Tensor, action: tf.Tensor
) -> list[tf.Tensor]:
    """Q-values in inference mode, as batch statistics would hide a shift of all actions."""
    with training_mode(False):
        return q_values(critics, observation, action)


def lowest_q(
    critics: Sequence[keras.Model], observation: tf.Tensor, action: tf.Tensor
) -> tf.Tensor:
    """The minimum over the critics' Q-values in inference mode, shape [B]."""
    return functools.reduce(tf.minimum, inference_q_values(critics, observation, action))


def dueling_q(outputs: tf.Tensor) -> tf.Tensor:
    """Values [B, A] from a state's value and each action's advantage (arXiv:1511.06581)."""
    value, advantages = tf.split(outputs, [1, -1], axis=1)  # whose gradient is one op
    return value + advantages


def fit_critics(
    critics: Sequence[keras.Model],
    optimizer: Optimizer,
    batch: Transition,
    target: tf.Tensor,
    weight: float = 1.0,
) -> tf.Tensor:
    """Takes a step on the sum of the critics' squared errors times `weight`, and returns it."""
    with tf.GradientTape() as tape:
        qs = q_values(critics, batch.observation, batch.action)
        loss = weight * tf.add_n([squared_error(q, target) for q in qs])
    optimizer.minimize(loss, tape)
    return loss
