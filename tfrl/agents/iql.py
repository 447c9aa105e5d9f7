"""Implicit Q-Learning (Kostrikov et al. 2021, arXiv:2110.06169)."""

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.losses import expectile_loss, squared_error, td_target
from tfrl.losses.offline import advantage_weight
from tfrl.networks import Adam, Gaussian, Networks, move_targets, q_values
from tfrl.networks.critics import lowest_q
from tfrl.optimizers.first_order import cosine_decay
from tfrl.settings.offline import IQLConfig, IQLTraits
from tfrl.types import Decision, Spec, Transition


class IQL(IQLTraits, Agent):
    """Values only logged actions, and clones those with a high advantage."""

    def __init__(self, spec: Spec, config: IQLConfig, networks: Networks) -> None:
        self.config = config
        self.actor = networks.build("actor", spec.observation_size, spec.action_size, observes=True)
        self.log_std = tf.Variable(
            tf.zeros([spec.action_size]), trainable=not config.deterministic_actor
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", spec.observation_size + spec.action_size, 1, count=2, observes=True
        )
        self.value = networks.build("value", spec.observation_size, 1, observes=True)
        rate = cosine_decay(config.actor_lr, config.schedule_timesteps)
        self.actor_optimizer = Adam([self.actor, self.log_std], rate, betas=config.adam_betas)
        self.critic_optimizer = Adam(self.critics, config.critic_lr, betas=config.adam_betas)
        self.value_optimizer = Adam([self.value], config.critic_lr, betas=config.adam_betas)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        action = tf.tanh(self.actor(observation))
        if explore and not self.config.deterministic_actor:
            action = tf.clip_by_value(self._around(action).sample(seed), -1.0, 1.0)
        return Decision(action, state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        q = lowest_q(self.critics, observation, action)
        return {"action_value": q, "state_value": self.value(observation)[:, 0]}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config = self.config
        logged_q = lowest_q(self.target_critics, batch.observation, batch.action)
        next_value = self.value(batch.next_observation)[:, 0]
        q_target = td_target(batch.reward, batch.terminated, next_value, config.discount)

        # All three losses see the weights from before this update, so they run side by side.
        with tf.GradientTape(persistent=True) as tape:
            value = self.value(batch.observation)[:, 0]
            value_loss = tf.reduce_mean(expectile_loss(value, logged_q, config.expectile))

            qs = q_values(self.critics, batch.observation, batch.action)
            critic_loss = 0.5 * tf.add_n([squared_error(q, q_target) for q in qs])

            weight = advantage_weight(logged_q - value, config.advantage_scale)
            actor_loss = tf.reduce_mean(weight * self._cloning_losses(batch))

        self.value_optimizer.minimize(value_loss, tape)
        self.critic_optimizer.minimize(critic_loss, tape)
        self.actor_optimizer.minimize(actor_loss, tape)
        move_targets(self.target_critics, self.critics, config.tau)
        return {"critic_loss": critic_loss, "value_loss": value_loss, "actor_loss": actor_loss}

    def _cloning_losses(self, batch: Transition) -> tf.Tensor:
        mean = tf.tanh(self.actor(batch.observation))
        if self.config.deterministic_actor:
            return tf.reduce_sum(tf.square(mean - batch.action), axis=-1)
        return -self._around(mean).log_prob(batch.action)

    def _around(self, mean: tf.Tensor) -> Gaussian:
        # The floor keeps the likelihood finite where the log's actions are a function of the state.
        return Gaussian(mean, tf.clip_by_value(self.log_std, -5.0, 2.0))
