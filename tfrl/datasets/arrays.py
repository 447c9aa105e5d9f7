"""Reading named arrays: a dict, an HDF5 file or an .npz file."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfrl.datasets.columns import VECTOR_FIELDS, choose_columns
from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.log import Log, gather_fields
from tfrl.errors import DatasetError

FORMAT_VERSION = 1  # of the files that `collect` writes


def read_arrays(source: Mapping[str, Any], config: DatasetConfig) -> Log:
    """Reads only the entries that are needed."""
    columns = choose_columns([name for name in source if isinstance(name, str)], config)
    arrays = {
        name: _read_entry(source, name, field) for field, names in columns.items() for name in names
    }
    return gather_fields(arrays, columns)


def read_hdf5(path: Path, config: DatasetConfig) -> Log:
    """Entries inside groups go by their path, as in "infos/goal"."""
    try:
        with h5py.File(path, "r") as file:
            if file.attrs.get("tfrl_format_version", 0) > FORMAT_VERSION:
                raise DatasetError("A later tfrl wrote it. Upgrade tfrl.")
            if "num_episodes" in file and "actions_0" in file:
                return read_arrays(_d3rlpy_episodes(file), config)
            names: list[str] = []
            file.visit(names.append)
            entries = {name: file[name] for name in names if getattr(file[name], "shape", ())}
            return read_arrays(entries, config)
    except OSError as error:
        raise DatasetError(
            f"It is not a whole HDF5 file ({error}). If a download broke off, delete it."
        ) from error


def read_npz(path: Path, config: DatasetConfig) -> Log:
    """Refuses arrays of objects, which would have to be unpickled."""
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            if {"obs", "acts", "indices", "terminal"} <= file.keys():
                return read_arrays(_imitation_trajectories(file), config)
            return read_arrays(file, config)
    except (OSError, zipfile.BadZipFile) as error:
        raise DatasetError(f"It is not a whole .npz file ({error}).") from error


def _imitation_trajectories(file: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The imitation package stores one more observation than steps for each episode."""
    actions, observations, starts, terminal = (
        _read_entry(file, name, "") for name in ("acts", "obs", "indices", "terminal")
    )
    rows = np.arange(len(actions))
    ids = np.searchsorted(starts, rows, side="right")
    if (len(observations), len(terminal)) != (len(rows) + len(starts) + 1, len(starts) + 1):
        raise DatasetError("Its obs must have one row more than its acts for each episode.")
    return {
        "observations": observations[rows + ids],
        "next_observations": observations[rows + ids + 1],
        "actions": actions,
        "episode": ids,
        "terminals": terminal[ids] & (np.diff(ids, append=-1) != 0),
    } | ({"rewards": _read_entry(file, "rews", "")} if "rews" in file else {})


def _d3rlpy_episodes(file: h5py.File) -> dict[str, np.ndarray]:
    """d3rlpy 2 numbers its entries by episode, where other files number columns."""
    if "observations_0" not in file:
        raise DatasetError("It holds d3rlpy's tuples of observations. Join each into one array.")
    episodes = range(int(file["num_episodes"][()]))
    arrays = {
        field: np.concatenate([file[f"{field}_{episode}"][()] for episode in episodes])
        for field in ("observations", "actions", "rewards")
    }
    ids = np.repeat(episodes, [len(file[f"rewards_{episode}"]) for episode in episodes])
    terminated = np.array([file[f"terminated_{episode}"][()] for episode in episodes], bool)
    return arrays | {"episode": ids, "terminals": terminated[ids] & (np.diff(ids, append=-1) != 0)}


def _read_entry(source: Mapping[str, Any], name: str, field: str) -> np.ndarray:
    try:
        entry = source[name]
        if isinstance(entry, h5py.Dataset) and field in VECTOR_FIELDS and entry.dtype == np.float64:
            return entry.astype(np.float32)[()]  # without a float64 copy in memory
        return np.asarray(entry)
    except ValueError as error:
        raise DatasetError(
            f"{name} must be one array of numbers with a row for each step ({error})."
        ) from error
