"""Playing a user's policy into arrays of transitions."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from tfrl.envs.batch import Episode
from tfrl.envs.factory import EnvConfig, EnvSource, open_envs
from tfrl.envs.runner import Runner
from tfrl.envs.stepper import Choice
from tfrl.errors import UsageError
from tfrl.types import Array, Transition, combine_leaves


class Collector(Runner):
    """Runs a policy on environments that step together. A `with` block closes them.

    Attributes:
        observation_space: The space of one environment's observations.
        action_space: The space of one environment's actions.
        steps: The number of transitions so far, over all environments.
        observation: What the policy acts on next, with a row for each environment.
        starting: Marks the rows that are an episode's first, where a policy clears its memory.
        episodes: The `total_reward`, `length` and last `info` of each that the last call finished.
    """

    num_envs: int
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    steps: int
    observation: Array
    starting: np.ndarray
    episodes: list[Episode]

    def __init__(
        self,
        env_name: EnvSource | VectorEnv,
        num_envs: int = 1,
        *,
        seed: int = 0,
        subprocess_envs: bool = False,
        native_vector: bool = False,
    ) -> None:
        """`env_name` is a Gymnasium id, a function that makes an environment, or a `VectorEnv`.

        With `native_vector`, an id gives the simulator's own vector environment.
        """
        if isinstance(env_name, gymnasium.Env) or num_envs < 1:
            raise UsageError("Pass an id or a function that makes one environment, at least once.")
        config = EnvConfig(native_vector=native_vector)
        envs = open_envs(env_name, config, num_envs, subprocess_envs)
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(envs)
            if num_envs > 1:
                envs.check_count(num_envs)
            super().__init__(envs, None, seed)
            on_failure.pop_all()
        self.observation_space, self.action_space = envs.observation_space, envs.action_space

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.envs.close()

    @property
    def infos(self) -> Sequence[Mapping[str, Any]]:
        """The `info` that each environment gave in its last step."""
        return self.last_step.infos if self.clock else [{}] * self.num_envs

    def step(self, action: Array, extras: Mapping[str, Array] | None = None) -> Transition | None:
        """Makes a step, and returns a transition of each environment, of shape [num_envs, ...].

        A vector environment that spends a step on each reset gives None until all its
        sub-environments have a transition. Those of the others wait, and come in their turn.
        """
        return super().step(self._copy_rows(action), extras)

    def collect(
        self, policy: Callable[[Any], Any], *, steps: int | None = None, episodes: int | None = None
    ) -> Transition:
        """Plays a policy for a number of steps in each environment, or of episodes in all.

        Args:
            policy: Takes `observation`. Returns a row of actions for each environment, or those and
                a dict of extras with such rows. Box actions are clipped for the environment only.
            steps: Gives arrays of shape [steps, num_envs, ...], going on from the last call.
            episodes: Gives arrays of shape [rows, ...], one whole episode after another. Each
                environment plays its share to the end, so short ones are not favoured.
        """
        if (steps is None) == (episodes is None) or (steps or episodes or 0) < 1:
            raise UsageError("Give either steps or episodes, and at least 1.")
        playing = self.play(lambda _: self._checked_choice(policy(self.observation)))
        if episodes:
            return self._whole_episodes(playing, episodes)
        rows: list[Transition] = []
        finished = []
        while len(rows) != steps:
            if (step := self.align(next(playing))) is not None:
                rows.append(step)
            finished += self.episodes
        self.episodes = finished
        return Transition.stack(rows)

    def _whole_episodes(self, playing: Iterator[Transition], count: int) -> Transition:
        if not self.starting.all() or (self.clock and not self.envs.independent):
            self.reset([None] * self.num_envs, ~self.starting)
            self.backlog.clear()
        left = np.bincount(np.arange(count) % self.num_envs, minlength=self.num_envs)
        rows, spans, self.episodes = [], [], []
        while left.any():
            rows.append(next(playing))
            idle = self.last_step.idle
            self.steps += self.num_envs - (0 if idle is None else int(idle.sum()))
            self.clock += self.num_envs
            for index, episode in self.finished.items():
                if left[index]:
                    left[index] -= 1
                    spans.append((slice(len(rows) - episode.length, len(rows)), index))
                    self.episodes.append(episode)
        played = Transition.stack(rows)
        return Transition.join([played[span] for span in spans])

    def _checked_choice(self, given: Any) -> Choice:
        has_extras = isinstance(given, tuple) and isinstance(given[-1], dict)
        action, extras = given if has_extras else (given, {})
        action, shape = self._copy_rows(action), self.action_space.shape
        if shape is not None and action.shape != (shape := (self.num_envs, *shape)):
            raise UsageError(f"The policy must give actions of shape {shape}, not {action.shape}.")
        return action, self._copy_rows(extras)

    def _copy_rows(self, given: Array) -> Array:
        if isinstance(given, dict | tuple):
            return combine_leaves(lambda leaves: self._copy_rows(*leaves), [given])
        rows = np.array(given)  # a copy, as a policy may fill one array again and again
        if rows.shape[:1] != (self.num_envs,):
            raise UsageError(
                f"The policy must give actions and extras with a row for each of the "
                f"{self.num_envs} environments, but gave one of shape {rows.shape}."
            )
        return rows
