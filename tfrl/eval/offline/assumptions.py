"""Testing on the log what the estimators assume, and widening the steps where that fails.

They assume that a row's observation and action are all that its outcome depends on. An outcome is
the reward, and the value of the state that follows. Its residual is what the row leaves
unexplained, and an action's surprise is its difference from the practice in that state. If the
assumption holds, no residual can be predicted from the period, the unit or earlier surprises.
"""

import dataclasses

import numpy as np

from tfrl.eval.offline import groups, history
from tfrl.eval.offline.features import Features
from tfrl.eval.offline.fitted_q import FittedValues
from tfrl.eval.offline.intervals import Interval
from tfrl.eval.offline.logged_steps import LoggedSteps

_LONGEST_DELAY = 256
_LEVEL = 0.02  # of each test; a false alarm costs only a wider interval
_LEVEL_IF_DECISIVE = 0.15  # for a delayed effect that would reverse the gain
# In a long log, even the features' small errors are significant. A residual or a link must also be
# able to move the gain by this share of it.
_MATERIAL = 0.1
_CONFOUNDER_LAGS, _MOST_CONFOUNDERS = 8, 32
_MOST_SIGNALS = 6
_QUARTERS, _STRETCHES = 4, 30
_UNSHRUNK = 10  # the factor on histories and controls, whose effects the ridge must leave whole


