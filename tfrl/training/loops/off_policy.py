"""The loop of agents that learn from replay while they step an environment."""

import logging
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.config.sections import CollectionConfig, OffPolicyConfig
from tfrl.envs.resume import ResumableRunner
from tfrl.envs.stepper import Choice
from tfrl.replay.experience import LiveExperience, LoggedExperience
from tfrl.replay.hindsight import Hindsight
from tfrl.runtime.actor import Actor, BlockStore
from tfrl.runtime.devices import HOST
from tfrl.runtime.executor import Engine, compile_step, trace
from tfrl.runtime.numpy_graph import Counter
from tfrl.training.learner import Learner
from tfrl.training.loops.online import OnlineLoop
from tfrl.training.loops.updater import Updater
from tfrl.training.safety.supervisor import Supervisor
from tfrl.types import Transition
from tfrl.wrappers.pipeline import Pipeline

_FEWEST_IN_NUMPY = 6  # steps from one update to the next, or copying the weights would not pay


class OffPolicyLoop(OnlineLoop):
    """A step makes one compiled call: store the last transition, act, draw a batch, update."""

    def __init__(
        self,
        learner: Learner,
        runner: ResumableRunner,
        pipeline: Pipeline,
        collection: CollectionConfig,
        config: OffPolicyConfig,
        logged: LoggedExperience | None,
        hindsight: Hindsight | None,
        eager: bool,
        supervisor: Supervisor | None = None,
    ) -> None:
        self.supervisor = supervisor
        self._config, self._logged, self._eager = config, logged, eager
        self._hindsight, self._pipeline = hindsight, pipeline
        super().__init__(learner, runner, collection)

    def _meet_agent(self) -> None:
        super()._meet_agent()
        self._updates = 0  # since `first_update`
        width, steps = self._runner.num_envs, self._learner.replay.sampler.steps or 1
        # A batch can be drawn only once the buffer holds the steps that a draw spans.
        self._warm_up = max(self._config.start_training_timesteps, (steps - 1) * width + 1)
        self.first_update = self._warm_up
        # The last step's transitions wait here for the next call. Before step 1 there are none.
        self._pending = self._row_spec.map(
            lambda spec: np.zeros([width, *spec.shape], spec.dtype.as_numpy_dtype)
        )
        self._has_pending = False
        self._pending_starts = self._runner.starting
        self._pending_disturbed = np.zeros(width, bool)
        self._open_replay(keeps_masks=self._pipeline.has_masks)
        self._apply_supervisor()

    def compile(self) -> None:
        sources = [self.experience, *([self._logged] if self._logged else [])]
        self._updater = Updater(self._learner, sources, "eager" if self._eager else "threads")
        signature = [tf.TensorSpec(np.shape(array), array.dtype) for array in self._inputs()]
        inline: Engine = "eager" if self._eager else "inline"
        self._act_randomly = compile_step(self._random_actions, signature[:2], [], inline)
        apart = max(self._config.update_interval, 1 / self._config.num_updates_per_env_step)
        self._compile_steps(signature, apart / self._runner.num_envs)

    def _compile_steps(self, signature: list[tf.TensorSpec], steps_apart: float) -> None:
        """`signature` is that of `_inputs`, and updates come so many steps apart."""
        inline: Engine = "eager" if self._eager else "inline"
        threads: Engine = "eager" if self._eager else "threads"
        updater, saved, width = self._updater, self._updater.saved, self._runner.num_envs
        traced = None
        if steps_apart >= _FEWEST_IN_NUMPY and not (self._eager or self._learner.spec.images):
            traced = trace(self._observe_and_act).get_concrete_function(*signature)
        self._actor = Actor(
            compile_step(self._store_and_act, signature, saved, inline),
            traced,
            Counter(width, xla=False),
            BlockStore(self._add, signature[4:], saved),
        )
        self._act_and_update = {
            due: compile_step(partial(self._store_act_and_update, due), signature, saved, threads)
            for due in updater.kinds
        }
        # With nothing to store. That is worth compiling only where some steps give no rows.
        self._act_alone = cache(
            lambda often: compile_step(
                self._decide, signature[:3], saved, inline if often else "eager"
            )
        )

    @property
    def updates_a_step(self) -> float:
        """The mean number of updates for each step so far."""
        return self._updates / max(self.step, 1)

    def recover(self) -> None:
        super().recover()
        self._updater.read_count()

    def drain_metrics(self) -> dict[str, float]:
        return super().drain_metrics() | (self.supervisor.metrics() if self.supervisor else {})

    def experience_so_far(self) -> Transition | None:
        """Returns all transitions [T, num_envs, ...] of the run, unless replay has lost some."""
        self._actor.sync()
        blocks = [*self.experience.blocks(), *[self._pending[None]] * self._has_pending]
        rows = Transition.join(blocks) if blocks else None
        return rows if rows and rows.ended.size == self.step else None

    def restart(self, rows: Transition | None, new_episodes: bool) -> None:
        """Stores the rows for the learner's new agent, which sees them one step after another."""
        if new_episodes:
            self._runner.begin_anew()
            if self.supervisor:
                self.supervisor.trial.drop(self._runner.starting)
        self._meet_agent()
        if not rows:
            return
        rows.ended[-1] |= new_episodes
        starts = np.r_[np.ones_like(rows.ended[:1]), rows.ended[:-1]]
        for time in range(len(rows)):
            if self._has_pending:
                self._actor(*self._inputs())
            self._has_pending, self._pending, self._pending_starts = True, rows[time], starts[time]
        self._actor.sync()

    def catch_up(self) -> None:
        """Makes the updates that are due by now."""
        while (due := self._updates_due(ahead=0)) > 0:
            self._count_updates(self._updater.repeat(due))

    def _choose(self) -> Choice:
        inputs = self._inputs()
        action, self._last_state, *extras = self._act_and_learn(inputs)
        self._has_pending = False
        at_random = self.step < self._config.num_random_actions
        self._pending_disturbed.fill(at_random)
        if at_random:
            [action] = self._act_randomly(*inputs[:2])
        return self._choice(action, extras, inputs[1])

    def _act_and_learn(self, inputs: list[Any]) -> Sequence[np.ndarray]:
        """Stores any pending step, makes the updates that are due, and returns the decision."""
        if not self._has_pending:
            self._actor.sync()
            return self._act_alone(often=self._runner.clock > self.step)(*inputs[:3])
        if not self._updates_due():
            return self._actor(*inputs)
        self._actor.sync()
        *decision, metrics = self._act_and_update[self._updater.due](*inputs)
        self._count_updates([metrics])
        while due := self._updates_due():
            self._count_updates(self._updater.repeat(due))
        return decision

    def _choice(self, action: Any, extras: list[Any], observation: np.ndarray) -> Choice:
        choice = action, dict(zip(self._extra_names, extras, strict=True))
        spec = self._learner.spec
        return self.supervisor.overrule(choice, observation, spec) if self.supervisor else choice

    def _take_in(self, rows: Transition | None) -> None:
        if self.supervisor and self.supervisor.record(self._runner, self.updates_a_step):
            self._apply_supervisor()
        self._hold(rows)

    def _apply_supervisor(self) -> None:
        if self.supervisor:
            self._actor.sync()
            self.supervisor.apply(self._learner.agent)

    def _hold(self, rows: Transition | None) -> None:
        self._has_pending = rows is not None
        if rows is not None:
            self._pending, self._pending_starts = rows, self._runner.began
            self._pending_disturbed |= self._runner.cut
            if self.experience.would_lose_masks(rows):
                self._move_replay(keeps_masks=True)

    def _updates_due(self, ahead: int = 1) -> int:
        if self.step < self.first_update:
            return 0
        steps = self.step + ahead * self._runner.num_envs - self.first_update
        return self._config.updates_after(steps) - self._updates

    def _count_updates(self, results: Any) -> None:
        for metrics in results:
            self._updates += 1
            self._averages.add(self._updater.count(metrics))

    def _inputs(self) -> list[Any]:
        pending = [self._pending_disturbed, self._pending_starts, *self._pending.arrays()]
        return self._acting_inputs() + pending

    def _random_actions(self, step: tf.Tensor, observation: tf.Tensor) -> list[tf.Tensor]:
        return [self._learner.random_actions(observation, step)]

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
            shown = self._hindsight.as_batches_will_be(shown, clock // self._runner.num_envs)
        self._learner.show(shown)
        self._learner.update_observation_statistics(shown.observation[None])
        self._learner.update_reward_statistics(rows[None])

    def _open_replay(self, keeps_masks: bool) -> None:
        """Makes an empty buffer, and the compiled steps around it."""
        spec, config = self._learner.replay_spec(), self._config
        rows = config.sample_batch_size - (self._logged.batch_size if self._logged else 0)
        stack = self._pipeline.config.num_stack_frames
        self.experience = LiveExperience(spec, stack, config, rows, keeps_masks, self._hindsight)
        self.compile()

    def _move_replay(self, keeps_masks: bool, cut: Any = False) -> None:
        self._actor.sync()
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
            "supervisor": self.supervisor and self.supervisor.state(),
            "has_replay": self._config.checkpoint_replay,
            "actor": self._actor.state(),
        }
        yield from self.experience.state(self._config.checkpoint_replay)

    def _restore_experience(self, parts: Iterator[Any]) -> None:
        state = next(parts)
        if state["has_masks"] and not self.experience.keeps_masks:
            self._open_replay(keeps_masks=True)
        self._has_pending = state["has_pending"]
        self._pending = Transition(**state["pending"])
        self._pending_starts = state["pending_starts"]
        self._pending_disturbed[:] = state["pending_disturbed"]
        if self.supervisor:
            self.supervisor.restore(state["supervisor"])
        if self._logged:
            self._logged.restore_draws(state["dataset_draws"])
        self.experience.restore(parts, state["has_replay"])
        self._actor.restore(state["actor"])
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
        if self.supervisor:
            self.supervisor.trial.drop(which)
