"""Playing a user's policy into arrays of transitions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.envs.stepper import Stepper, check_finite
from tfrl.errors import UsageError
from tfrl.types import Array, Transition


class Collector(Stepper):
    """Runs a policy on environments that step together. A `with` block closes them.

    Attributes:
        observation_space: Of one environment, like `action_space`.
        steps: Transitions so far, over all environments.
        observation: What the policy acts on next, with a row for each environment.
        starting: Which rows are an episode's first: where a policy with memory clears it.
        episodes: The `total_reward`, `length` and last `info` of those that the last call finished.
    """

    def collect(
        self, policy: Callable[[Any], Any], *, steps: int | None = None, episodes: int | None = None
    ) -> Transition:
        """Plays a policy for so many steps of each environment, or for so many episodes in all.

        Args:
            policy: Takes `observation`. Returns a row of actions for each environment, or those and
                a dict of extras with such rows. Box actions are clipped for the environment only.
            steps: Gives arrays of shape [steps, num_envs, ...], going on from the last call.
            episodes: Gives arrays of shape [rows, ...], one whole episode after another. Each
                environment plays its share to the end, so short ones are not favoured.
        """
        if (steps is None) == (episodes is None) or (steps or episodes or 0) < 1:
            raise UsageError("Give either steps or episodes, and at least 1.")
        if episodes:
            return self._collect_episodes(policy, episodes)
        rows: list[Transition] = []
        finished = []
        while len(rows) < (steps or 0):
            step = self.step(*self._decide(policy))
            rows += [] if step is None else [step]
            finished += self.episodes
        self.episodes = finished
        return Transition.stack(rows)

    def _decide(self, policy: Callable[[Any], Any]) -> tuple[Array, dict[str, Array]]:
        given = policy(self.observation)
        has_extras = isinstance(given, tuple) and isinstance(given[-1], dict)
        action, extras = given if has_extras else (given, {})
        action, shape = self._copy_rows(action), self.envs.action_space.shape
        if shape and action.shape != shape:
            raise UsageError(f"The policy must give actions of shape {shape}, not {action.shape}.")
        return action, {k: self._copy_rows(v) for k, v in extras.items()}

    def _collect_episodes(self, policy: Callable[[Any], Any], count: int) -> Transition:
        if self._worlds and self.clock:
            self._reset_worlds(None)
        elif not self.starting.all():
            self._begin(~self.starting)
            self.starting = np.ones(self.num_envs, bool)
        left = np.bincount(np.arange(count) % self.num_envs, minlength=self.num_envs)
        began = np.zeros(self.num_envs, int)
        rows, spans, finished = [], [], []
        while left.any():
            action, extras = self._decide(policy)
            check_finite("The agent gave an action", action)
            if self._worlds:  # whose episodes need not be abreast here
                rows.append(self._step_worlds(action).replace(extras=extras))
                began += ~self._worlds.real
            else:
                rows.append(self._step_each(action, extras))
            self.steps += int(self._worlds.real.sum()) if self._worlds else self.num_envs
            self.clock += self.num_envs
            for index, episode in zip(np.flatnonzero(rows[-1].ended), self.episodes, strict=True):
                if left[index]:
                    spans.append((slice(began[index], len(rows)), index))
                    finished.append(episode)
                    left[index], began[index] = left[index] - 1, len(rows)
        self.episodes, played = finished, Transition.stack(rows)
        return Transition.join([played[span] for span in spans])
