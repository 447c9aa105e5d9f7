"""Estimates with intervals from few runs (Agarwal et al. 2021, arXiv:2108.13264).

Scores come as one array of seeds for each task. Intervals are 95% percentile intervals of a
bootstrap that is stratified: seeds are drawn again within each task. Its draws are seeded.
SciPy's `bootstrap` does not serve here, as it refuses a task with one seed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

_REPETITIONS = 2_000


class BootstrapInterval(NamedTuple):
    """A statistic and the ends of its 95% interval. For a curve, each is an array."""

    value: float
    low: float
    high: float


def mean(scores: np.ndarray) -> BootstrapInterval:
    """Estimates the mean over the first axis, which is the seeds."""
    weights = _draw_counts(len(scores), np.random.default_rng(0)) / len(scores)
    return _interval(scores.mean(axis=0), weights @ scores)


def interquartile_mean(tasks: Sequence[np.ndarray]) -> BootstrapInterval:
    """Estimates the mean of all runs' scores, without the lowest and the highest quarter."""
    generator = np.random.default_rng(0)
    drawn = np.hstack([generator.choice(each, (_REPETITIONS, len(each))) for each in tasks])
    value = scipy.stats.trim_mean(np.concatenate(tasks), 0.25)
    return _interval(value, scipy.stats.trim_mean(drawn, 0.25, axis=1))


def probability_of_improvement(
    ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]
) -> BootstrapInterval:
    """Estimates how often a run of ours beats one of theirs on a random task. A tie counts half."""
    generator, values, drawn = np.random.default_rng(0), [], []
    for first, second in zip(ours, theirs, strict=True):
        wins = (1 + np.sign(first[:, None] - second)) / 2
        rows, columns = (_draw_counts(size, generator) for size in wins.shape)
        values.append(wins.mean())
        drawn.append((rows @ wins * columns).sum(axis=1) / wins.size)
    return _interval(np.mean(values), np.mean(drawn, axis=0))


def _draw_counts(size: int, generator: np.random.Generator) -> np.ndarray:
    """Counts how often each of `size` runs is drawn, in each repetition."""
    return generator.multinomial(size, np.full(size, 1 / size), _REPETITIONS).astype(float)


def _interval(value: float, repetitions: np.ndarray) -> BootstrapInterval:
    return BootstrapInterval(value, *np.percentile(repetitions, [2.5, 97.5], axis=0))
