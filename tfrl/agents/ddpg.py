"""Deep Deterministic Policy Gradient (Lillicrap et al. 2015, arXiv:1509.02971)."""

from __future__ import annotations

import dataclasses
from typing import Literal

from tfrl.agents.base import Agent
from tfrl.agents.configs import (
    ActionNoiseConfig,
    ActorCriticConfig,
    AdamConfig,
    EncoderConfig,
    GradientClipConfig,
    NStepConfig,
)
from tfrl.agents.lazy import losses, nets, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPGConfig(
    GradientClipConfig, ActionNoiseConfig, NStepConfig, EncoderConfig, AdamConfig, ActorCriticConfig
):
    """Defaults are those of TD3."""

    noise_type: Literal["gaussian", "ou"] = option(
        "gaussian", "Explore by independent Gaussian noise, or an Ornstein-Uhlenbeck process."
    )
    ou_theta: float = option(
        0.15,
        "The share of the Ornstein-Uhlenbeck noise that fades each step.",
        above=0,
        at_most=1,
        changeable=True,
    )
    layer_norm: bool = option(
        False, "Normalise each hidden layer before its activation.", inherited=True
    )
    output_penalty: float | None = option(
        None,
        "The weight of the actor's mean squared output; none means 0, or 1e-3 if discrete.",
        at_least=0,
        changeable=True,
    )
    gumbel_temperature: float = option(
        1.0, "The temperature of the softmax over discrete actions.", above=0, changeable=True
    )


class DDPG(Agent):
    """A deterministic actor that climbs one critic.

    For discrete actions it gives logits, and the gradient reaches them through a straight-through
    Gumbel-softmax draw (Jang et al. 2016, arXiv:1611.01144).
    """

    Config = DDPGConfig
    defaults = {"num_random_actions": 25_000, "start_training_timesteps": 25_000}
    action_kinds = ("bounded", "discrete")

    def __init__(self, spec: Spec, config: DDPGConfig, networks: nets.Networks) -> None:
        self.config = config
        self.size = spec.action_size
        self.discrete = spec.action_kind == "discrete"
        self.state_size = self.size if config.noise_type == "ou" and not self.discrete else 0
        default_penalty = 1e-3 if self.discrete else 0.0
        self.penalty = default_penalty if config.output_penalty is None else config.output_penalty
        style = nets.Style(layer_norm="before" if config.layer_norm else None)
        [self.actor], [self.target_actor] = networks.build_with_targets(
            "actor", spec.observation_size, spec.action_size, style, observes=True
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", spec.observation_size + spec.action_size, 1, style, observes=True
        )
        norm = config.max_gradient_norm
        self.actor_optimizer = config.adam([self.actor], config.actor_lr, max_gradient_norm=norm)
        self.critic_optimizer = config.adam(self.critics, config.critic_lr, max_gradient_norm=norm)
        self.n_step = config.n_step if config.n_step > 1 else None

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        output = self.actor(observation)
        if self.discrete:
            return Decision(nets.softmax_action(output, observation, seed, explore), state)
        action = tf.tanh(output)
        if not explore:
            return Decision(action, state)
        noise = self.config.exploration_noise * tf.random.stateless_normal(tf.shape(action), seed)
        if self.config.noise_type == "ou":
            state = noise = (1 - self.config.ou_theta) * state + noise
        return Decision(tf.clip_by_value(action + noise, -1.0, 1.0), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        if not self.discrete:
            return {"action_value": nets.lowest_q(self.critics, observation, action)}
        q = nets.lowest_q(self.critics, tf.tile(observation, [self.size, 1]), tf.eye(self.size))
        logits = nets.mask_illegal(self.actor(observation), observation)
        return {"probabilities": tf.nn.softmax(logits), "choice_values": q[None]}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        action = tf.one_hot(batch.action, self.size) if self.discrete else batch.action
        next_action = self._greedy_action(
            self.target_actor(batch.next_observation), batch.next_observation
        )
        next_q = nets.lowest_q(self.target_critics, batch.next_observation, next_action)
        discount = batch.extras.get("discount", self.config.discount)
        target = losses.td_target(batch.reward, batch.terminated, next_q, discount)
        critic_loss = nets.fit_critics(
            self.critics, self.critic_optimizer, batch.replace(action=action), target
        )

        with tf.GradientTape() as tape:
            output = self.actor(batch.observation)
            action = self._sampled_action(output, batch.observation, seed)
            q = nets.lowest_q(self.critics, batch.observation, action)
            actor_loss = self.penalty * tf.reduce_mean(tf.square(output)) - tf.reduce_mean(q)
        self.actor_optimizer.minimize(actor_loss, tape)

        nets.move_targets([self.target_actor], [self.actor], self.config.tau)
        nets.move_targets(self.target_critics, self.critics, self.config.tau)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def _greedy_action(self, output: tf.Tensor, observation: tf.Tensor) -> tf.Tensor:
        """The action that an actor's output stands for, as the critic takes it."""
        if not self.discrete:
            return tf.tanh(output)
        return tf.one_hot(nets.greedy(output, observation), self.size)

    def _sampled_action(
        self, output: tf.Tensor, observation: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        """Like `_greedy_action`, but discrete ones are samples through which gradients pass."""
        if not self.discrete:
            return tf.tanh(output)
        noisy = (
            output + nets.gumbel_noise(tf.shape(output), seed)
        ) / self.config.gumbel_temperature
        soft = tf.nn.softmax(nets.mask_illegal(noisy, observation))
        return soft + tf.stop_gradient(self._greedy_action(noisy, observation) - soft)
