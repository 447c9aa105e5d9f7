"""Implicit Q-Learning (Kostrikov et al. 2021, arXiv:2110.06169) for discrete actions."""

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.losses import expectile_loss, squared_error, td_target
from tfrl.losses.offline import advantage_weight
from tfrl.networks import Adam, Networks, mask_illegal, move_targets, pick
from tfrl.networks.critics import dueling_q
from tfrl.networks.distributions import greedy, gumbel_noise
from tfrl.normalization.robust import LoggedUnits
from tfrl.optimizers.first_order import cosine_decay
from tfrl.settings.offline import DiscreteIQLConfig, DiscreteIQLTraits
from tfrl.types import Decision, Spec, Transition


class DiscreteIQL(DiscreteIQLTraits, Agent):
    """Values only logged actions, and clones those with a high advantage into a softmax."""

    action_kinds = ("discrete",)
    unit_free = True

    def __init__(self, spec: Spec, config: DiscreteIQLConfig, networks: Networks) -> None:
        self.config, size = config, spec.observation_size
        self.units = LoggedUnits(spec, config.discount)
        self.actor = networks.build("actor", size, spec.action_size, observes=True)
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", size, 1 + spec.action_size, count=2, observes=True
        )
        self.value = networks.build("value", size, 1, observes=True)
        actor_rate, rate = (
            cosine_decay(each, config.schedule_timesteps)
            for each in (config.actor_lr, config.critic_lr)
        )
        self.actor_optimizer = Adam([self.actor], actor_rate, betas=config.adam_betas)
        self.critic_optimizer = Adam(self.critics, rate, betas=config.adam_betas)
        self.value_optimizer = Adam([self.value], rate, betas=config.adam_betas)

    def survey(self, rows: Transition) -> None:
        self.units.observe(rows)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        logits = self.actor(self.units.observations(observation))
        logits += gumbel_noise(tf.shape(logits), seed) if explore else 0.0
        return Decision(greedy(logits, observation), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        seen = self.units.observations(observation)
        return {
            "probabilities": tf.nn.softmax(mask_illegal(self.actor(seen), observation)),
            "choice_values": self.units.in_rewards(self._lowest_q(seen)),
        }

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config, batch = self.config, self.units.rescale(batch)
        logged_q = pick(self._lowest_q(batch.observation), batch.action)
        next_value = self.value(batch.next_observation)[:, 0]
        q_target = td_target(batch.reward, batch.terminated, next_value, config.discount)

        with tf.GradientTape(persistent=True) as tape:
            value = self.value(batch.observation)[:, 0]
            value_loss = tf.reduce_mean(expectile_loss(value, logged_q, config.expectile))

            qs = [pick(dueling_q(each(batch.observation)), batch.action) for each in self.critics]
            critic_loss = 0.5 * tf.add_n([squared_error(q, q_target) for q in qs])
            critic_loss += config.weight_penalty * self.units.prior(self.critics)

            weight = advantage_weight(logged_q - value, config.advantage_scale)
            logits = mask_illegal(self.actor(batch.observation), batch.observation)
            cloning = tf.nn.sparse_softmax_cross_entropy_with_logits(batch.action, logits)
            actor_loss = tf.reduce_mean(weight * cloning)

        self.value_optimizer.minimize(value_loss, tape)
        self.critic_optimizer.minimize(critic_loss, tape)
        self.actor_optimizer.minimize(actor_loss, tape)
        move_targets(self.target_critics, self.critics, config.tau)
        return {"critic_loss": critic_loss, "value_loss": value_loss, "actor_loss": actor_loss}

    def _lowest_q(self, observation: tf.Tensor) -> tf.Tensor:
        return tf.minimum(*(dueling_q(each(observation)) for each in self.target_critics))
