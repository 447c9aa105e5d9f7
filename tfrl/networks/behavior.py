"""A model of the behaviour policy: what a log's practice does in a state, and how it varies."""

import numpy as np
import tensorflow as tf

from tfrl.networks.regression import Regression
from tfrl.types import Spec

_BLOCK_ROWS, _HELD_EVERY = 16, 8
_FEWEST_STEPS, _MOST_STEPS, _ROWS_A_STEP = 500, 20_000, 8


class BehaviorModel:
    """Gives each discrete action's probability, and a Gaussian over the continuous entries.

    It takes observations before any normalisation. A choice is given as its `code`.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec, actions = spec, spec.actions
        size, choices = spec.numbers.stop, actions.mask_size
        self.choices = Regression(size, choices) if choices else None
        self.entries = None
        if actions.bounds:
            width = 64 if len(actions.bounds) < 3 else 128
            self.entries = Regression(size + choices, len(actions.bounds), width)

    def fit(self, observation: np.ndarray, action: np.ndarray, seed: int) -> None:
        """Fits it to logged rows, in their order."""
        count, numbers = len(observation), observation[:, self._spec.numbers]
        blocks = np.arange(count) // min(_BLOCK_ROWS, max(count // _HELD_EVERY, 1))
        held = (blocks % _HELD_EVERY == 1)[None]
        steps = min(max(count // _ROWS_A_STEP, _FEWEST_STEPS), _MOST_STEPS)
        code, entries = split_action(action, self._spec)
        if self.choices:
            self.choices.fit(numbers, code, held, steps, seed)
        if self.entries:
            self.entries.fit(np.c_[numbers, code], entries, held, steps, seed)

    def probabilities(self, observation: tf.Tensor) -> tf.Tensor:
        """Returns the probability of each action in each branch, shape [B, mask_size]."""
        assert self.choices
        return self.choices(observation[:, self._spec.numbers])[0]

    def gaussian(self, observation: tf.Tensor, code: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the mean and the standard deviation of the entries that go with a choice."""
        assert self.entries
        if not self.choices:
            return self.entries(observation)
        return self.entries(tf.concat([observation[:, self._spec.numbers], code], 1))


def split_action(action: np.ndarray, spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """Returns the one-hot codes of actions' branches, side by side, and their continuous entries."""
    rows, branches = np.float32(action).reshape(len(action), -1), spec.action_choices
    codes = [rows[:, [index]] == np.arange(size) for index, size in enumerate(branches)]
    return np.hstack([rows[:, :0], *codes], dtype=np.float32), rows[:, len(branches) :]
