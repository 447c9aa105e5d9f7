"""Deep Q-Network (Mnih et al. 2015, Nature 518), by default Double (arXiv:1509.06461)."""

import tensorflow as tf

from tfrl.agents.q_learning import QNetworkAgent
from tfrl.losses import huber_loss, td_target
from tfrl.losses.prioritized import prioritized_huber_loss
from tfrl.networks import Networks, pick
from tfrl.networks.distributions import (
    greedy,
)
from tfrl.settings.q_learning import DQNConfig, DQNTraits
from tfrl.types import Spec, Transition


class DQN(DQNTraits, QNetworkAgent):
    """Regresses each action's value onto the reward plus the best next value."""

    def __init__(self, spec: Spec, config: DQNConfig, networks: Networks) -> None:
        super().__init__(spec, config, networks, output_shape=())

    def q(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        next_q = self.outputs(self.target_critic, batch.next_observation)
        ranking = (
            self.outputs(self.critic, batch.next_observation) if self.config.double else next_q
        )
        next_value = pick(next_q, greedy(ranking, batch.next_observation))
        target = td_target(batch.reward, batch.terminated, next_value, batch.extras["discount"])
        with tf.GradientTape() as tape:
            q = pick(self.outputs(self.critic, batch.observation), batch.action)
            if self.config.prioritized:
                loss = prioritized_huber_loss(q, target, batch, self.config)
            else:
                loss = huber_loss(q, target)
        return self.step(tape, loss, q, target - q)
