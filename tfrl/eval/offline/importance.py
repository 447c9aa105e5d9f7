"""How likely the log was to do what a policy does, and the estimate that weighs episodes by it."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import special

from tfrl.eval.offline.features import Features
from tfrl.eval.offline.fitted_q import FittedValues
from tfrl.eval.offline.logged_steps import LoggedSteps, row_blocks

_FEWEST_FOLLOWED = 20  # effective episodes that are still going, or fitted values take over
_FITTED_ROWS = 20_000
_NEWTON_STEPS = 8
_NEGLIGIBLE = 1e-4
_MOST_FITTED = 0.5  # of the return; with more, the estimate would only repeat the fitted one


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
    count = len(steps.state)

    def inputs(rows: np.ndarray) -> np.ndarray:
        return np.hstack([features.now(rows), steps.peers[rows]])

    rows = np.random.default_rng(0).choice(count, min(count, _FITTED_ROWS), replace=False)
    fitted, agrees = inputs(rows), steps.action[rows] == steps.chosen[rows]
    weights = np.zeros(fitted.shape[1])
    ridge = np.r_[0.01, np.ones(len(weights) - 1)]
    for _ in range(_NEWTON_STEPS):
        chance = special.expit(fitted @ weights)
        curvature = (fitted.T * (chance * (1 - chance))) @ fitted + np.diag(ridge)
        weights += np.linalg.solve(curvature, fitted.T @ (agrees - chance) - ridge * weights)
    logits = [inputs(rows) @ weights for rows in row_blocks(np.arange(count))]
    return special.expit(np.concatenate(logits))


def far_from_logged(steps: LoggedSteps, seed: int) -> np.ndarray:
    """Where a continuous action is further from the log's usual one than 99% of logged actions."""
    of_states = Features(dataclasses.replace(steps, chosen=0 * steps.chosen), seed)
    usual = of_states.regress(steps.action, steps.peers)[0]
    scatter = np.maximum((steps.action - usual).std(axis=0), 1e-3)
    logged, chosen = (np.square((a - usual) / scatter).sum(1) for a in (steps.action, steps.chosen))
    return chosen > max(np.quantile(logged, 0.99), 1)


def weighted_importance_sampling(
    steps: LoggedSteps, ratios: np.ndarray, fitted: FittedValues, discount: float
) -> Sampled | None:
    """The per-decision form (Precup et al. 2000). None if it would rest mostly on fitted values."""
    members, weights = steps.members.astype(float), np.ones(len(steps.firsts))
    total, onward, last = np.zeros(len(members)), np.zeros(len(members)), None
    at_cuts, fitted_share = 0.0, 1.0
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
        handed_on = discount ** (time + 1) * shares[0] * ~steps.terminated[rows]
        fitted_share = at_cuts + handed_on.sum()
        at_cuts += handed_on @ steps.ended[rows]
        last = Sampled(
            total + onward, time + 1, bool(steps.ended[rows].all()), effective_size(weights)
        )
        if last.whole:
            break
    return last if fitted_share <= _MOST_FITTED else None
