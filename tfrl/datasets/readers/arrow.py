"""Reading through Arrow: Parquet files, JSON lines, and data frames."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.readers.json_objects import holds_objects, json_columns, object_columns
from tfrl.datasets.tables.cells import read_text
from tfrl.datasets.tables.columns import Layout, choose_table_columns, names_of
from tfrl.datasets.tables.log import BYTES_PER_CELL, TOTAL, Log, check_size, make_log
from tfrl.errors import DatasetError, needs_extra

with needs_extra("tables", "Reading Parquet, JSON lines or a data frame"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_NO_NUMBERS = pa.types.is_temporal, pa.types.is_nested, pa.types.is_binary
_NUMPY_TIMES = (
    *(pa.types.is_timestamp, pa.types.is_date, pa.types.is_duration),
    *(pa.types.is_integer, pa.types.is_floating),
)
_TEXT = pa.string(), pa.large_string(), pa.string_view()
_FIRST_ROWS = 100  # that show what a column holds


def read_parquet(path: Path, config: DatasetConfig) -> Log:
    """Reads only the columns that are needed, and nothing from the names of folders."""
    cure = "Copy it again if it was cut short, or save it with columns of numbers, lists or text."
    with path.open("rb") as raw, _refusing("Parquet", cure):
        file = pq.ParquetFile(raw)
        schema = file.schema_arrow
        opened: dict[str, dict[str, Any]] = {}
        may_nest = [x.name for x in schema if x.type in _TEXT or pa.types.is_struct(x.type)]
        if may_nest and file.metadata.num_rows:
            top = next(file.iter_batches(_FIRST_ROWS, columns=may_nest, use_threads=False))
            for name in may_nest:
                is_unique = schema.names.count(name) == 1
                if is_unique and holds_objects(name, top[name].to_pylist(), config):
                    opened[name] = _opened(name, file.read([name], use_threads=False)[name])
        names = [inner for name in schema.names for inner in opened.get(name, [name])]
        layout = Layout.of(choose_table_columns(names, config), config, is_table=True)
        table = {name: cells for inner in opened.values() for name, cells in inner.items()}
        unread = [name for name in layout.value_names if name not in table]
        check_size(file.metadata.num_rows * _numbers_per_row(file, unread) * BYTES_PER_CELL)
        unread += [name for name in layout.key_names if name not in table and name not in unread]
        rest = file.read(unread, use_threads=False)
        table |= {name: rest[name] for name in unread}
        return _to_log(table, layout, has_total=not config.legacy and _file_ends_in_total(file))


def read_json_lines(path: Path, config: DatasetConfig) -> Log:
    """Reads a file with one JSON object for each step."""
    columns = json_columns(path, config)
    with _refusing("JSON lines", "Give each key numbers, lists of numbers or text."):
        return _read_columns(list(columns.items()), config)


def read_frame(frame: Any, config: DatasetConfig) -> Log:
    """Reads a pandas frame, with its index if that has a name, or any frame that Arrow streams."""
    with _refusing("a table", "Give it columns of numbers, lists of numbers or text."):
        if not hasattr(frame, "reset_index"):
            table = pa.table(frame.collect() if hasattr(frame, "collect") else frame)  # if lazy
            return _read_columns(list(zip(table.column_names, table.columns, strict=True)), config)
        if not any(frame.index.names) and not config.legacy:
            frame = frame.rename_axis(["_index"] * frame.index.nlevels)  # which may say "Total"
        levels = [name for name in frame.index.names if name and name not in frame.columns]
        if levels and len(set(levels)) == len(levels):
            frame = frame.reset_index(levels)
        return _read_columns([(str(name), series) for name, series in frame.items()], config)


def _read_columns(given: list[tuple[str, Any]], config: DatasetConfig) -> Log:
    """Reads named columns in memory, each of which is a list or a column of Arrow or pandas."""
    pairs: list[tuple[str, Any]] = []
    for name, cells in given:
        nests = holds_objects(name, _as_list(cells[:_FIRST_ROWS]), config)
        pairs += _opened(name, cells).items() if nests else [(name, cells)]
    columns = choose_table_columns([name for name, _ in pairs], config)
    has_total = not config.legacy and any(_ends_in_total(cells) for _, cells in given)
    return _to_log(dict(pairs), Layout.of(columns, config, is_table=True), has_total)


def _to_log(table: dict[str, Any], layout: Layout, has_total: bool) -> Log:
    """Converts the columns that are used, without their last row if that holds totals."""
    used = {}
    for name in names_of(layout.columns, list(layout.columns)):
        cells = table[name]
        used[name] = _as_arrow(cells[: len(cells) - 1] if has_total else cells)
    if not len(used[layout.columns["actions"][0]]):
        raise DatasetError("It has no rows.")
    values = {name: _values(name, used[name], layout) for name in layout.value_names}
    texts = {name: cells for name, cells in values.items() if isinstance(cells, list)}
    ids = names_of(layout.columns, ["episodes", "units"])
    keys = {name: _key(used[name], name in ids) for name in layout.key_names}
    log = make_log(values | read_text(texts, _name_row, layout), keys, layout, _name_row)
    if has_total:
        log.notes.append("The last row holds totals, and was dropped.")
    return log


def _values(name: str, column: Any, layout: Layout) -> Any:
    """Returns a column as an array of numbers, or as a list of texts that are yet to be parsed."""
    values = column.combine_chunks()
    is_list = hasattr(values, "value_lengths")
    may_be_empty = name in layout.may_be_empty
    is_mask = name in layout.columns.get("action_masks", [])
    if is_mask and is_list and values.type.value_type in _TEXT:
        return ["|".join(labels or ()) for labels in values.to_pylist()]
    if is_list and values.null_count and may_be_empty:
        gap = [None] * (values.value_lengths().drop_null().to_pylist() or [1])[0]
        values = pa.array([cell or gap for cell in values.to_pylist()], values.type)
    values, shape = _flatten(name, values)
    if (values.type in _TEXT or name in layout.categories) and len(shape) == 1:
        return values.cast(pa.large_string()).fill_null("").to_pylist()
    if any(is_kind(values.type) for is_kind in _NO_NUMBERS):
        raise DatasetError(f"{name} must hold numbers or lists of numbers, not {values.type}.")
    if values.null_count and not may_be_empty:
        where = _name_row(values.is_null().index(True).as_py() * len(column) // len(values))
        raise DatasetError(f"{name} is empty in {where}.{layout.cure_for_gap(name)}")
    if values.type not in (pa.float32(), pa.uint8()):
        values = values.cast(pa.float64(), safe=False)
    return values.to_numpy(zero_copy_only=False, writable=True).reshape(shape)


def _file_ends_in_total(file: Any) -> bool:
    """Whether the last row holds totals. A column is read whole only if its last group ends so."""
    last = file.num_row_groups - 1
    return last >= 0 and any(
        _ends_in_total(file.read_row_group(last, [field.name], use_threads=False)[0])
        and _ends_in_total(file.read([field.name], use_threads=False)[0])
        for field in file.schema_arrow
        if field.type in _TEXT
    )


def _ends_in_total(cells: Any) -> bool:
    """Whether a column's last cell is a word such as "Total", which no other cell has."""
    [last] = _as_list(cells[max(len(cells) - 1, 0) :]) or [None]
    if not (isinstance(last, str) and TOTAL.fullmatch(last)):
        return False
    return sum(cell == last for cell in _as_list(cells) if isinstance(cell, str)) == 1


def _opened(name: str, cells: Any) -> dict[str, Any]:
    """Returns the columns inside a column of objects."""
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
    """Counts in the first row, as Arrow aborts if asked for a damaged column's count."""
    for first in file.iter_batches(1, columns=names, use_threads=False):
        parts = [_flatten(name, first[name])[0] for name in names if not first[name].null_count]
        return sum(max(len(part), part.nbytes / 8) for part in parts)  # which counts text too
    return 0


def _key(values: Any, is_id: bool) -> np.ndarray:
    """Returns a key column as the text that a file would have, unless NumPy can take its times."""
    kind = values.type
    if not is_id and any(is_kind(kind) for is_kind in _NUMPY_TIMES):
        return values.to_numpy()
    if pa.types.is_temporal(kind):
        values = values.cast(pa.string())
    texts = ("" if cell is None else str(cell).strip() for cell in values.to_pylist())
    return np.fromiter(map(sys.intern, texts), object, len(values))


def _flatten(name: str, values: Any) -> tuple[Any, tuple[int, ...]]:
    """Returns a column's single values, and the shape that makes one vector of a row's lists."""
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
