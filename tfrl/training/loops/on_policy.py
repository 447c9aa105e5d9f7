"""The loop of agents that learn from each rollout once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.config.sections import CollectionConfig, OnPolicyConfig
from tfrl.envs.resume import ResumableRunner
from tfrl.envs.stepper import Choice
from tfrl.errors import UsageError
from tfrl.replay.ring import row_bytes
from tfrl.runs.migrations import without_former_extras
from tfrl.runtime.actor import Actor
from tfrl.runtime.executor import Engine, compile_step, trace
from tfrl.runtime.memory import check_memory
from tfrl.runtime.numpy_graph import Counter
from tfrl.training.learner import Learner
from tfrl.training.loops.online import OnlineLoop
from tfrl.training.teacher import TEACHER_ACTION, Teacher
from tfrl.types import Transition, check_needs

_NEXT_VALUE = "next_value"
_COPIES = 8  # of a rollout, on its way to the agent and as float32


class OnPolicyLoop(OnlineLoop):
    """Gathers a rollout, and learns from it with one compiled call."""

    def __init__(
        self,
        learner: Learner,
        runner: ResumableRunner,
        collection: CollectionConfig,
        config: OnPolicyConfig,
        teacher: Teacher | None,
        eager: bool,
    ) -> None:
        super().__init__(learner, runner, collection)
        self._length, width = config.rollout_length, runner.num_envs
        self.first_update = self._length * width
        self._teacher, self._xla, self._eager = teacher, config.xla, eager
        self._rollout: list[Transition] = []  # the steps so far

        row = self._row_spec
        labels = teacher.specs(row) if teacher else {}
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

    def compile(self) -> None:
        learner, saved = self._learner, self._learner.variables.values()
        acting: Engine = "xla" if self._xla else "threads" if learner.spec.images else "inline"
        # XLA cannot span an exchange between workers.
        learning: Engine = "xla" if self._xla and learner.agent.replicas.count == 1 else "threads"
        if self._eager:
            acting = learning = "eager"
        signature = [tf.TensorSpec(np.shape(x), x.dtype) for x in self._acting_inputs()]
        traced = None if self._eager else trace(self._decide).get_concrete_function(*signature)
        counter = Counter(self._runner.num_envs, self._xla)
        self._actor = Actor(compile_step(self._decide, signature, saved, acting), traced, counter)
        self._update = compile_step(self._learn, tf.nest.flatten(self._spec), saved, learning)

    def restore(self, parts: Iterator[Any]) -> None:
        super().restore(without_former_extras(part, self._row_spec.extras) for part in parts)

    def _choose(self) -> Choice:
        self._learn_if_due()  # from a whole rollout that is left where the teacher has raised
        action, self._last_state, *extras = self._actor(*self._acting_inputs())
        return action, dict(
            zip(self._extra_names, extras, strict=True), next_state=self._last_state
        )

    def _take_in(self, rows: Transition | None) -> None:
        if rows is not None:
            self._rollout.append(rows)
        self._learn_if_due()

    def _learn_if_due(self) -> None:
        if len(self._rollout) == self._length:
            rollout, self._rollout = self._complete(Transition.stack(self._rollout)), []
            self._runner.backlog.clear()  # whose rows would be off-policy after this update
            self._actor.sync()
            [metrics] = self._update(*rollout.arrays())
            self._averages.add(self._learner.name_metrics(metrics))

    def _complete(self, rollout: Transition) -> Transition:
        """Adds what the agent needs. Most next values are simply the following step's."""
        extras = dict(rollout.extras)
        next_state = extras.pop("next_state")
        if self._teacher:
            extras |= self._teacher.label(rollout, self.step)
        if _NEXT_VALUE in self._spec.extras:
            cut = rollout.ended & ~rollout.terminated
            cut[-1] = True
            next_value = np.roll(extras["value"], -1, axis=0)
            while (left := cut.any(axis=0)).any():  # one call serves a cut of each environment
                first = cut.argmax(axis=0), np.arange(len(left))
                inputs = self._runner.clock, rollout.next_observation[first], next_state[first]
                value = self._actor(*inputs)[2 + self._extra_names.index("value")]
                next_value[first[0][left], left], cut[first] = value[left], False
            extras[_NEXT_VALUE] = next_value
        return rollout.replace(extras=extras)

    def _learn(self, *fields: tf.Tensor) -> list[tf.Tensor]:
        rollout = tf.nest.pack_sequence_as(self._spec, fields)
        self._learner.update_reward_statistics(rollout)
        metrics, _ = self._learner.update(rollout)
        # Only now, so that the agent learned from the observations as it saw them when it acted.
        self._learner.update_observation_statistics(rollout.observation)
        return [metrics]

    def _experience_state(self) -> Iterator[Any]:
        if self._rollout:
            yield vars(Transition.stack(self._rollout))
        if self._teacher and (memory := self._teacher.state()):
            yield {"labeller": memory}

    def _restore_experience(self, parts: Iterator[Any]) -> None:
        self._rollout = []
        for fields in parts:
            if self._teacher and "labeller" in fields:
                self._teacher.restore(fields["labeller"])
            else:
                steps = Transition(**fields)
                self._rollout += [steps[time] for time in range(len(steps))]

    def _end_episodes(self, which: np.ndarray) -> None:
        if self._rollout:
            self._rollout[-1] = self._rollout[-1].replace(ended=self._rollout[-1].ended | which)
        elif self._teacher:
            self._teacher.end_episodes(which)
