"""Reading CSV files and Excel workbooks: finding the header, and each cell under its name."""

import array
import contextlib
import csv
import gzip
import io
import itertools
import statistics
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.readers.json_objects import holds_objects, object_columns
from tfrl.datasets.tables.cells import TextColumns, are_measurement_units
from tfrl.datasets.tables.columns import HINTS, Layout, choose_table_columns, names_of
from tfrl.datasets.tables.log import BYTES_PER_CELL, TOTAL, Log, check_size, make_log
from tfrl.errors import DatasetError, needs_extra
from tfrl.runtime.memory import check_memory
from tfrl.text import refusing_damage, text_lines

_SEPARATORS = ",;\t|"
_MAX_LINE_LENGTH = 10_000_000
_TITLE_LINES, _UNIT_ROWS = 200, 2
_BLOCK_CHARACTERS = 2**16
_TOP_CHARACTERS = 2**18
_SAMPLE_BYTES = 2**28  # of text, from which a file's whole size is projected
_EXACT_DIGITS = 15  # that Excel keeps of a number

_Row = tuple[int, list[str]]  # the number of a line, and the cells that begin on it


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]

    def name_line(self, line: int) -> str:
        return f"row {line - self.line:,} below the header (line {line:,})"


def read_csv(path: Path, config: DatasetConfig) -> Log:
    """Reads a text file, which is unpacked if its name ends in .gz."""
    with refusing_damage():
        line_count = _count_lines(path)
    with text_lines(path, _MAX_LINE_LENGTH) as lines:
        return _read_lines(lines, line_count, config)


def read_excel(path: Path, config: DatasetConfig) -> Log:
    """Reads the one sheet of a workbook that has the log's columns, as if it were a CSV file."""
    with needs_extra("tables", "Reading an Excel workbook"):
        import python_calamine

    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: _as_csv(book.get_sheet_by_name(name).to_python(skip_empty_area=False))
                for name in book.sheet_names
            }
    except python_calamine.CalamineError as error:
        raise DatasetError(f"It is not a whole workbook ({error}). Save it again.") from error
    logs = []
    for name, lines in sheets.items():
        with contextlib.suppress(DatasetError, csv.Error):
            choose_table_columns(_find_header(_take_top(iter(lines)), config).names, config)
            logs.append(name)
    if len(logs) > 1:
        raise DatasetError(
            f"Each of the sheets {logs} could be the log. Save those to be read as files of their "
            "own in one folder, and name that folder."
        )
    lines = sheets[logs[0]] if logs else max(sheets.values(), key=len, default=[])
    return _read_lines(iter(lines), len(lines), config)


def _as_csv(rows: list[list[Any]]) -> list[str]:
    def as_shown(cell: Any) -> Any:
        # Excel stores every number as a float, but shows the id 7 and not 7.0.
        whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 10**_EXACT_DIGITS
        return int(cell) if whole else cell

    text = io.StringIO(newline="")
    csv.writer(text).writerows(map(as_shown, row) for row in rows)
    text.seek(0)
    return list(text)


def _read_lines(lines: Iterator[str], line_count: float, config: DatasetConfig) -> Log:
    """Reads the lines of a table, of which there are about `line_count`."""
    usual_limit = csv.field_size_limit(2 * _MAX_LINE_LENGTH)  # which is too low for long lists
    try:
        top = _take_top(lines)
        header = _find_header(top, config)
        blocks = _row_blocks(itertools.chain(top[header.line :], lines), header)
        header, blocks = _open_objects(header, blocks, config)
        return _read_rows(header, blocks, line_count, config)
    finally:
        csv.field_size_limit(usual_limit)


def _count_lines(path: Path) -> float:
    """Estimates the number of lines, far quicker than parsing, to refuse a huge file at once."""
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


def _take_top(lines: Iterator[str]) -> list[str]:
    """Takes the lines that may hold the header, and fewer of them where they are long."""
    top, length = [], 0
    for line in itertools.islice(lines, _TITLE_LINES):
        top.append(line)
        length += len(line)
        if length > _TOP_CHARACTERS:
            break
    return top


