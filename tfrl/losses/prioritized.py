"""Priorities and the loss that goes with them, as in LAP (arXiv:2007.06049)."""

import tensorflow as tf

from tfrl.agents.configs import PriorityConfig
from tfrl.losses.temporal_difference import huber_loss
from tfrl.types import Transition


def lap_priority(error: tf.Tensor, config: PriorityConfig) -> tf.Tensor:
    """For errors [B], what `update` returns as "priority"."""
    return tf.maximum(abs(error), config.min_priority) ** config.priority_exponent


def prioritized_huber_loss(
    value: tf.Tensor, target: tf.Tensor, batch: Transition, config: PriorityConfig
) -> tf.Tensor:
    """The Huber loss of a batch that was drawn by priority.

    LAP needs no weights, as its loss is squared only where all priorities are equal: up to
    `min_priority`. A threshold far below 1 would fit the targets' median in place of their mean, so
    there the threshold stays at 1, and importance weights undo the priorities.
    """
    if config.min_priority >= 1:
        return huber_loss(value, target, threshold=config.min_priority)
    return huber_loss(value, target, weights=batch.extras["importance"])
