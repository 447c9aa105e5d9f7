"""Reading through Arrow: Parquet files, JSON lines, and data frames."""

import contextlib
import itertools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.readers.nested import flatten_objects, holds_objects, object_columns
from tfrl.datasets.readers.row_tables import (
    TOTAL,
    check_table_size,
    key_names,
    table_columns,
    table_log,
    table_rules,
    value_names,
)
from tfrl.datasets.readers.text_files import text_lines
from tfrl.datasets.tables.cells import read_text
from tfrl.datasets.tables.log import Log
from tfrl.errors import DatasetError, needs_extra
from tfrl.runtime.memory import check_memory

with needs_extra("tables", "Reading Parquet, JSON lines or a data frame"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_NO_NUMBERS = pa.types.is_temporal, pa.types.is_nested, pa.types.is_binary
_AS_THEY_ARE = (
    *(pa.types.is_timestamp, pa.types.is_date, pa.types.is_duration),
    *(pa.types.is_integer, pa.types.is_floating),
)
_TEXT = pa.string(), pa.large_string(), pa.string_view()
_NOT_SPACE = re.compile(r"\S")
_FIRST_ROWS = 100  # that show what a column holds
_BYTES_PER_CHARACTER = 8  # of JSON, as Python's objects


def read_parquet(path: Path, config: DatasetConfig) -> Log:
    """Reads only the columns that are needed, and nothing from the names of folders."""
    cure = "Copy it again if it was cut short, or save it with columns of numbers, lists or text."
    with path.open("rb") as raw, _refusing("Parquet", cure):
        file = pq.ParquetFile(raw)
        names, schema = file.schema_arrow.names, file.schema_arrow
        opened: dict[str, Any] = {}
        may_nest = [x.name for x in schema if x.type in _TEXT or pa.types.is_struct(x.type)]
        if may_nest and file.metadata.num_rows:
            top = next(file.iter_batches(_FIRST_ROWS, columns=may_nest, use_threads=False))
            for name in dict.fromkeys(may_nest):
                if names.count(name) == 1 and holds_objects(name, top[name].to_pylist(), config):
                    opened[name] = _opened(name, file.read([name], use_threads=False)[name])
        inner = {name: column for each in opened.values() for name, column in each.items()}
        columns = table_columns([n for name in names for n in opened.get(name, [name])], config)
        values = [name for name in value_names(columns) if name not in inner]
        check_table_size(file.metadata.num_rows * _numbers_per_row(file, values))
        used = [name for name in dict.fromkeys(values + key_names(columns)) if name not in inner]
        table = file.read(used, use_threads=False)
        total = config.reading_version > 1 and _file_ends_in_total(file)
        return _without_total(inner | {name: table[name] for name in used}, total, columns, config)


def _file_ends_in_total(file: Any) -> bool:
    """Reads a whole column of text only if its last group of rows ends so."""
    last = file.num_row_groups - 1
    return last >= 0 and any(
        _ends_in_total(file.read_row_group(last, [x.name], use_threads=False)[0])
        and _ends_in_total(file.read([x.name], use_threads=False)[0])
        for x in file.schema_arrow
        if x.type in _TEXT
    )


def read_json_lines(path: Path, config: DatasetConfig) -> Log:
    """Reads objects that follow one another, or a list of them.

    Python's parser keeps long whole numbers exact and lets a key hold a number or "n/a", neither of
    which Arrow's does. The first rules read as Arrow's.
    """
    with text_lines(path) as lines:
        pieces, length = [], 0
        while piece := "".join(itertools.islice(lines, 1_000)):
            pieces.append(piece)
            length += len(piece)
            check_memory(
                _BYTES_PER_CHARACTER * length, "Its text", "Save it as Parquet.", DatasetError
            )
    rounding = _as_arrow_reads if config.reading_version == 1 else None
    cells = flatten_objects(_json_objects("".join(pieces), json.JSONDecoder(parse_int=rounding)))
    with _refusing("JSON lines", "Give each key numbers, lists of numbers or text."):
        return _read_columns(list(cells.items()), config)


def _as_arrow_reads(digits: str) -> float:
    return number if -(2**63) <= (number := int(digits)) < 2**63 else float(digits)


def _json_objects(text: str, decoder: json.JSONDecoder) -> list[dict[str, Any]]:
    objects, end = [], 0
    cure = "Write one object on each line, with a key for each column."
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise DatasetError(f"It cannot be read as JSON lines ({error}). {cure}") from None
        objects += value if isinstance(value, list) else [value]
    for index in (index for index, each in enumerate(objects) if not isinstance(each, dict)):
        raise DatasetError(f"There is no object in {_name_row(index)}. {cure}")
    if not objects:
        raise DatasetError("It has no rows.")
    return objects


def read_frame(frame: Any, config: DatasetConfig) -> Log:
    """A frame of pandas, whose index counts if it has a name, or any that Arrow can stream."""
    with _refusing("a table", "Give it columns of numbers, lists of numbers or text."):
        if not hasattr(frame, "reset_index"):
            table = pa.table(frame.collect() if hasattr(frame, "collect") else frame)  # if lazy
            return _read_columns(list(zip(table.column_names, table.columns, strict=True)), config)
        if not any(frame.index.names) and config.reading_version > 1:
            frame = frame.rename_axis(["_index"] * frame.index.nlevels)  # which may say "Total"
        levels = [name for name in frame.index.names if name and name not in frame.columns]
        frame = frame.reset_index(levels) if len(set(levels)) == len(levels) > 0 else frame
        return _read_columns([(str(name), series) for name, series in frame.items()], config)


def _read_columns(given: list[tuple[str, Any]], config: DatasetConfig) -> Log:
    """Each is a list, or a column of Arrow or pandas. Only those that are used are converted."""
    pairs: list[tuple[str, Any]] = []
    for name, cells in given:
        nests = holds_objects(name, _as_list(cells[:_FIRST_ROWS]), config)
        pairs += _opened(name, cells).items() if nests else [(name, cells)]
    columns = table_columns([name for name, _ in pairs], config)
    total = config.reading_version > 1 and any(_ends_in_total(cells) for _, cells in given)
    return _without_total(dict(pairs), total, columns, config)


def _without_total(
    table: dict[str, Any], total: bool, columns: dict[str, list[str]], config: DatasetConfig
) -> Log:
    """The log of the columns that are used, less their last row if that is a `total`."""
    used = value_names(columns) + key_names(columns)
    table = {name: table[name][: len(table[name]) - 1] if total else table[name] for name in used}
    log = _to_log({name: _as_arrow(cells) for name, cells in table.items()}, columns, config)
    log.notes += ["The last row holds totals, and was dropped."] * total
    return log


def _ends_in_total(cells: Any) -> bool:
    [last] = _as_list(cells[max(len(cells) - 1, 0) :]) or [None]
    if not (isinstance(last, str) and TOTAL.fullmatch(last)):
        return False
    return sum(cell == last for cell in _as_list(cells) if isinstance(cell, str)) == 1


def _opened(name: str, cells: Any) -> dict[str, Any]:
    """The columns inside one that holds objects."""
    if not (isinstance(cells, pa.ChunkedArray) and pa.types.is_struct(cells.type)):
        return {n: _as_arrow(each) for n, each in object_columns(name, _as_list(cells)).items()}
    table = pa.table({name: cells})
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return dict(zip(table.column_names, table.columns, strict=True))


def _as_list(cells: Any) -> list[Any]:
    if isinstance(cells, pa.ChunkedArray):  # of the other types, some have no Python form
        plain = cells.type in _TEXT or pa.types.is_struct(cells.type)
        return cells.to_pylist() if plain else []
    return list(cells)


def _as_arrow(cells: Any) -> Any:
    if isinstance(cells, pa.ChunkedArray):
        return cells
    kind = getattr(cells, "dtype", None)
    # The bands that pandas.cut makes are labels.
    if not str(getattr(getattr(kind, "categories", None), "dtype", kind)).startswith("interval"):
        with contextlib.suppress(pa.ArrowException, OverflowError):
            values = pa.array(cells)
            return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    # Numbers among text are left to the reading of cells, which names any that it cannot read.
    gaps = cells.isna() if hasattr(cells, "isna") else [cell is None for cell in cells]
    texts = [None if gap else str(cell) for cell, gap in zip(cells, gaps, strict=True)]
    return pa.chunked_array([texts], pa.large_string())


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


def _to_log(table: dict[str, Any], columns: dict[str, list[str]], config: DatasetConfig) -> Log:
    if not (rows := len(table[columns["actions"][0]])):
        raise DatasetError("It has no rows.")
    arrays, texts, rules = {}, {}, table_rules(columns, config)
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
            where = _name_row(values.is_null().index(True).as_py() * rows // len(values))
            raise DatasetError(f"{name} is empty in {where}.{rules.cure_for_gap(name)}")
        if values.type not in (pa.float32(), pa.uint8()):
            values = values.cast(pa.float64(), safe=False)
        arrays[name] = values.to_numpy(zero_copy_only=False, writable=True).reshape(shape)
    arrays |= read_text(texts, _name_row, rules)
    ids = columns.get("episodes", []) + columns.get("units", [])
    keys = {name: _key(table[name], name in ids) for name in key_names(columns)}
    return table_log(arrays, keys, columns, _name_row, rules)


def _holds_labels(values: Any) -> bool:
    return hasattr(values, "value_lengths") and values.type.value_type in _TEXT


def _key(values: Any, is_id: bool) -> np.ndarray:
    """Text, as a file would have it, unless it is a time that NumPy can take as it is."""
    kind = values.type
    if not is_id and any(is_kind(kind) for is_kind in _AS_THEY_ARE):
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
