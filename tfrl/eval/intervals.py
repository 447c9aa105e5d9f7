"""Intervals over episodes, by the grouped jackknife.

Every figure is computed on all episodes, and again without each group of them. These replicates
travel as one array, so that a difference of two figures is paired by episode.
"""

import math
from typing import NamedTuple

import numpy as np

_MOST_GROUPS = 40
_NORMAL_QUANTILE = 1.959964


class Interval(NamedTuple):
    """An estimate between the bounds of its 95% interval."""

    value: float
    low: float
    high: float


def membership(episodes: int) -> np.ndarray:
    """Whether each replicate has each episode, shape [1 + groups, episodes]. The first has all."""
    groups = min(episodes, _MOST_GROUPS) if episodes > 1 else 0
    return np.arange(episodes) % max(groups, 1) != np.arange(-1, groups)[:, None]


def interval(replicates: np.ndarray, low: float, high: float, bias: float = 0.0) -> Interval:
    """Within the bounds that the truth cannot leave, and widened for a possible `bias`."""
    value, others = float(replicates[0]), replicates[1:]
    reach = math.inf
    if len(others) > 1 and np.isfinite(others).all():
        error = math.sqrt((len(others) - 1) * others.var())
        reach = student_quantile(len(others) - 1) * error + bias
    value = min(max(value, low), high)
    return Interval(value, float(max(value - reach, low)), float(min(value + reach, high)))


def student_quantile(freedom: int) -> float:
    """At 97.5%, by the series in Abramowitz and Stegun, 26.7.5, which is poor below 3 degrees."""
    z = _NORMAL_QUANTILE
    if freedom < 3:
        return (12.7062, 4.3027)[freedom - 1]
    terms = (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96
    last = (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384
    return z + sum(term / freedom**power for power, term in enumerate([*terms, last], start=1))
