"""A run's evaluations: its policy and its baselines, always on the same episodes."""

import contextlib
import dataclasses
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tfrl.eval.baselines import baseline_names, play_baseline
from tfrl.eval.episodes import BatchPolicy, EvalConfig, run_episodes, scores, summarize
from tfrl.types import Array
from tfrl.wrappers.episodes import RecordedEpisodes

SPREAD, ACTION_RANGE, AT_BOUNDS = "std returns", "action range", "actions at bounds"
_NEAR_BOUND = 0.999
_FEWEST_FRESH_EPISODES = 10


class Evaluation:
    """Plays the baselines once, as it is made, and the policy at each call.

    Attributes:
        baselines: The mean return of each that the settings list, by name.
        borrows_training_envs: Whether it plays in the environments that train, which may be real.
    """

    def __init__(
        self,
        policy: Callable[[], BatchPolicy],
        envs: Sequence[RecordedEpisodes],
        config: EvalConfig,
        seed: int,
        reference_scores: Sequence[float] | None = None,
        borrowing: Callable[[], Any] | None = None,
    ) -> None:
        """`policy` gives it as it is at the time.

        `borrowing` gives a context in which the environments may be played, if they train.
        """
        self._policy, self._envs, self._config, self._seed = policy, envs, config, seed
        self._reference_scores, self._borrowing = reference_scores, borrowing or self._as_made
        self.borrows_training_envs = borrowing is not None
        self._first_states = [env.carried_state for env in envs]
        self._returns: dict[str, list[float]] = {}
        self.baselines = {
            name: statistics.fmean(self.returns_of(name)) for name in baseline_names(config)
        }

    def __call__(self) -> dict[str, float]:
        """The policy's metrics, by name."""
        watched = _Watched(self._policy())
        with self._borrowing():
            episodes = run_episodes(watched, self._envs, self._config, self._seed)
        metrics = summarize(episodes, self._reference_scores)
        metrics[SPREAD] = statistics.pstdev(episode.total_reward for episode in episodes)
        ends = np.array([watched.lowest, watched.highest])
        if self._envs[0].get_wrapper_attr("adapter").spec.action_kind == "bounded":
            ends, metrics[AT_BOUNDS] = ends.clip(-1, 1), watched.at_bounds / watched.calls
        metrics[ACTION_RANGE] = float(np.max(ends[1] - ends[0]))
        return metrics

    def scores(self, count: int | None) -> dict[str, Any]:
        """Those of the policy and the baselines, over so many episodes or the usual number."""
        config = dataclasses.replace(
            self._config, eval_episodes=count or self._config.eval_episodes
        )
        with self._borrowing():
            episodes = run_episodes(self._policy(), self._envs, config, self._seed)
            baselines = {
                name: self._returns[name]
                if config == self._config
                else play_baseline(name, self._envs, config, self._seed)
                for name in self.baselines
            }
        return scores(episodes, self._reference_scores, baselines)

    def fresh_returns(self, other: BatchPolicy, draw: int) -> list[list[float]]:
        """The returns of the policy and of another, on the same episodes that no evaluation plays.

        Each `draw` gives other episodes.
        """
        count = max(self._config.eval_episodes, _FEWEST_FRESH_EPISODES)
        config = dataclasses.replace(self._config, eval_episodes=count)
        seed = int(np.random.SeedSequence(self._seed, spawn_key=[draw]).generate_state(1)[0] >> 1)
        returns = []
        for policy in self._policy(), other:
            with self._borrowing():
                episodes = run_episodes(policy, self._envs, config, seed)
            returns.append([episode.total_reward for episode in episodes])
        return returns

    def returns_of(self, baseline: str) -> list[float]:
        """Those of each episode."""
        if baseline not in self._returns:
            with self._borrowing():
                played = play_baseline(baseline, self._envs, self._config, self._seed)
            self._returns[baseline] = played
        return self._returns[baseline]

    @contextlib.contextmanager
    def _as_made(self) -> Iterator[None]:
        """What an environment carries between episodes must not reach the next evaluation."""
        for env, state in zip(self._envs, self._first_states, strict=True):
            env.carried_state = state
        yield


class _Watched:
    """A policy, with statistics of the actions that it has given."""

    def __init__(self, policy: BatchPolicy) -> None:
        self._policy, self.state_size = policy, policy.state_size
        self.lowest: Any = np.inf
        self.highest: Any = -np.inf
        self.at_bounds, self.calls = 0.0, 0

    def act(self, observation: Array, state: Array) -> tuple[Array, Array]:
        actions, state = self._policy.act(observation, state)
        actions = np.asarray(actions)
        self.lowest = np.minimum(self.lowest, actions.min(axis=0))
        self.highest = np.maximum(self.highest, actions.max(axis=0))
        self.at_bounds += float(np.mean(abs(actions) > _NEAR_BOUND))
        self.calls += 1
        return actions, state
