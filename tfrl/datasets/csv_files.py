"""Reading CSV files: finding the header, and keeping each cell under its name."""

import array
import contextlib
import csv
import gzip
import itertools
import statistics
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from tfrl.datasets.cells import CellRules, TextColumns, are_units
from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.log import Log
from tfrl.datasets.tables import check_table_size, key_names, table_columns, table_log, value_names
from tfrl.datasets.times import CHECKED_ROWS
from tfrl.errors import DatasetError
from tfrl.memory import check_memory

_SEPARATORS = ",;\t|"
_LONGEST_LINE = 10_000_000
_TITLE_LINES, _UNIT_ROWS = 200, 2
_BLOCK_CHARACTERS = 2**16
_TOP_CHARACTERS = 2**18
_SAMPLE_BYTES = 2**28  # of text, from which a file's whole size is projected

_Row = tuple[int, list[str]]  # the number of a line, and the cells that begin on it


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def read_csv(path: Path, config: DatasetConfig) -> Log:
    """Reads a file of UTF-8 text, which is unpacked if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    usual_limit = csv.field_size_limit(2 * _LONGEST_LINE)  # which is too low for long lists
    try:
        line_count = _count_lines(path)
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            lines = _lines(file)
            top = _take_top(lines)
            header = _find_header(top, config)
            rows = _rows(itertools.chain(top[header.line :], lines), header)
            return _read_rows(header, rows, line_count, config)
    except UnicodeDecodeError:
        raise DatasetError('It is not text in UTF-8. Save it as "CSV UTF-8".') from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise DatasetError(f"It is not a whole gzip file ({error}). Copy it again.") from error
    finally:
        csv.field_size_limit(usual_limit)


def _count_lines(path: Path) -> float:
    """Roughly. Counting is far quicker than parsing, so an oversized file is refused at once."""
    size, packed = path.stat().st_size, path.suffix.lower() == ".gz"
    lines, length, scale = 0, 0, 1.0
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if packed else raw
        while piece := file.read(2**22):
            lines += piece.count(b"\n") or piece.count(b"\r")
            length += len(piece)
            scale = size / raw.tell()
            if length >= _SAMPLE_BYTES:
                if not packed:
                    break
                cure = "Unpack it first, or keep fewer rows."
                check_memory(length * scale, "Its unpacked text", cure, DatasetError)
    return lines * scale


def _lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise DatasetError(
                f"A line has {_LONGEST_LINE:,} characters or more. Write one step on each line, "
                "and save large observations as .npz or HDF5."
            )
        yield line


def _take_top(lines: Iterator[str]) -> list[str]:
    """The lines that may hold the header: fewer of them where they are long."""
    top, length = [], 0
    for line in itertools.islice(lines, _TITLE_LINES):
        top.append(line)
        if (length := length + len(line)) > _TOP_CHARACTERS:
            break
    return top


def _find_header(top: list[str], config: DatasetConfig) -> _Header:
    """The first row that names the columns when some separator splits it.

    Else the likeliest, whose names the error will list. The rows of numbers have no say in the
    separator, as decimal commas and lists outnumber it.
    """
    candidates = []
    for separator in _SEPARATORS:
        reader = csv.reader(top, delimiter=separator, skipinitialspace=True)
        for cells in reader:
            if any(names := [cell.strip() for cell in cells]):
                candidates.append(_Header(reader.line_num, separator, names))
    if not candidates:
        raise DatasetError(f"It is empty, or at least its first {_TITLE_LINES} lines are.")
    candidates.sort(key=lambda header: (header.line, -len(header.names)))
    for header in candidates:
        with contextlib.suppress(DatasetError):
            table_columns(header.names, config)
            return header
    return max(candidates, key=lambda header: sum(name[:1].isalpha() for name in header.names))


def _rows(lines: Iterable[str], header: _Header) -> Iterator[list[_Row]]:
    """Blocks of the rows that are not empty, each with the line on which it begins."""
    # Unless it is strict, the reader lets a quote that is never closed swallow the later rows.
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    block, length, line = [], 0, header.line + 1
    try:
        for cells in reader:
            if text := "".join(cells).strip():
                block.append((line, cells))
                length += len(text) + len(cells)
            if length > _BLOCK_CHARACTERS and len(block) > _UNIT_ROWS:
                yield block
                block, length = [], 0
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise DatasetError(
            f"A quote is not closed at the end of its cell in {_name_line(line, header.line)} "
            f"({error}). Close it, and write a quote inside a cell twice."
        ) from None
    if block:
        yield block


def _read_rows(
    header: _Header, blocks: Iterator[list[_Row]], line_count: float, config: DatasetConfig
) -> Log:
    columns = table_columns(header.names, config)
    places = {name: place for place, name in enumerate(header.names)}
    rules, clock = CellRules.of(columns, config), columns.get("clock", [])
    keys: dict[str, list[str]] = {name: [] for name in key_names(columns)}
    used = {places[name]: name for name in value_names(columns)}
    first, notes = _skip_units(next(blocks, []), list(used))
    if not first:
        raise DatasetError("It has no rows.")
    usual_length = statistics.mode(len(cells) for _, cells in first)
    named = max(place for name, place in places.items() if name) + 1
    last_is_used = named - 1 in used or header.names[named - 1] in keys.keys() - clock
    lines = array.array("q")

    def name_row(index: int) -> str:
        return _name_line(lines[index], header.line)

    numbers = TextColumns(used, name_row, rules)
    for block in itertools.chain([first], blocks):
        for line, cells in (row for row in block if len(row[1]) != named):
            # Empty cells may follow the last name, unless they could have been pushed there.
            pushed = len(cells) != usual_length and not last_is_used
            if len(cells) < named or pushed or "".join(cells[named:]).strip():
                raise _slipped(len(cells), named, _name_line(line, header.line))
        lines.extend([line for line, _ in block])
        numbers.add([cells for _, cells in block])
        for name, texts in keys.items():
            unread = name in clock and len(texts) > CHECKED_ROWS
            texts += ["" if unread else sys.intern(row[places[name]].strip()) for _, row in block]
        if block is first:
            rows_per_line = len(block) / (lines[-1] - header.line)
            check_table_size(line_count * rows_per_line * (numbers.numbers_per_row + 2))
    key_arrays = {name: np.array(texts, object) for name, texts in keys.items()}
    log = table_log(numbers.finish(), key_arrays, columns, name_row, rules)
    log.notes += notes
    if block[-1][1][0].strip(" :").lower() in ("total", "totals", "grand total", "sum"):
        log.notes.append(
            "The last row is read as a step, but looks like a total. If so, delete it."
        )
    return log


def _skip_units(rows: list[_Row], used: list[int]) -> tuple[list[_Row], list[str]]:
    def used_cells(row: _Row) -> list[str]:
        return [row[1][place] if place < len(row[1]) else "" for place in used]

    notes = []
    for labels in map(used_cells, rows[:_UNIT_ROWS]):
        if not are_units(labels, used_cells(rows[-1])):
            break
        shown = ", ".join(repr(label.strip()[:20]) for label in labels[:5])
        notes.append(f"A row under the header holds no numbers, and was skipped as units: {shown}.")
    return rows[len(notes) :], notes


def _slipped(cells: int, names: int, where: str) -> DatasetError:
    if cells > names:
        return DatasetError(
            f"There are more cells than names in {where}: {cells:,} for {names:,}. Take any "
            "separator out of its numbers, and put quotes around text or lists that hold one."
        )
    return DatasetError(
        f"There are fewer cells than names in {where}: {cells:,} for {names:,}. Give it a cell "
        "for each column, or delete it if it is no step."
    )


def _name_line(line: int, header_line: int) -> str:
    return f"row {line - header_line:,} below the header (line {line:,})"
