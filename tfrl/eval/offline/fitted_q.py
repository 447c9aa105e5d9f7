"""Fitted Q evaluation (Le et al. 2019, arXiv:1903.08738): a policy's value from logged data.

With values that are linear in fixed features, the limit of its regressions is the solution of one
linear system (LSTD; Bradtke and Barto 1996). So it takes no gradient steps, and is quick enough to
be solved again for each replicate of the jackknife.
"""

from collections.abc import Callable

import numpy as np

from tfrl.eval.offline.features import Features
from tfrl.eval.offline.logged_steps import LoggedSteps, row_blocks

_RIDGES = 4.0 ** np.arange(12)  # in rows


class FittedValues:
    """The state values of a policy, fitted on each replicate of the units.

    The steps' controls take part in each row's equation but not in its value, which is therefore
    that of an average period and unit.

    Attributes:
        initial: The replicates of the mean value of the episodes' first states.
    """

    def __init__(
        self,
        steps: LoggedSteps,
        features: Features,
        discount: float,
        weights: np.ndarray,
        departures: bool = False,
    ) -> None:
        """Values are those of the actions in the rows that have `weights`.

        With `departures`, continuous actions are corrected for their distance from the policy's.
        """
        self._steps, self._features, self._departures = steps, features, departures
        weights = weights / weights[weights > 0].mean()
        gram, systems, rewards = self._sums(discount, weights)
        penalised = np.diag(np.r_[1e-9, np.ones(len(gram) - 1)])
        ridge = _stable_ridge(gram, gram - systems[0], penalised, discount) * penalised
        solutions = [np.linalg.solve(a + ridge, b) for a, b in zip(systems, rewards, strict=True)]
        self._solutions, self._system, self._weights = (
            np.array(solutions),
            systems[0] + ridge,
            weights,
        )
        self.initial = steps.mean(self._values(features.now, steps.firsts))

    def visits(self) -> np.ndarray:
        """The weights under which the logged rewards add up to the value, for rows that have one.

        They estimate how often the policy comes by each row. A negative one is an extrapolation.
        """
        steps, first = self._steps, np.zeros(len(self._system))
        for rows in row_blocks(steps.firsts):
            features = self._features.now(rows)
            first[: features.shape[1]] += features.sum(axis=0) / len(steps.firsts)
        dual = np.linalg.solve(self._system.T, first)
        blocks = row_blocks(np.flatnonzero(self._weights))
        return np.concatenate([self._weights[rows] * (self._now(rows) @ dual) for rows in blocks])

    def after(self, rows: np.ndarray) -> np.ndarray:
        """The value of what follows each row, shape [replicates, rows]; 0 where the task ended."""
        values = np.zeros((len(self._solutions), len(rows)))
        going = ~self._steps.terminated[rows]
        values[:, going] = self._values(self._features.next, rows[going])
        return values

    def controlled(self) -> np.ndarray:
        """The part of each row's reward that the fit puts down to its period, unit or label."""
        controls, solution = self._steps.controls, self._solutions[0]
        return controls @ solution[len(solution) - controls.shape[1] :]

    def _values(self, of: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        values = np.empty((len(self._solutions), len(rows)))
        for block in row_blocks(np.arange(len(rows))):
            features = of(rows[block])
            values[:, block] = self._solutions[:, : features.shape[1]] @ features.T
        return values

    def _sums(self, discount: float, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        """Of f f' over all rows, and for each replicate of f (f - discount f_next)' and of f r."""
        steps, size = self._steps, self._now(np.arange(1)).shape[1]
        gram = np.zeros((size, size))
        systems = np.zeros((len(steps.members), size, size))
        rewards = np.zeros((len(steps.members), size))
        group_of = steps.members.argmin(axis=0).repeat(steps.lengths)  # 0 with one unit
        for group in np.unique(group_of):
            for rows in row_blocks(np.flatnonzero((group_of == group) & (weights > 0))):
                now = self._now(rows)
                following = self._features.next(rows)
                following[steps.terminated[rows]] = 0
                weighted = now.T * weights[rows]
                gram += (square := weighted @ now)
                systems[group] += square
                systems[group, :, : following.shape[1]] -= discount * weighted @ following
                rewards[group] += weighted @ steps.reward[rows]
        for sums in systems, rewards:
            sums[0] = sums.sum(axis=0)
            sums[1:] = sums[0] - sums[1:]
        return gram, systems, rewards

    def _now(self, rows: np.ndarray) -> np.ndarray:
        departures = [self._features.departures(rows)] if self._departures else []
        return np.hstack([self._features.now(rows), *departures, self._steps.controls[rows]])


def _stable_ridge(
    gram: np.ndarray, onward: np.ndarray, penalised: np.ndarray, discount: float
) -> float:
    """The least with which the regressions converge. Off the log's policy, they need not."""
    for ridge in _RIDGES:
        backup = np.linalg.solve(gram + ridge * penalised, onward)
        if abs(np.linalg.eigvals(backup)).max() < (1 + discount) / 2:
            break
    return ridge


def value_bounds(steps: LoggedSteps, discount: float) -> tuple[float, float]:
    """What no policy can leave, if the log has shown the lowest and the highest reward."""
    horizon = 1 / (1 - discount) if discount < 1 else int(steps.lengths.max())
    going, last = steps.reward[~steps.terminated], steps.reward[steps.terminated]
    bounds = []
    for extreme in np.min, np.max:
        endless = [horizon * extreme(going)] if going.size else []
        ending = [extreme(last)] if last.size else []
        late = [endless[0] + ending[0]] if discount == 1 and endless and ending else []
        bounds.append(float(extreme(endless + ending + late)))
    return bounds[0], bounds[1]
