"""Conservative Q-Learning (Kumar et al. 2020, arXiv:2006.04779) for discrete actions."""

from __future__ import annotations

import dataclasses

from tfrl.agents.base import Agent
from tfrl.agents.configs import DiscreteConfig
from tfrl.agents.lazy import losses, nets, normalization, optimizers, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscreteCQLConfig(DiscreteConfig):
    """Defaults are tfrl's, and suit logs of any scale."""

    conservative_weight: float = option(
        0.1,
        "The weight of the conservative penalty on Q. More stays nearer the log.",
        at_least=0,
        changeable=True,
    )


class DiscreteCQL(Agent):
    """Double DQN whose values are pushed down on all legal actions and up on the logged one."""

    Config = DiscreteCQLConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 20_000, "history": "auto", "history_clock": False}
    # A history is many noisy numbers, and a policy takes them beyond the log, where Q can diverge.
    history_defaults = {"weight_penalty": 300.0, "conservative_weight": 0.3}
    action_kinds = ("discrete",)
    unit_free = True

    def __init__(self, spec: Spec, config: DiscreteCQLConfig, networks: nets.Networks) -> None:
        self.config = config
        # Stored checkpoints hold the normaliser under this name.
        self.units = normalization.DatasetNormalizer(spec, config.discount)
        [self.critic], [self.target_critic] = networks.build_with_targets(
            "critic", spec.observation_size, 1 + spec.action_size, observes=True
        )
        rate = optimizers.cosine_decay(config.critic_lr, config.schedule_timesteps)
        self.optimizer = config.adam([self.critic], rate)

    def survey(self, rows: Transition) -> None:
        self.units.update(rows)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        q = nets.dueling_q(self.target_critic(self.units.observations(observation)))
        return Decision(nets.greedy(q, observation), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        q = nets.dueling_q(self.target_critic(self.units.observations(observation)))
        probabilities = nets.epsilon_greedy_probabilities(q, observation, 0.0)
        return {"probabilities": probabilities, "choice_values": self.units.denormalize(q)}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config, batch = self.config, self.units.normalize(batch)
        next_action = nets.greedy(
            self.critic(batch.next_observation)[:, 1:], batch.next_observation
        )
        next_value = nets.pick(
            nets.dueling_q(self.target_critic(batch.next_observation)), next_action
        )
        target = losses.td_target(batch.reward, batch.terminated, next_value, config.discount)
        with tf.GradientTape() as tape:
            qs = nets.dueling_q(self.critic(batch.observation))
            legal = nets.mask_illegal(qs, batch.observation)
            # The log of the sum of exp(Q), less Q of the logged action.
            gap = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(batch.action, legal)
            )
            loss = (
                losses.squared_error(nets.pick(qs, batch.action), target) / 2
                + config.conservative_weight * gap
            )
            loss += config.weight_penalty * self.units.l2_penalty([self.critic])
        self.optimizer.minimize(loss, tape)
        nets.move_targets([self.target_critic], [self.critic], config.tau)
        return {"critic_loss": loss, "conservative gap": gap}
