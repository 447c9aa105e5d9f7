"""Tests of what predicts a regression's residuals, and the covariates that take it out again.

Groups: where both practice and outcomes differ between periods, units or labels, an action gets the
credit for its group. A group's mean action as a control compares rows within groups instead
(Mundlak 1978), with one column where fixed effects would need one for each group.

History: earlier steps enter as sums over windows of lags that double in length: 1, 2, 3-4, 5-8 and
so on. A window's weight is the mean effect within it, so the total of a delayed effect comes out
right whatever its form.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from tfrl.datasets.dataset import episode_numbers
from tfrl.eval.offline.logged_steps import LoggedSteps

_MAX_CLUSTERS = 100
_ROWS_PER_PERIOD = 5
_KNOTS = 9


def spread_p_value(residuals: np.ndarray, groups: np.ndarray, cells: np.ndarray) -> float:
    """Returns the p-value of the groups' differences in any column of residuals [rows, columns].

    Rows of one group that share one of the `cells` may depend on each other. The statistic is an
    analysis of variance with Satterthwaite's degrees of freedom, so variances may differ.
    """
    pairs, cell = np.unique(groups * (cells.max() + 1) + cells, return_inverse=True)
    group, sums = pairs // (cells.max() + 1), _sums(residuals, cell)
    squares = np.square(sums)
    total = squares.sum(axis=0)
    products = np.square(_sums(squares, group)).sum(axis=0) - np.square(squares).sum(axis=0)
    testable = products > 1e-9 * total**2
    freedom = total[testable] ** 2 / products[testable]
    ratio = np.square(_sums(sums, group)).sum(axis=0)[testable] / total[testable]
    return float(special.chdtrc(freedom, ratio * freedom).min(initial=1) * residuals.shape[1])


def share_of_variance(residuals: np.ndarray, groups: np.ndarray) -> float:
    """Returns the correlation of two residuals of one group, from 0 to 1."""
    sizes, total = np.bincount(groups), np.square(residuals).sum()
    pairs = sizes @ (sizes - 1)
    if not (total and pairs):
        return 0.0
    covariance = (np.square(np.bincount(groups, residuals)).sum() - total) / pairs
    return float(np.clip(covariance * len(residuals) / total, 0, 1))


def periods(clock: np.ndarray, units: np.ndarray, most: int | None = None) -> np.ndarray:
    """Returns each row's period, which has several units' rows, or one unit's at several times."""
    moments = np.unique(clock, return_inverse=True)[1]
    cells = np.unique(moments * (units.max() + 1) + units) // (units.max() + 1)
    size = max(len(cells) / most if most else 0, _ROWS_PER_PERIOD)
    return np.unique(np.searchsorted(cells, moments) // size, return_inverse=True)[1]


def group_means(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each row the mean of its group's values, with that row and without it."""
    sums, sizes = _sums(values, groups)[groups], np.bincount(groups)[groups, None]
    return sums / sizes, (sums - values) / np.maximum(sizes - 1, 1)


def trend_basis(clock: np.ndarray) -> np.ndarray:
    """Returns the basis of a piecewise linear function of time, shape [rows, knots]."""
    knots = np.unique(np.quantile(clock, np.linspace(0, 1, _KNOTS)))
    return np.column_stack([np.interp(clock, knots, peak) for peak in np.eye(len(knots))])


def _sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column) for column in values.T])


class Link(NamedTuple):
    """A signal that predicts a residual some steps later.

    Attributes:
        p_value: The p-value, corrected for all the windows and signals that were tried.
        first: The least lag of the window in which it does so.
        last: The greatest lag of that window.
        effect: By how much the residual moves if the signal is 1 more throughout that window.
    """

    p_value: float
    signal: int
    residual: int
    first: int
    last: int
    effect: float


