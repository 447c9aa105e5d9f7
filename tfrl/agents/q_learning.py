"""What the Q-learning agents share: epsilon-greedy exploration, and a network with its target."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from tfrl.agents.base import Agent
from tfrl.agents.configs import AdamConfig, AgentConfig, NStepConfig, PriorityConfig, ScheduleConfig
from tfrl.agents.lazy import keras, losses, nets, optimizers, replay, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonConfig(AgentConfig):
    """The share of random actions in training, which falls in a straight line."""

    initial_epsilon: float = option(
        1.0, "Share of random actions at first.", at_least=0, at_most=1, changeable=True
    )
    final_epsilon: float = option(
        0.1, "Share of random choices in the end.", at_least=0, at_most=1, changeable=True
    )
    epsilon_timesteps: int = option(
        50_000, "Steps from initial_epsilon to final_epsilon.", at_least=1, changeable=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class QNetworkConfig(NStepConfig, AdamConfig, PriorityConfig, ScheduleConfig, EpsilonConfig):
    """The settings of a Q-network and its target."""

    optimizer: Literal["adam", "centered_rmsprop"] = option(
        "adam", "Adam, or the centred RMSprop of the DQN paper, with a decay of 0.95."
    )
    learning_rate: float = option(1e-4, "The optimiser's learning rate.", above=0, changeable=True)
    adam_epsilon: float = option(1e-8, "Adam's epsilon.", above=0)
    rmsprop_epsilon: float = option(0.01, "RMSprop's epsilon, added outside the root.", above=0)
    max_gradient_norm: float | None = option(
        10.0, "Clip the gradient to this global norm.", above=0, changeable=True
    )
    target_update_freq: int = option(1_000, "Updates between moves of the target.", at_least=1)
    tau: float = option(
        1.0,
        "Share of the network mixed into its target; 1 copies it.",
        above=0,
        at_most=1,
        changeable=True,
    )
    dueling: bool = option(False, "Output a value and each action's advantage.", inherited=True)
    prioritized: bool = option(False, "Replay transitions with large errors more often.")


class EpsilonGreedy:
    """Chooses among legal actions, and counts its choices in training to lower epsilon."""

    def __init__(self, config: EpsilonConfig) -> None:
        self._config = config
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)

    def epsilon(self) -> tf.Tensor:
        """The current share of random actions."""
        config = self._config
        left = optimizers.share_left(self.steps, config.epsilon_timesteps)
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
        return nets.greedy(q, observation)

    def answers(self, q: tf.Tensor, observation: tf.Tensor) -> dict[str, tf.Tensor]:
        """For `Agent.answer_queries`."""
        probabilities = nets.epsilon_greedy_probabilities(q, observation, self.epsilon())
        return {"probabilities": probabilities, "choice_values": q}


class QNetworkAgent(Agent):
    """An agent whose network has outputs for each action, and that acts on the values in them."""

    defaults = {"num_random_actions": 1_000, "sample_batch_size": 32, "replay_capacity": 100_000}
    modes = ("online",)
    action_kinds = ("discrete",)
    fresh_in_new_run = ("delayed", "choose")

    def __init__(
        self, spec: Spec, config: Any, networks: nets.Networks, output_shape: tuple[int, ...]
    ) -> None:
        """`output_shape` is that of one action's outputs."""
        self.config = config
        self._shape = (spec.action_size + config.dueling, *output_shape)
        [self.critic], [self.target_critic] = networks.build_with_targets(
            "critic",
            spec.observation_size,
            math.prod(self._shape),
            nets.Style(initializer="fan_in_uniform"),
            observes=True,
        )
        choices: dict[str, Callable[..., optimizers.Optimizer]] = {
            "adam": partial(optimizers.Adam, betas=config.adam_betas, epsilon=config.adam_epsilon),
            "centered_rmsprop": partial(
                optimizers.RMSprop, decay=0.95, centered=True, epsilon=config.rmsprop_epsilon
            ),
        }
        self.optimizer = choices[config.optimizer](
            [self.critic],
            lambda _: optimizers.scheduled(config, config.learning_rate, self.choose.steps),
            max_gradient_norm=config.max_gradient_norm,
        )
        self.choose: EpsilonGreedy = EpsilonGreedy(config)
        self.delayed = nets.Every(config.target_update_freq, [])

    def compose_replay(self, config: Any) -> replay.Replay:
        sampler = replay.Prioritized if config.prioritized else replay.Uniform
        return replay.n_step_replay(config.n_step, config.discount, sampler)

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
        self.delayed(
            lambda: nets.move_targets([self.target_critic], [self.critic], self.config.tau)
        )
        metrics = {"critic_loss": loss, "Q": tf.reduce_mean(q), "epsilon": self.choose.epsilon()}
        if self.config.prioritized:
            metrics["priority"] = losses.lap_priority(error, self.config)
        return metrics
