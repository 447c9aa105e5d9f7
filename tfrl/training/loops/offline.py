"""The loop of agents that learn from a data set alone."""

from collections.abc import Iterator
from typing import Any

from tfrl.replay.experience import LoggedExperience
from tfrl.runtime.variables import assign_all, read_all
from tfrl.training.learner import Learner
from tfrl.training.loops.averages import Averages
from tfrl.training.loops.updater import Updater


class OfflineLoop:
    """Each step draws a batch and updates. One compiled call makes several. See `Loop`."""

    episodes = ()

    def __init__(self, learner: Learner, experience: LoggedExperience, eager: bool) -> None:
        self.step = 0
        self.experience = experience
        self._learner, self._eager = learner, eager
        self._averages = Averages()
        self.compile()

    def compile(self) -> None:
        engine: Any = "eager" if self._eager else "threads"
        self._updater = Updater(self._learner, [self.experience], engine)
        self._updater.trace()

    def advance(self, until: int, by_episode: bool = False) -> None:
        for metrics in self._updater.repeat(until - self.step):
            self.step += 1
            self._averages.add(self._updater.count(metrics))

    def failed_in_envs(self) -> bool:
        return False

    def recover(self) -> None:
        self._updater.read_count()

    def drain_metrics(self) -> dict[str, float]:
        return self._averages.drain()

    def state(self) -> Iterator[Any]:
        """Yields the whole state but for the data, which a resume reads again."""
        yield {
            "variables": read_all(self._learner.variables),
            "step": self.step,
            "averages": self._averages.totals,
            "draws": self.experience.draws(),
        }

    def restore(self, parts: Iterator[Any]) -> None:
        state = next(parts)
        assign_all(self._learner.variables, state["variables"])
        self.step, self._averages.totals = state["step"], state["averages"]
        self.experience.restore_draws(state["draws"])
        self._updater.read_count()
