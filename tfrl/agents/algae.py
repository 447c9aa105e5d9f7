"""AlgaeDICE (Nachum et al. 2019, arXiv:1912.02074).

Actor and critics play a max-min game on one objective,

    alpha * (1 - discount) * E[Q(s0, a0)] + E_data[f(Bellman residual)],

whose gradient for the actor, at the best critic, is the on-policy gradient.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from tfrl.agents.base import Agent
from tfrl.agents.configs import EntropyConfig
from tfrl.agents.lazy import losses, nets, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition

ONLINE_SHARE = 0.05  # of the next value; the rest comes from the target critics
ORTHOGONALITY_WEIGHT = 1e-4


@dataclasses.dataclass(frozen=True, kw_only=True)
class AlgaeDICEConfig(EntropyConfig):
    """Names and defaults follow the authors' training script."""

    actor_lr: float = 1e-3
    critic_lr: float = 1e-3
    temperature_lr: float = 1e-3
    actor_update_freq: int = option(
        2,
        "The actor and the target networks are updated once in this many critic updates.",
        at_least=1,
    )
    algae_alpha: float = option(
        0.01,
        "The weight of the regulariser that keeps the policy near the data.",
        at_least=0,
        changeable=True,
    )
    f_exponent: float = option(1.5, "The exponent p of the penalty |residual|^p / p.", above=1)
    use_dqn: bool = option(
        True, "Use two critics and the minimum of their targets, instead of one.", inherited=True
    )
    use_init_states: bool = option(True, "Take s0 from episodes' starts, not from the batch.")
    bc_weight: float = option(
        0.0,
        "The weight of behaviour cloning, relative to the actor's objective; the paper has none.",
        at_least=0,
        changeable=True,
    )


