"""The loop of agents that learn from a data set alone."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfrl.config import option
from tfrl.runs.variables import assign_all, named_variables, read_all
from tfrl.training.averages import Averages
from tfrl.training.compiling import CompiledStep
from tfrl.training.experience import LoggedExperience, ReplayConfig
from tfrl.training.learner import MOST_UPDATES_A_CALL, Learner


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineConfig(ReplayConfig):
    """Replay"""

    replay_capacity: int | None = option(  # type: ignore[assignment]
        None, "Train on only the last so many transitions; none means all.", at_least=1
    )


class OfflineLoop:
    """Each step draws a batch and updates. One compiled call makes several steps."""

    def __init__(self, learner: Learner, experience: LoggedExperience, eager: bool) -> None:
        self.step = 0
        self.variables = named_variables(learner)
        self._learner = learner
        self._experience = experience
        self._averages = Averages()
        saved = [*self.variables.values(), *experience.variables]
        self._update = CompiledStep(
            lambda count: [learner.update_repeatedly(experience.draw, count)],
            [tf.TensorSpec([], tf.int32)],
            saved,
            eager,
        )

    def advance(self, until: int) -> None:
        """Some of the updates up to step `until`."""
        count = min(until - self.step, MOST_UPDATES_A_CALL)
        [metrics] = self._update(count)
        for row in metrics[:count]:
            self.step += 1
            self._averages.add(self._learner.name_metrics(row))

    def drain_metrics(self) -> dict[str, float]:
        """The mean of each figure since the last call."""
        return self._averages.drain()

    def documents(self) -> Iterator[Any]:
        """The whole state but the data, for a checkpoint."""
        yield {
            "variables": read_all(self.variables),
            "step": self.step,
            "averages": self._averages.totals,
            "draws": self._experience.draws(),
        }

    def restore(self, documents: Iterator[Any]) -> None:
        """The inverse of `documents`."""
        state = next(documents)
        assign_all(self.variables, state["variables"])
        self.step, self._averages.totals = state["step"], state["averages"]
        self._experience.restore_draws(state["draws"])
