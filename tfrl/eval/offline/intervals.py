"""Intervals over units, by the grouped jackknife.

Every figure is computed on all units, and again without each group of them. These replicates
travel as one array, so that a difference of two figures is paired by unit.
"""

import math

import numpy as np
from scipy import special

from tfrl.eval.statistics import Interval

_MAX_GROUPS = 40


def membership(units: int) -> np.ndarray:
    """Marks the units of each replicate, shape [1 + groups, units]. The first has them all."""
    groups = min(units, _MAX_GROUPS) if units > 1 else 0
    return np.arange(units) % max(groups, 1) != np.arange(-1, groups)[:, None]


def interval(replicates: np.ndarray, low: float, high: float, bias: float = 0.0) -> Interval:
    """Returns the jackknife interval, widened by a possible `bias` and clipped to known bounds."""
    value, others = float(replicates[0]), replicates[1:]
    reach = math.inf
    if len(others) > 1 and np.isfinite(others).all():
        error = math.sqrt((len(others) - 1) * others.var())
        reach = special.stdtrit(len(others) - 1, 0.975) * error + bias
    value = min(max(value, low), high)
    return Interval(value, float(max(value - reach, low)), float(min(value + reach, high)))