class AlgaeDICE(Agent):
    """Policy gradient from arbitrary experience, with no importance weights."""

    Config = AlgaeDICEConfig
    # Without cloning, the actor leaves the data and scores below a random policy.
    offline_defaults = {"bc_weight": 2.0}
    online_successor = "algae"

    def __init__(self, spec: Spec, config: AlgaeDICEConfig, networks: nets.Networks) -> None:
        self.config = config
        self.undiscounted = config.discount == 1
        if config.use_init_states and not self.undiscounted:
            self.needs = ("initial_observation",)
        style = nets.Style(initializer="orthogonal")
        self.actor = networks.build(
            "actor", spec.observation_size, 2 * spec.action_size, style, observes=True
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic",
            spec.observation_size + spec.action_size,
            1,
            style,
            count=2 if config.use_dqn else 1,
            observes=True,
        )
        # Without discounting, this multiplier makes the occupancy sum to one.
        self.lagrange = tf.Variable(0.0, trainable=self.undiscounted)
        self.temperature = config.learned_temperature(spec)
        self.actor_optimizer = config.adam([self.actor], config.actor_lr)
        critic_parts = [*self.critics, self.lagrange] if self.undiscounted else self.critics
        self.critic_optimizer = config.adam(critic_parts, config.critic_lr)
        self.delayed = nets.Every(
            config.actor_update_freq, ["actor_loss", "alpha_loss", "actor entropy"]
        )

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        return Decision(nets.tanh_gaussian_action(*self._policy(observation), seed, explore), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return {"action_value": nets.lowest_q(self.critics, observation, action)}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        critic_seed, actor_seed = nets.split_seed(seed, 2)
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
        return mean, -5 + 3.5 * (
            tf.tanh(spread) + 1
        )  # the log standard deviation, squashed into [-5, 2]

    def _objective_terms(
        self, batch: Transition, seed: tf.Tensor, q_function: Callable[..., list[tf.Tensor]]
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Residuals [critics, B], linear terms [critics] and the entropy, all differentiable."""
        config = self.config
        next_seed, initial_seed = nets.split_seed(seed, 2)
        next_observation = batch.next_observation
        next_action, log_prob = nets.sample_tanh_gaussian(
            *self._policy(next_observation), next_seed
        )
        target_q = nets.lowest_q(self.target_critics, next_observation, next_action)
        shared_value = (1 - ONLINE_SHARE) * target_q
        shared_value -= self.temperature() * log_prob
        targets = [
            losses.td_target(
                batch.reward, batch.terminated, ONLINE_SHARE * q + shared_value, config.discount
            )
            for q in q_function(self.critics, next_observation, next_action)
        ]
        qs = q_function(self.critics, batch.observation, batch.action)
        residuals = tf.stack(targets) - tf.stack(qs)

        if self.undiscounted:
            linear = tf.fill([len(qs)], -config.algae_alpha * self.lagrange)
        else:
            initial = batch.extras["initial_observation"] if self.needs else batch.observation
            initial_action, _ = nets.sample_tanh_gaussian(*self._policy(initial), initial_seed)
            initial_qs = tf.reduce_mean(q_function(self.critics, initial, initial_action), axis=1)
            linear = config.algae_alpha * (1 - config.discount) * initial_qs
        return residuals, linear, -tf.reduce_mean(log_prob)

    def _shifted(self, residuals: tf.Tensor) -> tf.Tensor:
        if self.undiscounted:
            return self.lagrange + self.config.algae_alpha + residuals
        return residuals

    def _update_critics(self, batch: Transition, seed: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            residuals, linear, _ = self._objective_terms(batch, seed, nets.q_values)
            penalty = convex_penalty(self._shifted(residuals), self.config.f_exponent)
            loss = tf.reduce_sum(tf.reduce_mean(penalty, axis=1) + linear)
        self.critic_optimizer.minimize(loss, tape)
        return loss

    def _update_actor_and_targets(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        kernels = [w.value for w in nets.trained_parts([self.actor])[0] if len(w.shape) == 2]
        with tf.GradientTape() as tape:
            residuals, linear, entropy = self._objective_terms(batch, seed, nets.inference_q_values)
            weights = occupancy_weight(self._shifted(residuals), self.config.f_exponent)
            objective = tf.reduce_mean(weights * residuals)
            if not self.undiscounted:
                objective += tf.reduce_mean(linear)
            loss = ORTHOGONALITY_WEIGHT * orthogonality_penalty(kernels) - objective
            if self.config.bc_weight:
                # The objective is about mean(weights) * Q, so one weight serves any rewards.
                q = nets.lowest_q(self.critics[:1], batch.observation, batch.action)
                scale = tf.reduce_mean(weights) * losses.mean_magnitude(q)
                action, _ = nets.sample_tanh_gaussian(*self._policy(batch.observation), seed)
                loss += self.config.bc_weight * scale * losses.squared_error(action, batch.action)
        self.actor_optimizer.minimize(loss, tape)
        alpha_loss = self.temperature.update(entropy)
        nets.move_targets(self.target_critics, self.critics, self.config.tau)
        return {"actor_loss": loss, "alpha_loss": alpha_loss, "actor entropy": entropy}


def convex_penalty(residual: tf.Tensor, exponent: float) -> tf.Tensor:
    """f(x) = |x|^p / p, per element."""
    return tf.abs(residual) ** exponent / exponent


def occupancy_weight(residual: tf.Tensor, exponent: float) -> tf.Tensor:
    """f'(x) where x > 0 and otherwise 0, per element. Passes no gradient.

    At the best critic f'(x) is proportional to the ratio of the policy's occupancy to the data's,
    which cannot be negative.
    """
    return tf.stop_gradient(tf.clip_by_value(residual, 0.0, 1e6) ** (exponent - 1))


def orthogonality_penalty(kernels: Sequence[tf.Tensor]) -> tf.Tensor:
    """The sum of the squared off-diagonal entries of W^T W, over kernels of shape [in, out]."""
    grams = [tf.matmul(kernel, kernel, transpose_a=True) for kernel in kernels]
    return tf.add_n([tf.reduce_sum(tf.square(g * (1 - tf.eye(g.shape[0])))) for g in grams])
