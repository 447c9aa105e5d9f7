"""How likely the log was to do what a policy does, and the estimate that weighs episodes by it."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import special

from tfrl.eval.offline.fitted_q import Features, FittedValues
from tfrl.eval.offline.logged_steps import LoggedSteps, index_blocks

RARE, FEW_ACTIONS = 0.02, 5  # among more actions, each may be rarer
_MIN_FOLLOWED = 20  # effective episodes that are still going, or fitted values take over
_FITTED_ROWS = 20_000
_NEWTON_STEPS = 8
_NEGLIGIBLE = 1e-4
_MAX_FITTED = 0.5  # of the return; with more, the estimate would only repeat the fitted one


class ImportanceEstimate(NamedTuple):
    """The result of importance sampling.

    Attributes:
        replicates: The estimated return on each replicate of the units.
        steps: For how many steps it followed episodes, before fitted values stood in for the rest.
        whole: Whether it followed every episode to its end.
        effective_size: The effective sample size of the episodes at the last step followed.
    """

    replicates: np.ndarray
    steps: int
    whole: bool
    effective_size: float


def effective_size(weights: np.ndarray) -> float:
    """Returns the number of equal weights that would give a mean the same variance."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0


def behavior_probability(steps: LoggedSteps, features: Features) -> np.ndarray:
    """Estimates by logistic regression how likely the log was to take the policy's action."""
    count = len(steps.state)

    def inputs(rows: np.ndarray) -> np.ndarray:
        return np.hstack([features.now(rows), steps.peers[rows]])

    rows = np.random.default_rng(0).choice(count, min(count, _FITTED_ROWS), replace=False)
    fitted, agrees = inputs(rows), steps.action[rows] == steps.chosen[rows]
    weights = np.zeros(fitted.shape[1])
    ridge = np.r_[0.01, np.ones(len(weights) - 1)]
    for _ in range(_NEWTON_STEPS):
        p = special.expit(fitted @ weights)
        curvature = (fitted.T * (p * (1 - p))) @ fitted + np.diag(ridge)
        weights += np.linalg.solve(curvature, fitted.T @ (agrees - p) - ridge * weights)
    logits = [inputs(rows) @ weights for rows in index_blocks(np.arange(count))]
    return special.expit(np.concatenate(logits))


def unexplained_actions(steps: LoggedSteps, seed: int) -> np.ndarray:
    """Returns the logged vectors of actions, less what their states predict."""
    of_states = Features(dataclasses.replace(steps, chosen=0 * steps.chosen), seed)
    return steps.action - of_states.regress(steps.action, steps.peers)[0]


def far_from_logged(steps: LoggedSteps, seed: int) -> np.ndarray:
    """Marks the policy's rare choices, and entries more unusual than 99% of the logged ones."""
    surprises, codes = unexplained_actions(steps, seed), steps.code_size
    departures = steps.chosen - steps.action + surprises
    scatter = np.maximum(surprises[:, codes:].std(axis=0), 1e-3)
    logged, chosen = (np.square(x[:, codes:] / scatter).sum(1) for x in (surprises, departures))
    is_rare = (departures[:, :codes] > 1 - RARE).any(axis=1)
    return is_rare | (chosen > max(np.quantile(logged, 0.99), 1))


def weighted_importance_sampling(
    steps: LoggedSteps, ratios: np.ndarray, fitted: FittedValues, discount: float
) -> ImportanceEstimate | None:
    """Estimates per decision (Precup et al. 2000), unless that rests mostly on fitted values."""
    members = steps.members.astype(float)
    weights = np.ones(len(steps.starts))
    total = np.zeros(len(members))
    last = None
    at_cuts, fitted_share = 0.0, 1.0  # the weight that has been handed to fitted values
    for time in range(int(steps.lengths.max())):
        going = np.flatnonzero(steps.lengths > time)
        rows = steps.starts[going] + time
        weights[going] *= ratios[rows]  # an episode that has ended keeps its weight
        if effective_size(weights[going]) < _MIN_FOLLOWED or discount**time < _NEGLIGIBLE:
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
        whole = bool(steps.ended[rows].all())
        last = ImportanceEstimate(total + onward, time + 1, whole, effective_size(weights))
        if whole:
            break
    return last if fitted_share <= _MAX_FITTED else None
