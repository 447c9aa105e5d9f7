"""Reading named arrays, from a dict or an .npz file."""

import dataclasses
import math
import operator
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.tables.cells import read_text
from tfrl.datasets.tables.columns import HINTS, VECTOR_FIELDS, Layout, choose_columns
from tfrl.datasets.tables.log import Log, check_size, make_log, name_array_row
from tfrl.errors import DatasetError

# What h5py, zipfile and NumPy raise on a damaged file.
DAMAGE_ERRORS = (
    *(OSError, EOFError, KeyError, RuntimeError, TypeError, ValueError, SyntaxError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)
_SCOPE_RL = re.compile("(state|action)_(dim|keys|type|meaning)")
_BYTES_PER_ROW = 32  # for the flags, row numbers and returns that are worked out


@dataclasses.dataclass
class LazyArray:
    """An array in a file, whose size can be checked before `np.asarray` reads it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]
    pickled: bool = False

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.read()


def read_arrays(source: Mapping[str, Any], config: DatasetConfig) -> Log:
    """Reads those of the arrays that are needed."""
    # SCOPE-RL's log has entries such as action_dim beside its arrays.
    if "step_per_trajectory" in source and "state" in source and not config.legacy:
        source = {n: x for n, x in source.items() if x is not None and not _SCOPE_RL.fullmatch(n)}
        if not (config.terminal_column or config.timeout_column) and "terminal" in source:
            config = dataclasses.replace(config, timeout_column="terminal")
    columns = choose_columns([name for name in source if isinstance(name, str)], config)
    actions = source[columns["actions"][0]]
    shape = actions.shape if hasattr(actions, "shape") else [operator.length_hint(actions)]
    rows = shape[0] if shape else 0
    for hint in columns.keys() & HINTS:
        if not all(_is_column(source[name], rows) for name in columns[hint]):
            del columns[hint]
    fields = {name: field for field, names in columns.items() for name in names}
    # Without next observations, the rows that are kept and those that follow them are copies.
    copied = [] if "next_observations" in columns else 2 * columns["observations"]
    check_declared_size(source[name] for name in [*fields, *copied])
    arrays = {name: _read_entry(source[name], name, field) for name, field in fields.items()}
    layout = Layout.of(columns, config, is_table=False)
    texts = {
        name: [_as_text(cell) for cell in array.tolist()]
        for name, array in arrays.items()
        if name in layout.may_be_text and array.ndim == 1 and len(array) == rows > 0
        if array.dtype.kind in "OSUT" or name in layout.categories
    }
    return make_log(arrays | read_text(texts, name_array_row, layout), arrays, layout)


def read_npz(path: Path, config: DatasetConfig) -> Log:
    """Reads an .npz file, and refuses arrays of objects, which would have to be unpickled."""
    try:
        with zipfile.ZipFile(path) as file:
            names = [name for name in file.namelist() if name.endswith(".npy")]
            entries = {name.removesuffix(".npy"): _zipped_array(file, name) for name in names}
            if {"obs", "acts", "indices", "terminal"} <= entries.keys():
                return read_arrays(_imitation_trajectories(entries), config)
            return read_arrays(entries, config)
    except DAMAGE_ERRORS as error:
        raise DatasetError(f"It is not a whole .npz file ({error}). Copy it again.") from error


def check_declared_size(entries: Iterable[Any]) -> None:
    """Refuses arrays that are too large before they are read, as a small file can declare any."""
    needed, rows = 0, 0
    for entry in entries:
        dtype = getattr(entry, "dtype", None)
        if isinstance(dtype, np.dtype) and entry.shape:
            width = 1 if dtype == np.uint8 else max(dtype.itemsize, 4)
            if isinstance(entry, h5py.Dataset) and dtype == np.float64:
                width = 4  # see `_read_entry`
            needed += width * math.prod(entry.shape)
            rows = max(rows, entry.shape[0])
    check_size(needed + rows * _BYTES_PER_ROW)


def episode_columns(ids: np.ndarray, terminated: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the columns of ids and terminal flags, from one flag for each episode."""
    return {"episode": ids, "terminals": terminated[ids] & (np.diff(ids, append=-1) != 0)}


def _is_column(entry: Any, rows: int) -> bool:
    """Whether an entry that only has the name of a time or an id can be read as one."""
    if isinstance(entry, list):
        return len(entry) == rows and all(map(np.isscalar, entry))
    pickled = isinstance(entry, LazyArray) and entry.pickled
    return getattr(entry, "shape", None) == (rows,) and not pickled


def _as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return "" if cell is None else str(cell)


def _zipped_array(file: zipfile.ZipFile, name: str) -> LazyArray:
    npy = np.lib.format

    def read() -> np.ndarray:
        with file.open(name) as stream:
            return npy.read_array(stream, allow_pickle=False)

    with file.open(name) as stream:
        first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    return LazyArray(shape, dtype, read, pickled=dtype.hasobject)


def _imitation_trajectories(file: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Reads the imitation package's layout, with one more observation than steps an episode."""
    check_declared_size(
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
    arrays = episode_columns(ids, terminal) | {
        "observations": observations[rows + ids],
        "next_observations": observations[rows + ids + 1],
        "actions": actions,
    }
    if "rews" in file:
        arrays["rewards"] = _read_entry(file["rews"], "rews")
    return arrays


def _read_entry(entry: Any, name: str, field: str = "") -> np.ndarray:
    try:
        if isinstance(entry, h5py.Dataset) and field in VECTOR_FIELDS and entry.dtype == np.float64:
            return entry.astype(np.float32)[()]  # without a float64 copy in memory
        if isinstance(entry, list) and field in ("episodes", "units"):
            huge = all(type(cell) is int for cell in entry) and max(entry, default=0) >= 2**63
            return np.array(entry, object if huge else None)  # which NumPy might round
        return np.asarray(entry)
    except ValueError as error:
        raise DatasetError(
            f"{name} must be one array of numbers with a row for each step ({error})."
        ) from error
