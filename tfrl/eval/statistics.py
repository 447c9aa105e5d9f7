"""The interval of a mean, and a regression that narrows it."""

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


def held_out_fit(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Predicts each of some centred targets [N] from the others, by kernel ridge regression."""
    std = inputs.std(0)
    inputs = (inputs - inputs.mean(0))[:, std > 0] / std[std > 0]
    products = inputs @ inputs.T / max(inputs.shape[1], 1)
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    values, vectors = np.linalg.eigh(products + np.exp(-distances / 2))
    residuals = [targets]
    for penalty in 0.03, 0.3, 3:
        inverse = vectors / (values + penalty) @ vectors.T
        residuals.append(inverse @ targets / inverse.diagonal())  # with each row left out in turn
    return targets - min(residuals, key=lambda each: each @ each)
