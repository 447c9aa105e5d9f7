"""What the two loops that step environments have in common."""

import abc
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.config.sections import CollectionConfig
from tfrl.envs.resumable_collector import ResumableCollector
from tfrl.errors import TfrlError
from tfrl.runtime.variables import assign_all, read_all
from tfrl.training.learner import Learner
from tfrl.training.loops.averages import Averages
from tfrl.types import Transition
from tfrl.wrappers.episodes import Episode

Choice: TypeAlias = tuple[np.ndarray, dict[str, np.ndarray]]

_SECONDS_AT_ONCE = 0.1  # so that Ctrl-C is answered soon


class CollectingLoop(abc.ABC):
    """A learner and a collector, with the policy's memory between them. See `Loop`.

    Attributes:
        first_update: The step at which the agent begins to learn.
        watch: Is shown each step of the environments, as the agent will learn from it.
    """

    first_update: int

    def __init__(
        self, learner: Learner, collector: ResumableCollector, config: CollectionConfig
    ) -> None:
        self.watch: Callable[[Transition], None] = lambda rows: None
        self._learner = learner
        self._collector = collector
        self._replays = config.replay_open_episode
        self._averages = Averages()
        self._row_spec = learner.transition_spec
        self._extra_names = list(self._row_spec.extras)
        self._last_state = np.zeros((collector.num_envs, learner.agent.state_size), np.float32)
        # Made, but not yet carried out. If an environment raises, it is tried again.
        self._decision: Choice | None = None
        self._lent: dict[str, Any] | None = None  # the collector's state, while others play

    @property
    def step(self) -> int:
        return self._collector.steps

    @property
    def episodes(self) -> Sequence[Episode]:
        return self._collector.episodes

    @abc.abstractmethod
    def advance(self, until: int, by_episode: bool = False) -> None: ...

    @abc.abstractmethod
    def compile(self) -> None: ...

    def failed_in_envs(self) -> bool:
        self._collector.undo_open_step()
        # An action that is not finite is the agent's fault, and so may be in its weights.
        return self._decision is not None and bool(np.isfinite(self._decision[0]).all())

    def recover(self) -> None:
        self._collector.undo_open_step()
        if self._collector.workers_failed:
            raise TfrlError(
                "A step failed in an environment's own process, which cannot go on. Close this "
                "trainer, and open the run again."
            )
        if self._decision is not None or self._lent:
            state, self._lent = self._lent or self._collector.state(), None
            lost = self._collector.restore(state, self._replays)
            self._decision = None if lost.any() else self._decision
            self._end_episodes(lost)

    def drain_metrics(self) -> dict[str, float]:
        return self._averages.drain()

    @contextlib.contextmanager
    def lending_envs(self) -> Iterator[None]:
        """Lets the caller play the training environments, then returns them to their episode."""
        self._lent = self._collector.lend()
        yield
        CollectingLoop.recover(self)

    def state(self) -> Iterator[Any]:
        yield {
            "variables": read_all(self._learner.variables),
            "collector": self._lent or self._collector.state(),
            "decision": self._decision,
            "policy_state": self._last_state,
            "averages": self._averages.totals,
        }
        yield from self._experience_state()

    def restore(self, parts: Iterator[Any]) -> None:
        state = next(parts)
        assign_all(self._learner.variables, state["variables"])
        self._last_state, self._averages.totals = state["policy_state"], state["averages"]
        lost = self._collector.restore(state["collector"], self._replays)
        self._decision = None if lost.any() else state.get("decision")
        self._restore_experience(parts)
        self._end_episodes(lost)

    @abc.abstractmethod
    def _experience_state(self) -> Iterator[Any]: ...

    @abc.abstractmethod
    def _restore_experience(self, parts: Iterator[Any]) -> None: ...

    @abc.abstractmethod
    def _end_episodes(self, which: np.ndarray) -> None:
        """Marks the last transition of these environments as their episode's last."""

    def _turns(self, until: int, by_episode: bool) -> Iterator[None]:
        """One for each step that `advance` is to make."""
        deadline = time.monotonic() + _SECONDS_AT_ONCE
        while self.step < until:
            yield
            if (by_episode and self.episodes) or time.monotonic() > deadline:
                return

    def _decide(self, step: tf.Tensor, observation: tf.Tensor, state: tf.Tensor) -> list[tf.Tensor]:
        action, state, extras = self._learner.explore(observation, state, step)
        return [action, state, *(extras[name] for name in self._extra_names)]

    def _memory(self) -> np.ndarray:
        """The policy's, for the next step."""
        if not self._last_state.size:
            return self._last_state
        return np.where(self._collector.starting[:, None], np.float32(0), self._last_state)

    def _note_step(self, rows: Transition | None) -> None:
        """Once the decision has been carried out."""
        self._decision = None
        for episode in self._collector.episodes:
            self._averages.add_episode(episode)
        if rows is not None:
            self.watch(rows)
