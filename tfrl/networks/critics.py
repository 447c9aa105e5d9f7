"""What actor-critics do with their critics."""

import functools
from collections.abc import Sequence

import keras
import tensorflow as tf

from tfrl.agents.configs import SmoothingConfig
from tfrl.losses import squared_error
from tfrl.networks.custom import training_mode
from tfrl.networks.distributions import perturb
from tfrl.optimizers.first_order import Optimizer
from tfrl.types import Transition


def q_values(
    critics: Sequence[keras.Model], observation: tf.Tensor, action: tf.Tensor
) -> list[tf.Tensor]:
    """Each critic's value of the observation and action, shape [B] each."""
    inputs = tf.concat([observation, action], axis=-1)
    return [tf.squeeze(critic(inputs), axis=-1) for critic in critics]


def judging_q_values(
    critics: Sequence[keras.Model], observation: tf.Tensor, action: tf.Tensor
) -> list[tf.Tensor]:
    """Q-values in inference mode, as batch statistics would hide a shift of all actions."""
    with training_mode(False):
        return q_values(critics, observation, action)


def lowest_q(
    critics: Sequence[keras.Model], observation: tf.Tensor, action: tf.Tensor
) -> tf.Tensor:
    """The lowest of `judging_q_values`, shape [B]."""
    return functools.reduce(tf.minimum, judging_q_values(critics, observation, action))


def dueling_q(outputs: tf.Tensor) -> tf.Tensor:
    """Values [B, A] from a state's value and each action's advantage (arXiv:1511.06581)."""
    value, advantages = tf.split(outputs, [1, -1], axis=1)  # whose gradient is one op
    return value + advantages


def smoothed_action(
    target_actor: keras.Model, observation: tf.Tensor, config: SmoothingConfig, seed: tf.Tensor
) -> tf.Tensor:
    """The action at which TD3 values the next state."""
    action = tf.tanh(target_actor(observation))
    return perturb(action, config.target_noise, seed, config.target_noise_clip)


def fit_critics(
    critics: Sequence[keras.Model],
    optimizer: Optimizer,
    batch: Transition,
    target: tf.Tensor,
    weight: float = 1.0,
) -> tf.Tensor:
    """One step on the sum of the critics' squared errors, times `weight`. Gives that loss."""
    with tf.GradientTape() as tape:
        qs = q_values(critics, batch.observation, batch.action)
        loss = weight * tf.add_n([squared_error(q, target) for q in qs])
    optimizer.minimize(loss, tape)
    return loss
