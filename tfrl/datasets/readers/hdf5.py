"""Reading HDF5 files: flat ones such as D4RL's, d3rlpy's, and those with a group an episode."""

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.readers.arrays import (
    DAMAGE_ERRORS,
    LazyArray,
    check_declared_size,
    episode_columns,
    read_arrays,
)
from tfrl.datasets.tables.columns import choose_columns, natural_order
from tfrl.datasets.tables.log import Log
from tfrl.errors import DatasetError

FORMAT_VERSION = 1  # of the files that `collect` writes
_MAX_DEPTH = 32
_IN_A_NUMBERED_GROUP = re.compile(r"((?:[^/]+/)??[^/]*\d)/(.+)")  # as robomimic's data/demo_0/obs


def read_hdf5(path: Path, config: DatasetConfig) -> Log:
    """Reads a file whose entries inside groups go by their path, as in "infos/goal"."""
    try:
        with h5py.File(path, "r") as file:
            if not config.legacy:
                check_self_contained(file)
            if file.attrs.get("tfrl_format_version", 0) > FORMAT_VERSION:
                raise DatasetError("A later tfrl wrote it. Upgrade tfrl.")
            if "num_episodes" in file and "actions_0" in file:
                return read_arrays(_d3rlpy_episodes(file), config)
            names: list[str] = []
            file.visit(names.append)
            entries = {name: file[name] for name in names if getattr(file[name], "shape", ())}
            try:
                choose_columns(list(entries), config)
            except DatasetError:
                if episodes := _numbered_groups(entries):
                    return _read_episodes(episodes, config)
            log = read_arrays(entries, config)
            if (declared := file.attrs.get("tfrl_discrete_actions")) is not None:  # by `collect`
                count, start = map(int, declared)
                log.action_space = spaces.Discrete(count, start=start)
            return log
    except DAMAGE_ERRORS as error:
        raise DatasetError(
            f"It is not a whole HDF5 file ({error}). If a download broke off, delete it."
        ) from error


def check_self_contained(file: h5py.File) -> None:
    """Refuses links, external storage and virtual datasets, which can read any other local file."""

    def fault(name: str, link: Any) -> str | None:
        """Returns a message, which ends the visit, for anything but a plain entry or group."""
        if name.count("/") > _MAX_DEPTH:
            return f"Its groups are nested more than {_MAX_DEPTH} deep."
        if not isinstance(link, h5py.HardLink):
            kind = "is a link"
        elif isinstance(entry := file[name], h5py.Dataset) and entry.is_virtual:
            kind = "is a virtual dataset"
        elif isinstance(entry, h5py.Dataset) and entry.external:
            kind = "has external storage"
        else:
            return None
        return f"{name[:100]!r} {kind}, through which HDF5 can read other files on this machine."

    if found := file.visititems_links(fault):
        raise DatasetError(f"{found} Save the arrays themselves at the top of one file.")


def _joined(parts: Sequence[h5py.Dataset]) -> LazyArray:
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return LazyArray(shape, parts[0].dtype, lambda: np.concatenate([part[()] for part in parts]))


def _d3rlpy_episodes(file: h5py.File) -> dict[str, np.ndarray]:
    """Joins the entries of d3rlpy 2, which numbers episodes where other files number columns."""
    if "observations_0" not in file:
        raise DatasetError("It holds d3rlpy's tuples of observations. Join each into one array.")
    episodes = range(int(file["num_episodes"][()]))
    parts = {
        field: [file[f"{field}_{episode}"] for episode in episodes]
        for field in ("observations", "actions", "rewards")
    }
    check_declared_size(entry for entries in parts.values() for entry in entries)
    for episode, entries in enumerate(zip(*parts.values(), strict=True)):
        if len(set(map(len, entries))) > 1:
            raise DatasetError(
                f"The observations, actions and rewards of episode {episode} differ in length."
            )
    arrays = {field: np.concatenate([entry[()] for entry in parts[field]]) for field in parts}
    ids = np.repeat(episodes, [len(entry) for entry in parts["rewards"]])
    terminated = np.array([file[f"terminated_{episode}"][()] for episode in episodes], bool)
    return arrays | episode_columns(ids, terminated)


def _numbered_groups(entries: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns the entries of each group whose name ends in a number, by their path inside it."""
    groups: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for path in sorted(entries, key=natural_order):
        if match := _IN_A_NUMBERED_GROUP.fullmatch(path):
            groups[match[1]][match[2]] = entries[path]
    return groups


def _read_episodes(episodes: Mapping[str, Mapping[str, Any]], config: DatasetConfig) -> Log:
    """Reads groups that each hold one episode."""
    first_name, first = next(iter(episodes.items()))
    lengths: list[int] = []
    for name, episode in episodes.items():
        if missing := sorted(first.keys() - episode.keys()):
            raise DatasetError(f"{name} lacks {missing[0]}, which {first_name} has.")
        found = {len(episode[key]) for key in first}
        if len(found) > 1:
            listed = ", ".join(f"{key} {len(episode[key]):,}" for key in first)
            raise DatasetError(f"{name} needs one row a step in each array, but has: {listed}.")
        lengths += found
    left_out, notes = {"is_first", "episode_start"}, []
    observed = [name for name in first if name.startswith("obs/")]
    if observed and not config.observation_columns:
        left_out.add("states")  # robomimic's are the simulator's
        images = [name for name in first if len(first[name].shape) > 2 and "obs/" in name]
        if images and any(name not in images for name in observed):
            left_out.update(images)
            notes.append(
                f"Images such as {images[-1]} were left out. To read them, name them in "
                "--observation_columns."
            )
    entries: dict[str, Any] = {
        name: _joined([episode[name] for episode in episodes.values()])
        for name in first
        if name not in left_out
    }
    starts = np.zeros(sum(lengths), np.bool_)
    starts[[start for start in np.cumsum([0, *lengths]) if start < len(starts)]] = True
    entries["episode_starts"] = starts
    if config.time_column and not config.episode_column:  # or sorting would mix the episodes
        entries["episode_id"] = np.cumsum(starts)
        config = dataclasses.replace(config, episode_column="episode_id")
    log = read_arrays(entries, config)
    log.notes += notes
    return log
