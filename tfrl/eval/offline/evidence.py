"""All that a log says of one policy: its estimators side by side, and their support."""

import dataclasses
import functools
import math

import numpy as np

from tfrl.eval.offline import importance
from tfrl.eval.offline.assumptions import Findings, check_assumptions
from tfrl.eval.offline.estimate import DOUBLY_ROBUST, FITTED_Q, IMPORTANCE, SIMULATOR
from tfrl.eval.offline.fitted_q import Features, FittedValues, value_bounds
from tfrl.eval.offline.intervals import interval
from tfrl.eval.offline.logged_steps import LoggedSteps
from tfrl.eval.offline.simulated_gain import Simulated
from tfrl.eval.statistics import Interval

_LEAST_ESTIMATED = 0.005
# Resampling cannot show the error of an extrapolation. So each extrapolated step widens an
# interval by this many standard deviations of the reward, which suffices in benchmarks/.
_ALLOWANCE = 0.25
_LATE = 0.25  # the share of the log that stands for the present


@dataclasses.dataclass
class Evidence:
    """Estimates of discounted returns from the log's first states, and their support.

    Attributes:
        horizon: The discounted number of steps that a return spans.
        logged: The log's return. Fitted values stand in for what follows an episode that was cut.
        misfit: By how much fitted Q evaluation of the logged actions misses the log's return.
        values: The policy's return by each estimator. The first is the one to go by.
        gains: The policy's return less the log's, by each estimator.
        unsupported: The share of rows in which the log hardly ever did what the policy does.
        extrapolated: The share of the rows' weight in the estimate that is negative.
        allowance: By how much the intervals are wider for extrapolation.
        effective_steps: The effective sample size of the rows in which the log did as the policy.
        ratio: The mean of logged importance ratios, which should be 1.
        findings: What the tests of the estimators' assumptions found.
        plain: The evidence without covariates, if the findings called for some.
        lately: Whether the gain has changed with time, and so comes from the last rows alone.
        simulated: What a learned simulator says. It is among the estimators only if it counts.
        no_simulator: Completes "No learned simulator is used, as", where actions could have one.
    """

    episodes: int
    units: int
    horizon: float
    logged: Interval
    misfit: Interval
    values: dict[str, Interval] = dataclasses.field(default_factory=dict)
    gains: dict[str, Interval] = dataclasses.field(default_factory=dict)
    unsupported: float = 0.0
    extrapolated: float = 0.0
    allowance: float = 0.0
    effective_steps: float | None = None
    ratio: Interval | None = None
    sampled: importance.ImportanceEstimate | None = None
    findings: Findings = dataclasses.field(default_factory=Findings)
    plain: "Evidence | None" = None
    lately: bool = False
    simulated: Simulated | None = None
    no_simulator: str | None = None

    @property
    def gain(self) -> Interval:
        """The gain by the estimator that decides the verdict."""
        return next(iter(self.gains.values()))

    @property
    def value(self) -> Interval:
        """The policy's return by the estimator that decides the verdict."""
        return next(iter(self.values.values()))


def weigh_evidence(
    steps: LoggedSteps, propensities: np.ndarray | None, discount: float, seed: int
) -> Evidence:
    """Estimates a policy's return, again with covariates where the log breaks an assumption.

    Where discrete actions have no logged `propensities`, those are estimated.
    """
    estimate = functools.partial(_estimate, propensities, discount, seed)
    everywhere = np.ones(len(steps.reward))
    plain, fitted = estimate(steps, everywhere)
    if fitted is None:
        return plain
    findings, adjusted, clock = check_assumptions(
        steps, fitted, plain.gain, discount, propensities is not None, seed
    )
    # A policy always takes the history beyond the log, which has an allowance of its own.
    allowance = plain.allowance + findings.allowance if findings.memory else None
    found = plain if adjusted is steps else estimate(adjusted, everywhere, allowance)[0]
    if clock is not None and (used := _last_rows(steps, clock)) is not None:
        controls = adjusted.controls - used @ adjusted.controls / used.sum()
        late = estimate(dataclasses.replace(adjusted, controls=controls), used, allowance)[0]
        widths = (each.gain.high - each.gain.low for each in (late, found))
        if abs(late.gain.value - found.gain.value) > math.hypot(*widths) / 2:
            found = dataclasses.replace(late, misfit=found.misfit, lately=True)
    return dataclasses.replace(found, findings=findings, plain=None if found is plain else plain)


