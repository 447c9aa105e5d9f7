"""Implicit Q-Learning (Kostrikov et al. 2021, arXiv:2110.06169)."""

from __future__ import annotations

import dataclasses

from tfrl.agents.base import Agent
from tfrl.agents.configs import ActorCriticConfig, AdamConfig, EncoderConfig
from tfrl.agents.lazy import losses, nets, optimizers, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQLConfig(EncoderConfig, AdamConfig, ActorCriticConfig):
    """Defaults follow the paper's locomotion experiments."""

    expectile: float = option(
        0.7,
        "The expectile of Q that the value fits: 0.5 gives its mean, and near 1 its maximum.",
        above=0,
        at_most=1,
        changeable=True,
    )
    advantage_scale: float = option(
        3.0,
        "IQL's beta, the inverse temperature of the advantage weights. 0 is plain cloning.",
        at_least=0,
        changeable=True,
    )
    deterministic_actor: bool = option(False, "Fit actions by least squares, not by likelihood.")
    schedule_timesteps: int | None = option(
        None,
        "The length of the actor's cosine decay; none means max_timesteps.",
        at_least=1,
        changeable=True,
    )


class IQL(Agent):
    """Values only logged actions, and clones those with a high advantage."""

    Config = IQLConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 1_000_000, "normalize_observations": True}
    on_discrete = "discrete_iql"

    def __init__(self, spec: Spec, config: IQLConfig, networks: nets.Networks) -> None:
        self.config = config
        self.actor = networks.build("actor", spec.observation_size, spec.action_size, observes=True)
        self.log_std = tf.Variable(
            tf.zeros([spec.action_size]), trainable=not config.deterministic_actor
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", spec.observation_size + spec.action_size, 1, count=2, observes=True
        )
        self.value = networks.build("value", spec.observation_size, 1, observes=True)
        rate = optimizers.cosine_decay(config.actor_lr, config.schedule_timesteps)
        self.actor_optimizer = config.adam([self.actor, self.log_std], rate)
        self.critic_optimizer = config.adam(self.critics, config.critic_lr)
        self.value_optimizer = config.adam([self.value], config.critic_lr)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        action = tf.tanh(self.actor(observation))
        if explore and not self.config.deterministic_actor:
            action = tf.clip_by_value(self._gaussian(action).sample(seed), -1.0, 1.0)
        return Decision(action, state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        q = nets.lowest_q(self.critics, observation, action)
        return {"action_value": q, "state_value": self.value(observation)[:, 0]}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config = self.config
        logged_q = nets.lowest_q(self.target_critics, batch.observation, batch.action)
        next_value = self.value(batch.next_observation)[:, 0]
        q_target = losses.td_target(batch.reward, batch.terminated, next_value, config.discount)

        # All three losses see the weights from before this update, so they run side by side.
        with tf.GradientTape(persistent=True) as tape:
            value = self.value(batch.observation)[:, 0]
            value_loss = tf.reduce_mean(losses.expectile_loss(value, logged_q, config.expectile))

            qs = nets.q_values(self.critics, batch.observation, batch.action)
            critic_loss = 0.5 * tf.add_n([losses.squared_error(q, q_target) for q in qs])

            weight = losses.advantage_weight(logged_q - value, config.advantage_scale)
            actor_loss = tf.reduce_mean(weight * self._cloning_losses(batch))

        self.value_optimizer.minimize(value_loss, tape)
        self.critic_optimizer.minimize(critic_loss, tape)
        self.actor_optimizer.minimize(actor_loss, tape)
        nets.move_targets(self.target_critics, self.critics, config.tau)
        return {"critic_loss": critic_loss, "value_loss": value_loss, "actor_loss": actor_loss}

    def _cloning_losses(self, batch: Transition) -> tf.Tensor:
        mean = tf.tanh(self.actor(batch.observation))
        if self.config.deterministic_actor:
            return tf.reduce_sum(tf.square(mean - batch.action), axis=-1)
        return -self._gaussian(mean).log_prob(batch.action)

    def _gaussian(self, mean: tf.Tensor) -> nets.Gaussian:
        # The floor keeps the likelihood finite where the log's actions are a function of the state.
        return nets.Gaussian(mean, tf.clip_by_value(self.log_std, -5.0, 2.0))
