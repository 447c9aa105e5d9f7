"""Reading CSV and Parquet files, through DuckDB.

Queries name columns by position only, so no text from a file ever becomes SQL.
"""

import contextlib
import glob
import re
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.datasets.columns import choose_columns
from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.log import Log, gather_fields
from tfrl.errors import DatasetError, needs_extra

# Every line as text, however wide and however it ends. DuckDB finds the separator.
_AS_SAVED: dict[str, Any] = {
    "header": False,
    "quotechar": '"',
    "escapechar": '"',
    "all_varchar": True,
    "null_padding": True,
    "strict_mode": False,
    "sample_size": -1,
    "parallel": False,
}
_TITLE_ROWS, _SAMPLE_ROWS = 100, 1_000
_MOST_INFERRED_ACTIONS = 256  # a wider range of whole numbers is a quantity, such as a speed


def read_table(path: Path, config: DatasetConfig) -> Log:
    """A cell holds a number, true or false, or a list of numbers."""
    with needs_extra("tables", "Reading CSV and Parquet"):
        import duckdb

    # Extensions would be fetched from the network.
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        try:
            location = glob.escape(str(path.absolute()))
            if path.suffix.lower() in (".parquet", ".pq"):
                table = database.read_parquet(location, hive_partitioning=False)
                return _read(table, table.columns, config)
            table = database.read_csv(location, **_AS_SAVED)
            return _read(*_below_header(table, config), config)
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split())
            raise DatasetError(f"It is neither Parquet nor CSV in UTF-8. {cause}") from None


def _below_header(table: Any, config: DatasetConfig) -> tuple[Any, list[str]]:
    """The rows that are not empty, and their header."""
    width = len(table.columns)
    table = table.filter(_any_filled(range(width)))
    top = [[(cell or "").strip() for cell in row] for row in table.limit(_TITLE_ROWS).fetchall()]
    if not top:
        raise DatasetError("It is empty.")
    header = _find_header(top, config)
    table, names = table.limit(2**61, offset=header + 1), top[header]
    if beyond := range(max(index for index, name in enumerate(names) if name) + 1, width):
        spilled = table.select(f"{_any_filled(beyond)} AS spilled").fetchnumpy()["spilled"]
        if spilled.any():  # its cells may have slipped into the wrong columns
            raise DatasetError(
                f"There are more cells than names in {_name_row(spilled.argmax())}. Is there a "
                "separator inside a number?"
            )
    return table, names


def _find_header(rows: list[list[str]], config: DatasetConfig) -> int:
    """The first row that names the columns. Else the likeliest, whose names the error will list."""
    for index, row in enumerate(rows):
        with contextlib.suppress(DatasetError):
            choose_columns(row, config)
            return index
    filled = [sum(map(bool, row)) for row in rows]
    return next(index for index, count in enumerate(filled) if count >= max(filled) - 1)


def _any_filled(columns: range) -> str:
    cells = ", ".join(f"#{index + 1}" for index in columns)
    return f"trim(concat({cells})) != ''"


def _read(table: Any, names: list[str], config: DatasetConfig) -> Log:
    columns = choose_columns(names, config)
    ids = columns.get("episodes", [])
    used = list(dict.fromkeys(name for group in columns.values() for name in group))
    table = table.select(", ".join(f"#{names.index(n) + 1} AS c{i}" for i, n in enumerate(used)))
    sample = table.limit(1).fetchall()
    if not sample:
        raise DatasetError("It has no rows.")
    texts = [f"c{i}" for i, n in enumerate(used) if isinstance(sample[0][i], str) and n not in ids]
    comma = bool(texts) and _has_decimal_commas(table.select(", ".join(texts)))
    conversions = [
        f"hash(trim(c{i}::VARCHAR))" if name in ids else _as_numbers(f"c{i}", sample[0][i], comma)
        for i, name in enumerate(used)
    ]
    fetched = table.select(", ".join(f"{sql} AS n{i}" for i, sql in enumerate(conversions)))
    arrays = {}
    for index, (name, cells) in enumerate(zip(used, fetched.fetchnumpy().values(), strict=True)):
        if (row := _first_bad_row(cells)) is not None:
            cell = table.limit(1, offset=row).fetchall()[0][index]
            raise DatasetError(f"{name} is {_explain(cell)} in {_name_row(row)}.")
        arrays[name] = np.asarray(np.stack(cells) if cells.dtype == object else cells)

    log = gather_fields(arrays, columns, _name_row)
    # Text does not keep 1 apart from 1.0, so the values decide whether actions are choices.
    actions = log.fields["actions"]
    if actions.size == len(actions) and abs(actions).max() < _MOST_INFERRED_ACTIONS:
        whole = actions.astype(np.int64)
        log.fields["actions"] = whole if (whole == actions).all() else actions
    return log


def _has_decimal_commas(table: Any) -> bool:
    """Whether commas can only be decimal ones. In 1,234 alone they might separate thousands."""
    fractions = table.filter(f"regexp_matches(concat({', '.join(table.columns)}), '[.,]')")
    cells = [cell or "" for row in fractions.limit(_SAMPLE_ROWS).fetchall() for cell in row]
    numbers = [cell.strip() for cell in cells if re.fullmatch(r"[-+\d.,eE ]+", cell)]
    return not any("." in number for number in numbers) and any(
        "," in number and not re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", number)
        for number in numbers
    )


def _as_numbers(column: str, first: Any, decimal_comma: bool) -> str:
    """SQL that gives a cell's number or numbers, and NULL where it has none."""
    if isinstance(first, list | tuple):
        nested = bool(first) and isinstance(first[0], list | tuple)
        flat = f"flatten({column})"
        return _as_numbers(flat, first[0], False) if nested else f"try_cast({column} AS DOUBLE[])"
    if not isinstance(first, str):
        return f"try_cast({column} AS DOUBLE)"
    if first.lstrip().startswith("["):  # as Python or NumPy prints a list
        return rf"try_cast(regexp_extract_all({column}, '[^\[\],\s]+') AS DOUBLE[])"
    text = f"translate({column}, ',.', '.?')" if decimal_comma else column
    return f"coalesce(try_cast({text} AS DOUBLE), try_cast(trim({column}) AS BOOLEAN)::DOUBLE)"


def _first_bad_row(cells: np.ndarray) -> int | None:
    bad = np.ma.getmaskarray(cells)
    if cells.dtype == object and not bad.any():
        bad = np.array([len(cell) != len(cells[0]) or np.ma.is_masked(cell) for cell in cells])
    return int(bad.argmax()) if bad.any() else None


def _explain(cell: Any) -> str:
    if cell is None:
        return "empty"
    if isinstance(cell, list | tuple) or str(cell).lstrip().startswith("["):
        return f"{cell!r}, not a list of numbers as long as the first,"
    hint = " (write no thousands separators, and decimal points)" if "," in str(cell) else ""
    return f"{cell!r}, not a number{hint},"


def _name_row(index: int) -> str:
    return f"row {index + 1:,} below the header"
