"""The loop of agents that learn from replay while they step an environment."""

import fractions
import logging
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.config.sections import CollectionConfig, OffPolicyConfig
from tfrl.envs.resumable_collector import ResumableCollector
from tfrl.replay.experience import LiveExperience, LoggedExperience
from tfrl.replay.hindsight import Hindsight
from tfrl.runtime.devices import HOST
from tfrl.runtime.executor import Engine, compile_step
from tfrl.runtime.numpy_graph import Counter, translate
from tfrl.training.learner import Learner
from tfrl.training.loops.collecting import Choice, CollectingLoop
from tfrl.training.loops.in_numpy import ActingInNumPy
from tfrl.training.loops.updater import Updater
from tfrl.types import Transition
from tfrl.wrappers.adapter import Adapter

_FEWEST_IN_NUMPY = 6  # steps from one update to the next, or copying the weights would not pay


class OffPolicyLoop(CollectingLoop):
    """A step makes one compiled call: store the last transition, act, draw a batch, update.

    Where updates are far apart, the steps between them run in NumPy.
    """

    def __init__(
        self,
        learner: Learner,
        collector: ResumableCollector,
        adapter: Adapter,
        collection: CollectionConfig,
        config: OffPolicyConfig,
        logged: LoggedExperience | None,
        hindsight: Hindsight | None,
        eager: bool,
    ) -> None:
        super().__init__(learner, collector, collection)
        self._config, self._logged, self._eager = config, logged, eager
        self._hindsight = hindsight
        self._ratio = fractions.Fraction(str(config.num_updates_per_env_step))
        self._updates = 0  # since `first_update`

        width, steps = collector.num_envs, learner.replay.sampler.steps or 1
        # A batch can be drawn only once the buffer holds the steps that a draw spans.
        self._warm_up = max(config.start_training_timesteps, (steps - 1) * width + 1)
        self.first_update = self._warm_up
        # The last step's transitions wait here for the next call. Before step 1 there are none.
        self._pending = self._row_spec.map(
            lambda spec: np.zeros([width, *spec.shape], spec.dtype.as_numpy_dtype)
        )
        self._has_pending = False
        self._pending_starts = collector.starting
        self._pending_disturbed = np.zeros(width, bool)
        self._adapter = adapter
        self._open_replay(keeps_masks=adapter.masks_in_info or adapter.layout.mask is not None)

    def advance(self, until: int, by_episode: bool = False) -> None:
        """Steps of each environment, and the updates that are due."""
        try:
            for _ in self._turns(until, by_episode):
                self._decision = self._decision or self._choose()
                rows = self._collector.step(*self._decision)
                if rows is not None:
                    self._pending, self._pending_starts = rows, self._collector.began
                self._has_pending = rows is not None
                self._note_step(rows)
                if self.experience.would_lose_masks(self._pending):
                    self._catch_up()
                    self._move_replay(keeps_masks=True)
        finally:
            self._catch_up()

    def compile(self) -> None:
        inline: Engine = "eager" if self._eager else "inline"
        threads: Engine = "eager" if self._eager else "threads"
        sources = [self.experience, *([self._logged] if self._logged else [])]
        self._updater = updater = Updater(self._learner, sources, threads)
        signature = [tf.TensorSpec(np.shape(array), array.dtype) for array in self._inputs()]
        self._act_first = compile_step(self._decide, signature[:3], [], "eager")
        # Worth compiling only where some steps give no rows.
        self._act_alone = cache(
            lambda: compile_step(self._decide, signature[:3], updater.saved, inline)
        )
        self._act_randomly = compile_step(
            lambda step, observation: [self._learner.random_actions(observation, step)],
            signature[:2],
            [],
            inline,
        )
        self._in_numpy = self._translate(signature)
        self._act = self._in_numpy or compile_step(
            self._store_and_act, signature, updater.saved, inline
        )
        self._act_and_update = {
            due: compile_step(
                partial(self._store_act_and_update, due), signature, updater.saved, threads
            )
            for due in updater.kinds
        }

    def recover(self) -> None:
        super().recover()
        self._updater.read_count()

    def _choose(self) -> Choice:
        if not self._has_pending:
            self._catch_up()
            act = self._act_alone() if self._collector.clock > self.step else self._act_first
            action, self._last_state, *extras = act(*self._inputs()[:3])
        elif self._updates_due():
            self._catch_up()
            step = self._act_and_update[self._updater.due]
            action, self._last_state, *extras, metrics = step(*self._inputs())
            self._count_updates([metrics])
            while due := self._updates_due():
                self._count_updates(self._updater.repeat(due))
        else:
            action, self._last_state, *extras = self._act(*self._inputs())
        self._has_pending = False
        at_random = self.step < self._config.num_random_actions
        self._pending_disturbed.fill(at_random)
        if at_random:
            [action] = self._act_randomly(self._collector.clock, self._collector.observation)
        return action, dict(zip(self._extra_names, extras, strict=True))

    def _catch_up(self) -> None:
        if self._in_numpy:
            self._in_numpy.hand_back()

    def _translate(self, signature: list[tf.TensorSpec]) -> ActingInNumPy | None:
        """Where updates are far apart, and NumPy can run the agent."""
        width = self._collector.num_envs
        apart = max(self._config.update_interval, float(1 / self._ratio)) / width
        if self._eager or self._learner.spec.images or apart < _FEWEST_IN_NUMPY:
            return None
        traced = tf.function(self._observe_and_act).get_concrete_function(*signature)
        graph = translate(traced, Counter(width, xla=False), writes=True)
        if not graph or width > graph.most_rows:
            return None
        return ActingInNumPy(graph, self._add, signature[4:], self._updater.saved)

    def _updates_due(self) -> int:
        if self.step < self.first_update:
            return 0
        steps = self.step + self._collector.num_envs - self.first_update
        steps -= steps % self._config.update_interval
        return steps * self._ratio.numerator // self._ratio.denominator - self._updates

    def _count_updates(self, results: Any) -> None:
        for metrics in results:
            self._updates += 1
            self._averages.add(self._updater.count(metrics))

    def _inputs(self) -> list[Any]:
        current = [np.int64(self._collector.clock), self._collector.observation, self._memory()]
        return [*current, self._pending_disturbed, self._pending_starts, *self._pending.arrays()]

    def _observe_and_act(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        self._observe(inputs[0], inputs[3], *inputs[5:])
        return self._decide(*inputs[:3])

    def _store_and_act(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        self._store(inputs[0], *inputs[3:])
        return self._decide(*inputs[:3])

    def _store_act_and_update(self, due: bool | None, *inputs: tf.Tensor) -> list[tf.Tensor]:
        stored = self._store(inputs[0], *inputs[3:])
        decision = self._decide(*inputs[:3])
        return [*decision, self._learner.update_from(self._updater.sources, stored, due)]

    def _store(
        self, clock: tf.Tensor, disturbed: tf.Tensor, starts: tf.Tensor, *pending: tf.Tensor
    ) -> list[tf.Tensor]:
        self._observe(clock, disturbed, *pending)
        with tf.device(HOST):  # or each field would travel to the networks' device and back
            return self._add(*(field[None] for field in (starts, *pending)))

    def _add(self, starts: tf.Tensor, *fields: tf.Tensor) -> list[tf.Tensor]:
        return self.experience.add(tf.nest.pack_sequence_as(self._pending, fields), starts)

    def _observe(self, clock: tf.Tensor, disturbed: tf.Tensor, *pending: tf.Tensor) -> None:
        rows = tf.nest.pack_sequence_as(self._pending, pending)
        shown = rows.replace(extras={**rows.extras, "disturbed": disturbed})
        if self._hindsight:
            shown = self._hindsight.as_batches_will_be(shown, clock // self._collector.num_envs)
        self._learner.show(shown)
        self._learner.observe_observations(shown.replace(extras={})[None])
        self._learner.observe_rewards(rows[None])

    def _open_replay(self, keeps_masks: bool) -> None:
        """Makes an empty buffer, and the compiled steps around it."""
        order, config = self._learner.replay_spec(), self._config
        rows = config.sample_batch_size - (self._logged.batch_size if self._logged else 0)
        stack = self._adapter.num_stack_frames
        self.experience = LiveExperience(order, stack, config, rows, keeps_masks, self._hindsight)
        self.compile()

    def _move_replay(self, keeps_masks: bool, cut: Any = False) -> None:
        parts = self.experience.state(transitions=True, cut=cut)
        self._open_replay(keeps_masks)
        self.experience.restore(parts, transitions=True)

    def _experience_state(self) -> Iterator[Any]:
        yield {
            "pending": vars(self._pending),
            "has_pending": self._has_pending,
            "has_masks": self.experience.keeps_masks,
            "pending_starts": self._pending_starts,
            "pending_disturbed": self._pending_disturbed,
            "step": self.step,
            "first_update": self.first_update,
            "updates": self._updates,
            "dataset_draws": self._logged.draws() if self._logged else None,
            "has_replay": self._config.checkpoint_replay,
        }
        yield from self.experience.state(self._config.checkpoint_replay)

    def _restore_experience(self, parts: Iterator[Any]) -> None:
        state = next(parts)
        if state.get("has_masks", True) and not self.experience.keeps_masks:
            self._open_replay(keeps_masks=True)
        self._has_pending = state.get("has_pending", state["step"] > 0)
        self._pending = Transition(**state["pending"])
        self._pending_starts = state["pending_starts"]
        self._pending_disturbed[:] = state["pending_disturbed"]
        if self._logged:
            self._logged.restore_draws(state["dataset_draws"])
        self.experience.restore(parts, state["has_replay"])
        if state["has_replay"]:
            self.first_update, self._updates = state["first_update"], state["updates"]
        else:
            self.first_update = state["step"] + self._warm_up
            logging.getLogger(__name__).warning(
                "The checkpoint has no replay buffer, as checkpoint_replay was off. A new one fills"
                f" until step {self.first_update:,}, so this run will differ from an unbroken one."
            )
        self._updater.read_count()

    def _end_episodes(self, which: np.ndarray) -> None:
        if which.any() and not self._has_pending:  # their last transitions are stored already
            self._move_replay(self.experience.keeps_masks, cut=which)
        self._pending = self._pending.replace(ended=self._pending.ended | which)
        self._pending_disturbed |= which
