"""What a run's first experience says of its task: how far back it remembers, and how slow it is.

The rows are NumPy arrays of shape [T, num_envs, ...], with only the numbers of each observation.
"""

import numpy as np

from tfrl.types import Transition
from tfrl.wrappers.history import History

_MOST_ROWS = 3_000
_FOLDS, _FOLD_STEPS = 3, 25  # neighbouring steps are alike, so they share a fold
_PENALTIES = (1, 30, 1_000)
_RANDOM_FEATURES, _PRODUCTS_EACH, _BINNED, _KNOTS = 256, 6, 3, 48
# The shares of a target's variance that count. The last two steps alone must gain the most, as they
# also stand in for what the features of the present fail to express.
_PAST_GAIN, _LONG_PAST_GAIN, _CLOCK_GAIN, _LONGER_GAIN = 0.17, 0.04, 0.08, 0.04
_STANDARD_ERRORS = 3.0
_SMOOTHED_STEPS = 10


def needed_history(
    rows: Transition, usable: np.ndarray, history: History, lengths: list[int]
) -> int:
    """Returns the shortest of the `lengths` that predicts as well as any, or 0 if none is needed.

    Ridge regressions predict each number's change, the reward and termination on held-out rows:
    from the observation and the action, then also from the clock, then from ever more of the past.
    """
    generator = np.random.default_rng(0)
    times, streams = generator.permutation(np.argwhere(usable))[:_MOST_ROWS].T
    seen, rows = history.replay(rows)[times, streams], rows[times, streams]
    size, width = rows.observation.shape[1], history.width
    change = rows.next_observation.astype(np.float64) - rows.observation
    targets = _standard(np.c_[change, rows.reward, rows.terminated])
    action = seen.next_observation[:, 2 * size : size + width]  # as the next step remembers it
    inputs, past = _standard(np.c_[rows.observation, action]), _standard(seen.observation[:, size:])

    present = _features(inputs, targets, generator)
    timed = np.c_[present, past[:, -1:] * inputs, _bins(past[:, -1])]
    widths = [timed.shape[1] + History.blocks(length) * width for length in lengths]
    folds = (times // _FOLD_STEPS + streams) % _FOLDS
    now, clock, *longer = _held_out_errors(
        np.c_[timed, past[:, :-1]], targets, folds, [present.shape[1], timed.shape[1], *widths]
    )
    if not (
        _gain(now, [clock]) >= _CLOCK_GAIN
        or _gain(now, longer) >= _PAST_GAIN
        or _gain(longer[0], longer[1:]) >= _LONG_PAST_GAIN
    ):
        return 0
    return next(n for k, n in enumerate(lengths) if _gain(longer[k], longer[k:]) < _LONGER_GAIN)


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


def _features(
    inputs: np.ndarray, targets: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Rich functions of the present, so that the past gets no credit for their curvature."""
    shape = inputs.shape[1], _RANDOM_FEATURES
    weights = generator.normal(size=shape) * (generator.random(shape) < 3 / shape[0])
    weights /= np.maximum(np.linalg.norm(weights, axis=0), 1e-9)
    hidden = np.maximum(inputs @ weights + generator.normal(size=shape[1]), 0)
    basis = np.c_[np.ones(len(inputs)), inputs, _standard(hidden) / 2]
    gram = basis.T @ basis + _PENALTIES[1] * np.eye(basis.shape[1])
    residuals = targets - basis @ np.linalg.solve(gram, basis.T @ targets)

    first, second = np.triu_indices(shape[0])
    products = _standard(inputs[:, first] * inputs[:, second])
    useful = np.unique(np.argsort(-abs(products.T @ residuals), 0)[:_PRODUCTS_EACH])
    bins = sorted(
        map(_bins, inputs.T),
        key=lambda x: -((x.T @ residuals) ** 2 / (x**2).sum(0)[:, None]).sum(0).max(),
    )
    return np.hstack([basis, 3 * products[:, useful], *bins[:_BINNED]])


def _bins(column: np.ndarray) -> np.ndarray:
    """A basis of piecewise linear functions. The highest value, a deadline, has one to itself."""
    knots = np.quantile(column, np.linspace(0, 1, _KNOTS), method="nearest")
    knots = np.union1d(knots, np.unique(column)[-2:])
    return 3 * np.array([np.interp(column, knots, each) for each in np.eye(len(knots))]).T


def _held_out_errors(
    features: np.ndarray, targets: np.ndarray, folds: np.ndarray, widths: list[int]
) -> list[np.ndarray]:
    """The squared errors [rows, targets] of a fit to so many leading features, for each width."""
    errors = np.zeros((len(widths), len(_PENALTIES), *targets.shape))
    for held in folds == np.arange(_FOLDS)[:, None]:
        gram, moments = features[~held].T @ features[~held], features[~held].T @ targets[~held]
        for index, penalty in enumerate(_PENALTIES):
            # The leading part of one Cholesky factor is that of the leading features.
            whiten = np.linalg.inv(np.linalg.cholesky(gram + penalty * np.eye(len(gram))))
            white, weights = features[held] @ whiten.T, whiten @ moments
            for each, width in zip(errors, widths, strict=True):
                each[index, held] = (white[:, :width] @ weights[:width] - targets[held]) ** 2
    columns = np.arange(targets.shape[1])
    return [each[each.mean(1).argmin(0), :, columns].T for each in errors.clip(max=25)]


def _gain(errors: np.ndarray, others: list[np.ndarray]) -> float:
    """The largest fall in any target's error, at the lower end of its confidence interval."""
    falls = errors - np.reshape(others, [-1, *errors.shape])
    mean, error = falls.mean(1), falls.std(1) / np.sqrt(len(errors))
    return float((mean - _STANDARD_ERRORS * error).max(initial=0))


def _standard(columns: np.ndarray) -> np.ndarray:
    centred = columns - columns.mean(0, np.float64)
    spread = centred.std(0)
    return (centred / np.where(spread > 0, spread, np.inf)).clip(-5, 5)
