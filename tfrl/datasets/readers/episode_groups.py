"""HDF5 files with a group for each episode, such as robomimic's data/demo_0."""

import collections
import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.datasets.tables.columns import natural_order
from tfrl.errors import DatasetError

_IN_A_GROUP = re.compile(r"((?:[^/]+/)??[^/]*\d)/(.+)")


@dataclasses.dataclass
class _Joined:
    """The episodes' arrays of one name, which have a shape before they are read."""

    parts: list[Any]

    def __post_init__(self) -> None:
        self.shape = (sum(map(len, self.parts)), *self.parts[0].shape[1:])
        self.dtype = self.parts[0].dtype

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.concatenate([part[()] for part in self.parts])


def episode_groups(entries: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The entries of each group whose name ends in a number, by their path inside it."""
    groups: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for path in sorted(entries, key=natural_order):
        if match := _IN_A_GROUP.fullmatch(path):
            groups[match[1]][match[2]] = entries[path]
    return groups


def joined_entries(
    episodes: Mapping[str, Mapping[str, Any]], chosen: bool
) -> tuple[dict[str, Any], list[str]]:
    """One entry for each name, and notes. Unless observations were `chosen`, some are dropped."""
    (first_name, first), *_ = episodes.items()
    lengths: list[int] = []
    for name, episode in episodes.items():
        if missing := sorted(first.keys() - episode.keys()):
            raise DatasetError(f"{name} lacks {missing[0]}, which {first_name} has.")
        if len(found := {len(episode[key]) for key in first}) > 1:
            listed = ", ".join(f"{key} {len(episode[key]):,}" for key in first)
            raise DatasetError(f"{name} needs one row a step in each array, but has: {listed}.")
        lengths += found
    names, notes = list(first), []
    if not chosen and any(name.startswith("obs/") for name in names):
        images = [name for name in names if len(first[name].shape) > 2 and "obs/" in name]
        if any(name.startswith("obs/") and name not in images for name in names) and images:
            names = [name for name in names if name not in images]
            notes.append(
                f"Images such as {images[-1]} were left out. To read them, name them in "
                "--observation_columns."
            )
        names = [name for name in names if name != "states"]  # robomimic's are the simulator's
    names = [name for name in names if name not in ("is_first", "episode_start")]
    entries: dict[str, Any] = {n: _Joined([each[n] for each in episodes.values()]) for n in names}
    starts = np.zeros(sum(lengths), np.bool_)
    starts[[start for start in np.cumsum([0, *lengths]) if start < len(starts)]] = True
    return entries | {"episode_starts": starts}, notes
