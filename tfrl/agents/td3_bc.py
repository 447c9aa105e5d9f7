"""TD3+BC (Fujimoto and Gu 2021, arXiv:2106.06860)."""

from __future__ import annotations

import dataclasses

from tfrl.agents.base import Agent
from tfrl.agents.configs import EncoderConfig, SmoothingConfig
from tfrl.agents.lazy import losses, nets, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3BCConfig(EncoderConfig, SmoothingConfig):
    """Defaults follow the paper, which has one setting for all data sets."""

    q_weight: float = option(
        2.5, "The paper's alpha: weight of Q / |Q| beside cloning.", at_least=0, changeable=True
    )


class TD3BC(Agent):
    """TD3 whose actor also stays near the logged actions."""

    Config = TD3BCConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 1_000_000, "normalize_observations": True}
    online_successor = "td3"

    def __init__(self, spec: Spec, config: TD3BCConfig, networks: nets.Networks) -> None:
        self.config = config
        [self.actor], [self.target_actor] = networks.build_with_targets(
            "actor", spec.observation_size, spec.action_size, observes=True
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", spec.observation_size + spec.action_size, 1, count=2, observes=True
        )
        self.actor_optimizer = config.adam([self.actor], config.actor_lr)
        self.critic_optimizer = config.adam(self.critics, config.critic_lr)
        self.delayed = nets.Every(config.actor_update_freq, ["actor_loss", "bc_loss"])

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        return Decision(tf.tanh(self.actor(observation)), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return {"action_value": nets.lowest_q(self.critics, observation, action)}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        critic_loss = self._update_critics(batch, seed)
        actor_metrics = self.delayed(lambda: self._update_actor_and_targets(batch))
        return {"critic_loss": critic_loss, **actor_metrics}

    def _update_critics(self, batch: Transition, seed: tf.Tensor) -> tf.Tensor:
        config = self.config
        next_action = tf.tanh(self.target_actor(batch.next_observation))
        next_action = nets.perturb(next_action, config.target_noise, seed, config.target_noise_clip)
        next_q = nets.lowest_q(self.target_critics, batch.next_observation, next_action)
        target = losses.td_target(batch.reward, batch.terminated, next_q, config.discount)
        return nets.fit_critics(self.critics, self.critic_optimizer, batch, target)

    def _update_actor_and_targets(self, batch: Transition) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            action = tf.tanh(self.actor(batch.observation))
            q = nets.lowest_q(self.critics[:1], batch.observation, action)
            bc_loss = losses.squared_error(action, batch.action)
            loss = bc_loss - self.config.q_weight * tf.reduce_mean(q) / losses.mean_magnitude(q)
        self.actor_optimizer.minimize(loss, tape)
        nets.move_targets([self.target_actor], [self.actor], self.config.tau)
        nets.move_targets(self.target_critics, self.critics, self.config.tau)
        return {"actor_loss": loss, "bc_loss": bc_loss}
