"""The loop of agents that learn from replay while they step an environment."""

import contextlib
import dataclasses
import fractions
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.config import option
from tfrl.errors import UsageError
from tfrl.runs.variables import assign_all, named_variables, read_all
from tfrl.training.averages import Averages
from tfrl.training.collector import Collector
from tfrl.training.compiling import CompiledStep
from tfrl.training.experience import LiveExperience, LoggedExperience, ReplayConfig
from tfrl.training.learner import Learner
from tfrl.types import Decision, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(ReplayConfig):
    """Replay"""

    num_random_actions: int = option(10_000, "Steps of uniform actions at first.", at_least=0)
    start_training_timesteps: int = option(1_000, "Steps before the first update.", at_least=0)
    num_updates_per_env_step: float = option(
        1.0, "Updates for each transition; 0.25 is one for every four.", above=0
    )
    dataset_share: float = option(0.5, "Part of each batch that comes from dataset.", above=0)

    def logged_batch_size(self) -> int:
        """The rows of each batch that come from a data set, where there is one."""
        size = round(self.dataset_share * self.sample_batch_size)
        if not 0 < size < self.sample_batch_size:
            raise UsageError("dataset_share must leave rows of each kind in sample_batch_size.")
        return size


class OffPolicyLoop:
    """Each step makes one compiled call: store the last transition, act, draw a batch, update."""

    def __init__(
        self,
        learner: Learner,
        collector: Collector,
        config: OffPolicyConfig,
        logged: LoggedExperience | None,
        eager: bool,
    ) -> None:
        self._learner = learner
        self._collector = collector
        self._config = config
        self._ratio = fractions.Fraction(str(config.num_updates_per_env_step))
        self._updates = 0
        self._averages = Averages()
        self._logged = logged

        width = collector.num_envs
        row_spec = learner.transition_spec()
        live_rows = config.sample_batch_size - (config.logged_batch_size() if logged else 0)
        self._experience = LiveExperience(learner, row_spec, width, config, live_rows)
        self.variables = named_variables(learner)
        # The last step's transitions wait here for the next call. Before step 1 they are unused.
        self._pending = tf.nest.map_structure(
            lambda spec: np.zeros([width, *spec.shape], spec.dtype.as_numpy_dtype), row_spec
        )
        self._extra_names = sorted(row_spec.extras)

        signature = [tf.TensorSpec(np.shape(array), array.dtype) for array in self._inputs()]
        saved = [*self.variables.values(), *self._experience.variables]
        saved += logged.variables if logged else []
        self._act = CompiledStep(self._store_and_act, signature, saved, eager)
        self._act_and_update = CompiledStep(self._store_act_and_update, signature, saved, eager)
        if self._ratio * width > 1:
            self._update_again = CompiledStep(lambda: [self._update()], [], saved, eager)

    @property
    def step(self) -> int:
        """Environment steps so far."""
        return self._collector.steps

    def advance(self, until: int) -> None:
        """One step of each environment, and the updates that are due."""
        if due := self._updates_due():
            action, state, *extras, metrics = self._act_and_update(*self._inputs())
            self._count_update(metrics)
            for _ in range(due - 1):
                self._count_update(*self._update_again())
        else:
            action, state, *extras = self._act(*self._inputs())
        decision = Decision(action, state, dict(zip(self._extra_names, extras, strict=True)))
        self._pending, episodes = self._collector.step(decision)
        for episode in episodes:
            self._averages.add({"returns": episode.total_reward, "episode length": episode.length})
            self._averages.add({f"info/{key}": value for key, value in episode.info.items()})

    def drain_metrics(self) -> dict[str, float]:
        """The mean of each figure since the last call."""
        return self._averages.drain()

    @contextlib.contextmanager
    def lending_envs(self) -> Iterator[None]:
        """Lets the caller play the training environments, then returns them to their episode."""
        state = self._collector.state()
        yield
        self._restore_collector(state)

    def documents(self) -> Iterator[Any]:
        """The whole state, for a checkpoint."""
        yield {
            "variables": read_all(self.variables),
            "collector": self._collector.state(),
            "pending": self._pending._asdict(),
            "updates": self._updates,
            "averages": self._averages.totals,
            "dataset_draws": self._logged.draws() if self._logged else None,
        }
        yield from self._experience.documents()

    def restore(self, documents: Iterator[Any]) -> None:
        """The inverse of `documents`."""
        state = next(documents)
        assign_all(self.variables, state["variables"])
        self._pending = Transition(**state["pending"])
        self._updates = state["updates"]
        self._averages.totals = state["averages"]
        self._experience.restore(documents)
        if self._logged:
            self._logged.restore_draws(state["dataset_draws"])
        self._restore_collector(state["collector"])

    def _restore_collector(self, state: dict[str, Any]) -> None:
        abandoned = self._collector.restore(state)
        self._pending = self._pending._replace(ended=self._pending.ended | abandoned)

    def _updates_due(self) -> int:
        start = max(self._config.start_training_timesteps, 1)  # at step 0 the buffer is empty
        if self.step < start:
            return 0
        steps = self.step + self._collector.num_envs - start
        return steps * self._ratio.numerator // self._ratio.denominator - self._updates

    def _count_update(self, metrics: np.ndarray) -> None:
        self._averages.add(self._learner.name_metrics(metrics))
        self._updates += 1

    def _inputs(self) -> list[Any]:
        collector = self._collector
        current = [collector.observation, collector.policy_state, collector.starting]
        return [np.int64(self.step), *current, *tf.nest.flatten(self._pending)]

    def _store_and_act(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        self._store(*inputs)
        return self._decide(*inputs[:3])

    def _store_act_and_update(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        stored = self._store(*inputs)
        return [*self._decide(*inputs[:3]), self._update(after=stored)]

    def _store(
        self,
        step: tf.Tensor,
        observation: tf.Tensor,
        state: tf.Tensor,
        starting: tf.Tensor,
        *pending: tf.Tensor,
    ) -> list[tf.Tensor]:
        count = tf.minimum(step, 1)
        rows = tf.nest.pack_sequence_as(self._pending, [field[None][:count] for field in pending])
        self._learner.observe(rows)
        return self._experience.add(rows, observation, starting)

    def _decide(self, step: tf.Tensor, observation: tf.Tensor, state: tf.Tensor) -> list[tf.Tensor]:
        action, state, extras = self._learner.explore(observation, state, step)
        random_action = self._learner.random_actions(self._collector.num_envs, step)
        action = tf.where(step < self._config.num_random_actions, random_action, action)
        return [action, state, *(extras[name] for name in self._extra_names)]

    def _update(self, after: Sequence[tf.Tensor] = ()) -> tf.Tensor:
        batch = self._experience.draw(after)
        if self._logged:
            batch = tf.nest.map_structure(lambda *f: tf.concat(f, 0), batch, self._logged.draw())
        return self._learner.update(batch)
