"""Reading Excel workbooks, whose cells are read as those of a CSV file are."""

import csv
import io
from pathlib import Path
from typing import Any

from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.readers.csv_files import has_header, read_lines
from tfrl.datasets.tables.log import Log
from tfrl.errors import DatasetError, needs_extra

with needs_extra("tables", "Reading an Excel workbook"):
    import python_calamine

_EXACT_DIGITS = 15  # that Excel keeps of a number


def read_excel(path: Path, config: DatasetConfig) -> Log:
    """Reads the one sheet that has the log's columns."""
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: _lines(book.get_sheet_by_name(name).to_python(skip_empty_area=False))
                for name in book.sheet_names
            }
    except python_calamine.CalamineError as error:
        raise DatasetError(f"It is not a whole workbook ({error}). Save it again.") from error
    logs = [name for name, lines in sheets.items() if has_header(lines, config)]
    if len(logs) > 1:
        raise DatasetError(
            f"Each of the sheets {logs} could be the log. Save those to be read as files of their "
            "own in one folder, and name that folder."
        )
    lines = sheets[logs[0]] if logs else max(sheets.values(), key=len, default=[])
    return read_lines(iter(lines), len(lines), config)


def _lines(rows: list[list[Any]]) -> list[str]:
    csv.writer(text := io.StringIO(newline="")).writerows(map(_as_shown, row) for row in rows)
    text.seek(0)
    return list(text)


def _as_shown(cell: Any) -> Any:
    """Excel stores every number as a float, but shows the id 7 and not 7.0."""
    whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 10**_EXACT_DIGITS
    return int(cell) if whole else cell
