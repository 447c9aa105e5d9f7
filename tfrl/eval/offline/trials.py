"""What a live trial would need, where a log cannot settle the question."""

import math
from typing import Any

import numpy as np

from tfrl.eval.offline.logged_steps import LoggedSteps
from tfrl.eval.statistics import Interval
from tfrl.networks.behavior import is_fixed

_UNMOVED, _FIRST_NOISE = 0.1, 0.25  # of a set-point's standard deviation
_FIRST_SHARE = 0.02  # of a set-point that has never moved
_STANDARD_ERRORS = 2.8  # which a gain must span to be found with 80% power, at a level of 5%
_SHORTEST_TURN, _MEMORIES_A_TURN, _FEWEST_TURNS = 20, 2, 20


def noise_needed(
    names: list[str],
    states: np.ndarray,
    logged: np.ndarray,
    chosen: np.ndarray,
    surprises: np.ndarray,
) -> dict[str, Any]:
    """Says which set-points are "fixed" by the observations, and what "noise" would show a gain.

    Args:
        names: The name of each set-point.
        states: The logged states.
        logged: The set-points' logged values in their own units, shape [rows, set-points].
        chosen: The policy's values in the same rows.
        surprises: What the observations leave unexplained of the logged values.
    """
    spread = logged.std(0)
    moves = np.quantile(abs(chosen - logged + surprises), 0.95, axis=0)
    # The policy then stays within two standard deviations, and with many set-points within fewer.
    noise = moves / 2 * math.sqrt(max(len(names) / 2, 1))
    usual = np.where(spread > 0, _FIRST_NOISE * spread, _FIRST_SHARE * abs(logged[0]))
    noise = np.where(moves > _UNMOVED * spread, noise, usual)
    return {
        "fixed": np.array(names)[is_fixed(states, logged, surprises)].tolist(),
        "noise": dict(zip(names, noise.tolist(), strict=True)),
    }


def trial_length(steps: LoggedSteps, gain: Interval, memory: int | None) -> dict[str, Any] | None:
    """Sizes a trial that gives half of its turns to the policy, for a gain in a step's reward.

    A turn is a block of time longer than the stream's `memory` or, without one, a unit's log. The
    trial is to find the estimated gain, or half of the interval's reach if that is more.
    """
    wanted = max(abs(gain.value), (gain.high - gain.low) / 4)
    if memory is None:
        turns = steps.unit
    else:
        turns = np.arange(len(steps.unit)) // max(_MEMORIES_A_TURN * memory, _SHORTEST_TURN)
    sizes = np.bincount(turns)
    if len(sizes) < 4 or not 0 < wanted < math.inf:
        return None
    errors = np.bincount(turns, steps.reward - steps.reward.mean()) / sizes.mean()
    count = max(math.ceil(4 * errors.var(ddof=1) * (_STANDARD_ERRORS / wanted) ** 2), _FEWEST_TURNS)
    length = round(float(np.median(sizes)))
    return {"gain": wanted, "turns": count, "turn_steps": length, "by_time": memory is not None}
