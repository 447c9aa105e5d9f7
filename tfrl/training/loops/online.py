"""What the two loops that learn from an environment have in common."""

import abc
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.config.sections import CollectionConfig
from tfrl.envs.batch import EnvStep, Episode
from tfrl.envs.resume import ResumableRunner
from tfrl.envs.stepper import Choice
from tfrl.normalization.rewards import stored_rewards
from tfrl.runtime.actor import Actor
from tfrl.runtime.variables import assign_all, read_all
from tfrl.training.learner import Learner
from tfrl.training.loops.averages import Averages
from tfrl.types import COST, Array, Transition

_SECONDS_AT_ONCE = 0.25  # so that Ctrl-C is answered soon


class OnlineLoop(abc.ABC):
    """A `Loop` that is fed one step at a time, through `ask` and `tell`.

    Attributes:
        first_update: The step at which the agent begins to learn.
        watch: It is shown each step of the environments, as the agent will learn from it.
    """

    first_update: int
    _actor: Actor

    def __init__(self, learner: Learner, runner: ResumableRunner, config: CollectionConfig) -> None:
        self.watch: Callable[[Transition], None] = lambda rows: None
        self._learner, self._runner, self._collection = learner, runner, config
        self._averages = Averages()
        self._meet_agent()
        # Made, but not yet carried out. If an environment raises, it is tried again.
        self._decision: Choice | None = None
        self._lent: dict[str, Any] | None = None  # the runner's state, while its envs are away

    @property
    def step(self) -> int:
        return self._runner.steps

    @property
    def episodes(self) -> Sequence[Episode]:
        return self._runner.episodes

    def ask(self) -> Array:
        """Returns the environments' next actions. It gives the same ones until `tell` is called."""
        self._decision = self._decision or self._choose()
        return self._runner.send(*self._decision)

    def tell(self, outcome: EnvStep) -> None:
        """Takes in what came of those actions, and learns if that is due."""
        rows = self._runner.align(self._runner.receive(outcome))
        self._decision = None
        self._take_in(self._as_stored(rows))

    def advance(self, until: int, by_episode: bool = False) -> None:
        deadline, envs = time.monotonic() + _SECONDS_AT_ONCE, self._runner.envs
        try:
            while self.step < until:
                self.tell(envs.step(self.ask()))
                if (by_episode and self.episodes) or time.monotonic() > deadline:
                    return
        finally:
            decision, self._decision = self._decision, None  # A failure here is the learner's.
            self._actor.sync()
            self._decision = decision

    @abc.abstractmethod
    def compile(self) -> None: ...

    def failed_in_envs(self) -> bool:
        # An action that is not finite is the agent's fault, and so may be in its weights.
        return self._decision is not None and bool(np.isfinite(self._decision[0]).all())

    def recover(self) -> None:
        if self._decision is not None or self._lent:
            self._lent = self._runner_state()  # which must outlast a replay that fails in turn
            lost = self._runner.restore(self._lent, self._collection.replay_open_episode)
            self._decision, self._lent = None if lost.any() else self._decision, None
            self._end_episodes(lost)

    def drain_metrics(self) -> dict[str, float]:
        return self._averages.drain()

    @contextlib.contextmanager
    def lending_envs(self) -> Iterator[None]:
        """Lets the caller play the training environments, then returns them to their episode."""
        self._lent = self._runner.lend()
        yield
        OnlineLoop.recover(self)

    def state(self) -> Iterator[Any]:
        self._actor.sync()
        yield {
            "variables": read_all(self._learner.variables),
            "collector": self._runner_state(),
            "decision": self._decision,
            "policy_state": self._last_state,
            "averages": self._averages.totals,
        }
        yield from self._experience_state()

    def restore(self, parts: Iterator[Any]) -> None:
        state = next(parts)
        assign_all(self._learner.variables, state["variables"])
        self._last_state, self._averages.totals = state["policy_state"], state["averages"]
        lost = self._runner.restore(state["collector"], self._collection.replay_open_episode)
        self._decision = None if lost.any() else state["decision"]
        self._restore_experience(parts)
        self._end_episodes(lost)

    @abc.abstractmethod
    def _choose(self) -> Choice:
        """Has the agent act on the runner's observation."""

    @abc.abstractmethod
    def _take_in(self, rows: Transition | None) -> None:
        """Takes a step's transitions, or None if they wait in the backlog."""

    @abc.abstractmethod
    def _experience_state(self) -> Iterator[Any]: ...

    @abc.abstractmethod
    def _restore_experience(self, parts: Iterator[Any]) -> None: ...

    @abc.abstractmethod
    def _end_episodes(self, which: np.ndarray) -> None:
        """Marks the last transition of these environments as their episode's last."""

    def _as_stored(self, rows: Transition | None) -> Transition | None:
        """Counts the episodes that a step has ended, and gives its rows as the agent gets them."""
        for episode in self._runner.episodes:
            self._averages.add_episode(episode)
        if rows is not None:
            rows = stored_rewards(rows, self._reward_shape, self._collection.clip_rewards)
            self.watch(rows)
        return rows

    def _meet_agent(self) -> None:
        """Takes on the shapes of what the learner's agent gives and stores."""
        self._row_spec, width = self._learner.transition_spec, self._runner.num_envs
        self._extra_names = list(self._row_spec.extras)
        if self._learner.spec.has_costs:  # which the environments give
            self._extra_names.remove(COST)
        self._reward_shape = tuple(self._row_spec.reward.shape)
        self._last_state = np.zeros((width, self._learner.agent.state_size), np.float32)

    def _runner_state(self) -> dict[str, Any]:
        return self._lent or self._runner.state()

    def _acting_inputs(self) -> list[Any]:
        """Returns the arguments of `_decide` for the next step."""
        runner, memory = self._runner, self._last_state
        if memory.size:
            memory = np.where(runner.starting[:, None], np.float32(0), memory)
        return [np.int64(runner.clock), runner.observation, memory]

    def _decide(self, step: tf.Tensor, observation: tf.Tensor, state: tf.Tensor) -> list[tf.Tensor]:
        action, state, extras = self._learner.explore(observation, state, step)
        return [action, state, *(extras[name] for name in self._extra_names)]