def with_simulator(evidence: Evidence, simulated: Simulated) -> Evidence:
    """Puts a learned simulator first among the estimators, unless something speaks against it."""
    found = evidence.findings
    if not simulated.fault and evidence.lately:
        simulated = dataclasses.replace(simulated, fault="the gain has changed with time")
    if not simulated.fault and set(found.within) - {"periods"}:
        simulated = dataclasses.replace(simulated, fault="units differ in practice and outcomes")
    evidence = dataclasses.replace(evidence, simulated=simulated)
    if simulated.fault:
        return evidence
    gain, logged = simulated.gain, evidence.logged
    value = logged.value + gain.value
    reach = math.hypot(gain.high - gain.low, logged.high - logged.low) / 2
    return dataclasses.replace(
        evidence,
        gains={SIMULATOR: gain} | evidence.gains,
        values={SIMULATOR: Interval(value, value - reach, value + reach)} | evidence.values,
        unsupported=simulated.unsupported,
    )


def _last_rows(steps: LoggedSteps, clock: np.ndarray) -> np.ndarray | None:
    """Returns a weight of 1 for the log's latest rows, unless they only show how episodes end."""
    last = clock >= np.quantile(clock, 1 - _LATE)
    only_ends = not last[steps.starts].any() and steps.terminated[steps.ended].mean() > 0.5
    return None if only_ends else 1.0 * last


def _estimate(
    propensities: np.ndarray | None,
    discount: float,
    seed: int,
    steps: LoggedSteps,
    used: np.ndarray,
    allowance: float | None = None,
) -> tuple[Evidence, FittedValues | None]:
    """Returns the evidence from the rows that are `used`, and the policy's fitted values."""
    features = Features(steps, seed)
    low, high = value_bounds(steps, discount)
    behavior = FittedValues(steps, features, discount, used)

    def returns(rewards: np.ndarray) -> np.ndarray:
        return np.add.reduceat(discount**steps.timestep * rewards, steps.starts)

    lasts = np.flatnonzero(steps.ended)
    beyond = behavior.after(lasts).clip(low, high) * ~steps.terminated[lasts]
    logged = steps.mean(returns(steps.reward) + discount**steps.lengths * beyond)
    misfit = behavior.initial + steps.mean(returns(behavior.controlled())) - logged
    found = Evidence(
        episodes=len(steps.starts),
        units=int(steps.unit.max()) + 1,
        horizon=steps.horizon(discount),
        logged=interval(logged, low, high),
        misfit=interval(misfit, -np.inf, np.inf),
    )

    def add(name: str, gain: np.ndarray, bias: float) -> None:
        value = found.logged.value
        found.values[name] = interval(logged + gain, low, high, bias)
        found.gains[name] = interval(gain, low - value, high - value, bias)

    def add_fitted(name: str, weights: np.ndarray) -> FittedValues:
        """Adds the gain between two fits in the same features, whose shared error cancels."""
        fitted = FittedValues(
            steps, features, discount, weights, with_advantage=not steps.num_actions
        )
        visits = fitted.visits()
        extrapolated = -float(visits[visits < 0].sum())
        found.extrapolated = max(found.extrapolated, extrapolated / float(abs(visits).sum()))
        bias = _ALLOWANCE * extrapolated * steps.reward.std() if allowance is None else allowance
        found.allowance = max(found.allowance, bias)
        add(name, fitted.initial - behavior.initial, bias)
        return fitted

    if not steps.num_actions:
        found.unsupported = float(np.average(importance.far_from_logged(steps, seed), weights=used))
        return found, add_fitted(FITTED_Q, used)

    agrees = steps.action == steps.chosen
    probability = importance.behavior_probability(steps, features)
    rare = min(1, importance.FEW_ACTIONS / steps.num_actions)
    found.unsupported = float(np.average(probability < importance.RARE * rare, weights=used))
    if propensities is None:
        ratios = agrees / np.maximum(probability, _LEAST_ESTIMATED * rare)
    else:
        ratios = agrees / propensities
        sums = np.add.reduceat(ratios, steps.starts)
        found.ratio = interval(steps.mean(sums) / steps.mean(steps.lengths), 0, np.inf)
    found.effective_steps = importance.effective_size(used * ratios)
    if not (used * agrees).any():  # so the log says nothing at all
        add(FITTED_Q, 0 * logged, bias=np.inf)
        return found, None
    # Weighing the regression by the ratios makes it right if either they or the values are.
    robust = add_fitted(DOUBLY_ROBUST, used * ratios)
    # Logged propensities settle one-step decisions, even where the observations hide a confounder.
    if propensities is None or not steps.terminated.all():
        add_fitted(FITTED_Q, used * agrees)
    if steps.controls.size or not used.all():  # importance sampling can take out no drift
        return found, robust
    if sampled := importance.weighted_importance_sampling(steps, ratios, robust, discount):
        add(IMPORTANCE, sampled.replicates - logged, allowance or 0)
        found.sampled = sampled
    return found, robust
