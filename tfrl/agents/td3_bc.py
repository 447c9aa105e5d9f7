"""TD3+BC (Fujimoto and Gu 2021, arXiv:2106.06860)."""

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.losses import squared_error, td_target
from tfrl.losses.offline import mean_magnitude
from tfrl.networks import Adam, Every, Networks, move_targets
from tfrl.networks.critics import fit_critics, lowest_q, smoothed_action
from tfrl.settings.offline import TD3BCConfig, TD3BCTraits
from tfrl.types import Decision, Spec, Transition


class TD3BC(TD3BCTraits, Agent):
    """TD3 whose actor also stays near the logged actions."""

    def __init__(self, spec: Spec, config: TD3BCConfig, networks: Networks) -> None:
        self.config = config
        [self.actor], [self.target_actor] = networks.build_with_targets(
            "actor", spec.observation_size, spec.action_size, observes=True
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", spec.observation_size + spec.action_size, 1, count=2, observes=True
        )
        self.actor_optimizer = Adam([self.actor], config.actor_lr, betas=config.adam_betas)
        self.critic_optimizer = Adam(self.critics, config.critic_lr, betas=config.adam_betas)
        self.delayed = Every(config.actor_update_freq, ["actor_loss", "bc_loss"])

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        return Decision(tf.tanh(self.actor(observation)), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return {"action_value": lowest_q(self.critics, observation, action)}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        critic_loss = self._update_critics(batch, seed)
        actor_metrics = self.delayed(lambda: self._update_actor_and_targets(batch))
        return {"critic_loss": critic_loss, **actor_metrics}

    def _update_critics(self, batch: Transition, seed: tf.Tensor) -> tf.Tensor:
        next_action = smoothed_action(self.target_actor, batch.next_observation, self.config, seed)
        next_q = lowest_q(self.target_critics, batch.next_observation, next_action)
        target = td_target(batch.reward, batch.terminated, next_q, self.config.discount)
        return fit_critics(self.critics, self.critic_optimizer, batch, target)

    def _update_actor_and_targets(self, batch: Transition) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            action = tf.tanh(self.actor(batch.observation))
            q = lowest_q(self.critics[:1], batch.observation, action)
            bc_loss = squared_error(action, batch.action)
            loss = bc_loss - self.config.q_weight * tf.reduce_mean(q) / mean_magnitude(q)
        self.actor_optimizer.minimize(loss, tape)
        move_targets([self.target_actor], [self.actor], self.config.tau)
        move_targets(self.target_critics, self.critics, self.config.tau)
        return {"actor_loss": loss, "bc_loss": bc_loss}
