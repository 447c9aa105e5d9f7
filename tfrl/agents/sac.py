"""Soft Actor-Critic (Haarnoja et al. 2018, arXiv:1812.05905)."""

from __future__ import annotations

import dataclasses

from tfrl.agents.base import Agent
from tfrl.agents.configs import EntropyConfig, NStepConfig
from tfrl.agents.lazy import losses, nets, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(NStepConfig, EntropyConfig):
    """Defaults follow the paper."""

    temperature: float = option(
        1.0,
        "The weight of the entropy bonus, or its initial value if it is learned.",
        above=0,
        changeable=True,
    )
    learn_temperature: bool = option(True, "Tune the temperature for target_entropy.")


class SAC(Agent):
    """Maximises return plus entropy, with two critics and a tanh-Gaussian actor."""

    Config = SACConfig
    logarithms = {"temperature": "agent/temperature/log_value"}
    defaults = {"num_random_actions": 5_000, "start_training_timesteps": 5_000}

    def __init__(self, spec: Spec, config: SACConfig, networks: nets.Networks) -> None:
        self.config = config
        self.actor = networks.build(
            "actor", spec.observation_size, 2 * spec.action_size, observes=True
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", spec.observation_size + spec.action_size, 1, count=2, observes=True
        )
        self.temperature = config.learned_temperature(spec, config.temperature)
        self.actor_optimizer = config.adam([self.actor], config.actor_lr)
        self.critic_optimizer = config.adam(self.critics, config.critic_lr)
        self.n_step = config.n_step if config.n_step > 1 else None

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        mean, log_std = nets.clipped_gaussian(self.actor(observation))
        return Decision(nets.tanh_gaussian_action(mean, log_std, seed, explore), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return {"action_value": nets.lowest_q(self.critics, observation, action)}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        critic_seed, actor_seed = nets.split_seed(seed, 2)
        alpha = self.temperature()
        critic_loss = self._update_critics(batch, alpha, critic_seed)
        actor_loss, entropy = self._update_actor(batch.observation, alpha, actor_seed)
        nets.move_targets(self.target_critics, self.critics, self.config.tau)
        metrics = {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "actor entropy": entropy,
            "alpha": alpha,
        }
        if self.config.learn_temperature:
            metrics["alpha_loss"] = self.temperature.update(entropy)
        return metrics

    def _update_critics(self, batch: Transition, alpha: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        next_policy = nets.clipped_gaussian(self.actor(batch.next_observation))
        next_action, log_prob = nets.sample_tanh_gaussian(*next_policy, seed)
        next_q = nets.lowest_q(self.target_critics, batch.next_observation, next_action)
        discount = batch.extras.get("discount", self.config.discount)
        soft_value = next_q - alpha * log_prob
        target = losses.td_target(batch.reward, batch.terminated, soft_value, discount)
        return nets.fit_critics(self.critics, self.critic_optimizer, batch, target, weight=0.5)

    def _update_actor(
        self, observation: tf.Tensor, alpha: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            mean, log_std = nets.clipped_gaussian(self.actor(observation))
            action, log_prob = nets.sample_tanh_gaussian(mean, log_std, seed)
            q = nets.lowest_q(self.critics, observation, action)
            loss = tf.reduce_mean(alpha * log_prob - q)
        self.actor_optimizer.minimize(loss, tape)
        return loss, -tf.reduce_mean(log_prob)
