"""A model of the behaviour policy: what a log's practice does in a state, and how it varies."""

import numpy as np
import tensorflow as tf

from tfrl.networks.regression import Regression
from tfrl.types import Spec

_FIXED = 0.02  # of an entry's standard deviation
_NEIGHBOURS, _ALIKE = 5_000, 0.35  # of the difference between the residuals of any two rows
_BLOCK_ROWS, _HELD_EVERY = 16, 8
_FEWEST_STEPS, _MOST_STEPS, _ROWS_A_STEP = 500, 20_000, 8


class BehaviorModel:
    """Gives each discrete action's probability, and a Gaussian over the continuous entries.

    It takes observations before any normalisation. A choice is given as its `code`.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec, actions = spec, spec.actions
        size, choices = spec.numbers.stop, actions.mask_size
        self.choices = Regression(size, choices, distant_past(spec)) if choices else None
        self.entries = None
        if actions.bounds:
            width = 64 if len(actions.bounds) < 3 else 128
            self.entries = Regression(
                size + choices, len(actions.bounds), distant_past(spec), width
            )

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

    def residuals(self, observation: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Returns logged actions' continuous entries less their means."""
        code, entries = split_action(action, self._spec)
        return entries - self.gaussian(observation, code)[0].numpy() if self.entries else entries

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


def distant_past(spec: Spec) -> slice:
    """Returns the columns of any history that are means over several steps.

    A log's noise averages out in those. So a policy that keeps to one side of the practice takes
    them far beyond the log, where only a linear law can be trusted.
    """
    actions, start = spec.actions, spec.present.stop
    width = start + actions.mask_size - len(actions.branches) + len(actions.bounds)
    return slice(start + 2 * width, spec.numbers.stop)


def split_action(action: np.ndarray, spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """Returns the one-hot codes of actions' branches, joined, and their continuous entries."""
    rows, branches = np.float32(action).reshape(len(action), -1), spec.action_choices
    codes = [rows[:, [index]] == np.arange(size) for index, size in enumerate(branches)]
    return np.hstack([rows[:, :0], *codes], dtype=np.float32), rows[:, len(branches) :]


def is_fixed(states: np.ndarray, entries: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Marks the entries that the states decide, so that their residuals are no exploration.

    Those are then only rounding, or the fit's own error, which is alike in states that are alike.
    """
    from scipy import spatial  # slow to import

    spread = entries.std(0)
    is_small = (np.quantile(abs(residuals), 0.8, axis=0) <= _FIXED * spread) | (spread == 0)
    rows = np.arange(0, len(states), len(states) // _NEIGHBOURS + 1)
    states, errors = states[rows] / np.maximum(states.std(0), 1e-30), residuals[rows]
    nearest = spatial.KDTree(states).query(states, 2)[1]
    nearest = np.where(nearest[:, 0] == np.arange(len(rows)), nearest[:, 1], nearest[:, 0])
    apart = np.median(abs(errors - errors[nearest % len(rows)]), 0)
    return is_small | (apart < _ALIKE * np.median(abs(errors - errors[::-1]), 0))
