"""Testing on the log what the estimators assume, and adding covariates where that fails.

They assume that a row's observation and action are all that its outcome depends on. An outcome is
the reward, and the value of the state that follows. Its residual is what the row leaves
unexplained, and an action's surprise is its difference from the practice in that state. If the
assumption holds, no residual can be predicted from the period, the unit or earlier surprises.
"""

import dataclasses

import numpy as np

from tfrl.eval.offline.fitted_q import Features, FittedValues
from tfrl.eval.offline.logged_steps import LoggedSteps
from tfrl.eval.offline.residuals import (
    Link,
    find_links,
    group_means,
    periods,
    share_of_variance,
    spread_p_value,
    trend_basis,
    window_sums,
)
from tfrl.eval.statistics import Interval

_MAX_DELAY = 256
_LEVEL = 0.02  # of each test; a false alarm costs only a wider interval
_LEVEL_IF_DECISIVE = 0.15  # for a delayed effect that would reverse the gain
# In a long log, even the features' small errors are significant. A residual or a link must also be
# able to move the gain by this share of it.
_MATERIAL = 0.1
_CONFOUNDER_LAGS, _MAX_CONFOUNDERS = 8, 32
_MAX_SIGNALS = 6
_QUARTERS, _STRETCHES = 4, 30
_UNSHRUNK = 10  # the factor on histories and controls, whose effects the ridge must leave whole


@dataclasses.dataclass
class Findings:
    """What the tests of the estimators' assumptions have found in a log.

    Attributes:
        searched: The longest delay that the log could show.
        memory: The number of earlier steps that the estimate takes in.
        drift: Whether outcomes drift with time.
        unit_share: The share of the rewards' unexplained variance that lies between units.
        within: The kinds of group within which rows are compared, such as "periods".
        carry_over: Whether actions bear on later episodes, which no estimator follows.
        allowance: By how much the gain may be off if the history's effect is not linear.
    """

    searched: int = 0
    memory: int = 0
    drift: bool = False
    unit_share: float = 0.0
    within: list[str] = dataclasses.field(default_factory=list)
    carry_over: bool = False
    allowance: float = 0.0


def check_assumptions(
    steps: LoggedSteps,
    values: FittedValues,
    gain: Interval,
    discount: float,
    has_propensities: bool,
    seed: int,
) -> tuple[Findings, LoggedSteps, np.ndarray | None]:
    """Tests the assumptions, given a policy's `values` and `gain` as fitted without covariates.

    Returns:
        The findings; the steps with the history and the controls that those call for; and a clock
        by which the practice or the effect of actions changes, if there is one.
    """
    audit = _Audit(steps, values, gain, discount, seed)
    findings = audit.findings
    audit.control_for_time()
    by_period = audit.steps
    audit.control_for_groups()
    audit.add_history()
    if findings.memory and audit.steps.controls is not by_period.controls:
        # A delayed effect sets units apart too, and then controls would only cost precision.
        controls, peers = by_period.controls, by_period.peers
        audit.fit(dataclasses.replace(audit.steps, controls=controls, peers=peers))
        audit.control_for_groups()
    findings.carry_over = not steps.is_stream and audit.carries_over()
    changing = next(iter(audit.changing or filter(audit.effect_changes, audit.clocks)), None)
    if has_propensities and not findings.memory:
        # Then weights already balance the groups, even if each kept one action throughout.
        findings.within = _periods_in(findings.within)
        return findings, by_period, changing
    return findings, audit.steps, changing


def _periods_in(kinds: list[str]) -> list[str]:
    return [kind for kind in kinds if kind == "periods"]


