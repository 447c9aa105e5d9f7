"""Reading through Arrow: Parquet files, JSON lines, and data frames."""

import contextlib
import gzip
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.datasets.cells import CellRules, read_text
from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.log import Log
from tfrl.datasets.tables import check_table_size, key_names, table_columns, table_log, value_names
from tfrl.errors import DatasetError, needs_extra
from tfrl.memory import check_memory

with needs_extra("tables", "Reading Parquet, JSON lines or a data frame"):
    import pyarrow as pa
    import pyarrow.json
    import pyarrow.parquet as pq

_NO_NUMBERS = pa.types.is_temporal, pa.types.is_nested, pa.types.is_binary
_TEXT = pa.string(), pa.large_string(), pa.string_view()
_LONGEST_LINE = 2**24


def read_parquet(path: Path, config: DatasetConfig) -> Log:
    """Reads only the columns that are needed, and nothing from the names of folders."""
    cure = "Copy it again if it was cut short, or save it with columns of numbers, lists or text."
    with path.open("rb") as raw, _refusing("Parquet", cure):
        file = pq.ParquetFile(raw)
        columns = table_columns(file.schema_arrow.names, config)
        check_table_size(file.metadata.num_rows * _numbers_per_row(file, value_names(columns)))
        used = list(dict.fromkeys(value_names(columns) + key_names(columns)))
        return _to_log(file.read(used, use_threads=False), columns, config)


def read_json_lines(path: Path, config: DatasetConfig) -> Log:
    """The keys of a nested object go by their path, as in "state.level"."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    cure = "Write one object on each line, and give each key values of one type."
    with opener(path, "rb") as file, _refusing("JSON lines", cure):
        length = 0
        while piece := file.read(_LONGEST_LINE):
            length += len(piece)
            check_memory(2 * length, "Its text", "Keep fewer rows.", DatasetError)
        file.seek(0)
        options = pyarrow.json.ReadOptions(use_threads=False, block_size=_LONGEST_LINE)
        table = pyarrow.json.read_json(file, options)
        while any(pa.types.is_struct(kind) for kind in table.schema.types):
            table = table.flatten()
        return _to_log(table, table_columns(table.column_names, config), config)


def read_frame(frame: Any, config: DatasetConfig) -> Log:
    """A frame of pandas, whose index counts if it has a name, or any that Arrow can stream."""
    with _refusing("a table", "Give it columns of numbers, lists of numbers or text."):
        if not hasattr(frame, "reset_index"):
            table = pa.table(frame.collect() if hasattr(frame, "collect") else frame)  # if lazy
            return _to_log(table, table_columns(table.column_names, config), config)
        levels = [name for name in frame.index.names if name and name not in frame.columns]
        frame = (frame.reset_index(levels) if levels else frame).rename(columns=str)
        columns = table_columns(list(frame.columns), config)
        used = value_names(columns) + key_names(columns)
        return _to_log(pa.table({n: _from_pandas(frame[n]) for n in used}), columns, config)


def _from_pandas(series: Any) -> Any:
    try:
        return pa.array(series)
    except pa.ArrowException:  # numbers among text, which the reading of cells will name
        return pa.array(series.map(str, na_action="ignore"))


@contextlib.contextmanager
def _refusing(form: str, cure: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise DatasetError(f"It cannot be read as {form} ({cause}). {cure}") from error


def _numbers_per_row(file: Any, names: list[str]) -> float:
    """From the first row, as Arrow aborts the process if asked for a damaged column's own count."""
    for first in file.iter_batches(1, columns=names, use_threads=False):
        parts = [_flatten(name, first[name])[0] for name in names if not first[name].null_count]
        return sum(max(len(part), part.nbytes / 8) for part in parts)  # which counts text too
    return 0


def _to_log(table: Any, columns: dict[str, list[str]], config: DatasetConfig) -> Log:
    if not table.num_rows:
        raise DatasetError("It has no rows.")
    arrays, texts, rules = {}, {}, CellRules.of(columns, config)
    for name in value_names(columns):
        values = table[name].combine_chunks()
        if name in columns.get("action_masks", []) and _holds_labels(values):
            texts[name] = ["|".join(labels or ()) for labels in values.to_pylist()]
            continue
        if values.null_count and hasattr(values, "value_lengths") and rules.allows_gap(name):
            gap = [None] * (values.value_lengths().drop_null().to_pylist() or [1])[0]
            values = pa.array([cell or gap for cell in values.to_pylist()], values.type)
        values, shape = _flatten(name, values)
        if (values.type in _TEXT or name in rules.categories) and len(shape) == 1:
            texts[name] = values.cast(pa.large_string()).fill_null("").to_pylist()
            continue
        if any(is_kind(values.type) for is_kind in _NO_NUMBERS):
            raise DatasetError(f"{name} must hold numbers or lists of numbers, not {values.type}.")
        if values.null_count and not rules.allows_gap(name):
            where = _name_row(values.is_null().index(True).as_py() * len(table) // len(values))
            raise DatasetError(f"{name} is empty in {where}.{rules.cure_for_gap(name)}")
        if values.type not in (pa.float32(), pa.uint8()):
            values = values.cast(pa.float64(), safe=False)
        arrays[name] = values.to_numpy(zero_copy_only=False, writable=True).reshape(shape)
    arrays |= read_text(texts, _name_row, rules)
    keys = {
        name: _key(table[name], name in columns.get("episodes", [])) for name in key_names(columns)
    }
    return table_log(arrays, keys, columns, _name_row, rules)


def _holds_labels(values: Any) -> bool:
    return hasattr(values, "value_lengths") and values.type.value_type in _TEXT


def _key(values: Any, is_id: bool) -> np.ndarray:
    """Text, as a file would have it, unless it is a time that NumPy can take as it is."""
    kind = values.type
    if not is_id and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        return values.to_numpy()
    if not is_id and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return values.to_numpy()
    if pa.types.is_temporal(kind):
        values = values.cast(pa.string())
    texts = ("" if cell is None else str(cell).strip() for cell in values.to_pylist())
    return np.fromiter(map(sys.intern, texts), object, len(values))


def _flatten(name: str, values: Any) -> tuple[Any, tuple[int, ...]]:
    """A column's single values, and the shape that gives each row's lists as one vector."""
    rows = len(values)
    shape: tuple[int, ...] = (rows,)
    while True:
        if isinstance(values, pa.ExtensionArray):  # such as a tensor
            values = values.storage
        elif isinstance(values, pa.DictionaryArray):
            labels = values.dictionary  # Arrow cannot decode the views of text that Polars has
            labels = labels.cast(pa.large_string()) if labels.type in _TEXT else labels
            values = labels.take(values.indices)
        elif hasattr(values, "value_lengths") and len(values):
            lengths = values.value_lengths().fill_null(-1).to_numpy()
            if (uneven := (lengths != lengths[0]) | (lengths < 0)).any():
                index = int(uneven.argmax())
                where = _name_row(index * rows // len(values))
                fault = "empty" if lengths[index] < 0 else "not a list as long as the first,"
                raise DatasetError(f"{name} is {fault} in {where}.")
            values = values.flatten()
            shape = (rows, len(values) // rows)
        else:
            return values, shape


def _name_row(index: int) -> str:
    return f"row {index + 1:,} (from 1)"