def find_links(
    signals: np.ndarray,
    residuals: np.ndarray,
    steps: LoggedSteps,
    lags: range,
    level: float,
    across_episodes: bool = False,
    less_leads: bool = False,
) -> list[Link]:
    """Returns the links whose p-value is below `level`, the strongest first.

    Signals have the shape [rows, signals], and residuals [rows, residuals]. Windows of every width
    and place are tried, by t-tests on the units' sums. With `less_leads`, a window counts only by
    what it predicts beyond its mirror image in the future, so that a shared drift cancels.
    """
    scores, pairs = _lagged_products(signals, residuals, steps, lags, across_episodes)
    if len(scores) < 3 or not pairs.any():
        return []
    if less_leads:
        leads, _ = _lagged_products(residuals, signals, steps, lags, across_episodes)
        scores -= leads.swapaxes(2, 3)
    count = len(scores)
    variances = signals.var(axis=0)
    found = []
    widths = [2**power for power in range(len(pairs).bit_length())]
    scores = np.cumsum(np.insert(scores, 0, 0, axis=1), axis=1)
    pairs = np.cumsum(np.r_[0, pairs])
    for width in widths:
        starts = np.arange(0, len(pairs) - 1, max(width // 2, 1))
        stops = np.minimum(starts + width, len(pairs) - 1)
        sums = scores[:, stops] - scores[:, starts]
        counts = pairs[stops] - pairs[starts]
        # With a rare action or reward, the units' sums may by chance show far too little spread.
        independent = counts[:, None, None] * np.outer(variances, residuals.var(axis=0))
        variance = np.maximum(count * sums.var(axis=0, ddof=1), (1 + less_leads) * independent)
        t = abs(sums.sum(axis=0)) / np.sqrt(variance + 1e-300)
        p_values = 2 * special.stdtr(count - 1, -t) * t.size * len(widths)
        for window, signal, residual in np.argwhere(p_values < level):
            start, stop = starts[window], stops[window]
            covariance = sums[:, window, signal, residual].sum() / counts[window]
            effect = covariance * (stop - start) / variances[signal]
            p_value = p_values[window, signal, residual]
            found.append(Link(p_value, signal, residual, lags[start], lags[stop - 1], effect))
    return sorted(found)


def window_sums(
    signals: np.ndarray, steps: LoggedSteps, reach: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the history of each state and each next state, shape [rows, windows * signals].

    The signals have a mean of 0, which also stands for the time before an episode. Each sum is
    divided by the root of its length, which keeps it near the signals' scale.
    """
    totals = np.cumsum(np.insert(signals, 0, 0, axis=0), axis=0)
    rows = np.arange(len(signals))
    start = rows - steps.timestep
    windows = [(2**power // 2 + 1, 2**power) for power in range((reach - 1).bit_length() + 1)]

    def before(now: np.ndarray) -> np.ndarray:
        sums = [
            (totals[np.maximum(now - first + 1, start)] - totals[np.maximum(now - last, start)])
            / (last - first + 1) ** 0.5
            for first, last in windows
        ]
        return np.hstack(sums, dtype=np.float32)

    return before(rows), before(rows + 1)


def _lagged_products(
    signals: np.ndarray, residuals: np.ndarray, steps: LoggedSteps, lags: range, across: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Sums signal times later residual, shape [clusters, lags, signals, residuals], with counts."""
    episodes = episode_numbers(steps.ended)
    clusters = steps.unit % _MAX_CLUSTERS
    order = np.lexsort((steps.clock[steps.starts][episodes], steps.unit, clusters))
    longest = np.bincount(steps.unit if across else episodes).max()
    lags = range(lags.start, min(lags.stop, longest))
    scores = np.zeros((clusters.max() + 1, len(lags), signals.shape[1], residuals.shape[1]))
    pairs = np.zeros(len(lags))
    for cluster, rows in enumerate(np.split(order, np.cumsum(np.bincount(clusters))[:-1])):
        earlier, later = signals[rows].T, residuals[rows]
        unit, episode = steps.unit[rows], episodes[rows]
        for index, lag in enumerate(lags):
            paired = (unit[lag:] == unit[:-lag]) & ((episode[lag:] != episode[:-lag]) == across)
            scores[cluster, index] = earlier[:, :-lag] @ (later[lag:] * paired[:, None])
            pairs[index] += paired.sum()
    return scores, pairs