@dataclasses.dataclass
class Findings:
    """What the tests found.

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
    """The findings, and the steps with the history and the controls that those call for.

    The policy's `values` and its `gain` are those that were fitted without either. The third
    result is a clock by which the practice or the effect of actions changes, if there is one.
    """
    log = _Log(steps, values, gain, discount, seed)
    log.control_for_time()
    by_period = log.steps
    log.control_for_groups()
    log.add_history()
    findings = log.findings
    if findings.memory and log.steps.controls is not by_period.controls:
        # A delayed effect sets units apart too, and then controls would only cost precision.
        log.fit(dataclasses.replace(log.steps, controls=by_period.controls, peers=by_period.peers))
        log.control_for_groups()
    findings.carry_over = log.carries_over()
    changing = next(iter(log.changing or filter(log.effect_changes, log.clocks)), None)
    if has_propensities and not findings.memory:
        # Then weights already balance the groups, even if each kept one action throughout.
        findings.within = _periods_in(findings.within)
        return findings, by_period, changing
    return findings, log.steps, changing


def _periods_in(kinds: list[str]) -> list[str]:
    return [kind for kind in kinds if kind == "periods"]


class _Log:
    """The steps as far as they have been widened, with the residuals and surprises that remain."""

    def __init__(
        self, steps: LoggedSteps, values: FittedValues, gain: Interval, discount: float, seed: int
    ) -> None:
        self._discount, self._seed, self.findings = discount, seed, Findings()
        later = discount * values.after(np.arange(len(steps.reward)))[0]
        self._outcomes = np.c_[steps.reward, later] if np.ptp(later) else steps.reward[:, None]
        self._logged, self._chosen = _action_signals(steps)
        going_on = discount * (1 - steps.terminated.mean())
        self._horizon = 1 / (1 - going_on) if going_on < 1 else steps.lengths.max()
        self._gain = gain.value / self._horizon  # for each step
        self._least = _MATERIAL * max(abs(gain.value), (gain.high - gain.low) / 2) / self._horizon
        self.clocks, self.changing = _clocks(steps), list[np.ndarray]()
        self.fit(steps)
        self._uncontrolled = self._surprises, self._residuals
        self._usual = self._logged - self._surprises
        self._shifts = self._chosen - self._usual

    def control_for_time(self) -> None:
        """A change of practice counts too, as it may hide a drift at the same time."""
        steps, findings = self.steps, self.findings
        for clock in self.clocks:
            short = groups.periods(clock, steps.unit)
            both = short, groups.periods(clock, steps.unit, _QUARTERS)
            chances = np.min([self._chances_of_spread(each, steps.unit) for each in both], axis=0)
            drift, change = (chances < _LEVEL / 4).tolist()
            if drift or change:
                findings.drift, findings.within = findings.drift or drift, ["periods"]
                self.changing += [clock] * change
                self._control(short, groups.trend(clock))

    def control_for_groups(self) -> None:
        """Units, and the labels that the state has no room for, if outcomes and practice differ."""
        steps, findings = self.steps, self.findings
        findings.unit_share = groups.share_of_variance(self._residuals[:, 0], steps.unit)
        findings.within = _periods_in(findings.within)
        kinds = {"units": (steps.unit, np.arange(len(steps.unit)))}
        kinds |= {f"labels of {name}": (x, steps.unit) for name, x in steps.categories.items()}
        for name, (members, cells) in kinds.items():
            if max(self._chances_of_spread(members, cells)) < _LEVEL:
                findings.within.append(name)
                self._control(members, np.zeros((len(members), 0)))

    def add_history(self) -> None:
        """Lengthens the history of actions until no earlier one predicts the outcome."""
        # The usual action stands for all in an earlier state that the practice went by.
        signals = np.hstack([self._logged, self._usual])
        confounders, delayed = self._confounders(), set()
        memory = _CONFOUNDER_LAGS if confounders.size else 0
        while True:
            if memory:
                sums = [history.window_sums(signals, self.steps, memory)]
                sums.append(history.window_sums(confounders, self.steps, _CONFOUNDER_LAGS))
                now, then = (_UNSHRUNK * np.hstack(each) for each in zip(*sums, strict=True))
                self.fit(dataclasses.replace(self.steps, history=now, next_history=then))
            if not (links := self._links(memory + 1)):
                break
            delayed |= {link.residual for link in links}
            # Twice as far, for a tail that is too faint to be found, if episodes can show that.
            memory = 2 ** (links[0].last - 1).bit_length()
            memory *= 2 if 2 * memory <= min(self.steps.lengths.max(), _LONGEST_DELAY) else 1
        self.findings.searched = min(int(self.steps.lengths.max()) - 1, _LONGEST_DELAY)
        self.findings.memory = min(memory, self.findings.searched)
        self.findings.allowance = sum(self._allowance(outcome, memory) for outcome in delayed)

    def carries_over(self) -> bool:
        """Whether actions bear on later episodes, of a unit or of a log that is one series."""
        if self._links(1, across_episodes=True):
            return True
        if not (series := _as_one_series(self.steps)):
            return False
        # A period of one series is a few steps, whose control would hide a delayed effect. Most
        # such logs are of independent episodes, so only a clear link counts.
        lags = range(1, _LONGEST_DELAY + 1)
        found = history.find_links(
            *self._uncontrolled, series, lags, _LEVEL / 4, across_episodes=True, less_leads=True
        )
        return bool(self._material(found))

    def _links(self, first: int, across_episodes: bool = False) -> list[history.Link]:
        """The links from surprises to residuals at least `first` steps later, that matter."""
        lags = range(first, _LONGEST_DELAY + 1)
        found = history.find_links(
            self._surprises, self._residuals, self.steps, lags, _LEVEL_IF_DECISIVE, across_episodes
        )
        return self._material(found)

    def _material(self, found: list[history.Link]) -> list[history.Link]:
        """Those that could move the gain, and are either clear or would reverse it."""
        mean, size = self._shifts.mean(axis=0), np.sqrt(np.square(self._shifts).mean(axis=0))

        def matters(link: history.Link) -> bool:
            effect = link.effect * self._discount**link.first
            reverses = self._gain * (self._gain + effect * mean[link.signal]) < 0
            return abs(effect) * size[link.signal] > self._least and (
                link.chance < _LEVEL or reverses
            )

        return [*filter(matters, found)]

    def effect_changes(self, clock: np.ndarray) -> bool:
        """Whether surprises toward the policy's actions pay more in some periods than in others."""
        steps = self.steps
        toward = (self._surprises * self._shifts).sum(axis=1, keepdims=True)
        payoffs = toward * self._residuals
        quarters = groups.periods(clock, steps.unit, _QUARTERS)
        return groups.chance_of_spread(payoffs - payoffs.mean(0), quarters, steps.unit) < _LEVEL / 4

    def fit(self, steps: LoggedSteps) -> None:
        """Goes on with these steps."""
        self.steps, as_logged = steps, dataclasses.replace(steps, chosen=steps.action)
        fit, self._weights = Features(as_logged, self._seed).regress(self._outcomes, steps.controls)
        self._residuals = self._outcomes - fit
        usual = Features(steps, self._seed).regress(self._logged, steps.controls)[0]
        self._surprises = self._logged - usual

    def _chances_of_spread(self, members: np.ndarray, cells: np.ndarray) -> tuple[float, float]:
        """The p-values of the groups' differences in outcomes, and in practice."""
        residuals = self._residuals * (self._residuals.std(axis=0) > self._least)
        return (
            groups.chance_of_spread(residuals, members, cells),
            groups.chance_of_spread(self._surprises, members, cells),
        )

    def _control(self, members: np.ndarray, trend: np.ndarray) -> None:
        # Means of the actions themselves would give away later states, and so the row's outcome.
        own, others = groups.group_means(self._logged - self._usual, members)
        # A group's habit of an action says most about the rows in which the policy takes that one.
        own, others = np.hstack([own, trend]), np.hstack([others, others * self._chosen, trend])
        own, others = (_UNSHRUNK * (each - each.mean(axis=0)) for each in (own, others))
        steps = self.steps
        controls, peers = np.hstack([steps.controls, own]), np.hstack([steps.peers, others])
        self.fit(dataclasses.replace(steps, controls=controls, peers=peers))

    def _confounders(self) -> np.ndarray:
        """The earlier rewards and observations that predict both the action and its outcome."""
        steps, lags = self.steps, range(1, _CONFOUNDER_LAGS + 1)
        varied = np.argsort(-steps.state.std(axis=0), kind="stable")[:_MOST_CONFOUNDERS]
        news = np.c_[self._residuals[:, 0], (steps.next_state - steps.state)[:, varied]]
        of_action, of_outcome = (
            {link.signal for link in history.find_links(news, each, steps, lags, _LEVEL)}
            for each in (self._surprises, self._residuals)
        )
        both = sorted(of_action & of_outcome)
        return _standardized(np.c_[steps.reward, steps.state[:, varied]][:, both])

    def _allowance(self, outcome: int, memory: int) -> float:
        """What a square term could add to the history's effect, where the policy takes it."""
        steps, signals = self.steps, np.hstack([self._chosen, self._usual])
        ours = _UNSHRUNK * history.window_sums(signals, steps, memory)[0]
        weights = self._weights[: ours.shape[1], outcome]
        logged, chosen = steps.history[:, : len(weights)] @ weights, ours @ weights
        square = np.square(logged)[:, None]
        as_logged = Features(dataclasses.replace(steps, chosen=steps.action), self._seed)
        new = (square - as_logged.regress(square, steps.controls)[0])[:, 0]
        terms = np.bincount(steps.unit, new * self._residuals[:, outcome]) / (new @ new)
        # Twice the fitted term and its standard error, as higher powers may follow it.
        bend = 2 * abs(terms.sum()) + np.sqrt(np.square(terms).sum())
        late = steps.times >= min(memory, np.median(steps.times))
        return float(self._horizon * bend * abs(np.mean(chosen[late] ** 2 - logged[late] ** 2)))


