"""How likely the log was to do what a policy does, and the estimate that weighs episodes by it."""

from typing import NamedTuple

import numpy as np

from tfrl.eval.features import Features
from tfrl.eval.fitted_q import FittedValues
from tfrl.eval.logged_steps import LoggedSteps

_FEWEST_FOLLOWED = 20  # effective episodes that are still going, or fitted values take over
_FITTED_ROWS = 20_000
_BLOCK_ROWS = 4_096
_NEWTON_STEPS = 8
_NEGLIGIBLE = 1e-4


class Sampled(NamedTuple):
    """The result of importance sampling.

    Attributes:
        steps: For how many it followed episodes, before fitted values stood in for the rest.
        whole: Whether that was to the end of every episode.
        effective_size: Of the episodes at that point.
    """

    replicates: np.ndarray
    steps: int
    whole: bool
    effective_size: float


def effective_size(weights: np.ndarray) -> float:
    """The number of equal weights that would give a mean the same variance."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0


def chance_of_agreeing(steps: LoggedSteps, features: Features) -> np.ndarray:
    """The log's probability of the policy's discrete action in each row, by logistic regression."""
    rows = _spread_rows(steps)
    inputs = features(steps.state[rows], steps.chosen[rows])
    agrees, weights = steps.action[rows] == steps.chosen[rows], np.zeros(inputs.shape[1])
    ridge = np.r_[0.01, np.ones(len(weights) - 1)]
    for _ in range(_NEWTON_STEPS):
        chance = _sigmoid(inputs @ weights)
        curvature = (inputs.T * (chance * (1 - chance))) @ inputs + np.diag(ridge)
        weights += np.linalg.solve(curvature, inputs.T @ (agrees - chance) - ridge * weights)
    return _sigmoid(_predict(steps, features, weights))


def far_from_logged(steps: LoggedSteps, features: Features) -> np.ndarray:
    """Where a continuous action is further from the log's usual one than 99% of logged actions."""
    rows = _spread_rows(steps)
    inputs = features(steps.state[rows], 0 * steps.chosen[rows])
    gram = inputs.T @ inputs + np.eye(inputs.shape[1])
    weights = np.linalg.solve(gram, inputs.T @ steps.action[rows])
    usual = _predict(steps, features, weights, 0 * steps.chosen)
    scatter = np.maximum((steps.action - usual).std(axis=0), 1e-3)
    logged, chosen = (np.square((a - usual) / scatter).sum(1) for a in (steps.action, steps.chosen))
    return chosen > max(np.quantile(logged, 0.99), 1)


def weighted_importance_sampling(
    steps: LoggedSteps, ratios: np.ndarray, fitted: FittedValues, discount: float
) -> Sampled | None:
    """The per-decision form (Precup et al. 2000). None if not even first steps agree enough."""
    members, weights = steps.members.astype(float), np.ones(len(steps.firsts))
    total, onward, last = np.zeros(len(members)), np.zeros(len(members)), None
    for time in range(int(steps.lengths.max())):
        going = np.flatnonzero(steps.lengths > time)
        rows = steps.firsts[going] + time
        weights[going] *= ratios[rows]  # an episode that has ended keeps its weight
        if effective_size(weights[going]) < _FEWEST_FOLLOWED or discount**time < _NEGLIGIBLE:
            break
        weights /= weights.mean()
        going, rows = going[weights[going] > 0], rows[weights[going] > 0]
        shares = members[:, going] * weights[going] / (members @ weights)[:, None]
        later = discount * shares * fitted.after(rows)
        total += discount**time * (shares @ steps.reward[rows] + later @ steps.ended[rows])
        onward = discount**time * (later @ ~steps.ended[rows])
        last = Sampled(
            total + onward, time + 1, bool(steps.ended[rows].all()), effective_size(weights)
        )
        if last.whole:
            break
    return last


def _spread_rows(steps: LoggedSteps) -> np.ndarray:
    count = len(steps.state)
    return np.random.default_rng(0).choice(count, min(count, _FITTED_ROWS), replace=False)


def _predict(
    steps: LoggedSteps, features: Features, weights: np.ndarray, chosen: np.ndarray | None = None
) -> np.ndarray:
    chosen = steps.chosen if chosen is None else chosen
    blocks = (slice(start, start + _BLOCK_ROWS) for start in range(0, len(chosen), _BLOCK_ROWS))
    return np.concatenate([features(steps.state[each], chosen[each]) @ weights for each in blocks])


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)
