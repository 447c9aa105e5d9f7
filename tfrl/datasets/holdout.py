"""Keeping units out of training, and telling later whether a log has rows that were in it."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfrl.datasets.dataset import Dataset, row_blocks
from tfrl.errors import DatasetError

_KEPT_HASHES = 500
_WINDOWS = (1, 2, 4, 8, 16, 32, 64)
_MOST_RECURRING = 0.005
_OF_EACH_ROW = (
    *("observations", "actions", "rewards", "next_observations", "terminals", "ends", "rows"),
    *("propensities", "units", "times", "action_masks"),
)


def unit_numbers(dataset: Dataset) -> np.ndarray:
    """Each transition's unit, counted in the order of the log. Without ids, an episode is one."""
    episodes = np.cumsum(dataset.ends) - dataset.ends
    if dataset.units is None:
        return episodes
    ids = dataset.units[np.r_[True, dataset.ends[:-1]]]
    _, firsts, units = np.unique(ids, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[units][episodes]


def split_episodes(
    dataset: Dataset, share: float, reading_version: int = 2
) -> tuple[Dataset, Dataset]:
    """The transitions to train on, and those of the units that are held out, whatever the seed."""
    by_unit = reading_version > 1
    units = unit_numbers(dataset if by_unit else dataclasses.replace(dataset, units=None))
    count = int(units.max()) + 1
    if not 0 < (held := round(share * count)) < count:
        raise DatasetError(
            f"holdout_share={share:g} of {count:,} units leaves none on one side. Choose "
            "another share, or name the column that tells units apart with --episode_column."
        )
    ranks = _scramble(np.arange(1, count + 1, dtype=np.uint64)).argsort().argsort()
    is_held = (ranks < held)[units]

    def part(rows: np.ndarray) -> Dataset:
        own = {name: getattr(dataset, name) for name in _OF_EACH_ROW}
        return dataclasses.replace(dataset, **{k: v[rows] for k, v in own.items() if v is not None})

    return part(~is_held), part(is_held)


def fingerprints(dataset: Dataset) -> list[dict[str, Any]]:
    """Samples of the rows that occur only once in it, by their smallest hashes, as JSON values.

    One is of single rows, in any order. The other is of as many in a row as it takes for those not
    to recur by chance, which single ones do among few states.
    """
    rows = _row_hashes(dataset, with_rewards=False)
    for window in _WINDOWS:
        stretches = _sample(_window_hashes(rows, window))
        if stretches["recurring"] <= _MOST_RECURRING or 4 * window > len(rows):
            break
    singles = _sample(_row_hashes(dataset, with_rewards=True))
    return [
        singles | {"window": 1, "rewards": True},
        stretches | {"window": window, "rewards": False},
    ]


def shares_rows(dataset: Dataset, others: Iterable[dict[str, Any]]) -> bool:
    """Whether it has clearly more of some fingerprint's rows than a fresh log would by chance."""
    for other in others:
        hashes = _window_hashes(_row_hashes(dataset, other["rewards"]), other["window"])
        hashes = hashes[hashes <= np.uint64(other["largest"])].astype("<u4")
        sample = np.frombuffer(bytes.fromhex(other["hashes"]), "<u4")
        by_chance = len(sample) * -np.expm1(-other["recurring"] * len(dataset) / other["rows"])
        if np.isin(sample, hashes).sum() > 1.2 * by_chance + 4 * np.sqrt(by_chance) + 1:
            return True
    return False


def _sample(hashes: np.ndarray) -> dict[str, Any]:
    """ "recurring" is how often a fresh log as long would have each of them (Good 1953)."""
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
    hashes, parts = np.zeros(len(dataset), np.uint64), [dataset.observations, dataset.actions]
    parts += [dataset.rewards] if with_rewards and dataset.rewards is not None else []
    for block in row_blocks(dataset.observations):
        numbers = np.column_stack([part[block].astype(np.float32) for part in parts])
        factors = _scramble(np.arange(1, numbers.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
        hashes[block] = np.ascontiguousarray(numbers + np.float32(0)).view(np.uint32) @ factors
    return _scramble(hashes)


def _window_hashes(rows: np.ndarray, window: int) -> np.ndarray:
    span = 1
    while span < window:
        rows, span = _scramble(rows[:-span] * np.uint64(3) + rows[span:]), 2 * span
    return rows


def _scramble(numbers: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64. Stored runs depend on it, so it must never change."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers ^ (numbers >> np.uint64(31))
