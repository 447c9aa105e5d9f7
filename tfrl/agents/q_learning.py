"""What the Q-learning agents share: epsilon-greedy exploration, and a network with its target."""

import abc
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.losses.prioritized import priority
from tfrl.networks import Adam, Every, Networks, RMSprop, Style, move_targets
from tfrl.networks.distributions import (
    epsilon_greedy_probabilities,
    greedy,
)
from tfrl.optimizers.first_order import Optimizer, scheduled, share_left
from tfrl.replay.samplers import Prioritized, Replay, Uniform, n_step_replay
from tfrl.settings.q_learning import EpsilonConfig, QNetworkTraits
from tfrl.types import Decision, Spec


class EpsilonGreedy:
    """Chooses among legal actions, and counts its choices in training to lower epsilon."""

    def __init__(self, config: EpsilonConfig) -> None:
        self._config = config
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)

    def epsilon(self) -> tf.Tensor:
        """The current share of random actions."""
        config = self._config
        left = share_left(self.steps, config.epsilon_timesteps)
        return config.final_epsilon + left * (config.initial_epsilon - config.final_epsilon)

    def __call__(
        self, q: tf.Tensor, observation: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> tf.Tensor:
        """Actions [B] from their values [B, actions]."""
        if explore:
            count = tf.shape(q)[0]
            draws = tf.random.stateless_uniform([count, 1 + q.shape[1]], seed)
            q = tf.where(draws[:, :1] < self.epsilon(), draws[:, 1:], q)
            self.steps.assign_add(tf.cast(count, tf.int64))
        return greedy(q, observation)

    def answers(self, q: tf.Tensor, observation: tf.Tensor) -> dict[str, tf.Tensor]:
        """For `Agent.answer_queries`."""
        probabilities = epsilon_greedy_probabilities(q, observation, self.epsilon())
        return {"probabilities": probabilities, "choice_values": q}


class QNetworkAgent(QNetworkTraits, Agent):
    """An agent whose network has outputs for each action, and that acts on the values in them."""

    action_kinds = ("discrete",)
    fresh_in_new_run = ("delayed", "choose")

    def __init__(
        self, spec: Spec, config: Any, networks: Networks, output_shape: tuple[int, ...]
    ) -> None:
        """`output_shape` is that of one action's outputs."""
        self.config = config
        self._shape = (spec.action_size + config.dueling, *output_shape)
        [self.critic], [self.target_critic] = networks.build_with_targets(
            "critic",
            spec.observation_size,
            math.prod(self._shape),
            Style(initializer="fan_in_uniform"),
            observes=True,
        )
        optimizers: dict[str, Callable[..., Optimizer]] = {
            "adam": partial(Adam, betas=config.adam_betas, epsilon=config.adam_epsilon),
            "centered_rmsprop": partial(
                RMSprop, decay=0.95, centered=True, epsilon=config.rmsprop_epsilon
            ),
        }
        self.optimizer = optimizers[config.optimizer](
            [self.critic],
            lambda _: scheduled(config, config.learning_rate, self.choose.steps),
            max_gradient_norm=config.max_gradient_norm,
        )
        self.choose: EpsilonGreedy = EpsilonGreedy(config)
        self.delayed = Every(config.target_update_freq, [])

    def compose_replay(self, config: Any) -> Replay:
        sampler = Prioritized if config.prioritized else Uniform
        return n_step_replay(config.n_step, config.discount, sampler)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        q = self.q(self.outputs(self.critic, observation))
        return Decision(self.choose(q, observation, seed, explore), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return self.choose.answers(self.q(self.outputs(self.critic, observation)), observation)

    @abc.abstractmethod
    def q(self, outputs: tf.Tensor) -> tf.Tensor:
        """The expected return that each action's outputs stand for."""

    def outputs(self, critic: keras.Model, observation: tf.Tensor) -> tf.Tensor:
        """Shape [B, actions, *output_shape]."""
        outputs = tf.reshape(critic(observation), [-1, *self._shape])
        if not self.config.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]  # arXiv:1511.06581, eq. 9
        return value + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)

    def step(
        self, tape: tf.GradientTape, loss: tf.Tensor, q: tf.Tensor, error: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """One gradient step, and the target's move if that is due. `q` is only logged."""
        self.optimizer.minimize(loss, tape)
        self.delayed(lambda: move_targets([self.target_critic], [self.critic], self.config.tau))
        metrics = {"critic_loss": loss, "Q": tf.reduce_mean(q), "epsilon": self.choose.epsilon()}
        if self.config.prioritized:
            metrics["priority"] = priority(error, self.config)
        return metrics
