"""Intervals over units, by the grouped jackknife.

Every figure is computed on all units, and again without each group of them. These replicates
travel as one array, so that a difference of two figures is paired by unit.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

_MOST_GROUPS = 40


class Interval(NamedTuple):
    """An estimate between the bounds of its 95% interval."""

    value: float
    low: float
    high: float


def membership(units: int) -> np.ndarray:
    """Whether each replicate has each unit, shape [1 + groups, units]. The first has all."""
    groups = min(units, _MOST_GROUPS) if units > 1 else 0
    return np.arange(units) % max(groups, 1) != np.arange(-1, groups)[:, None]


def interval(replicates: np.ndarray, low: float, high: float, bias: float = 0.0) -> Interval:
    """Within the bounds that the truth cannot leave, and widened for a possible `bias`."""
    value, others = float(replicates[0]), replicates[1:]
    reach = math.inf
    if len(others) > 1 and np.isfinite(others).all():
        error = math.sqrt((len(others) - 1) * others.var())
        reach = special.stdtrit(len(others) - 1, 0.975) * error + bias
    value = min(max(value, low), high)
    return Interval(value, float(max(value - reach, low)), float(min(value + reach, high)))