def _find_header(top: list[str], config: DatasetConfig) -> _Header:
    """Returns the first row that names the log's columns when some separator splits it.

    If there is none, it returns the likeliest row, whose names the error will list. The rows of
    numbers have no say in the separator, as decimal commas and lists outnumber it.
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
            choose_table_columns(header.names, config)
            return header
    return max(candidates, key=lambda header: sum(name[:1].isalpha() for name in header.names))


def _row_blocks(lines: Iterable[str], header: _Header) -> Iterator[list[_Row]]:
    """Yields blocks of the rows that are not empty, each with the line on which it begins."""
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
            f"A quote is not closed at the end of its cell in {header.name_line(line)} "
            f"({error}). Close it, and write a quote inside a cell twice."
        ) from None
    if block:
        yield block


def _open_objects(
    header: _Header, blocks: Iterator[list[_Row]], config: DatasetConfig
) -> tuple[_Header, Iterator[list[_Row]]]:
    """Puts a column for each of its keys in the place of a column of JSON objects."""
    first = next(blocks, [])
    names = list(header.names)
    whole = [cells for _, cells in first if len(cells) >= len(names)]
    places = [i for i, n in enumerate(names) if holds_objects(n, (row[i] for row in whole), config)]
    blocks = itertools.chain([first], blocks)
    if places:
        every = list(blocks)  # as a key may first appear in any row
        rows = [cells for block in every for _, cells in block]
        blocks = iter(every)
    for place in reversed(places):
        inner = object_columns(names[place], [_cell(row, place) for row in rows])
        names[place : place + 1] = inner
        for row, *cells in zip(rows, *inner.values(), strict=True):
            row[place : place + 1] = ["" if cell is None else str(cell) for cell in cells]
    return header._replace(names=names), blocks


def _without_totals(
    blocks: Iterator[list[_Row]], needed: Collection[int], dropped: list[int]
) -> Iterator[list[_Row]]:
    """Leaves out rows such as "Total", and adds their lines to `dropped`.

    Such a word may also be a label, and is one once a step has had it. So the row must lack a value
    that a step needs, or have the word under a number or a date, or be the only one with it, at the
    end. A subtotal is never a label.
    """
    labels: set[str] = set()
    for block, following in itertools.pairwise(itertools.chain(blocks, [[]])):
        words = set(filter(TOTAL.fullmatch, {_first_cell(cells)[1] for _, cells in block}))
        if not words:
            if block:
                yield block
            continue
        kept: list[_Row] = []
        for index, (line, cells) in enumerate(block):
            place, word = _first_cell(cells)
            if word in words and word not in labels:
                rest = (_first_cell(block[i][1])[1] for i in range(index + 1, len(block)))
                last = not following and all(other in words and other != word for other in rest)
                partial = not all(_cell(cells, i).strip() for i in needed)
                above = _cell((kept or block)[-1][1], place)
                if partial or last or above[:1].isdigit() or "sub" in word.lower():
                    dropped.append(line)
                    continue
                labels.add(word)
            kept.append((line, cells))
        if kept:
            yield kept


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def _first_cell(cells: list[str]) -> tuple[int, str]:
    """Returns the place and the text of the first cell that is not empty."""
    return (0, cells[0]) if cells[0] else next(((i, c) for i, c in enumerate(cells) if c), (0, ""))


def _read_rows(
    header: _Header, blocks: Iterator[list[_Row]], line_count: float, config: DatasetConfig
) -> Log:
    layout = Layout.of(choose_table_columns(header.names, config), config, is_table=True)
    places = {name: place for place, name in enumerate(header.names)}
    keys: dict[str, list[str]] = {name: [] for name in layout.key_names}
    used = {places[name]: name for name in layout.value_names}
    totals: list[int] = []
    if not config.legacy:
        needed = [place for place, name in used.items() if name not in layout.fillable]
        blocks = _without_totals(blocks, needed, totals)
    first, notes = _skip_unit_rows(next(blocks, []), list(used))
    if not first:
        raise DatasetError("It has no rows.")
    usual_length = statistics.mode(len(cells) for _, cells in first)
    named = max(place for name, place in places.items() if name) + 1
    checked_keys = keys.keys() - names_of(layout.columns, HINTS)
    last_is_used = named - 1 in used or header.names[named - 1] in checked_keys
    lines = array.array("q")

    def name_row(index: int) -> str:
        return header.name_line(lines[index])

    numbers = TextColumns(used, name_row, layout)
    for block in itertools.chain([first], blocks):
        for line, cells in (row for row in block if len(row[1]) != named):
            # Empty cells may follow the last name, unless they could have been pushed there.
            pushed = len(cells) != usual_length and not last_is_used
            if len(cells) < named or pushed or "".join(cells[named:]).strip():
                raise _wrong_length(len(cells), named, header.name_line(line))
        lines.extend([line for line, _ in block])
        numbers.add([cells for _, cells in block])
        for name, texts in keys.items():
            texts += [sys.intern(row[places[name]].strip()) for _, row in block]
        if block is first:
            rows_per_line = len(block) / (lines[-1] - header.line)
            check_size(line_count * rows_per_line * (numbers.numbers_per_row + 2) * BYTES_PER_CELL)
    key_arrays = {name: np.array(texts, object) for name, texts in keys.items()}
    log = make_log(numbers.finish(), key_arrays, layout, name_row)
    log.notes += notes
    if totals:
        where = header.name_line(totals[0])
        log.notes.append(f"Rows of totals were dropped: {len(totals):,}, the first in {where}.")
    return log


def _skip_unit_rows(rows: list[_Row], used: list[int]) -> tuple[list[_Row], list[str]]:
    """Returns the rows after any that give units of measurement, and a note on each of those."""
    notes = []
    for _, cells in rows[:_UNIT_ROWS]:
        labels = [_cell(cells, place) for place in used]
        if not are_measurement_units(labels, [_cell(rows[-1][1], place) for place in used]):
            break
        shown = ", ".join(repr(label.strip()[:20]) for label in labels[:5])
        notes.append(f"A row under the header holds no numbers, and was skipped as units: {shown}.")
    return rows[len(notes) :], notes


def _wrong_length(cells: int, names: int, where: str) -> DatasetError:
    if cells > names:
        return DatasetError(
            f"There are more cells than names in {where}: {cells:,} for {names:,}. Take any "
            "separator out of its numbers, and put quotes around text or lists that hold one."
        )
    return DatasetError(
        f"There are fewer cells than names in {where}: {cells:,} for {names:,}. Give it a cell "
        "for each column, or delete it if it is no step."
    )
