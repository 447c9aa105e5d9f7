"""Twin Delayed DDPG (Fujimoto et al. 2018, arXiv:1802.09477)."""

from __future__ import annotations

import dataclasses

from tfrl.agents.base import Agent
from tfrl.agents.configs import ActionNoiseConfig, EncoderConfig, NStepConfig, SmoothingConfig
from tfrl.agents.lazy import losses, nets, tf
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3Config(ActionNoiseConfig, NStepConfig, EncoderConfig, SmoothingConfig):
    """Defaults follow the authors' code."""


class TD3(Agent):
    """A deterministic actor, with twin critics, smoothed targets and delayed actor updates."""

    Config = TD3Config
    defaults = {"num_random_actions": 25_000, "start_training_timesteps": 25_000}

    def __init__(self, spec: Spec, config: TD3Config, networks: nets.Networks) -> None:
        self.config = config
        [self.actor], [self.target_actor] = networks.build_with_targets(
            "actor", spec.observation_size, spec.action_size, observes=True
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", spec.observation_size + spec.action_size, 1, count=2, observes=True
        )
        self.actor_optimizer = config.adam([self.actor], config.actor_lr)
        self.critic_optimizer = config.adam(self.critics, config.critic_lr)
        self.delayed = nets.Every(config.actor_update_freq, ["actor_loss"])
        self.n_step = config.n_step if config.n_step > 1 else None

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        action = tf.tanh(self.actor(observation))
        if explore:
            action = nets.perturb(action, self.config.exploration_noise, seed)
        return Decision(action, state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return {"action_value": nets.lowest_q(self.critics, observation, action)}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        critic_loss = self._update_critics(batch, seed)
        actor_metrics = self.delayed(lambda: self._update_actor_and_targets(batch.observation))
        return {"critic_loss": critic_loss, **actor_metrics}

    def _update_critics(self, batch: Transition, seed: tf.Tensor) -> tf.Tensor:
        config = self.config
        next_action = tf.tanh(self.target_actor(batch.next_observation))
        next_action = nets.perturb(next_action, config.target_noise, seed, config.target_noise_clip)
        next_q = nets.lowest_q(self.target_critics, batch.next_observation, next_action)
        discount = batch.extras.get("discount", config.discount)
        target = losses.td_target(batch.reward, batch.terminated, next_q, discount)
        return nets.fit_critics(self.critics, self.critic_optimizer, batch, target)

    def _update_actor_and_targets(self, observation: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            q = nets.lowest_q(self.critics[:1], observation, tf.tanh(self.actor(observation)))
            loss = -tf.reduce_mean(q)
        self.actor_optimizer.minimize(loss, tape)
        nets.move_targets([self.target_actor], [self.actor], self.config.tau)
        nets.move_targets(self.target_critics, self.critics, self.config.tau)
        return {"actor_loss": loss}
