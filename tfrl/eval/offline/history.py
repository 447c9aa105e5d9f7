"""Whether earlier steps predict what a row does not, and the features that take them in.

The features are sums over windows of lags that double in length: 1, 2, 3-4, 5-8 and so on. A
window's weight is the mean effect within it, so the total of a delayed effect comes out right
whatever its form.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from tfrl.eval.offline.logged_steps import LoggedSteps

_MOST_CLUSTERS = 100


class Link(NamedTuple):
    """A signal that predicts a residual some steps later.

    Attributes:
        chance: The p-value, corrected for all the windows and signals that were tried.
        first: The least lag of the window in which it does so.
        last: The greatest.
        effect: By how much the residual moves if the signal is 1 more throughout that window.
    """

    chance: float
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
    """The links whose p-value is below `level`, the strongest first.

    Signals have the shape [rows, signals], and residuals [rows, residuals]. Windows of every width
    and place are tried, by t-tests on the units' sums. With `less_leads`, a window counts only by
    what it predicts beyond its mirror image in the future, so that a shared drift cancels.
    """
    scores, pairs = _lagged_products(signals, residuals, steps, lags, across_episodes)
    if len(scores) < 3 or not pairs.any():
        return []
    if less_leads:
        scores -= _lagged_products(residuals, signals, steps, lags, across_episodes)[0].swapaxes(
            2, 3
        )
    count, variances, found = len(scores), signals.var(axis=0), []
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
        chances = 2 * special.stdtr(count - 1, -t) * t.size * len(widths)
        for window, signal, residual in np.argwhere(chances < level):
            start, stop = starts[window], stops[window]
            covariance = sums[:, window, signal, residual].sum() / counts[window]
            effect = covariance * (stop - start) / variances[signal]
            chance = chances[window, signal, residual]
            found.append(Link(chance, signal, residual, lags[start], lags[stop - 1], effect))
    return sorted(found)


def windows(reach: int) -> Iterator[tuple[int, int]]:
    """The least and the greatest lag of each window, up to one that includes `reach`."""
    return ((2**power // 2 + 1, 2**power) for power in range((reach - 1).bit_length() + 1))


def window_sums(
    signals: np.ndarray, steps: LoggedSteps, reach: int
) -> tuple[np.ndarray, np.ndarray]:
    """The history of each row and of what follows it, shape [rows, windows * signals].

    The signals have a mean of 0, which also stands for the time before an episode. Each sum is
    divided by the root of its length, which keeps it near the signals' scale.
    """
    totals = np.cumsum(np.insert(signals, 0, 0, axis=0), axis=0)
    rows = np.arange(len(signals))
    start = rows - steps.times

    def before(now: np.ndarray) -> np.ndarray:
        return np.hstack(
            [
                (totals[np.maximum(now - first + 1, start)] - totals[np.maximum(now - last, start)])
                / (last - first + 1) ** 0.5
                for first, last in windows(reach)
            ],
            dtype=np.float32,
        )

    return before(rows), before(rows + 1)


def _lagged_products(
    signals: np.ndarray, residuals: np.ndarray, steps: LoggedSteps, lags: range, across: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Their sums, shape [clusters of units, lags, signals, residuals], and each lag's count."""
    episodes, clusters = np.cumsum(steps.ended) - steps.ended, steps.unit % _MOST_CLUSTERS
    order = np.lexsort((steps.clock[steps.firsts][episodes], steps.unit, clusters))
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