class _Audit:
    """The steps with the covariates added so far, and the residuals and surprises that remain."""

    def __init__(
        self, steps: LoggedSteps, values: FittedValues, gain: Interval, discount: float, seed: int
    ) -> None:
        self._discount = discount
        self._seed = seed
        self.findings = Findings()
        later = discount * values.after(np.arange(len(steps.reward)))[0]
        self._outcomes = np.c_[steps.reward, later] if np.ptp(later) else steps.reward[:, None]
        self._logged, self._chosen = _action_signals(steps)
        going_on = discount * (1 - steps.terminated.mean())
        self._horizon = 1 / (1 - going_on) if going_on < 1 else steps.lengths.max()
        self._gain = gain.value / self._horizon  # for each step
        self._least = _MATERIAL * max(abs(gain.value), (gain.high - gain.low) / 2) / self._horizon
        self.clocks = _clocks(steps)
        self.changing: list[np.ndarray] = []  # the clocks by which the practice changes
        self.fit(steps)
        self._uncontrolled = self._surprises, self._residuals
        self._usual = self._logged - self._surprises
        self._shifts = self._chosen - self._usual

    def control_for_time(self) -> None:
        """Controls for periods if outcomes drift or practice changes, which may hide a drift."""
        steps, findings = self.steps, self.findings
        for clock in self.clocks:
            short = periods(clock, steps.unit)
            both = short, periods(clock, steps.unit, _QUARTERS)
            p_values = np.min([self._spread_p_values(each, steps.unit) for each in both], axis=0)
            drift, change = (p_values < _LEVEL / 4).tolist()
            if drift or change:
                findings.drift |= drift
                findings.within = ["periods"]
                self._control(short, trend_basis(clock))
            if change:
                self.changing.append(clock)

    def control_for_groups(self) -> None:
        """Controls for units, and labels that the state lacks, if outcomes and practice differ."""
        steps, findings = self.steps, self.findings
        findings.unit_share = share_of_variance(self._residuals[:, 0], steps.unit)
        findings.within = _periods_in(findings.within)
        kinds = {
            "periods" if steps.is_stream else "units": (steps.unit, np.arange(len(steps.unit)))
        }
        kinds |= {f"labels of {name}": (x, steps.unit) for name, x in steps.categories.items()}
        for name, (members, cells) in kinds.items():
            if max(self._spread_p_values(members, cells)) < _LEVEL:
                findings.within = [*dict.fromkeys([*findings.within, name])]
                self._control(members, np.zeros((len(members), 0)))

    def add_history(self) -> None:
        """Lengthens the history of actions until no earlier one predicts the outcome."""
        # The usual action stands for all in an earlier state that the practice went by.
        signals = np.hstack([self._logged, self._usual])
        confounders = self._confounders()
        delayed = set()  # the outcomes that earlier actions predict
        memory = _CONFOUNDER_LAGS if confounders.size else 0
        while True:
            if memory:
                acted, next_acted = window_sums(signals, self.steps, memory)
                seen, next_seen = window_sums(confounders, self.steps, _CONFOUNDER_LAGS)
                now = _UNSHRUNK * np.hstack([acted, seen])
                then = _UNSHRUNK * np.hstack([next_acted, next_seen])
                self.fit(dataclasses.replace(self.steps, history=now, next_history=then))
            links = self._links(memory + 1)
            if not links:
                break
            delayed |= {link.residual for link in links}
            # Twice as far, for a tail that is too faint to be found, if episodes can show that.
            memory = 2 ** (links[0].last - 1).bit_length()
            if 2 * memory <= min(self.steps.lengths.max(), _MAX_DELAY):
                memory *= 2
        self.findings.searched = min(int(self.steps.lengths.max()) - 1, _MAX_DELAY)
        self.findings.memory = min(memory, self.findings.searched)
        self.findings.allowance = sum(self._allowance(outcome, memory) for outcome in delayed)

    def carries_over(self) -> bool:
        """Whether actions bear on later episodes, of a unit or of a log that is one series."""
        if self._links(1, across_episodes=True):
            return True
        series = _as_one_series(self.steps)
        if series is None:
            return False
        # A period of one series is a few steps, whose control would hide a delayed effect. Most
        # such logs are of independent episodes, so only a clear link counts.
        lags = range(1, _MAX_DELAY + 1)
        found = find_links(
            *self._uncontrolled, series, lags, _LEVEL / 4, across_episodes=True, less_leads=True
        )
        return bool(self._material(found))

    def _links(self, first: int, across_episodes: bool = False) -> list[Link]:
        """Returns the material links from surprises to residuals at least `first` steps later."""
        lags = range(first, _MAX_DELAY + 1)
        found = find_links(
            self._surprises, self._residuals, self.steps, lags, _LEVEL_IF_DECISIVE, across_episodes
        )
        return self._material(found)

    def _material(self, found: list[Link]) -> list[Link]:
        """Keeps the links that could move the gain, and are either clear or would reverse it."""
        mean, size = self._shifts.mean(axis=0), np.sqrt(np.square(self._shifts).mean(axis=0))

        def matters(link: Link) -> bool:
            effect = link.effect * self._discount**link.first
            reverses = self._gain * (self._gain + effect * mean[link.signal]) < 0
            is_large = abs(effect) * size[link.signal] > self._least
            return is_large and (link.p_value < _LEVEL or reverses)

        return [link for link in found if matters(link)]

    def effect_changes(self, clock: np.ndarray) -> bool:
        """Whether surprises toward the policy's actions pay more in some periods than in others."""
        steps = self.steps
        toward = (self._surprises * self._shifts).sum(axis=1, keepdims=True)
        payoffs = toward * self._residuals
        quarters = periods(clock, steps.unit, _QUARTERS)
        return spread_p_value(payoffs - payoffs.mean(0), quarters, steps.unit) < _LEVEL / 4

    def fit(self, steps: LoggedSteps) -> None:
        """Adopts these steps, and computes the residuals and the surprises anew."""
        self.steps = steps
        self._as_logged = Features(dataclasses.replace(steps, chosen=steps.action), self._seed)
        fit, self._weights = self._as_logged.regress(self._outcomes, steps.controls)
        self._residuals = self._outcomes - fit
        usual = Features(steps, self._seed).regress(self._logged, steps.controls)[0]
        self._surprises = self._logged - usual

    def _spread_p_values(self, members: np.ndarray, cells: np.ndarray) -> tuple[float, float]:
        """Returns the p-values of the groups' differences in outcomes, and in practice."""
        residuals = self._residuals * (self._residuals.std(axis=0) > self._least)
        return (
            spread_p_value(residuals, members, cells),
            spread_p_value(self._surprises, members, cells),
        )

    def _control(self, members: np.ndarray, trend: np.ndarray) -> None:
        # Means of the actions themselves would give away later states, and so the row's outcome.
        means, others = group_means(self._logged - self._usual, members)
        controls = np.hstack([means, trend])
        # A group's habit of an action says most about the rows in which the policy takes that one.
        peers = np.hstack([others, others * self._chosen, trend])
        steps = self.steps
        controls = np.hstack([steps.controls, _UNSHRUNK * (controls - controls.mean(axis=0))])
        peers = np.hstack([steps.peers, _UNSHRUNK * (peers - peers.mean(axis=0))])
        self.fit(dataclasses.replace(steps, controls=controls, peers=peers))

    def _confounders(self) -> np.ndarray:
        """Returns the rewards and observations that predict both later actions and outcomes."""
        steps, lags = self.steps, range(1, _CONFOUNDER_LAGS + 1)
        varied = np.argsort(-steps.state.std(axis=0), kind="stable")[:_MAX_CONFOUNDERS]
        news = np.c_[self._residuals[:, 0], (steps.next_state - steps.state)[:, varied]]
        of_action, of_outcome = (
            {link.signal for link in find_links(news, each, steps, lags, _LEVEL)}
            for each in (self._surprises, self._residuals)
        )
        both = sorted(of_action & of_outcome)
        return _standardized(np.c_[steps.reward, steps.state[:, varied]][:, both])

    def _allowance(self, outcome: int, memory: int) -> float:
        """Returns what a square term could add to the history's effect under the policy."""
        steps, signals = self.steps, np.hstack([self._chosen, self._usual])
        ours = _UNSHRUNK * window_sums(signals, steps, memory)[0]
        weights = self._weights[: ours.shape[1], outcome]
        logged, chosen = steps.history[:, : len(weights)] @ weights, ours @ weights
        square = np.square(logged)[:, None]
        new = (square - self._as_logged.regress(square, steps.controls)[0])[:, 0]
        terms = np.bincount(steps.unit, new * self._residuals[:, outcome]) / (new @ new)
        # Twice the fitted term and its standard error, as higher powers may follow it.
        bend = 2 * abs(terms.sum()) + np.sqrt(np.square(terms).sum())
        late = steps.timestep >= min(memory, np.median(steps.timestep))
        return float(self._horizon * bend * abs(np.mean(chosen[late] ** 2 - logged[late] ** 2)))


