"""Reading named arrays: a dict, an HDF5 file or an .npz file."""

import dataclasses
import math
import operator
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.readers.episode_groups import episode_groups, joined_entries
from tfrl.datasets.readers.hdf5 import FORMAT_VERSION, check_self_contained
from tfrl.datasets.tables.cells import CellRules, read_text
from tfrl.datasets.tables.columns import HINTS, VECTOR_FIELDS, choose_columns
from tfrl.datasets.tables.log import KEYS, Log, check_size, gather_fields, name_array_row
from tfrl.datasets.tables.times import join_keys
from tfrl.errors import DatasetError

_SCOPE_RL = re.compile("(state|action)_(dim|keys|type|meaning)")
_BYTES_PER_ROW = 32  # for the flags, row numbers and returns that are worked out
# What h5py, zipfile and NumPy raise on a damaged file.
_DAMAGE = (
    *(OSError, EOFError, KeyError, RuntimeError, TypeError, ValueError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


@dataclasses.dataclass
class _Packed:
    """An array in an .npz file, which like one in an HDF5 file has a shape before it is read."""

    file: zipfile.ZipFile
    name: str

    def __post_init__(self) -> None:
        with self.file.open(f"{self.name}.npy") as stream:
            first = np.lib.format.read_magic(stream) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if first
                else np.lib.format.read_array_header_2_0
            )
            self.shape, _, self.dtype = read(stream)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        with self.file.open(f"{self.name}.npy") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)


def read_arrays(source: Mapping[str, Any], config: DatasetConfig) -> Log:
    """Reads only the entries that are needed."""
    # SCOPE-RL's log has entries such as action_dim beside its arrays.
    if "step_per_trajectory" in source and "state" in source and config.reading_version > 1:
        source = {n: x for n, x in source.items() if x is not None and not _SCOPE_RL.fullmatch(n)}
        if not (config.terminal_column or config.timeout_column) and "terminal" in source:
            config = dataclasses.replace(config, timeout_column="terminal")
    columns = choose_columns([name for name in source if isinstance(name, str)], config)
    for hint in columns.keys() & HINTS:
        if not all(_is_column(source[name], _rows(source, columns)) for name in columns[hint]):
            del columns[hint]
    entries = {name: (source[name], field) for field, names in columns.items() for name in names}
    # Without next observations, the rows that are kept and those that follow them are copies.
    copied = [] if "next_observations" in columns else 2 * columns["observations"]
    _check_declared_size(entries[name][0] for name in [*entries, *copied])
    arrays = {name: _read_entry(entry, name, field) for name, (entry, field) in entries.items()}
    rules = CellRules.of(columns, config)
    texts = {
        name: [*map(_as_text, array.tolist())]
        for name, array in arrays.items()
        if name in rules.labels and array.ndim == 1 and len(array) == _rows(source, columns) > 0
        if array.dtype.kind in "OSUT" or name in rules.categories
    }
    log = gather_fields(arrays | read_text(texts, name_array_row, rules), columns, rules=rules)
    for field in columns.keys() & KEYS:
        if any(arrays[name].size != len(arrays[name]) for name in columns[field]):
            raise DatasetError(f"{columns[field][0]} must have one time a row.")
        log.fields[field] = join_keys([arrays[name].ravel() for name in columns[field]])
    return log


def _is_column(entry: Any, rows: int) -> bool:
    """Whether an entry that only has the name of a time or an id can be read as one."""
    if isinstance(entry, list):
        return len(entry) == rows and all(map(np.isscalar, entry))
    pickled = isinstance(entry, _Packed) and entry.dtype.hasobject
    return getattr(entry, "shape", None) == (rows,) and not pickled


def _rows(source: Mapping[str, Any], columns: dict[str, list[str]]) -> int:
    actions = source[columns["actions"][0]]
    return (
        (actions.shape or (0,))[0] if hasattr(actions, "shape") else operator.length_hint(actions)
    )


def _as_text(cell: Any) -> str:
    return (
        cell.decode(errors="replace")
        if isinstance(cell, bytes)
        else ""
        if cell is None
        else str(cell)
    )


def read_hdf5(path: Path, config: DatasetConfig) -> Log:
    """Entries inside groups go by their path, as in "infos/goal"."""
    try:
        with h5py.File(path, "r") as file:
            if config.reading_version > 1:
                check_self_contained(file)
            if file.attrs.get("tfrl_format_version", 0) > FORMAT_VERSION:
                raise DatasetError("A later tfrl wrote it. Upgrade tfrl.")
            if "num_episodes" in file and "actions_0" in file:
                return read_arrays(_d3rlpy_episodes(file), config)
            entries = _hdf5_entries(file)
            try:
                choose_columns(list(entries), config)
            except DatasetError:
                if episodes := episode_groups(entries):
                    return _read_episodes(episodes, config)
            log = read_arrays(entries, config)
            if (declared := file.attrs.get("tfrl_discrete_actions")) is not None:  # by `collect`
                count, start = map(int, declared)
                log.action_space = spaces.Discrete(count, start=start)
            return log
    except _DAMAGE as error:
        raise DatasetError(
            f"It is not a whole HDF5 file ({error}). If a download broke off, delete it."
        ) from error


