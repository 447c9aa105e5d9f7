"""All that a log says of one policy: its estimators side by side, and their support."""

import dataclasses

import numpy as np

from tfrl.eval import importance
from tfrl.eval.features import Features
from tfrl.eval.fitted_q import FittedValues, value_bounds
from tfrl.eval.intervals import Interval, interval
from tfrl.eval.logged_steps import LoggedSteps

FITTED_Q, DOUBLY_ROBUST = "fitted Q evaluation", "doubly robust"
IMPORTANCE = "weighted importance sampling"

_RARE, _FEW_OPTIONS = 0.02, 5  # among more options, each may be rarer
_LEAST_ESTIMATED = 0.005
# Resampling cannot show the error of an extrapolation. So each extrapolated step widens an
# interval by this many deviations of the reward: enough for the processes in benchmarks/.
_ALLOWANCE = 0.25


@dataclasses.dataclass
class Evidence:
    """Discounted returns from the log's first states.

    Attributes:
        logged: The log's own. Fitted values stand in for what follows an episode that was cut.
        misfit: By how much fitted Q evaluation of the log's own actions misses that.
        values: The policy's, by each estimator. The first is the one to go by.
        gains: Those less the log's own.
        unsupported: The share of rows in which the log hardly ever did what the policy does.
        extrapolated: The share of the rows' weight in the estimate that is negative.
        effective_steps: The effective sample size of the rows in which the log did as the policy.
        ratio: The mean of logged importance ratios, which should be 1.
    """

    episodes: int
    logged: Interval
    misfit: Interval
    values: dict[str, Interval] = dataclasses.field(default_factory=dict)
    gains: dict[str, Interval] = dataclasses.field(default_factory=dict)
    unsupported: float = 0.0
    extrapolated: float = 0.0
    effective_steps: float | None = None
    ratio: Interval | None = None
    sampled: importance.Sampled | None = None


def weigh_evidence(
    steps: LoggedSteps, propensities: np.ndarray | None, discount: float, seed: int
) -> Evidence:
    """Without `propensities` of discrete actions, they are estimated."""
    features, everywhere = Features(steps, seed), np.ones(len(steps.reward))
    low, high = value_bounds(steps, discount)
    own = FittedValues(steps, features, discount, everywhere)
    returns = np.add.reduceat(discount**steps.times * steps.reward, steps.firsts)
    lasts = np.flatnonzero(steps.ended)
    beyond = own.after(lasts).clip(low, high) * ~steps.terminated[lasts]
    logged = steps.mean(returns + discount**steps.lengths * beyond)
    misfit = interval(own.initial - logged, -np.inf, np.inf)
    found = Evidence(len(steps.firsts), interval(logged, low, high), misfit)

    def add(name: str, gain: np.ndarray, bias: float = 0.0) -> None:
        found.values[name] = interval(logged + gain, low, high, bias)
        found.gains[name] = interval(
            gain, low - found.logged.value, high - found.logged.value, bias
        )

    def add_fitted(name: str, weights: np.ndarray) -> FittedValues:
        """The gain is between two fits in the same features, whose shared error cancels."""
        fitted = FittedValues(steps, features, discount, weights, departures=not steps.options)
        visits = fitted.visits()
        extrapolated = -float(visits[visits < 0].sum())
        found.extrapolated = max(found.extrapolated, extrapolated / float(abs(visits).sum()))
        add(name, fitted.initial - own.initial, _ALLOWANCE * extrapolated * steps.reward.std())
        return fitted

    if not steps.options:
        add_fitted(FITTED_Q, everywhere)
        found.unsupported = float(importance.far_from_logged(steps, features).mean())
        return found

    agrees, chance = steps.action == steps.chosen, importance.chance_of_agreeing(steps, features)
    rare = min(1, _FEW_OPTIONS / steps.options)
    found.unsupported = float(np.mean(chance < _RARE * rare))
    if propensities is None:
        ratios = agrees / np.maximum(chance, _LEAST_ESTIMATED * rare)
    else:
        ratios = agrees / propensities
        sums = np.add.reduceat(ratios, steps.firsts)
        found.ratio = interval(steps.mean(sums) / steps.mean(steps.lengths), 0, np.inf)
    found.effective_steps = importance.effective_size(ratios)
    if not agrees.any():  # so the log says nothing at all
        add(FITTED_Q, 0 * logged, bias=np.inf)
        return found
    # Weighing the regression by the ratios makes it right if either they or the values are.
    robust = add_fitted(DOUBLY_ROBUST, ratios)
    add_fitted(FITTED_Q, agrees.astype(float))
    if sampled := importance.weighted_importance_sampling(steps, ratios, robust, discount):
        add(IMPORTANCE, sampled.replicates - logged)
        found.sampled = sampled
    return found
