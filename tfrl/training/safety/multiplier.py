"""The Lagrange multiplier of a cost limit, by proportional-integral control (arXiv:2007.03964)."""

import dataclasses
import math

_LARGEST_MARGIN = 0.3  # of the limit
_WORST_ERROR = 3.0
_PROPORTIONAL, _SMOOTHING = 0.3, 0.3
_LOWEST, _HIGHEST = -4.0, 8.0


@dataclasses.dataclass
class Multiplier:
    """Controls the multiplier's logarithm by the cost's relative excess, so neither has a unit.

    At a logarithm of 0, a standard deviation of a step's cost weighs as much as one of its reward.

    Attributes:
        jitter: The mean distance between the costs of one episode and the next.
        moments: The mean and the sum of squared deviations of the rewards, and then of the costs.
    """

    limit: float
    integral: float = 0.0
    error: float = 0.0
    last_cost: float = 0.0
    jitter: float = 0.0
    steps: int = 0
    moments: list[float] = dataclasses.field(default_factory=lambda: [0.0] * 4)

    def count(self, reward: float, cost: float) -> None:
        """Adds a step to the statistics."""
        self.steps += 1
        for place, value in (0, reward), (2, cost):
            distance = value - self.moments[place]
            self.moments[place] += distance / self.steps
            self.moments[place + 1] += distance * (value - self.moments[place])

    def update(self, cost: float, gain: float) -> None:
        """Takes in the summed cost of one of the learner's episodes."""
        if not self.moments[3]:  # There has been no cost to learn from.
            return
        # It aims 0.3 standard deviations below the limit, as a policy has to pass a test.
        self.jitter += _SMOOTHING / 3 * (abs(cost - self.last_cost) - self.jitter)
        self.last_cost = cost
        excess = cost - self.limit + min(self.jitter / 4, _LARGEST_MARGIN * abs(self.limit))
        error = excess / abs(self.limit) if self.limit else _WORST_ERROR * (cost > 0) - 0.1
        error = min(max(error, -1.0), _WORST_ERROR)
        self.error += _SMOOTHING * (error - self.error)
        # Once costs outweigh rewards, more weight hardly helps, and would take long to unwind.
        gain *= (1 + max(self.integral, 0)) ** (-2 if error > 0 else 1)
        self.integral = min(max(self.integral + gain * error, _LOWEST), _HIGHEST)

    def value(self) -> float:
        """What a unit of cost takes off the reward."""
        mean, rewards, _, costs = self.moments
        rewards = rewards or self.steps * (mean**2 or 1.0)
        ratio = math.sqrt(rewards / costs) if costs else 0.0
        return ratio * math.exp(self.integral + _PROPORTIONAL * self.error)