def _as_one_series(steps: LoggedSteps) -> LoggedSteps | None:
    """Makes stretches of time the units, if each episode ends before the next begins."""
    begins, ends = steps.clock[steps.starts], steps.clock[steps.ended]
    order = begins.argsort(stable=True)
    if (ends[order][:-1] >= begins[order][1:]).any():
        return None
    stretches = order.argsort() * min(_STRETCHES, len(order)) // len(order)
    return dataclasses.replace(steps, unit=stretches.repeat(steps.lengths))


def _clocks(steps: LoggedSteps) -> list[np.ndarray]:
    """Returns the log's time and the age of each unit and episode, where their orders differ."""
    order = np.lexsort((steps.clock, steps.unit))
    age = np.empty(len(order))
    age[order] = np.arange(len(order)) - np.searchsorted(steps.unit[order], steps.unit[order])
    clocks = [steps.clock] if steps.is_stream else [steps.clock, age, steps.timestep]
    ranks = [np.unique(clock, return_inverse=True)[1].tobytes() for clock in clocks]
    return [x for i, x in enumerate(clocks) if np.ptp(x) and ranks[i] not in ranks[:i]]


def _action_signals(steps: LoggedSteps) -> tuple[np.ndarray, np.ndarray]:
    """Returns a few standardised numbers that describe the logged action and the policy's."""
    both = np.concatenate([steps.action, steps.chosen])
    if steps.num_actions:
        counts = [np.bincount(x, minlength=steps.num_actions) for x in (steps.action, steps.chosen)]
        moved = np.argsort(-abs(counts[0] - counts[1]), kind="stable")[:_MAX_SIGNALS]
        parts = [both[:, None] == moved, both == np.tile(steps.chosen, 2)]
        if steps.num_actions > _MAX_SIGNALS:  # many discrete actions are often amounts
            parts.append(both)
    else:
        parts = [both, np.square(both - steps.action.mean(axis=0))]
    signals = _standardized(np.column_stack(parts).astype(float), len(steps.action))
    logged, chosen = np.split(signals, 2)
    # Each signal that repeats another would only make the tests stricter.
    alike = np.triu(abs(logged.T @ logged) / len(logged) > 0.999, 1).any(axis=0)
    return logged[:, ~alike], chosen[:, ~alike]


def _standardized(columns: np.ndarray, rows: int | None = None) -> np.ndarray:
    """Standardises by the mean and standard deviation of the first `rows`. A constant becomes 0."""
    spread = columns[:rows].std(axis=0)
    return (columns - columns[:rows].mean(axis=0)) / np.where(spread > 1e-12, spread, np.inf)
