"""A run's evaluations: its policy and its baselines, always on the same episodes."""

import contextlib
import dataclasses
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tfrl.envs.batch import EnvBatch, Episode
from tfrl.envs.stepper import BatchPolicy, Choice, Stepper
from tfrl.eval.baselines import baseline_names, play_baseline
from tfrl.eval.episodes import EvalConfig, run_episodes, scores, summarize
from tfrl.wrappers.pipeline import Pipeline

SPREAD, ACTION_RANGE, AT_BOUNDS = "std returns", "action range", "actions at bounds"
_NEAR_BOUND = 0.999
_FEWEST_FRESH_EPISODES = 10


class Evaluation:
    """Plays the baselines once, as it is made, and the policy at each call.

    Attributes:
        pipeline: The policy's, fitted to the environments in which it is played.
        baselines: The mean return of each that the settings list, by name.
        latest: The episodes of the last call.
        borrows_training_envs: Whether it plays in the environments that train, which may be real.
    """

    def __init__(
        self,
        policy: Callable[[], BatchPolicy],
        envs: EnvBatch,
        pipeline: Pipeline,
        config: EvalConfig,
        seed: int,
        reference_scores: Sequence[float] | None = None,
        borrowing: Callable[[], Any] | None = None,
    ) -> None:
        """`policy` returns the policy as it is at the time.

        `borrowing` gives a context in which the environments may be played, if they train.
        """
        self._policy, self._envs, self._config, self._seed = policy, envs, config, seed
        self.pipeline = pipeline
        self._reference_scores, self._borrowing = reference_scores, borrowing or self._as_made
        self.borrows_training_envs = borrowing is not None
        self._first_states = envs.carried_states()
        self._played: dict[tuple[str, int], list[Episode]] = {}
        self.latest: list[Episode] = []
        names = baseline_names(config, pipeline) if config.eval_episodes else []
        self.baselines = {name: statistics.fmean(self.returns_of(name)) for name in names}

    def __call__(self) -> dict[str, float]:
        """Plays the policy, and returns its metrics by name."""
        watched = _ActionStatistics(self._policy())
        episodes = self.latest = self._play(watched, self._config, self._seed)
        metrics = summarize(episodes, self._reference_scores)
        metrics[SPREAD] = statistics.pstdev(episode.total_reward for episode in episodes)
        ends = np.array([watched.lowest, watched.highest])
        if self.pipeline.spec.action_kind == "bounded":
            ends, metrics[AT_BOUNDS] = ends.clip(-1, 1), watched.at_bounds / watched.calls
        metrics[ACTION_RANGE] = float(np.max(ends[1] - ends[0]))
        return metrics

    def scores(self, count: int | None) -> dict[str, Any]:
        """Scores the policy and the baselines, over `count` episodes or the usual number."""
        config = self._config.on_request(count)
        episodes = self._play(self._policy(), config, self._seed)
        names = baseline_names(config, self.pipeline)
        baselines = {name: self.episodes_of(name, config) for name in names}
        return scores(episodes, self._reference_scores, baselines)

    def fresh_episodes(
        self, draw: int, other: BatchPolicy | None = None, its: Pipeline | None = None
    ) -> list[Episode]:
        """Plays the policy or an `other`, with `its` pipeline, on fresh episodes.

        No evaluation plays those, and each `draw` gives others.
        """
        count = max(self._config.eval_episodes, _FEWEST_FRESH_EPISODES)
        config = dataclasses.replace(self._config, eval_episodes=count)
        seed = int(np.random.SeedSequence(self._seed, spawn_key=[draw]).generate_state(1)[0] >> 1)
        its = its and its.for_env(self._envs.observation_space, self._envs.action_space)
        return self._play(other or self._policy(), config, seed, its)

    def episodes_of(self, baseline: str, config: EvalConfig | None = None) -> list[Episode]:
        """Returns a baseline's episodes. They are played only once."""
        config = config or self._config
        if (key := (baseline, config.eval_episodes)) not in self._played:
            with self._borrowing():
                given = self._envs, self.pipeline, config, self._seed
                played = play_baseline(baseline, *given, on_plant=self.borrows_training_envs)
            self._played[key] = played
        return self._played[key]

    def returns_of(self, baseline: str) -> list[float]:
        """Returns what a baseline earns in each episode."""
        return [episode.total_reward for episode in self.episodes_of(baseline)]

    def _play(
        self, policy: BatchPolicy, config: EvalConfig, seed: int, pipeline: Pipeline | None = None
    ) -> list[Episode]:
        with self._borrowing():
            return run_episodes(policy, self._envs, pipeline or self.pipeline, config, seed)

    @contextlib.contextmanager
    def _as_made(self) -> Iterator[None]:
        """What an environment carries between episodes must not reach the next evaluation."""
        self._envs.set_carried_states(self._first_states)
        yield


class _ActionStatistics:
    """A policy, with statistics of the actions that it has given."""

    def __init__(self, policy: BatchPolicy) -> None:
        self._policy = policy
        self.lowest: Any = np.inf
        self.highest: Any = -np.inf
        self.at_bounds, self.calls = 0.0, 0

    def __call__(self, stepper: Stepper) -> Choice:
        actions, extras = self._policy(stepper)
        self.lowest = np.minimum(self.lowest, actions.min(axis=0))
        self.highest = np.maximum(self.highest, actions.max(axis=0))
        self.at_bounds += float(np.mean(abs(actions) > _NEAR_BOUND))
        self.calls += 1
        return actions, extras
