"""Implicit Q-Learning (Kostrikov et al. 2021, arXiv:2110.06169) for discrete actions."""

from __future__ import annotations

import dataclasses

from tfrl.agents.base import Agent
from tfrl.agents.configs import DiscreteConfig
from tfrl.agents.lazy import losses, nets, normalization, optimizers, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscreteIQLConfig(DiscreteConfig):
    """Defaults are tfrl's, and suit logs of any scale."""

    actor_lr: float = option(2e-3, "The actor's initial learning rate.", above=0, changeable=True)
    expectile: float = option(
        0.7,
        "The expectile of Q that the value fits: 0.5 gives its mean, and near 1 its maximum.",
        above=0,
        at_most=1,
        changeable=True,
    )
    advantage_scale: float = option(
        10.0,
        "IQL's beta, the inverse temperature of the advantage weights. 0 is plain cloning.",
        at_least=0,
        changeable=True,
    )


class DiscreteIQL(Agent):
    """Values only logged actions, and clones those with a high advantage into a softmax."""

    Config = DiscreteIQLConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 20_000}
    action_kinds = ("discrete",)
    unit_free = True

    def __init__(self, spec: Spec, config: DiscreteIQLConfig, networks: nets.Networks) -> None:
        self.config = config
        size = spec.observation_size
        # Stored checkpoints hold the normaliser under this name.
        self.units = normalization.DatasetNormalizer(spec, config.discount)
        self.actor = networks.build("actor", size, spec.action_size, observes=True)
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", size, 1 + spec.action_size, count=2, observes=True
        )
        self.value = networks.build("value", size, 1, observes=True)
        actor_rate = optimizers.cosine_decay(config.actor_lr, config.schedule_timesteps)
        rate = optimizers.cosine_decay(config.critic_lr, config.schedule_timesteps)
        self.actor_optimizer = config.adam([self.actor], actor_rate)
        self.critic_optimizer = config.adam(self.critics, rate)
        self.value_optimizer = config.adam([self.value], rate)

    def survey(self, rows: Transition) -> None:
        self.units.update(rows)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        logits = self.actor(self.units.observations(observation))
        return Decision(nets.softmax_action(logits, observation, seed, explore), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        normalized = self.units.observations(observation)
        return {
            "probabilities": tf.nn.softmax(nets.mask_illegal(self.actor(normalized), observation)),
            "choice_values": self.units.denormalize(self._lowest_q(normalized)),
        }

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config, batch = self.config, self.units.normalize(batch)
        logged_q = nets.pick(self._lowest_q(batch.observation), batch.action)
        next_value = self.value(batch.next_observation)[:, 0]
        q_target = losses.td_target(batch.reward, batch.terminated, next_value, config.discount)

        with tf.GradientTape(persistent=True) as tape:
            value = self.value(batch.observation)[:, 0]
            value_loss = tf.reduce_mean(losses.expectile_loss(value, logged_q, config.expectile))

            qs = [
                nets.pick(nets.dueling_q(each(batch.observation)), batch.action)
                for each in self.critics
            ]
            critic_loss = 0.5 * tf.add_n([losses.squared_error(q, q_target) for q in qs])
            critic_loss += config.weight_penalty * self.units.l2_penalty(self.critics)

            weight = losses.advantage_weight(logged_q - value, config.advantage_scale)
            logits = nets.mask_illegal(self.actor(batch.observation), batch.observation)
            cloning = tf.nn.sparse_softmax_cross_entropy_with_logits(batch.action, logits)
            actor_loss = tf.reduce_mean(weight * cloning)

        self.value_optimizer.minimize(value_loss, tape)
        self.critic_optimizer.minimize(critic_loss, tape)
        self.actor_optimizer.minimize(actor_loss, tape)
        nets.move_targets(self.target_critics, self.critics, config.tau)
        return {"critic_loss": critic_loss, "value_loss": value_loss, "actor_loss": actor_loss}

    def _lowest_q(self, observation: tf.Tensor) -> tf.Tensor:
        return tf.minimum(*(nets.dueling_q(each(observation)) for each in self.target_critics))
