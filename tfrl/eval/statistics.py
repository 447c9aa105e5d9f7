"""The interval of a mean."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


class Interval(NamedTuple):
    """An estimate between the bounds of its confidence interval."""

    value: float
    low: float
    high: float


def mean_interval(samples: ArrayLike, confidence: float = 0.95) -> Interval:
    """Returns Student's interval, which for a single sample is infinite."""
    values = np.asarray(samples, float)
    mean, count, reach = float(values.mean()), len(values), math.inf
    if count > 1:
        quantile = special.stdtrit(count - 1, (1 + confidence) / 2)
        reach = float(quantile * values.std(ddof=1) / math.sqrt(count))
    return Interval(mean, mean - reach, mean + reach)
