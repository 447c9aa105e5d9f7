"""Means of metrics between two log lines, in constant memory."""

from collections.abc import Mapping

from tfrl.envs.batch import TOTAL_COST, Episode
from tfrl.types import COST


class Averages:
    """Sums and counts by name, and for a flag a third entry. `totals` is plain, for checkpoints."""

    def __init__(self) -> None:
        self.totals: dict[str, list[float]] = {}

    def add(self, metrics: Mapping[str, float]) -> None:
        """Counts one value of each metric."""
        for name, value in metrics.items():
            total = self.totals.setdefault(name, [0.0, 0])
            total[0] += value
            total[1] += 1

    def add_episode(self, episode: Episode) -> None:
        """Counts an episode's figures. A flag in its `info` is false in the episodes without it."""
        self.add({"returns": episode.total_reward, "episode length": episode.length})
        for key, value in episode.info.items():
            self.add({COST if key == TOTAL_COST else f"info/{key}": value})
            if isinstance(value, bool):
                self.totals[f"info/{key}"][2:] = [True]

    def drain(self) -> dict[str, float]:
        """Returns the means since the last call."""
        episodes = self.totals.get("returns", [0, 0])[1]
        counts = {name: episodes if x[2:] else x[1] for name, x in self.totals.items()}
        means = {name: self.totals[name][0] / count for name, count in counts.items() if count}
        self.totals = {name: [0.0, 0, True] for name, x in self.totals.items() if x[2:]}
        return means
