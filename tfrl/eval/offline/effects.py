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
_LEVEL = 0.005  # for each column; a false alarm costs precision
_HORIZONS = (1, 4, 16, 64)
_MOST_PRODUCTS = 60
_MOST_ROWS = 50_000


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


def moved_columns(log: Transition, pipeline: Pipeline, surprises: np.ndarray) -> np.ndarray:
    """Marks the numbers of a frame that actions move, directly or through another such number."""
    size, going = pipeline.layout.size, np.flatnonzero(~log.terminated)[:_MOST_ROWS]
    moved = np.zeros(size, bool)
    if len(going) < CLUSTERS:
        return moved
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
        change = residuals[:, 0]
        if change.std() <= 1e-3 * changes[:, column].std():  # as of a clock
            return False
        # A set-point or a label holds for long, and all that follows it then seems to foretell it.
        causes = residuals[:, 1:] if np.mean(changes[:, column] != 0) > 0.5 else seen[:, :0]
        found = [effects(surprises, change, ended, horizon) for horizon in _HORIZONS]
        found.append(effects(np.c_[at_once, causes], change, ended, 1))
        effect, error = np.hstack(found)
        return bool(is_clear(effect, error, _LEVEL).any())

    while more := [column for column in range(size) if not moved[column] and is_moved(column)]:
        moved[more] = True
    return moved