def _as_one_series(steps: LoggedSteps) -> LoggedSteps | None:
    """Where each episode ends before the next begins, the steps with stretches of time as units."""
    begins, ends = steps.clock[steps.firsts], steps.clock[steps.ended]
    order = begins.argsort(stable=True)
    if (ends[order][:-1] >= begins[order][1:]).any():
        return None
    stretches = order.argsort() * min(_STRETCHES, len(order)) // len(order)
    return dataclasses.replace(steps, unit=stretches.repeat(steps.lengths))


def _clocks(steps: LoggedSteps) -> list[np.ndarray]:
    """The log's time, and the steps so far of each unit and episode, where those differ from it."""
    order = np.lexsort((steps.clock, steps.unit))
    age = np.empty(len(order))
    age[order] = np.arange(len(order)) - np.searchsorted(steps.unit[order], steps.unit[order])
    clocks = steps.clock, age, steps.times
    ranks = [np.unique(clock, return_inverse=True)[1].tobytes() for clock in clocks]
    return [x for i, x in enumerate(clocks) if np.ptp(x) and ranks[i] not in ranks[:i]]


def _action_signals(steps: LoggedSteps) -> tuple[np.ndarray, np.ndarray]:
    """A few numbers that describe the logged action and the policy's, at the log's scale."""
    both = np.concatenate([steps.action, steps.chosen])
    if steps.options:
        counts = [np.bincount(x, minlength=steps.options) for x in (steps.action, steps.chosen)]
        moved = np.argsort(-abs(counts[0] - counts[1]), kind="stable")[:_MOST_SIGNALS]
        parts = [both[:, None] == moved, both == np.tile(steps.chosen, 2)]
        parts += [both] if steps.options > _MOST_SIGNALS else []  # many options are often amounts
    else:
        parts = [both, np.square(both - steps.action.mean(axis=0))]
    signals = _standardized(np.column_stack(parts).astype(float), len(steps.action))
    logged, chosen = np.split(signals, 2)
    # Each signal that repeats another would only make the tests stricter.
    alike = np.triu(abs(logged.T @ logged) / len(logged) > 0.999, 1).any(axis=0)
    return logged[:, ~alike], chosen[:, ~alike]


def _standardized(columns: np.ndarray, rows: int | None = None) -> np.ndarray:
    """By the mean and standard deviation of the first `rows`. A constant becomes 0."""
    spread = columns[:rows].std(axis=0)
    return (columns - columns[:rows].mean(axis=0)) / np.where(spread > 1e-12, spread, np.inf)
