"""Testing how far back a process remembers, on a run's first experience or on a log.

Ridge regressions predict each number's change, the reward and termination on held-out rows: from
the observation and the action, and then from ever more of the past.
"""

import copy
import dataclasses

import numpy as np

from tfrl.datasets.dataset import Dataset, episode_steps
from tfrl.datasets.encoding import encoded_sample
from tfrl.types import ActionSpec, Transition
from tfrl.wrappers.history import History
from tfrl.wrappers.pipeline import Pipeline

_LENGTHS = (2, 8, 32)  # and the longest that is allowed
_LIVE_ROWS, _LOGGED_ROWS, _FEWEST_ROWS = 3_000, 20_000, 500
_LOGGED_NUMBERS = 500_000
_FOLDS, _FOLD_STEPS = 3, 25  # neighbouring steps are alike, so they share a fold
_PENALTIES = (1, 30, 1_000)
_RANDOM_FEATURES, _PRODUCTS_EACH, _BINNED, _KNOTS = 256, 6, 3, 48
# The shares of a target's variance that count. The last two steps alone must gain the most, as they
# also stand in for what the features of the present fail to express.
_PAST_GAIN, _LONG_PAST_GAIN, _CLOCK_GAIN, _LONGER_GAIN = 0.17, 0.04, 0.08, 0.04
# A log's actions vary little, so a delayed effect that matters explains far less there.
_LOGGED_GAIN = 0.0004
_PRACTICE_GAIN, _LEAST_UNEXPLAINED = 0.3, 0.03  # of what the present leaves of an action's variance
_STANDARD_ERRORS = 3.0


def history_lengths(size: int, actions: ActionSpec, longest: int) -> list[int]:
    """Lists the lengths of history that are tried for an observation of so many numbers."""
    lengths = sorted({min(each, longest) for each in (*_LENGTHS, longest)})
    return History.affordable(size, actions, lengths)


