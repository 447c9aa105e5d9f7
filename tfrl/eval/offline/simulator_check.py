"""Checking a learned simulator by its forecasts over many steps, on rows that it has not seen."""

from typing import NamedTuple

import numpy as np

from tfrl.eval.offline.effects import effects, is_clear
from tfrl.eval.offline.simulator import GROUP_STEPS, GROUPS_HELD, Simulator

HORIZONS = (1, 4, 16, 64, 256)
_LEVEL, _FEW_VALUES = 0.01, 10
# Of the rewards' standard deviation. A perfect forecast with noise of its own misses by up to 1.22.
_LARGEST_ERROR = 1.4
_LARGEST_MISS = 0.25  # of the largest effect of an action


class Check(NamedTuple):
    """The result of the check.

    Attributes:
        errors: Each logged reward less its forecast.
        error: Their root mean square, over the rewards' standard deviation.
        fault: Completes "The simulator does not count, as", if it has failed.
    """

    errors: np.ndarray
    error: float
    fault: str | None


def check_simulator(simulator: Simulator) -> Check:
    """Forecasts each stretch from its first row, under the practice with the log's own noise."""
    log, practice = simulator.log, simulator.practice

    def forecast(draws: np.ndarray, scores: np.ndarray) -> np.ndarray:
        played = simulator.replay(
            *simulator.stretches(GROUP_STEPS),
            lambda observation, rows: practice.act(observation, draws[rows], scores[rows]),
            other_noise=True,
        )
        return np.sum(played.reward * simulator.held, 0) / GROUPS_HELD

    noise = practice.logged_noise()
    expected = forecast(*noise)
    errors = log.reward - expected
    error = float(np.sqrt(np.mean(errors**2)) / (log.reward.std(dtype=np.float64) or 1))
    # What the log's own noise did, according to the model.
    response = expected - forecast(*(np.roll(each, len(log) // 2, 0) for each in noise))
    signals = practice.surprises.clip(-5, 5)
    largest = max(abs(effects(signals, response, log.ended, each)[0]).max() for each in HORIZONS)

    fault = None
    numbers = simulator.dataset.observations[:, simulator.moved]
    is_flag = np.array([len(np.unique(each)) <= _FEW_VALUES for each in numbers.T], bool)
    if (simulator.noise[0, ~log.terminated].std(0) > 0.1 * numbers.std(0))[is_flag].any():
        fault = "actions move a flag, a stage or a label by chance, which it cannot replay"
    elif not error <= _LARGEST_ERROR:
        fault = f"its forecasts of the reward miss by {error:.2g} standard deviations"
    elif missed_effect(signals, errors, log.ended) > _LARGEST_MISS * largest:
        fault = "it misjudges what the log's own changes of action did"
    return Check(errors, error, fault)


def missed_effect(signals: np.ndarray, errors: np.ndarray, ended: np.ndarray) -> float:
    """Returns the largest clear effect of a signal on later errors, in all rows or in a half."""
    half = len(errors) // 2
    parts = slice(None), slice(half), slice(half, None)
    found = [effects(signals[x], errors[x], ended[x], each) for x in parts for each in HORIZONS]
    effect, error = np.hstack(found)
    return float(abs(effect)[is_clear(effect, error, _LEVEL)].max(initial=0))
