"""Conservative Q-Learning (Kumar et al. 2020, arXiv:2006.04779), in its CQL(H) form."""

from __future__ import annotations

import dataclasses
import math

from tfrl.agents.base import Agent
from tfrl.agents.configs import EntropyConfig
from tfrl.agents.lazy import losses, nets, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class CQLConfig(EntropyConfig):
    """Defaults follow CORL's settings for locomotion."""

    hidden_sizes: tuple[int, ...] = (256, 256, 256)
    actor_lr: float = 3e-5
    temperature_lr: float = 3e-5
    conservative_weight: float = option(
        10.0, "The weight of the conservative penalty on Q.", at_least=0, changeable=True
    )
    num_action_samples: int = option(
        10,
        "The number of actions sampled from each of the three proposals.",
        at_least=1,
        at_most=1_000,
    )
    target_gap: float | None = option(
        None, "Learn a multiplier of conservative_weight that holds the conservative gap at this."
    )
    lowest_gap: float | None = option(None, "A row whose gap is below this is pushed no further.")
    max_backup: bool = option(False, "Bootstrap from the best of num_action_samples next actions.")


class CQL(Agent):
    """SAC whose critics are pushed down on all actions and up on the logged ones."""

    Config = CQLConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 1_000_000, "normalize_observations": True}
    online_successor = "sac"
    on_discrete = "discrete_cql"

    def __init__(self, spec: Spec, config: CQLConfig, networks: nets.Networks) -> None:
        self.config = config
        style = nets.Style(output_gains=(0.01,))  # orthogonal, as in CORL
        self.actor = networks.build(
            "actor", spec.observation_size, 2 * spec.action_size, style, observes=True
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", spec.observation_size + spec.action_size, 1, style, count=2, observes=True
        )
        self.temperature = config.learned_temperature(spec)
        if config.target_gap is not None:  # the Lagrange form, whose weight rises with the gap
            self.multiplier = nets.Temperature(
                math.e, -config.target_gap, config.critic_lr, betas=config.adam_betas
            )
        self.actor_optimizer = config.adam([self.actor], config.actor_lr)
        self.critic_optimizer = config.adam(self.critics, config.critic_lr)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        mean, log_std = nets.clipped_gaussian(self.actor(observation))
        return Decision(nets.tanh_gaussian_action(mean, log_std, seed, explore), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return {"action_value": nets.lowest_q(self.critics, observation, action)}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config, alpha = self.config, self.temperature()
        actor_seed, next_seed, proposal_seed = nets.split_seed(seed, 3)
        next_policy = nets.clipped_gaussian(self.actor(batch.next_observation))
        next_q = self._next_value(batch.next_observation, next_policy, next_seed)
        target = losses.td_target(
            batch.reward, batch.terminated, next_q, config.discount
        )  # no entropy

        with tf.GradientTape() as actor_tape:
            policy = nets.clipped_gaussian(self.actor(batch.observation))
            action, log_prob = nets.sample_tanh_gaussian(*policy, actor_seed)
            q = nets.lowest_q(self.critics, batch.observation, action)
            actor_loss = tf.reduce_mean(alpha * log_prob - q)

        proposals, log_densities = self._propose([policy, next_policy], proposal_seed)
        weight = config.conservative_weight
        if config.target_gap is not None:
            weight *= self.multiplier()
        with tf.GradientTape() as critic_tape:
            qs = nets.q_values(self.critics, batch.observation, batch.action)
            proposed_qs = self._score(batch.observation, proposals)
            gaps = [
                losses.conservative_gap(proposed, log_densities, logged)
                for proposed, logged in zip(proposed_qs, qs, strict=True)
            ]
            if config.lowest_gap is not None:
                gaps = [tf.maximum(gap, config.lowest_gap) for gap in gaps]
            gap = tf.reduce_mean(tf.add_n(gaps))
            td_loss = tf.add_n([losses.squared_error(q, target) for q in qs])
            critic_loss = td_loss + weight * gap

        self.actor_optimizer.minimize(actor_loss, actor_tape)
        self.critic_optimizer.minimize(critic_loss, critic_tape)
        nets.move_targets(self.target_critics, self.critics, config.tau)
        entropy = -tf.reduce_mean(log_prob)
        metrics = {
            "critic_loss": critic_loss,
            "conservative gap": gap / 2,
            "actor_loss": actor_loss,
            "actor entropy": entropy,
            "alpha": alpha,
            "alpha_loss": self.temperature.update(entropy),
        }
        if config.target_gap is not None:
            self.multiplier.update(-gap / 2)
            metrics["conservative weight"] = weight
        return metrics

    def _next_value(
        self, observation: tf.Tensor, policy: tuple[tf.Tensor, tf.Tensor], seed: tf.Tensor
    ) -> tf.Tensor:
        count = self.config.num_action_samples if self.config.max_backup else 1
        mean, log_std = (tf.tile(part, [count, 1]) for part in policy)
        action, _ = nets.sample_tanh_gaussian(mean, log_std, seed)
        q = nets.lowest_q(self.target_critics, tf.tile(observation, [count, 1]), action)
        return tf.reduce_max(tf.reshape(q, [count, -1]), axis=0)

    def _propose(
        self, policies: list[tuple[tf.Tensor, tf.Tensor]], seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Uniform actions and those of each policy, [N, B, A], and their log-densities, [N, B]."""
        count = self.config.num_action_samples
        uniform_seed, policy_seed = nets.split_seed(seed, 2)
        mean, log_std = (tf.repeat(part, count, axis=0) for part in zip(*policies, strict=True))
        sampled, log_prob = nets.sample_tanh_gaussian(mean, log_std, policy_seed)
        shape = [count, *mean.shape[1:]]
        uniform = tf.random.stateless_uniform(shape, uniform_seed, -1.0, 1.0)
        uniform_log_density = tf.fill(shape[:2], shape[2] * math.log(0.5))
        return tf.concat([uniform, sampled], 0), tf.concat([uniform_log_density, log_prob], 0)

    def _score(self, observation: tf.Tensor, actions: tf.Tensor) -> list[tf.Tensor]:
        """Each critic's values of actions [N, B, A] at the same B observations, [N, B]."""
        count, _, size = actions.shape
        qs = nets.q_values(
            self.critics, tf.tile(observation, [count, 1]), tf.reshape(actions, [-1, size])
        )
        return [tf.reshape(q, [count, -1]) for q in qs]
