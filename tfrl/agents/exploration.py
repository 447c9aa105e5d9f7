"""Exploration by random actions that are held, which gets where jitter averages out."""

from __future__ import annotations

import math

from tfrl.agents.lazy import tf
from tfrl.types import Spec, Transition

_LONGEST = 32


class Bursts:
    """Now and then holds a random action, or a random order of the options, for some steps.

    With more entries in an action, bursts are shorter and milder: a robot that holds many joints at
    their bounds falls over, and then learns to move on its back.

    Attributes:
        state_size: Of the policy's memory: a burst's steps left, and its action.
    """

    def __init__(self, spec: Spec, timesteps: int) -> None:
        """Bursts fill the first `timesteps`. Their share then falls with the square of the step."""
        self._timesteps, self._size = timesteps, spec.action_size
        entries = 1 if spec.action_kind == "discrete" else spec.action_size
        self._stretch = 1 + 1 / entries
        self._clips = spec.action_kind != "discrete"  # which would tie the options
        # A length is this to a uniform power, rounded down.
        self._longest = longest = max(_LONGEST / entries**1.5, 2.0)
        self._mean = sum(math.log(longest / n, longest) for n in range(1, math.ceil(longest)))
        self.state_size = 1 + self._size
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)

    def observe(self, step: Transition) -> None:
        """Counts a step of each environment."""
        self.steps.assign_add(tf.size(step.reward, tf.int64))

    def __call__(
        self, wish: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, epsilon: float
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions or the options' scores [B, size] in place of the policy's, and the next state.

        `epsilon` is the share of single random steps between bursts.
        """
        draws = tf.random.stateless_uniform([tf.shape(wish)[0], 2 + self._size], seed)
        chance, power, random = tf.split(draws, [1, 1, self._size], axis=-1)
        if self._clips:
            random = tf.clip_by_value(self._stretch * (2 * random - 1), -1.0, 1.0)
        wish = tf.where(1 - chance < epsilon, random, wish)
        begins = (state[:, :1] < 1) & (chance < self._chance_to_begin())
        state = tf.where(begins, tf.concat([self._longest**power, random], axis=-1), state)
        left, held = tf.split(state, [1, self._size], axis=-1)
        return tf.where(left >= 1, held, wish), tf.concat([tf.maximum(left - 1, 0), held], axis=-1)

    def share_at_random(self, epsilon: float) -> tf.Tensor:
        """The chance of a random action outside a burst. One draw decides both kinds."""
        return tf.minimum(self._chance_to_begin() + epsilon, 1.0)

    def _chance_to_begin(self) -> tf.Tensor:
        steps = tf.maximum(tf.cast(self.steps, tf.float32), 1.0)
        share = tf.square(tf.minimum(self._timesteps / steps, 1.0))
        return share / (share + (1 - share) * self._mean)
