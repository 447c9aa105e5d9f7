"""What DQN and C51 share: a Q-network, its target, and epsilon-greedy acting."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from tfrl.agents.base import Agent
from tfrl.agents.configs import (
    AdamConfig,
    GradientClipConfig,
    NStepConfig,
    PriorityConfig,
    ScheduleConfig,
    TargetConfig,
)
from tfrl.agents.exploration import EpsilonConfig, EpsilonGreedy
from tfrl.agents.lazy import keras, losses, nets, optimizers, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec


@dataclasses.dataclass(frozen=True, kw_only=True)
class QNetworkConfig(
    NStepConfig,
    AdamConfig,
    GradientClipConfig,
    TargetConfig,
    PriorityConfig,
    ScheduleConfig,
    EpsilonConfig,
):
    """The settings of a Q-network and its target."""

    optimizer: Literal["adam", "centered_rmsprop"] = option(
        "adam", "Use Adam, or the centred RMSprop of the DQN paper, with a decay of 0.95."
    )
    learning_rate: float = option(1e-4, "The optimiser's learning rate.", above=0, changeable=True)
    adam_epsilon: float = option(1e-8, "The epsilon of Adam.", above=0)
    rmsprop_epsilon: float = option(0.01, "RMSprop's epsilon, added outside the root.", above=0)
    max_gradient_norm: float | None = 10.0
    target_update_freq: int = option(
        1_000, "The target network is updated once in this many updates.", at_least=1
    )
    tau: float = 1.0
    dueling: bool = option(
        False, "Use a dueling network: a value, and each action's advantage.", inherited=True
    )
    prioritized: bool = option(False, "Replay transitions with large errors more often.")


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
        optimizer: Callable[..., optimizers.Optimizer]
        if config.optimizer == "adam":
            optimizer = partial(config.adam, epsilon=config.adam_epsilon)
        else:
            optimizer = partial(
                optimizers.RMSprop, decay=0.95, centered=True, epsilon=config.rmsprop_epsilon
            )
        self.optimizer = optimizer(
            [self.critic],
            lambda _: config.scheduled(config.learning_rate, self.choose.steps),
            max_gradient_norm=config.max_gradient_norm,
        )
        self.choose: EpsilonGreedy = EpsilonGreedy(config)
        self.delayed = nets.Every(config.target_update_freq, [])
        self.n_step, self.prioritized = config.n_step, config.prioritized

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
        """A critic's outputs for each action, shape [B, actions, *output_shape]."""
        outputs = tf.reshape(critic(observation), [-1, *self._shape])
        if not self.config.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]  # arXiv:1511.06581, eq. 9
        return value + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)

    def step(
        self, tape: tf.GradientTape, loss: tf.Tensor, q: tf.Tensor, error: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Takes a gradient step, and updates the target if that is due. `q` is only logged."""
        config = self.config
        self.optimizer.minimize(loss, tape)
        self.delayed(lambda: nets.move_targets([self.target_critic], [self.critic], config.tau))
        metrics = {"critic_loss": loss, "Q": tf.reduce_mean(q), "epsilon": self.choose.epsilon()}
        if config.prioritized:
            metrics["priority"] = losses.lap_priority(
                error, config.min_priority, config.priority_exponent
            )
        return metrics
