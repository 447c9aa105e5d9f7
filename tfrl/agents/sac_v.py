"""The first Soft Actor-Critic, with a value network (Haarnoja et al. 2018, arXiv:1801.01290)."""

from __future__ import annotations

import dataclasses

from tfrl.agents.base import Agent
from tfrl.agents.configs import ActorCriticConfig, AdamConfig, EncoderConfig
from tfrl.agents.lazy import losses, nets, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACVConfig(EncoderConfig, AdamConfig, ActorCriticConfig):
    """Defaults follow the paper."""

    temperature: float = option(
        0.2, "The entropy's weight: one over the paper's reward scale.", above=0, changeable=True
    )


class SACV(Agent):
    """The critics bootstrap from the target of a state-value network; the temperature is fixed."""

    Config = SACVConfig
    defaults = {"start_training_timesteps": 10_000}

    def __init__(self, spec: Spec, config: SACVConfig, networks: nets.Networks) -> None:
        self.config = config
        self.actor = networks.build(
            "actor", spec.observation_size, 2 * spec.action_size, observes=True
        )
        self.critics = [
            networks.build("critic", spec.observation_size + spec.action_size, 1, observes=True)
            for _ in range(2)
        ]
        [self.value], [self.target_value] = networks.build_with_targets(
            "value", spec.observation_size, 1, observes=True
        )
        self.actor_optimizer = config.adam([self.actor], config.actor_lr)
        self.critic_optimizer = config.adam(self.critics, config.critic_lr)
        self.value_optimizer = config.adam([self.value], config.critic_lr)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        mean, log_std = nets.clipped_gaussian(self.actor(observation))
        return Decision(nets.tanh_gaussian_action(mean, log_std, seed, explore), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        q = nets.lowest_q(self.critics, observation, action)
        return {"action_value": q, "state_value": self.value(observation)[:, 0]}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        next_value = self.target_value(batch.next_observation)[:, 0]
        q_target = losses.td_target(
            batch.reward, batch.terminated, next_value, self.config.discount
        )

        # As in the paper's algorithm 1, all three losses see the weights from before this update.
        with tf.GradientTape(persistent=True) as tape:
            qs = nets.q_values(self.critics, batch.observation, batch.action)
            critic_loss = 0.5 * tf.add_n([losses.squared_error(q, q_target) for q in qs])

            mean, log_std = nets.clipped_gaussian(self.actor(batch.observation))
            action, log_prob = nets.sample_tanh_gaussian(mean, log_std, seed)
            q = nets.lowest_q(self.critics, batch.observation, action)
            soft_q = q - self.config.temperature * log_prob
            value = self.value(batch.observation)[:, 0]
            value_loss = 0.5 * losses.squared_error(value, soft_q)
            actor_loss = -tf.reduce_mean(soft_q)

        self.actor_optimizer.minimize(actor_loss, tape)
        self.critic_optimizer.minimize(critic_loss, tape)
        self.value_optimizer.minimize(value_loss, tape)
        nets.move_targets([self.target_value], [self.value], self.config.tau)
        return {
            "critic_loss": critic_loss,
            "value_loss": value_loss,
            "actor_loss": actor_loss,
            "actor entropy": -tf.reduce_mean(log_prob),
        }
