"""Conservative Q-Learning (Kumar et al. 2020, arXiv:2006.04779) for discrete actions."""

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.losses import squared_error, td_target
from tfrl.networks import Adam, Networks, mask_illegal, move_targets, pick
from tfrl.networks.critics import dueling_q
from tfrl.networks.distributions import epsilon_greedy_probabilities, greedy
from tfrl.normalization.robust import LoggedUnits
from tfrl.optimizers.first_order import cosine_decay
from tfrl.settings.offline import DiscreteCQLConfig, DiscreteCQLTraits
from tfrl.types import Decision, Spec, Transition


class DiscreteCQL(DiscreteCQLTraits, Agent):
    """Double DQN whose values are pushed down on all legal actions and up on the logged one."""

    action_kinds = ("discrete",)
    unit_free = True

    def __init__(self, spec: Spec, config: DiscreteCQLConfig, networks: Networks) -> None:
        self.config = config
        self.units = LoggedUnits(spec, config.discount)
        [self.critic], [self.target_critic] = networks.build_with_targets(
            "critic",
            spec.observation_size,
            1 + spec.action_size,
            observes=True,
        )
        rate = cosine_decay(config.critic_lr, config.schedule_timesteps)
        self.optimizer = Adam([self.critic], rate, betas=config.adam_betas)

    def survey(self, rows: Transition) -> None:
        self.units.observe(rows)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        q = dueling_q(self.target_critic(self.units.observations(observation)))
        return Decision(greedy(q, observation), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        q = dueling_q(self.target_critic(self.units.observations(observation)))
        probabilities = epsilon_greedy_probabilities(q, observation, 0.0)
        return {"probabilities": probabilities, "choice_values": self.units.in_rewards(q)}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config, batch = self.config, self.units.rescale(batch)
        next_action = greedy(self.critic(batch.next_observation)[:, 1:], batch.next_observation)
        next_value = pick(dueling_q(self.target_critic(batch.next_observation)), next_action)
        target = td_target(batch.reward, batch.terminated, next_value, config.discount)
        with tf.GradientTape() as tape:
            qs = dueling_q(self.critic(batch.observation))
            legal = mask_illegal(qs, batch.observation)
            # The log of the sum of exp(Q), less Q of the logged action.
            gap = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(batch.action, legal)
            )
            loss = (
                squared_error(pick(qs, batch.action), target) / 2 + config.conservative_weight * gap
            )
            loss += config.weight_penalty * self.units.prior([self.critic])
        self.optimizer.minimize(loss, tape)
        move_targets([self.target_critic], [self.critic], config.tau)
        return {"critic_loss": loss, "conservative gap": gap}
