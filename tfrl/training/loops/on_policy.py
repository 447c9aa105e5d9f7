"""The loop of agents that learn from each rollout once."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tfrl.config.sections import CollectionConfig, OnPolicyConfig
from tfrl.envs.resumable_collector import ResumableCollector
from tfrl.errors import UsageError
from tfrl.replay.ring import row_bytes
from tfrl.runtime.executor import Engine, compile_step
from tfrl.runtime.memory import check_memory
from tfrl.runtime.numpy_graph import Counter, NumPyGraph, translate
from tfrl.training.learner import Learner
from tfrl.training.loops.collecting import Choice, CollectingLoop
from tfrl.training.teacher import TEACHER_ACTION
from tfrl.types import Transition, check_needs

_NEXT_VALUE, _NEXT_STATE = "next_value", "next_state"
_COPIES = 8  # of a rollout, on its way to the agent and as float32


class Labeller(Protocol):
    """Adds extras to each whole rollout."""

    def specs(self, row: Transition) -> Mapping[str, tf.TensorSpec]:
        """Those of one row's extras."""

    def label(self, rollout: Transition, step: int) -> Mapping[str, np.ndarray]:
        """The extras of a rollout that ends at `step`."""

    def end_episodes(self, which: np.ndarray) -> None:
        """Tells it of episodes that were cut after the last rollout."""

    def state(self) -> Mapping[str, np.ndarray]:
        """What it remembers of the open episodes."""

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """The inverse of `state`."""


class OnPolicyLoop(CollectingLoop):
    """Acts in NumPy or with one compiled call a step, and learns from a rollout with one call."""

    def __init__(
        self,
        learner: Learner,
        collector: ResumableCollector,
        collection: CollectionConfig,
        config: OnPolicyConfig,
        labeller: Labeller | None,
        eager: bool,
    ) -> None:
        super().__init__(learner, collector, collection)
        self._length, width = config.rollout_length, collector.num_envs
        self.first_update = self._length * width
        self._labeller, self._xla, self._eager = labeller, config.xla, eager
        self._pieces: list[Transition] = []  # of the rollout so far
        self._collected = 0  # their steps

        row = self._row_spec
        labels = labeller.specs(row) if labeller else {}
        extras = {**row.extras, **labels}
        check_needs(learner.agent.needs, [_NEXT_VALUE, TEACHER_ACTION])
        if _NEXT_VALUE in learner.agent.needs:
            if "value" not in extras:
                raise UsageError(f"An agent that needs {_NEXT_VALUE} must store the extra 'value'.")
            extras[_NEXT_VALUE] = extras["value"]
        row = row.replace(extras=extras)
        needed = _COPIES * self.first_update * row_bytes(row)
        check_memory(needed, "A rollout", "Lower rollout_length.")
        self._spec = row.map(lambda s: tf.TensorSpec([self._length, width, *s.shape], s.dtype))
        self.compile()

    def advance(self, until: int, by_episode: bool = False) -> None:
        """Collects a piece of the rollout, and learns once that is whole."""
        until = min(until, self.step + (self._length - self._collected) * self._collector.num_envs)
        rows: list[Transition] = []
        if self._in_numpy:  # which an update, a resume or the user may have changed
            self._in_numpy.read_weights()
        try:
            for _ in self._turns(until, by_episode):
                self._decision = self._decision or self._choose()
                step = self._collector.step(*self._decision)
                rows += [] if step is None else [step]
                self._note_step(step)
        finally:
            self._pieces += [Transition.stack(rows)] if rows else []
            self._collected += len(rows)
        if self._collected == self._length:
            rollout = self._complete(Transition.join(self._pieces))
            self._pieces, self._collected = [], 0
            self._collector.drop_backlog()
            [metrics] = self._update(*rollout.arrays())
            self._averages.add(self._learner.name_metrics(metrics))

    def compile(self) -> None:
        learner, saved = self._learner, self._learner.variables.values()
        acting: Engine = "xla" if self._xla else "threads" if learner.spec.images else "inline"
        # XLA cannot span an exchange between workers.
        learning: Engine = "xla" if self._xla and learner.agent.replicas.count == 1 else "threads"
        if self._eager:
            acting = learning = "eager"
        inputs = np.int64(0), self._collector.observation, self._last_state
        signature = [tf.TensorSpec(array.shape, array.dtype) for array in inputs]
        self._act = compile_step(self._decide, signature, saved, acting)
        self._in_numpy: NumPyGraph | None = None
        width = self._collector.num_envs
        if not self._eager:
            traced = tf.function(self._decide).get_concrete_function(*signature)
            in_numpy = translate(traced, Counter(width, self._xla))
            if in_numpy and width <= in_numpy.most_rows:
                self._act = self._in_numpy = in_numpy
        self._update = compile_step(self._learn, tf.nest.flatten(self._spec), saved, learning)

    def _choose(self) -> Choice:
        inputs = self._collector.clock, self._collector.observation, self._memory()
        action, self._last_state, *extras = self._act(*inputs)
        names = [*self._extra_names, _NEXT_STATE]
        return action, dict(zip(names, [*extras, self._last_state], strict=True))

    def _complete(self, rollout: Transition) -> Transition:
        """Adds what the agent needs. Most next values are simply the following step's."""
        extras = dict(rollout.extras)
        next_state = extras.pop(_NEXT_STATE)
        if self._labeller:
            extras |= self._labeller.label(rollout, self.step)
        if _NEXT_VALUE in self._spec.extras:
            cut = rollout.ended & ~rollout.terminated
            cut[-1] = True
            next_value = np.roll(extras["value"], -1, axis=0)
            while (left := cut.any(axis=0)).any():  # one call serves a cut of each environment
                first = cut.argmax(axis=0), np.arange(len(left))
                inputs = self._collector.clock, rollout.next_observation[first], next_state[first]
                value = self._act(*inputs)[2 + self._extra_names.index("value")]
                next_value[first[0][left], left], cut[first] = value[left], False
            extras[_NEXT_VALUE] = next_value
        return rollout.replace(extras=extras)

    def _learn(self, *fields: tf.Tensor) -> list[tf.Tensor]:
        rollout = tf.nest.pack_sequence_as(self._spec, fields)
        self._learner.observe_rewards(rollout)
        metrics, _ = self._learner.update(rollout)
        # Only now, so that the agent learned from the observations as it saw them when it acted.
        self._learner.observe_observations(rollout)
        return [metrics]

    def _experience_state(self) -> Iterator[Any]:
        if self._pieces:
            yield vars(Transition.join(self._pieces))
        if self._labeller and (memory := self._labeller.state()):
            yield {"labeller": memory}

    def _restore_experience(self, parts: Iterator[Any]) -> None:
        self._pieces = []
        for fields in parts:
            if self._labeller and "labeller" in fields:
                self._labeller.restore(fields["labeller"])
            else:
                self._pieces.append(Transition(**fields))
        self._collected = sum(map(len, self._pieces))

    def _end_episodes(self, which: np.ndarray) -> None:
        if self._pieces:
            self._pieces[-1].ended[-1] |= which
        elif self._labeller:
            self._labeller.end_episodes(which)
