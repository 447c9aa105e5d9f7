"""Stepping environments into transitions."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import gymnasium
import numpy as np

from tfrl.envs.making import EnvSource, make_bare
from tfrl.envs.vector import derive_seeds, open_vector
from tfrl.errors import NumericalError, UsageError
from tfrl.types import Array, Transition, combine_leaves
from tfrl.wrappers.episodes import LIFE_LOST, PLAYER_REWARDS, Episode, RecordedEpisodes
from tfrl.wrappers.interface import CheckedValues


class Collector:
    """Runs a policy on environments that step together. A `with` block closes them.

    Attributes:
        observation_space: Of one environment, like `action_space`.
        steps: Transitions so far, over all environments.
        observation: What the policy acts on next, with a row for each environment.
        starting: Which rows are an episode's first: where a policy with memory clears it.
        episodes: The `total_reward`, `length` and last `info` of those that the last call finished.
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
        env_name: EnvSource,
        num_envs: int = 1,
        *,
        seed: int = 0,
        subprocess_envs: bool = False,
    ) -> None:
        """`env_name` is a Gymnasium id, or a function that makes one environment."""
        if isinstance(env_name, gymnasium.Env) or num_envs < 1:
            raise UsageError("Pass an id or a function that makes one environment, at least once.")
        self.num_envs = num_envs
        self.steps = 0
        self.episodes = []
        self.starting = np.ones(num_envs, bool)
        self._seed = seed
        self._before_step: tuple[int, Array, np.ndarray] | None = None  # while one is under way
        self._transform: Callable[[Transition], Transition] | None = None
        with contextlib.ExitStack() as closing:
            vector = open_vector(lambda: _recorded(env_name), num_envs, subprocess_envs)
            self.envs = closing.enter_context(vector)
            check_distinct(getattr(self.envs, "envs", []))
            self.observation_space = self.envs.single_observation_space
            self.action_space = self.envs.single_action_space
            self._begin(self.starting, derive_seeds(seed, num_envs))
            self._closing = closing.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._closing.__exit__(*exception)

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
        rows, finished = [], []
        for _ in range(steps or 0):
            rows.append(self.step(*self._decide(policy)))
            finished += self.episodes
        self.episodes = finished
        return Transition.stack(rows)

    def step(self, action: Array, extras: dict[str, Array] | None = None) -> Transition:
        """One transition of each environment, in arrays of shape [num_envs, ...]."""
        if not isinstance(action, (np.ndarray, dict, tuple)):
            action = self._copy_rows(action)
        self._before_step = self.steps, self.observation, self.starting
        self.steps += self.num_envs
        _check_finite("The agent gave an action", action)
        next_observation, reward, terminated, truncated, info = self.envs.step(action)
        reward = reward.astype(np.float32)
        _check_finite("The environment gave an observation", next_observation)
        _check_finite("The environment gave a reward", reward)
        ended = terminated | truncated
        if LIFE_LOST in info:
            terminated |= info[LIFE_LOST]
        extras = extras or {}
        if PLAYER_REWARDS in info:
            extras = extras | {"player_rewards": info[PLAYER_REWARDS]}
        transition = Transition(
            self.observation, action, reward, next_observation, terminated, ended, extras
        )
        self.observation, self.starting, self.episodes = next_observation, ended, []
        if np.count_nonzero(ended):
            so_far = self.envs.call("episode")
            self.episodes = [so_far[index] for index in np.flatnonzero(ended)]
            self._begin(ended)
        self._before_step = None
        return self._transform(transition) if self._transform else transition

    def _decide(self, policy: Callable[[Any], Any]) -> tuple[Array, dict[str, Array]]:
        given = policy(self.observation)
        has_extras = isinstance(given, tuple) and isinstance(given[-1], dict)
        action, extras = given if has_extras else (given, {})
        action, shape = self._copy_rows(action), self.envs.action_space.shape
        if shape and action.shape != shape:
            raise UsageError(f"The policy must give actions of shape {shape}, not {action.shape}.")
        return action, {k: self._copy_rows(v) for k, v in extras.items()}

    def _copy_rows(self, given: Array) -> Array:
        if isinstance(given, (dict, tuple)):
            return combine_leaves(lambda leaves: self._copy_rows(*leaves), [given])
        rows = np.array(given)  # a copy, as a policy may fill one array again and again
        if rows.shape[:1] != (self.num_envs,):
            raise UsageError(
                f"The policy must give actions and extras with a row for each of the "
                f"{self.num_envs} environments, but gave one of shape {rows.shape}."
            )
        return rows

    def _collect_episodes(self, policy: Callable[[Any], Any], count: int) -> Transition:
        if not self.starting.all():
            self._begin(~self.starting)
            self.starting = np.ones(self.num_envs, bool)
        left = np.bincount(np.arange(count) % self.num_envs, minlength=self.num_envs)
        began = np.zeros(self.num_envs, int)
        rows, spans, finished = [], [], []
        while left.any():
            rows.append(self.step(*self._decide(policy)))
            for index, episode in zip(np.flatnonzero(rows[-1].ended), self.episodes, strict=True):
                if left[index]:
                    spans.append((slice(began[index], len(rows)), index))
                    finished.append(episode)
                    left[index], began[index] = left[index] - 1, len(rows)
        self.episodes, played = finished, Transition.stack(rows)
        return Transition.join([played[span] for span in spans])

    def _begin(self, which: np.ndarray, seed: list[Any] | None = None) -> None:
        self.observation, _ = self.envs.reset(seed=seed, options={"reset_mask": which})
        _check_finite("The environment's reset gave an observation", self.observation)


def check_distinct(envs: Sequence[gymnasium.Env]) -> None:
    """Refuses wrappers around one and the same simulator."""
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise UsageError(
            "The function returned the same environment twice. Make a new one in each call or, "
            "if there can be only one, set eval_in_training_env."
        )


def _recorded(source: EnvSource) -> RecordedEpisodes:
    env = make_bare(source, {}, None)
    if isinstance(env, RecordedEpisodes):
        return env
    if isinstance(space := env.action_space, gymnasium.spaces.Box):
        env = gymnasium.wrappers.TransformAction(
            env, lambda a: a.clip(space.low, space.high), space
        )
    return RecordedEpisodes(CheckedValues(env))


def _check_finite(source: str, values: Any) -> None:
    if isinstance(values, (dict, tuple)):
        combine_leaves(lambda leaves: _check_finite(source, *leaves), [values])
    elif values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
        raise NumericalError(f"{source} that is NaN or infinite.")
