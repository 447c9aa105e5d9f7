"""A log's practice as fitted to it, and the noise that each logged action adds to that."""

import numpy as np
import tensorflow as tf

from tfrl.eval.offline.importance import FEW_ACTIONS, RARE
from tfrl.networks.behavior import BehaviorModel, split_action
from tfrl.runtime.executor import trace
from tfrl.types import Spec, Transition

_USUAL = 0.999
_LEAST_STD = 1e-6


class LoggedPractice:
    """A `BehaviorModel` for NumPy arrays.

    Attributes:
        surprises: The `departures` of the logged actions.
        residuals: The logged continuous entries less their means.
    """

    def __init__(self, log: Transition, spec: Spec, seed: int) -> None:
        self._spec, self._log, model = spec, log, BehaviorModel(spec)
        model.fit(log.observation, log.action, seed)
        seen, choice = (
            tf.TensorSpec([None, n]) for n in (spec.observation_size, spec.actions.mask_size)
        )
        if model.choices:
            self._probabilities = trace(model.probabilities).get_concrete_function(seen)
        if model.entries:
            self._gaussian = trace(model.gaussian).get_concrete_function(seen, choice)
        self.surprises = self.departures(log.observation, log.action)
        self.residuals = model.residuals(log.observation, log.action)
        distances = np.square(self.surprises[:, spec.actions.mask_size :]).sum(1)
        self._farthest = np.quantile(distances, _USUAL)

    def probabilities(self, observation: np.ndarray) -> np.ndarray:
        """Returns the probability of each action in each branch."""
        if not self._spec.action_choices:
            return observation[:, :0]
        return self._probabilities(tf.constant(observation)).numpy().clip(0, 1)

    def gaussian(self, observation: np.ndarray, code: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the mean and the standard deviation of the entries that go with a choice."""
        if not self._spec.actions.bounds:
            return observation[:, :0], observation[:, :0]
        mean, std = self._gaussian(tf.constant(observation), tf.constant(code))
        return mean.numpy(), np.maximum(std.numpy(), _LEAST_STD)

    def departures(self, observation: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Returns each code less its probability, and then each entry's standard score."""
        code, entries = split_action(action, self._spec)
        mean, std = self.gaussian(observation, code)
        return np.hstack([code - self.probabilities(observation), (entries - mean) / std])

    def is_unusual(self, observation: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Marks the actions that the log hardly ever took in such a state."""
        branches = np.array(self._spec.action_choices, int)
        least = (RARE * np.minimum(FEW_ACTIONS / branches, 1)).repeat(branches)
        choices, entries = np.split(self.departures(observation, action), [len(least)], 1)
        return (choices > 1 - least).any(1) | (np.square(entries).sum(1) > self._farthest)

    def act(self, observation: np.ndarray, draws: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Returns the practice's actions for given noise.

        Args:
            observation: Shape [B, observation_size].
            draws: Uniform numbers [B, branches], which pick the discrete actions.
            scores: The standard scores [B, entries] of the continuous ones.
        """
        indices = np.zeros(draws.shape, np.float32)
        for branch, sums in enumerate(self._cumulative(observation)):
            indices[:, branch] = (sums[:, :-1] < draws[:, [branch]]).sum(1)
        mean, std = self.gaussian(observation, split_action(indices, self._spec)[0])
        return np.hstack([indices, mean + std * scores]).astype(self._spec.action_dtype)

    def logged_noise(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the draws and the scores for which `act` gives the logged actions."""
        log, rows = self._log, np.arange(len(self._log))
        draws = np.zeros((len(log), len(self._spec.action_choices)))
        for branch, sums in enumerate(self._cumulative(log.observation)):
            index, edges = log.action[:, branch].astype(int), np.pad(sums, [(0, 0), (1, 0)])
            draws[:, branch] = (edges[rows, index] + edges[rows, index + 1]) / 2
        return draws, self.surprises[:, self._spec.actions.mask_size :]

    def _cumulative(self, observation: np.ndarray) -> list[np.ndarray]:
        ends = np.cumsum(self._spec.action_choices, dtype=int)
        branches = np.split(self.probabilities(observation) + 1e-9, ends, 1)[:-1]
        return [each.cumsum(1) / each.sum(1, keepdims=True) for each in branches]