def read_npz(path: Path, config: DatasetConfig) -> Log:
    """Refuses arrays of objects, which would have to be unpickled."""
    try:
        with zipfile.ZipFile(path) as file:
            names = [name[:-4] for name in file.namelist() if name.endswith(".npy")]
            entries = {name: _Packed(file, name) for name in names}
            if {"obs", "acts", "indices", "terminal"} <= entries.keys():
                return read_arrays(_imitation_trajectories(entries), config)
            return read_arrays(entries, config)
    except _DAMAGE as error:
        raise DatasetError(f"It is not a whole .npz file ({error}). Copy it again.") from error


def _read_episodes(episodes: Mapping[str, Mapping[str, Any]], config: DatasetConfig) -> Log:
    entries, notes = joined_entries(episodes, chosen=bool(config.observation_columns))
    if config.time_column and not config.episode_column:  # or sorting would mix the episodes
        entries["episode_id"] = np.cumsum(entries["episode_starts"])
        config = dataclasses.replace(config, episode_column="episode_id")
    log = read_arrays(entries, config)
    log.notes += notes
    return log


def _hdf5_entries(file: h5py.File) -> dict[str, h5py.Dataset]:
    names: list[str] = []
    file.visit(names.append)
    return {name: entry for name in names if getattr(entry := file[name], "shape", ())}


def _check_declared_size(entries: Iterable[Any]) -> None:
    """A small file can declare arrays of any size, so this comes before reading."""
    needed, rows = 0, 0
    for entry in entries:
        if isinstance(kind := getattr(entry, "dtype", None), np.dtype) and entry.shape:
            narrowed = isinstance(entry, h5py.Dataset) and kind == np.float64
            width = 1 if kind == np.uint8 else 4 if narrowed else max(kind.itemsize, 4)
            needed, rows = needed + width * math.prod(entry.shape), max(rows, entry.shape[0])
    check_size(needed + rows * _BYTES_PER_ROW)


def _imitation_trajectories(file: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The imitation package stores one more observation than steps for each episode."""
    _check_declared_size(
        file.get(name) for name in ("obs", "obs", "obs", "acts", "rews", "indices", "terminal")
    )
    actions, observations, starts, terminal = (
        _read_entry(file[name], name) for name in ("acts", "obs", "indices", "terminal")
    )
    rows = np.arange(len(actions))
    if (np.diff(starts, prepend=0, append=len(rows)) <= 0).any():
        raise DatasetError("Its indices must be the rising rows at which later episodes begin.")
    ids = np.searchsorted(starts, rows, side="right")
    if (len(observations), len(terminal)) != (len(rows) + len(starts) + 1, len(starts) + 1):
        raise DatasetError("Its obs must have one row more than its acts for each episode.")
    return {
        "observations": observations[rows + ids],
        "next_observations": observations[rows + ids + 1],
        "actions": actions,
        "episode": ids,
        "terminals": terminal[ids] & (np.diff(ids, append=-1) != 0),
    } | ({"rewards": _read_entry(file["rews"], "rews")} if "rews" in file else {})


def _d3rlpy_episodes(file: h5py.File) -> dict[str, np.ndarray]:
    """d3rlpy 2 numbers its entries by episode, where other files number columns."""
    if "observations_0" not in file:
        raise DatasetError("It holds d3rlpy's tuples of observations. Join each into one array.")
    episodes = range(int(file["num_episodes"][()]))
    parts = {
        field: [file[f"{field}_{episode}"] for episode in episodes]
        for field in ("observations", "actions", "rewards")
    }
    _check_declared_size(entry for entries in parts.values() for entry in entries)
    for episode, entries in enumerate(zip(*parts.values(), strict=True)):
        if len(set(map(len, entries))) > 1:
            raise DatasetError(
                f"The observations, actions and rewards of episode {episode} differ in length."
            )
    arrays = {field: np.concatenate([entry[()] for entry in parts[field]]) for field in parts}
    ids = np.repeat(episodes, [len(file[f"rewards_{episode}"]) for episode in episodes])
    terminated = np.array([file[f"terminated_{episode}"][()] for episode in episodes], bool)
    return arrays | {"episode": ids, "terminals": terminated[ids] & (np.diff(ids, append=-1) != 0)}


def _read_entry(entry: Any, name: str, field: str = "") -> np.ndarray:
    try:
        if isinstance(entry, h5py.Dataset) and field in VECTOR_FIELDS and entry.dtype == np.float64:
            return entry.astype(np.float32)[()]  # without a float64 copy in memory
        if isinstance(entry, list) and field in ("episodes", "units"):
            whole = all(type(cell) is int for cell in entry) and max(entry, default=0) >= 2**63
            return np.array(entry, object if whole else None)  # which NumPy might round
        return np.asarray(entry)
    except ValueError as error:
        raise DatasetError(
            f"{name} must be one array of numbers with a row for each step ({error})."
        ) from error
