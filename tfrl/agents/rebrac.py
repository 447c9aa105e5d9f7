"""ReBRAC (Tarasov et al. 2023, arXiv:2305.09836)."""

from __future__ import annotations

import dataclasses

from tfrl.agents.base import Agent
from tfrl.agents.configs import EncoderConfig, SmoothingConfig
from tfrl.agents.lazy import losses, nets, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReBRACConfig(EncoderConfig, SmoothingConfig):
    """Defaults follow the paper, which tunes both weights for each data set."""

    hidden_sizes: tuple[int, ...] = (256, 256, 256)
    actor_lr: float = 1e-3
    critic_lr: float = 1e-3
    bc_weight: float = option(
        0.01, "The weight of behaviour cloning in the actor's loss.", at_least=0, changeable=True
    )
    critic_bc_weight: float = option(
        0.01, "The weight of behaviour cloning in the critics' target.", at_least=0, changeable=True
    )


class ReBRAC(Agent):
    """TD3 with deeper networks, and a cloning penalty in both the actor and the target."""

    Config = ReBRACConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 1_000_000, "sample_batch_size": 1024}
    needs = ("next_action",)

    def __init__(self, spec: Spec, config: ReBRACConfig, networks: nets.Networks) -> None:
        self.config = config
        actor_style = nets.Style(initializer="fan_in_uniform", bias=0.1, output_range=1e-3)
        critic_style = dataclasses.replace(actor_style, output_range=3e-3, layer_norm="after")
        [self.actor], [self.target_actor] = networks.build_with_targets(
            "actor", spec.observation_size, spec.action_size, actor_style, observes=True
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic",
            spec.observation_size + spec.action_size,
            1,
            critic_style,
            count=2,
            observes=True,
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
        # No next action was logged at an episode's end.
        distance = losses.squared_distance(next_action, batch.extras["next_action"])
        next_q -= config.critic_bc_weight * tf.where(batch.ended, 0.0, distance)
        target = losses.td_target(batch.reward, batch.terminated, next_q, config.discount)
        return nets.fit_critics(self.critics, self.critic_optimizer, batch, target)

    def _update_actor_and_targets(self, batch: Transition) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            action = tf.tanh(self.actor(batch.observation))
            q = nets.lowest_q(self.critics, batch.observation, action)
            bc_loss = tf.reduce_mean(losses.squared_distance(action, batch.action))
            loss = self.config.bc_weight * bc_loss - tf.reduce_mean(q) / losses.mean_magnitude(q)
        self.actor_optimizer.minimize(loss, tape)
        nets.move_targets([self.target_actor], [self.actor], self.config.tau)
        nets.move_targets(self.target_critics, self.critics, self.config.tau)
        return {"actor_loss": loss, "bc_loss": bc_loss}
