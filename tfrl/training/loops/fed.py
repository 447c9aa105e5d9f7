"""The off-policy loop for steps that another thread makes, and that must never wait for it."""

import collections
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.envs.batch import Episode
from tfrl.envs.mailbox import FedRunner
from tfrl.envs.stepper import Choice
from tfrl.runtime.actor import Actor
from tfrl.runtime.executor import compile_step, trace
from tfrl.runtime.numpy_graph import Counter
from tfrl.runtime.variables import assign_all, read_all
from tfrl.training.loops.off_policy import OffPolicyLoop
from tfrl.types import Transition

_UPDATES_AT_ONCE = 4  # between which the actor gets new weights
_STEPS_AT_ONCE = 64


class Fed(NamedTuple):
    """A step of the plant. Without `rows`, it is a gap that no transition may span."""

    rows: Transition | None
    began: np.ndarray
    episodes: list[Episode]


class FedLoop(OffPolicyLoop):
    """The plant's thread calls `decide` and fills the `inbox`. All else is the learner's thread's.

    Steps are stored first, and the updates that are due follow as time allows.
    """

    _runner: FedRunner

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.inbox: collections.deque[Fed] = collections.deque()
        self._rehearse()

    @property
    def has_work(self) -> bool:
        """Whether there are steps to store, or updates to make."""
        return bool(self.inbox) or self._updates_due(ahead=0) > 0

    @property
    def is_behind(self) -> bool:
        """Whether more is waiting than one `advance` does."""
        return len(self.inbox) > _STEPS_AT_ONCE // 2 or self._updates_due(0) > _UPDATES_AT_ONCE

    def compile(self) -> None:
        super().compile()
        signature = [tf.TensorSpec(np.shape(x), x.dtype) for x in self._acting_inputs()]
        plain = compile_step(self._decide, signature, self._updater.saved, "inline")
        traced = trace(self._decide).get_concrete_function(*signature)
        actor = Actor(plain, traced, Counter(1, xla=False), detached=True)
        actor(*self._acting_inputs())
        self._plant_actor = actor

    def decide(self, clock: int, observation: np.ndarray, memory: np.ndarray) -> tuple[Choice, Any]:
        """Acts with the weights of the last `publish`. Returns the choice, and the next memory."""
        action, memory, *extras = self._plant_actor(np.int64(clock), observation, memory)
        if clock < self._config.num_random_actions:
            [action] = self._act_randomly(np.int64(clock), observation)
        return self._choice(action, extras, observation), memory

    def publish(self) -> None:
        """Gives the plant's thread the weights as they are now."""
        self._apply_supervisor()
        self._plant_actor.refresh(self.step)

    def advance(self, until: int, by_episode: bool = False) -> None:
        self._runner.episodes = []
        for _ in range(min(len(self.inbox), until - self.step, _STEPS_AT_ONCE)):
            self._take(self.inbox[0])
            self.inbox.popleft()
            if by_episode and self.episodes:
                break
        self._actor.sync()
        if (due := self._updates_due(ahead=0)) > 0:
            self._count_updates(self._updater.repeat(min(due, _UPDATES_AT_ONCE)))
        self.publish()

    def _take(self, step: Fed) -> None:
        if step.rows is None:  # The last transition is still held, so it can be marked.
            self._pending = self._pending.replace(ended=np.ones(1, bool))
            self._pending_disturbed.fill(True)
            self._runner.episodes = step.episodes
            return
        if self._has_pending:
            self._actor(*self._inputs())
        self._pending_disturbed.fill(self.step < self._config.num_random_actions)
        self._runner.count(step.began, step.episodes)
        self._hold(self._as_stored(step.rows))

    def _open_replay(self, keeps_masks: bool) -> None:
        super()._open_replay(keeps_masks=True)  # or a first mask would have it compile again

    def _rehearse(self) -> None:
        """Stores blank steps and updates once, so that all is compiled, and then undoes that."""
        values, draws = read_all(self._learner.variables), self.experience.draws()
        self._pending_starts = np.ones(1, bool)
        for _ in range((self._learner.replay.sampler.steps or 1) + 1):
            self._actor(*self._inputs())
        self._actor.sync()
        self._updater.repeat(1)
        self._updater.trace_all()
        self.experience.clear(draws)
        assign_all(self._learner.variables, values)
        self._updater.read_count()
