"""Logs of one plant, or of a few, in which blocks of time take the place of units."""

import numpy as np

from tfrl.datasets.dataset import Dataset, episode_lengths, episode_starts, unit_numbers

FEWEST_UNITS = 20  # for a verdict
_MOST_BLOCKS, _SHORTEST_BLOCK = 40, 50
_STRETCHES = 10
# Stored runs' holdouts depend on the rest, so those must never change.
_FEWEST_ROWS = 1_000
_PERIODS = 4
_SHORTEST_GAP = 64
_FORGOTTEN = 0.2  # an autocorrelation
_MOST_ROWS, _MOST_NUMBERS = 50_000, 200


def is_stream(dataset: Dataset) -> bool:
    """Whether the log has too few units for a verdict, but enough steps to be cut into blocks.

    Several units with one-step decisions, such as customers, stand for others and form no series.
    Neither do a few episodes that end in a terminal, as those cannot be cut.
    """
    units = unit_numbers(dataset).max() + 1
    is_series = units == 1 or not dataset.terminals.all()
    is_series &= dataset.terminals.sum() <= 1 or dataset.ends.sum() >= FEWEST_UNITS
    return bool(units < FEWEST_UNITS and is_series and len(dataset) >= _FEWEST_ROWS)


def memory(dataset: Dataset) -> int:
    """Returns the power of 2 by which each number and the reward have lost their autocorrelation.

    A linear trend does not count, and the answer is at most a fiftieth of the log.
    """
    columns = dataset.observations[:_MOST_ROWS, :_MOST_NUMBERS].astype(np.float64)
    if dataset.rewards is not None:
        columns = np.c_[columns, dataset.rewards[:_MOST_ROWS]]
    time, least = np.linspace(-1, 1, len(columns))[:, None], 1e-9 * columns.var(0)
    columns -= columns.mean(0) + time * (time * columns).sum(0) / np.square(time).sum()
    lags = 2 ** np.arange(max(len(columns) // 50, 1).bit_length())
    products = np.array([np.mean(columns[lag:] * columns[:-lag], 0) for lag in lags])
    forgotten = products <= _FORGOTTEN * columns.var(0) + least
    forgotten[-1] = True
    return int(lags[forgotten.argmax(0)].max())


def split_by_time(dataset: Dataset, share: float) -> tuple[Dataset, Dataset] | None:
    """Holds out the end of each quarter of each unit's log. Training loses a gap on either side.

    It returns None if whole episodes leave no rows on one side.
    """
    place, size = _places(dataset, len(dataset) // (_PERIODS * FEWEST_UNITS))
    period = size / _PERIODS
    gap = np.minimum(max(2 * memory(dataset), _SHORTEST_GAP), (1 - share) * period / 8)
    within, boundary = place % period, (1 - share) * period
    is_held = within >= boundary
    is_trained = (within < boundary - gap) & ((within >= gap) | (place < period))
    if not (is_held.any() and is_trained.any()):
        return None
    return dataset.part(is_trained), dataset.part(is_held)


def in_blocks(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Numbers each row's block of time, and marks the rows at which a block or an episode ends."""
    count = min(max(len(dataset) // (2 * memory(dataset)), FEWEST_UNITS), _MOST_BLOCKS)
    length = max(len(dataset) // count, _SHORTEST_BLOCK)
    place, size = _places(dataset, length)
    blocks = unit_numbers(dataset) * len(dataset) + place * -(-size // length) // size
    blocks = np.unique(blocks, return_inverse=True)[1]
    return blocks, dataset.ends | (np.diff(blocks, append=-1) != 0)


def thinned(dataset: Dataset, most: int) -> Dataset:
    """Returns about `most` transitions or fewer, in stretches from all over the log."""
    if len(dataset) <= most:
        return dataset
    length = max(most // _STRETCHES, 1)
    lengths = episode_lengths(dataset.ends)
    firsts = episode_starts(dataset.ends).repeat(lengths)
    rows = np.where(lengths.repeat(lengths) <= length, firsts, np.arange(len(dataset)))
    return dataset.part(rows % (len(dataset) // _STRETCHES) < length)


def _places(dataset: Dataset, longest_whole: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's place in its unit's log, and the length of that log.

    All rows of a short or a terminal episode have its first row's place, so that it stays whole.
    """
    units, lengths = unit_numbers(dataset), episode_lengths(dataset.ends)
    order = np.argsort(units, kind="stable")
    place = np.empty(len(units), np.int64)
    place[order] = np.arange(len(units)) - np.searchsorted(units[order], units[order])
    is_terminal = dataset.terminals[dataset.ends] & (dataset.terminals.sum() > 1)
    is_whole = ((lengths <= longest_whole) | is_terminal).repeat(lengths)
    firsts = place[episode_starts(dataset.ends)].repeat(lengths)
    return np.where(is_whole, firsts, place), np.bincount(units)[units]
