"""Categorical DQN (Bellemare et al. 2017, arXiv:1707.06887)."""

import tensorflow as tf

from tfrl.agents.q_learning import QNetworkAgent
from tfrl.losses.temporal_difference import project_distribution, weighted_mean
from tfrl.networks import Networks
from tfrl.networks.distributions import (
    greedy,
)
from tfrl.settings.q_learning import C51Config, C51Traits
from tfrl.types import Spec, Transition


class C51(C51Traits, QNetworkAgent):
    """Learns the distribution of each action's return, and acts on its mean."""

    def __init__(self, spec: Spec, config: C51Config, networks: Networks) -> None:
        super().__init__(spec, config, networks, output_shape=(config.num_atoms,))
        self.atoms = tf.linspace(config.min_return, config.max_return, config.num_atoms)

    def q(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(outputs) * self.atoms, axis=-1)

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        next_logits = self.outputs(self.target_critic, batch.next_observation)
        next_action = greedy(self.q(next_logits), batch.next_observation)
        next_probabilities = tf.nn.softmax(tf.gather(next_logits, next_action, batch_dims=1))
        discount = tf.where(batch.terminated, 0.0, batch.extras["discount"])
        returns = batch.reward[:, None] + discount[:, None] * self.atoms
        target = project_distribution(returns, next_probabilities, self.atoms)
        with tf.GradientTape() as tape:
            logits = self.outputs(self.critic, batch.observation)
            logits = tf.gather(logits, batch.action, batch_dims=1)
            cross_entropy = -tf.reduce_sum(target * tf.nn.log_softmax(logits), axis=-1)
            loss = weighted_mean(cross_entropy, batch.extras.get("importance"))
        divergence = cross_entropy + tf.reduce_sum(tf.math.xlogy(target, target), axis=-1)
        return self.step(tape, loss, self.q(logits), divergence)
