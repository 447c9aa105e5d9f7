"""What a run's first experience says of its task: how slow it is, and how long its episodes are.

The rows are NumPy arrays of shape [T, num_envs, ...], with only the numbers of each observation.
"""

import numpy as np

from tfrl.types import Transition

_SMOOTHED_STEPS = 10


def crossing_times(rows: Transition, usable: np.ndarray) -> np.ndarray:
    """Returns the steps that each moving number takes to cross its range, at its usual speed."""
    moving = np.median(abs(rows.next_observation - rows.observation), axis=(0, 1)) > 0
    count = len(rows) // _SMOOTHED_STEPS

    def in_blocks(array: np.ndarray) -> np.ndarray:
        return array[: count * _SMOOTHED_STEPS].reshape(count, _SMOOTHED_STEPS, *array.shape[1:])

    means = in_blocks(rows.observation[..., moving]).mean(1, np.float64)  # with less sensor noise
    episodes = in_blocks(np.cumsum(rows.ended, 0) - rows.ended)
    clean = np.asarray(in_blocks(usable).all(1))
    spreads = []
    for lag in 2 ** np.arange(8):
        pairs = (episodes[:-lag, 0] == episodes[lag:, -1]) & clean[:-lag] & clean[lag:]
        if pairs.sum() >= 4:
            spreads.append(np.mean((means[lag:] - means[:-lag])[pairs] ** 2, 0))
    if not spreads:
        return np.zeros(0)
    return _SMOOTHED_STEPS * np.sqrt(np.max(spreads, 0) / np.maximum(spreads[0], 1e-300))


def episode_length(rows: Transition) -> float:
    """Returns the median length, in which an open episode counts as long as it is by now."""
    ended = rows.ended.T.copy()
    ended[:, -1] = True
    lengths = np.diff(np.flatnonzero(ended), prepend=-1)
    whole = rows.ended.T[ended]
    return float(max(np.median(lengths), np.median(lengths[whole]) if whole.any() else 0))
