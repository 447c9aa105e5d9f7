"""Keeping units out of training, and telling later whether a log has rows that were in it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfrl.datasets.dataset import Dataset, episode_numbers, row_blocks, unit_numbers
from tfrl.datasets.streams import is_stream, split_by_time
from tfrl.errors import DatasetError

_KEPT_HASHES = 500
_WINDOWS = (1, 2, 4, 8, 16, 32, 64)
_MAX_RECURRING = 0.005


def split_episodes(
    dataset: Dataset, share: float, reading_version: int = 3
) -> tuple[Dataset, Dataset]:
    """Returns the transitions to train on and those of the held-out units, whatever the seed.

    A log of few units is split by time, but not by version 2. Version 1 holds out episodes.
    """
    if reading_version > 2 and is_stream(dataset) and (parts := split_by_time(dataset, share)):
        return parts
    units = episode_numbers(dataset.ends) if reading_version == 1 else unit_numbers(dataset)
    count = int(units.max()) + 1
    held = round(share * count)
    if not 0 < held < count:
        raise DatasetError(
            f"holdout_share={share:g} of {count:,} units leaves none on one side. Choose "
            "another share, or name the column that tells units apart with --episode_column."
        )
    ranks = _scramble(np.arange(1, count + 1, dtype=np.uint64)).argsort().argsort()
    is_held = (ranks < held)[units]
    return dataset.part(~is_held), dataset.part(is_held)


def fingerprints(dataset: Dataset) -> list[dict[str, Any]]:
    """Returns two samples of hashes, as JSON values, by which `shares_rows` recognises the data.

    The first is of single rows, in any order. The second is of windows of consecutive rows, long
    enough not to recur by chance, as single rows do in a task with few states.
    """
    rows = _row_hashes(dataset, with_rewards=False)
    for window in _WINDOWS:
        stretches = _sample(_window_hashes(rows, window))
        if stretches["recurring"] <= _MAX_RECURRING or 4 * window > len(rows):
            break
    singles = _sample(_row_hashes(dataset, with_rewards=True))
    return [
        singles | {"window": 1, "rewards": True},
        stretches | {"window": window, "rewards": False},
    ]


def shares_rows(dataset: Dataset, others: Iterable[dict[str, Any]]) -> bool:
    """Whether the data has clearly more of a fingerprint's rows than a new log would by chance."""
    for other in others:
        hashes = _window_hashes(_row_hashes(dataset, other["rewards"]), other["window"])
        hashes = hashes[hashes <= np.uint64(other["largest"])].astype("<u4")
        sample = np.frombuffer(bytes.fromhex(other["hashes"]), "<u4")
        by_chance = len(sample) * -np.expm1(-other["recurring"] * len(dataset) / other["rows"])
        if np.isin(sample, hashes).sum() > 1.2 * by_chance + 4 * np.sqrt(by_chance) + 1:
            return True
    return False


def _sample(hashes: np.ndarray) -> dict[str, Any]:
    """Keeps the smallest hashes that occur once.

    "recurring" estimates how often a new log of this length would have each (Good 1953).
    """
    distinct, counts = np.unique(hashes, return_counts=True)
    once = distinct[counts == 1]
    kept = once[:_KEPT_HASHES]
    return {
        "rows": len(hashes),
        "recurring": 2 * int(np.sum(counts == 2) + 1) / max(len(once), 1),
        "largest": str(kept.max(initial=0)),
        "hashes": kept.astype("<u4").tobytes().hex(),
    }


def _row_hashes(dataset: Dataset, with_rewards: bool) -> np.ndarray:
    hashes = np.zeros(len(dataset), np.uint64)
    parts = [dataset.observations, dataset.actions]
    if with_rewards and dataset.rewards is not None:
        parts.append(dataset.rewards)
    for block in row_blocks(dataset.observations):
        numbers = np.column_stack([part[block].astype(np.float32) for part in parts])
        factors = _scramble(np.arange(1, numbers.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
        bits = np.ascontiguousarray(numbers + np.float32(0)).view(np.uint32)  # -0 becomes 0
        hashes[block] = bits @ factors
    return _scramble(hashes)


def _window_hashes(rows: np.ndarray, window: int) -> np.ndarray:
    span = 1
    while span < window:
        rows = _scramble(rows[:-span] * np.uint64(3) + rows[span:])
        span *= 2
    return rows


def _scramble(numbers: np.ndarray) -> np.ndarray:
    """Applies the finaliser of SplitMix64. Stored runs depend on it, so it must never change."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers ^ (numbers >> np.uint64(31))
