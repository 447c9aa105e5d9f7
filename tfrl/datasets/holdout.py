"""Keeping episodes out of training, and telling later whether a log has any that were in it."""

import dataclasses
from typing import Any

import numpy as np

from tfrl.datasets.dataset import Dataset, row_blocks
from tfrl.errors import DatasetError

_KEPT_HASHES = 512
_WINDOWS = (1, 2, 4, 8, 16, 32, 64)
_MOST_REPEATED = 0.002
_LEAST_SHARED = 0.02
_OF_EACH_ROW = (
    *("observations", "actions", "rewards", "next_observations", "terminals", "ends", "rows"),
    *("propensities", "action_masks"),
)


def split_episodes(dataset: Dataset, share: float) -> tuple[Dataset, Dataset]:
    """The transitions to train on, and those held out. The choice is the same for every seed."""
    count = int(dataset.ends.sum())
    if not 0 < (held := round(share * count)) < count:
        raise DatasetError(
            f"holdout_share={share:g} of {count:,} episodes leaves none on one side. Choose "
            "another share, or name the column of episodes with --episode_column."
        )
    ranks = _scramble(np.arange(1, count + 1, dtype=np.uint64)).argsort().argsort()
    is_held = (ranks < held)[np.cumsum(dataset.ends) - dataset.ends]

    def part(rows: np.ndarray) -> Dataset:
        own = {name: getattr(dataset, name) for name in _OF_EACH_ROW}
        return dataclasses.replace(dataset, **{k: v[rows] for k, v in own.items() if v is not None})

    return part(~is_held), part(is_held)


def fingerprint(dataset: Dataset) -> dict[str, Any]:
    """The smallest hashes of its rows (Broder 1997), as JSON values.

    Where single rows recur by chance, as among few states, each hash is of several in a row.
    """
    rows = _row_hashes(dataset)
    for window in _WINDOWS:
        hashes = _window_hashes(rows, window)
        if len(rows) - window + 1 - len(hashes) <= _MOST_REPEATED * len(rows) or 2 * window > len(
            rows
        ):
            break
    kept = hashes[:_KEPT_HASHES]
    return {
        "window": window,
        "largest": str(kept[-1]),
        "hashes": kept.astype("<u4").tobytes().hex(),
    }


def shares_rows(dataset: Dataset, other: dict[str, Any]) -> bool:
    """Whether more than a trace of the data is also in that whose fingerprint is `other`."""
    hashes = _window_hashes(_row_hashes(dataset), other["window"])
    comparable = hashes[hashes <= np.uint64(other["largest"])].astype("<u4")
    shared = int(np.isin(comparable, np.frombuffer(bytes.fromhex(other["hashes"]), "<u4")).sum())
    return shared > _LEAST_SHARED * len(comparable) and shared >= min(len(comparable), 2)


def _row_hashes(dataset: Dataset) -> np.ndarray:
    hashes = np.zeros(len(dataset), np.uint64)
    actions = dataset.actions.reshape(len(dataset), -1)
    width = dataset.observations.shape[1] + actions.shape[1]
    factors = _scramble(np.arange(1, width + 1, dtype=np.uint64)) | np.uint64(1)
    for block in row_blocks(dataset.observations):
        numbers = np.hstack(
            [dataset.observations[block], actions[block]], dtype=np.float32, casting="unsafe"
        )
        hashes[block] = (numbers + np.float32(0)).view(np.uint32) @ factors  # with -0 as 0
    return _scramble(hashes)


def _window_hashes(rows: np.ndarray, window: int) -> np.ndarray:
    """Sorted, and each once."""
    span = 1
    while span < window:
        rows, span = _scramble(rows[:-span] * np.uint64(3) + rows[span:]), 2 * span
    rows = np.sort(rows)
    return rows[np.r_[True, rows[1:] != rows[:-1]][: len(rows)]]


def _scramble(numbers: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64. Stored runs depend on it, so it must never change."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers ^ (numbers >> np.uint64(31))
