"""Behaviour cloning: supervised learning of the logged actions."""

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.losses import squared_error
from tfrl.networks import Adam, Networks, mask_illegal
from tfrl.networks.distributions import (
    greedy,
    gumbel_noise,
)
from tfrl.settings.offline import BCConfig, BCTraits
from tfrl.types import Decision, Spec, Transition


class BC(BCTraits, Agent):
    """Least squares for continuous actions, cross-entropy for discrete ones."""

    action_kinds = ("bounded", "unbounded", "discrete")
    needs_rewards = False

    def __init__(self, spec: Spec, config: BCConfig, networks: Networks) -> None:
        self.kind = spec.action_kind
        self.actor = networks.build("actor", spec.observation_size, spec.action_size, observes=True)
        self.actor_optimizer = Adam([self.actor], config.actor_lr, betas=config.adam_betas)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        output = self._output(observation)
        if self.kind == "discrete":
            output += gumbel_noise(tf.shape(output), seed) if explore else 0.0
            return Decision(greedy(output, observation), state)
        return Decision(output, state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        if self.kind != "discrete":
            return {}
        return {"probabilities": tf.nn.softmax(mask_illegal(self.actor(observation), observation))}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            output = self._output(batch.observation)
            if self.kind == "discrete":
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(batch.action, output)
                loss = tf.reduce_mean(losses)
            else:
                loss = squared_error(output, batch.action)
        self.actor_optimizer.minimize(loss, tape)
        return {"actor_loss": loss}

    def _output(self, observation: tf.Tensor) -> tf.Tensor:
        output = self.actor(observation)
        return tf.tanh(output) if self.kind == "bounded" else output