def history_for_experience(
    rows: Transition, usable: np.ndarray, history: History, lengths: list[int]
) -> int:
    """Returns the shortest of the `lengths` that predicts as well as any, or 0 if none is needed.

    The rows have the shape [T, num_envs, ...], and only the numbers of each observation.
    """
    generator = np.random.default_rng(0)
    times, streams = generator.permutation(np.argwhere(usable))[:_LIVE_ROWS].T
    seen = history.replay(rows)[times, streams]
    inputs, past, targets = _columns(seen, rows.observation.shape[-1], history.width)
    present = _features(inputs, targets, generator)
    timed = np.c_[present, past[:, -1:] * inputs, bins(past[:, -1])]
    widths = [timed.shape[1] + History.blocks(length) * history.width for length in lengths]
    folds = (times // _FOLD_STEPS + streams) % _FOLDS
    now, clock, *longer = _held_out_errors(
        np.c_[timed, past[:, :-1]], targets, folds, [present.shape[1], timed.shape[1], *widths]
    )
    # Or the long past would get the credit for undoing what the last two steps have overfitted.
    recent = np.where(now.mean(0) < longer[0].mean(0), now, longer[0])
    if not (
        _gain(now, [clock]) >= _CLOCK_GAIN
        or _gain(now, longer) >= _PAST_GAIN
        or _gain(recent, longer[1:]) >= _LONG_PAST_GAIN
    ):
        return 0
    return next(n for k, n in enumerate(lengths) if _gain(longer[k], longer[k:]) < _LONGER_GAIN)


def history_for_log(dataset: Dataset, pipeline: Pipeline, longest: int) -> int:
    """Returns the shortest history that predicts as well as any, or 0 if none is needed.

    Continuous actions are predicted too, as a policy cannot follow a practice that it cannot tell.
    """
    spec = pipeline.spec
    size, reach = spec.present.stop, min(longest, int(dataset.episode_lengths.max()) - 1)
    if reach < 1 or len(dataset) < _FEWEST_ROWS or spec.images:
        return 0
    if not (lengths := history_lengths(size, spec.actions, reach)):
        return 0
    probe = with_history(pipeline, lengths[-1])
    assert probe.history
    seen = encoded_sample(dataset, probe, min(_LOGGED_ROWS, _LOGGED_NUMBERS // size))
    seen = seen.map_observations(lambda rows: rows[:, probe.spec.numbers])
    inputs, past, targets = _columns(seen, size, width := probe.history.width)
    rows = np.arange(len(seen))
    # Or the past would get the credit for telling the time.
    clocks = np.c_[bins(rows), bins(episode_steps(seen.ended))]

    def errors_by_length(inputs: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
        present = np.c_[_features(inputs, targets, np.random.default_rng(0)), clocks]
        # The past is given as offsets, whose share of the present would only weaken the penalty.
        news = past - inputs @ np.linalg.lstsq(inputs.T @ inputs, inputs.T @ past)[0]
        widths = present.shape[1] + width * np.array([0, *map(History.blocks, lengths)])
        folds = rows // _FOLD_STEPS % _FOLDS
        return _held_out_errors(np.c_[present, news], targets, folds, widths.tolist())

    def shortest(errors: list[np.ndarray], least: float) -> int:
        return next(n for k, n in enumerate([0, *lengths]) if _gain(errors[k], errors[k:]) < least)

    found = shortest(errors_by_length(inputs, targets), _LOGGED_GAIN)
    if spec.actions.bounds and found < lengths[-1]:
        errors = errors_by_length(inputs[:, :size], inputs[:, size:])
        unexplained = np.maximum(errors[0].mean(0), _LEAST_UNEXPLAINED)
        found = max(found, shortest([each / unexplained for each in errors], _PRACTICE_GAIN))
    return found


def with_history(pipeline: Pipeline, length: int) -> Pipeline:
    """Returns the same pipeline with a log's history of that length or, for 0, with none."""
    config = dataclasses.replace(
        pipeline.config,
        history="on" if length else "off",
        history_length=length or 1,
        history_clock=False,
    )
    other = copy.copy(pipeline)
    other.arrange(config)
    return other


def _columns(seen: Transition, size: int, width: int) -> tuple[np.ndarray, ...]:
    """Returns the present with the action, the past and the outcomes, all standardised."""
    now = seen.observation[:, :size]
    change = seen.next_observation[:, :size].astype(np.float64) - now
    action = seen.next_observation[:, 2 * size : size + width]  # as the next step remembers it
    outcomes = np.c_[change, seen.reward, seen.terminated]
    return _standard(np.c_[now, action]), _standard(seen.observation[:, size:]), _standard(outcomes)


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

    def products(pairs: np.ndarray) -> np.ndarray:
        return _standard(inputs[:, pairs[:, 0]] * inputs[:, pairs[:, 1]])

    def worth(column: np.ndarray) -> float:
        binned = bins(column)
        return ((binned.T @ residuals) ** 2 / (binned**2).sum(0)[:, None]).sum(0).max()

    pairs = np.transpose(np.triu_indices(shape[0]))
    blocks = np.array_split(pairs, len(pairs) // _RANDOM_FEATURES + 1)  # as all may take gigabytes
    scores = np.concatenate([products(block).T @ residuals for block in blocks])
    useful = np.unique(np.argsort(-abs(scores), 0)[:_PRODUCTS_EACH])
    binned = map(bins, sorted(inputs.T, key=lambda column: -worth(column))[:_BINNED])
    return np.hstack([basis, 3 * products(pairs[useful]), *binned])


def bins(column: np.ndarray) -> np.ndarray:
    """A basis of piecewise linear functions. The highest value, a deadline, has one to itself."""
    knots = np.quantile(column, np.linspace(0, 1, _KNOTS), method="nearest")
    knots = np.union1d(knots, np.unique(column)[-2:])
    return 3 * np.array([np.interp(column, knots, each) for each in np.eye(len(knots))]).T


def _held_out_errors(
    features: np.ndarray, targets: np.ndarray, folds: np.ndarray, widths: list[int]
) -> list[np.ndarray]:
    """The squared errors [rows, targets] of a fit to so many leading features, for each width."""
    from scipy import linalg  # slow to import

    errors = np.zeros((len(widths), len(_PENALTIES), *targets.shape))
    for held in folds == np.arange(_FOLDS)[:, None]:
        gram, moments = features[~held].T @ features[~held], features[~held].T @ targets[~held]
        for index, penalty in enumerate(_PENALTIES):
            # The leading part of one Cholesky factor is that of the leading features.
            factor = linalg.cholesky(gram + penalty * np.eye(len(gram)), lower=True)
            weights = linalg.solve_triangular(factor, moments, lower=True)
            white = linalg.solve_triangular(factor, features[held].T, lower=True).T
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
