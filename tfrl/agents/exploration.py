"""Exploration strategies: epsilon-greedy, and bursts of random actions that are held."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from tfrl.agents.configs import AgentConfig
from tfrl.agents.lazy import nets, optimizers, tf
from tfrl.config.fields import option
from tfrl.types import Spec, Transition

_LONGEST_BURST = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonConfig(AgentConfig):
    """The share of random actions in training, which decays linearly."""

    initial_epsilon: float = option(
        1.0, "The share of random actions at first.", at_least=0, at_most=1, changeable=True
    )
    final_epsilon: float = option(
        0.1, "The share of random actions in the end.", at_least=0, at_most=1, changeable=True
    )
    epsilon_timesteps: int = option(
        50_000, "The steps from initial_epsilon to final_epsilon.", at_least=1, changeable=True
    )


class EpsilonGreedy:
    """Epsilon-greedy choice among the legal actions. Epsilon decays with each training step."""

    def __init__(self, config: EpsilonConfig) -> None:
        self._config = config
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)

    def epsilon(self) -> tf.Tensor:
        """The current share of random actions."""
        config = self._config
        left = optimizers.linear_decay(self.steps, config.epsilon_timesteps)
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
        """What `Agent.answer_queries` returns for an agent with these Q-values."""
        probabilities = nets.epsilon_greedy_probabilities(q, observation, self.epsilon())
        return {"probabilities": probabilities, "choice_values": q}


class Bursts:
    """Now and then holds a random action, or a random ranking of discrete ones, for some steps.

    A held action reaches states that independent noise, which averages out, does not. With more
    entries in an action, bursts are shorter and milder: a robot that holds many joints at
    their bounds falls over, and then learns to move on its back.

    Attributes:
        state_size: The length of the policy's memory: a burst's steps left, and its action.
    """

    def __init__(self, spec: Spec, timesteps: int, hold: int = 1) -> None:
        """Bursts fill the first `timesteps`. Their share then falls with the square of the step."""
        self._timesteps = timesteps
        branches, continuous = spec.action_choices, len(spec.actions.bounds)
        self._size, entries = sum(branches) + continuous, len(branches) + continuous
        self._stretch, self._hold = 1 + 1 / entries, hold
        # Clipping would make discrete actions tie.
        self._limit = np.array([np.inf] * sum(branches) + [1] * continuous, np.float32)
        self._firsts = np.zeros(self._size, np.float32)
        self._firsts[np.cumsum([0, *branches])[:-1]] = self._several = len(branches) > 1
        # A length is this to a uniform power, rounded down.
        self._longest = longest = max(_LONGEST_BURST / entries**1.5, 2.0)
        self._mean_length = sum(
            math.log(longest / n, longest) for n in range(1, math.ceil(longest))
        )
        self.state_size = 1 + self._size
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)

    def observe(self, step: Transition) -> None:
        """Counts a step of each sub-environment."""
        self.steps.assign_add(tf.size(step.reward, tf.int64))

    def __call__(
        self, action_or_q: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, epsilon: float
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the actions or Q-values [B, size], random in a burst, and the next state.

        `epsilon` is the share of single random steps between bursts.
        """
        columns = 2 + self._size + self._several
        draws = tf.random.stateless_uniform([tf.shape(action_or_q)[0], columns], seed)
        draw, power, random, shared = tf.split(draws, [1, 1, self._size, -1], axis=-1)
        if self._several:  # so that one switch on is about as common as half of them
            random += self._firsts * (2 * shared - 1)
        random = tf.clip_by_value(self._stretch * (2 * random - 1), -self._limit, self._limit)
        action_or_q = tf.where(1 - draw < epsilon, random, action_or_q)
        begins = (state[:, :1] < 1) & (draw < self._burst_probability())
        state = tf.where(
            begins, tf.concat([self._hold * self._longest**power, random], axis=-1), state
        )
        left, held = tf.split(state, [1, self._size], axis=-1)
        next_state = tf.concat([tf.maximum(left - 1, 0), held], axis=-1)
        return tf.where(left >= 1, held, action_or_q), next_state

    def random_probability(self, epsilon: float) -> tf.Tensor:
        """The probability of a random action outside a burst. One draw decides both kinds."""
        return tf.minimum(self._burst_probability() + epsilon, 1.0)

    def _burst_probability(self) -> tf.Tensor:
        steps = tf.maximum(tf.cast(self.steps, tf.float32), 1.0)
        share = tf.square(tf.minimum(self._timesteps / steps, 1.0))
        return share / (share + (1 - share) * self._hold * self._mean_length)
