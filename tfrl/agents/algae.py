"""AlgaeDICE (Nachum et al. 2019, arXiv:1912.02074).

Actor and critics play a max-min game on one objective,

    alpha * (1 - discount) * E[Q(s0, a0)] + E_data[f(Bellman residual)],

whose gradient for the actor, at the best critic, is the on-policy gradient.
"""

from collections.abc import Callable

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.losses import squared_error, td_target
from tfrl.losses.algae import convex_penalty, occupancy_weight, orthogonality_penalty
from tfrl.losses.offline import mean_magnitude
from tfrl.networks import (
    Adam,
    Every,
    Networks,
    Style,
    Temperature,
    move_targets,
    q_values,
    sample_tanh_gaussian,
    split_seed,
)
from tfrl.networks.critics import judging_q_values, lowest_q
from tfrl.networks.custom import trained_parts
from tfrl.networks.distributions import (
    tanh_gaussian_action,
)
from tfrl.settings.actor_critic import AlgaeDICEConfig, AlgaeDICETraits
from tfrl.types import Decision, Spec, Transition

ONLINE_SHARE = 0.05  # of the next value; the rest comes from the target critics
ORTHOGONALITY_WEIGHT = 1e-4
STYLE = Style(initializer="orthogonal")


class AlgaeDICE(AlgaeDICETraits, Agent):
    """Policy gradient from arbitrary experience, with no importance weights."""

    def __init__(self, spec: Spec, config: AlgaeDICEConfig, networks: Networks) -> None:
        self.config = config
        self.undiscounted = config.discount == 1
        if config.use_init_states and not self.undiscounted:
            self.needs = ("initial_observation",)
        self.actor = networks.build(
            "actor", spec.observation_size, 2 * spec.action_size, STYLE, observes=True
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic",
            spec.observation_size + spec.action_size,
            1,
            STYLE,
            count=2 if config.use_dqn else 1,
            observes=True,
        )
        # Without discounting, this multiplier makes the occupancy sum to one.
        self.lagrange = tf.Variable(0.0, trainable=self.undiscounted)
        self.temperature = Temperature(
            1.0, config.target_entropy_for(spec), config.temperature_lr, betas=config.adam_betas
        )
        self.actor_optimizer = Adam([self.actor], config.actor_lr, betas=config.adam_betas)
        critic_parts = [*self.critics, self.lagrange] if self.undiscounted else self.critics
        self.critic_optimizer = Adam(critic_parts, config.critic_lr, betas=config.adam_betas)
        self.delayed = Every(
            config.actor_update_freq, ["actor_loss", "alpha_loss", "actor entropy"]
        )

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        return Decision(tanh_gaussian_action(*self._policy(observation), seed, explore), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return {"action_value": lowest_q(self.critics, observation, action)}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        critic_seed, actor_seed = split_seed(seed, 2)
        critic_loss = self._update_critics(batch, critic_seed)
        actor_metrics = self.delayed(lambda: self._update_actor_and_targets(batch, actor_seed))
        return {
            "critic_loss": critic_loss,
            **actor_metrics,
            "alpha": self.temperature(),
            "lambda": self.lagrange.value(),
        }

    def _policy(self, observation: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, spread = tf.split(self.actor(observation), 2, axis=-1)
        return mean, -5 + 3.5 * (tf.tanh(spread) + 1)  # the log deviation, squashed into [-5, 2]

    def _objective_terms(
        self, batch: Transition, seed: tf.Tensor, q_values: Callable[..., list[tf.Tensor]]
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Residuals [critics, B], linear terms [critics] and the entropy, all differentiable."""
        config = self.config
        next_seed, initial_seed = split_seed(seed, 2)
        next_observation = batch.next_observation
        next_action, log_prob = sample_tanh_gaussian(*self._policy(next_observation), next_seed)
        target_q = lowest_q(self.target_critics, next_observation, next_action)
        shared_value = (1 - ONLINE_SHARE) * target_q
        shared_value -= self.temperature() * log_prob
        targets = [
            td_target(
                batch.reward, batch.terminated, ONLINE_SHARE * q + shared_value, config.discount
            )
            for q in q_values(self.critics, next_observation, next_action)
        ]
        qs = q_values(self.critics, batch.observation, batch.action)
        residuals = tf.stack(targets) - tf.stack(qs)

        if self.undiscounted:
            linear = tf.fill([len(qs)], -config.algae_alpha * self.lagrange)
        else:
            initial = batch.extras["initial_observation"] if self.needs else batch.observation
            initial_action, _ = sample_tanh_gaussian(*self._policy(initial), initial_seed)
            initial_qs = tf.reduce_mean(q_values(self.critics, initial, initial_action), axis=1)
            linear = config.algae_alpha * (1 - config.discount) * initial_qs
        return residuals, linear, -tf.reduce_mean(log_prob)

    def _shifted(self, residuals: tf.Tensor) -> tf.Tensor:
        if self.undiscounted:
            return self.lagrange + self.config.algae_alpha + residuals
        return residuals

    def _update_critics(self, batch: Transition, seed: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            residuals, linear, _ = self._objective_terms(batch, seed, q_values)
            penalty = convex_penalty(self._shifted(residuals), self.config.f_exponent)
            loss = tf.reduce_sum(tf.reduce_mean(penalty, axis=1) + linear)
        self.critic_optimizer.minimize(loss, tape)
        return loss

    def _update_actor_and_targets(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        kernels = [w.value for w in trained_parts([self.actor])[0] if len(w.shape) == 2]
        with tf.GradientTape() as tape:
            residuals, linear, entropy = self._objective_terms(batch, seed, judging_q_values)
            weights = occupancy_weight(self._shifted(residuals), self.config.f_exponent)
            objective = tf.reduce_mean(weights * residuals)
            if not self.undiscounted:
                objective += tf.reduce_mean(linear)
            loss = ORTHOGONALITY_WEIGHT * orthogonality_penalty(kernels) - objective
            if self.config.bc_weight:
                # The objective is about mean(weights) * Q, so one weight serves any rewards.
                q = lowest_q(self.critics[:1], batch.observation, batch.action)
                scale = tf.reduce_mean(weights) * mean_magnitude(q)
                action, _ = sample_tanh_gaussian(*self._policy(batch.observation), seed)
                loss += self.config.bc_weight * scale * squared_error(action, batch.action)
        self.actor_optimizer.minimize(loss, tape)
        alpha_loss = self.temperature.update(entropy)
        move_targets(self.target_critics, self.critics, self.config.tau)
        return {"actor_loss": loss, "alpha_loss": alpha_loss, "actor entropy": entropy}
