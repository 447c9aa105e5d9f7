"""Deep Q-Network (Mnih et al. 2015, Nature 518), by default Double (arXiv:1509.06461)."""

from __future__ import annotations

import dataclasses

from tfrl.agents.lazy import losses, nets, tf
from tfrl.agents.q_learning import QNetworkAgent, QNetworkConfig
from tfrl.config.fields import option
from tfrl.types import Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(QNetworkConfig):
    """Defaults suit small tasks. The Atari preset has the usual settings for those."""

    double: bool = option(
        True, "Use Double DQN: the network picks the action that its target values."
    )


class DQN(QNetworkAgent):
    """Regresses each action's value onto the reward plus the best next value."""

    Config = DQNConfig

    def __init__(self, spec: Spec, config: DQNConfig, networks: nets.Networks) -> None:
        super().__init__(spec, config, networks, output_shape=())

    def q(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config = self.config
        next_q = self.outputs(self.target_critic, batch.next_observation)
        ranking = self.outputs(self.critic, batch.next_observation) if config.double else next_q
        next_value = nets.pick(next_q, nets.greedy(ranking, batch.next_observation))
        discount = batch.extras["discount"]
        target = losses.td_target(batch.reward, batch.terminated, next_value, discount)
        with tf.GradientTape() as tape:
            q = nets.pick(self.outputs(self.critic, batch.observation), batch.action)
            if config.prioritized:
                importance = batch.extras.get("importance")
                loss = losses.prioritized_huber_loss(q, target, importance, config.min_priority)
            else:
                loss = losses.huber_loss(q, target)
        return self.step(tape, loss, q, target - q)
