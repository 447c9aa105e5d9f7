"""Means of metrics between two log lines, in constant memory."""

from collections.abc import Mapping


class Averages:
    """Sums and counts by name. `totals` is plain data, for checkpoints."""

    def __init__(self) -> None:
        self.totals: dict[str, list[float]] = {}

    def add(self, metrics: Mapping[str, float]) -> None:
        """Counts one value of each metric."""
        for name, value in metrics.items():
            total = self.totals.setdefault(name, [0.0, 0])
            total[0] += value
            total[1] += 1

    def drain(self) -> dict[str, float]:
        """The means since the last call."""
        means = {name: total / count for name, (total, count) in self.totals.items()}
        self.totals = {}
        return means
