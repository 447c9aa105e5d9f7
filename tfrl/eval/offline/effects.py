"""What the noise in a log's actions shows of their effects, without any model of the process.

That noise is independent of all that came before. So whatever it predicts, it has caused.
"""

import numpy as np
from scipy import special

from tfrl.datasets.dataset import episode_lengths
from tfrl.datasets.memory import bins
from tfrl.types import Transition
from tfrl.wrappers.pipeline import Pipeline

CLUSTERS = 40
_LEVEL = 0.02  # for each column; a false alarm costs precision
_HORIZONS = (4, 16, 64)
_MOST_PRODUCTS = 60


def effects(
    signals: np.ndarray, outcomes: np.ndarray, ended: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean of each signal times the outcomes' sum from then on, and its standard error.

    Signals have the shape [rows, signals], and outcomes [rows]. A sum takes `horizon` steps, or
    stops at its episode's end. The error comes from consecutive stretches of the rows.
    """
    rows, lengths = np.arange(len(ended)), episode_lengths(ended)
    stops = np.minimum(rows + horizon, np.cumsum(lengths).repeat(lengths))
    totals = np.r_[0, np.cumsum(outcomes - outcomes.mean(), dtype=np.float64)]
    terms = (signals - signals.mean(0)) * (totals[stops] - totals[rows])[:, None]
    means = np.array([each.mean(0) for each in np.array_split(terms, CLUSTERS)])
    return means.mean(0), means.std(0, ddof=1) / CLUSTERS**0.5


def is_clear(effect: np.ndarray, error: np.ndarray, level: float) -> np.ndarray:
    """Marks the effects that are significant at that level, with a correction for their number."""
    return abs(effect) > -special.stdtrit(CLUSTERS - 1, level / 2 / effect.size) * error


def moved_columns(
    log: Transition, pipeline: Pipeline, surprises: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Marks the numbers of a frame that actions move, directly or through another such number.

    Returns:
        The marks, and the unforeseen part of each other number's changes, shape [rows, numbers].
    """
    size, going = pipeline.layout.size, np.flatnonzero(~log.terminated)
    moved, shocks = np.zeros(size, bool), np.zeros((len(log), size))
    if len(going) < CLUSTERS:
        return moved, shocks
    ended = np.r_[log.ended[going][:-1] | (np.diff(going) > 1), True]
    seen, surprises = log.observation[going].astype(np.float64), surprises[going].clip(-5, 5)
    changes = log.next_observation[going, :size] - seen[:, :size]
    seen = (seen - seen.mean(0)) / np.where(seen.std(0) > 0, seen.std(0), np.inf)
    products = (surprises[:, :, None] * seen[:, None, :size]).reshape(len(going), -1)
    at_once = np.c_[surprises**2, products[:, :_MOST_PRODUCTS]]

    def is_moved(column: int) -> bool:
        others = np.flatnonzero(~moved)
        if history := pipeline.history:  # and their past, which a moved number may only echo
            blocks = np.arange(size, pipeline.spec.numbers.stop - 1, history.width)
            others = np.r_[others, (blocks[:, None] + others).ravel()]
        basis = np.c_[bins(seen[:, column]), seen[:, others]]
        both = np.c_[changes[:, column], seen[:, :size][:, moved]]
        gram = basis.T @ basis + 1e-6 * np.eye(basis.shape[1])
        residuals = both - basis @ np.linalg.solve(gram, basis.T @ both)
        shocks[going, column] = change = residuals[:, 0]
        if change.std() <= 1e-3 * changes[:, column].std():  # as of a clock
            return False
        if is_clear(*effects(surprises, change, ended, 1), _LEVEL).any():
            return True
        # A set-point or a label holds for long, and all that follows it then seems to foretell it.
        causes = residuals[:, 1:] if np.mean(changes[:, column] != 0) > 0.5 else seen[:, :0]
        found = [effects(surprises, change, ended, horizon) for horizon in _HORIZONS]
        effect, error = np.hstack([*found, effects(np.c_[at_once, causes], change, ended, 1)])
        return bool(is_clear(effect, error, _LEVEL / 4).any())

    while more := [column for column in range(size) if not moved[column] and is_moved(column)]:
        moved[more] = True
    return moved, shocks * ~moved


def worth_of_shocks(log: Transition, shocks: np.ndarray, discount: float) -> np.ndarray:
    """Returns what each row's shocks add to the return, by values that are linear in the frame."""
    frames = log.observation[:, : shocks.shape[1]].astype(np.float64)
    mean, std = frames.mean(0), np.where(frames.std(0) > 0, frames.std(0), np.inf)
    now, then = (
        np.c_[np.ones(len(log)), (each[:, : len(mean)] - mean) / std]
        for each in (frames, log.next_observation)
    )
    system = now.T @ (now - discount * then * ~log.terminated[:, None]) + 1e-3 * np.eye(
        now.shape[1]
    )
    centred = log.reward - log.reward.mean(dtype=np.float64) * (not log.terminated.any())
    return discount * shocks / std @ np.linalg.solve(system, now.T @ centred)[1:]
