"""Reading CSV files: finding the header, and keeping each cell under its name."""

import array
import contextlib
import csv
import gzip
import itertools
import statistics
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.readers.nested import holds_objects, object_columns
from tfrl.datasets.readers.row_tables import (
    TOTAL,
    check_table_size,
    key_names,
    table_columns,
    table_log,
    table_rules,
    value_names,
)
from tfrl.datasets.readers.text_files import refusing_damage, text_lines
from tfrl.datasets.tables.cells import TextColumns, are_units
from tfrl.datasets.tables.columns import HINTS
from tfrl.datasets.tables.log import Log
from tfrl.errors import DatasetError
from tfrl.runtime.memory import check_memory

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
    """Reads a text file, which is unpacked if its name ends in .gz."""
    with refusing_damage():
        line_count = _count_lines(path)
    with text_lines(path, _LONGEST_LINE) as lines:
        return read_lines(lines, line_count, config)


def read_lines(lines: Iterator[str], line_count: float, config: DatasetConfig) -> Log:
    """Reads the lines of a table, of which there are about `line_count`."""
    usual_limit = csv.field_size_limit(2 * _LONGEST_LINE)  # which is too low for long lists
    try:
        top = _take_top(lines)
        header = _find_header(top, config)
        rows = _rows(itertools.chain(top[header.line :], lines), header)
        return _read_rows(*_open_objects(header, rows, config), line_count, config)
    finally:
        csv.field_size_limit(usual_limit)


def has_header(lines: Iterable[str], config: DatasetConfig) -> bool:
    """Whether one of the first lines names the log's columns."""
    try:
        table_columns(_find_header(_take_top(iter(lines)), config).names, config)
    except (DatasetError, csv.Error):
        return False
    return True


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


def _open_objects(
    header: _Header, blocks: Iterator[list[_Row]], config: DatasetConfig
) -> tuple[_Header, Iterator[list[_Row]]]:
    """Puts a column for each of its keys in the place of a column of JSON objects."""
    first, names = next(blocks, []), list(header.names)
    whole = [cells for _, cells in first if len(cells) >= len(names)]
    places = [i for i, n in enumerate(names) if holds_objects(n, (row[i] for row in whole), config)]
    blocks = itertools.chain([first], blocks)
    if places:
        every = list(blocks)  # as a key may first appear in any row
        rows, blocks = [cells for block in every for _, cells in block], iter(every)
    for place in reversed(places):
        inner = object_columns(names[place], ["".join(row[place : place + 1]) for row in rows])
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
        words = {
            word for word in {_first_cell(row)[1] for _, row in block} if TOTAL.fullmatch(word)
        }
        kept: list[_Row] = []
        for index, (line, cells) in enumerate(block if words else ()):
            place, word = _first_cell(cells)
            if word in words:
                rest = (_first_cell(block[i][1])[1] for i in range(index + 1, len(block)))
                last = not following and all(x in words and x != word for x in rest)
                partial = not all("".join(cells[i : i + 1]).strip() for i in needed)
                above = "".join((kept or block)[-1][1][place : place + 1])
                sums = partial or last or above[:1].isdigit() or "sub" in word.lower()
                if sums and word not in labels:
                    dropped.append(line)
                    continue
                labels.add(word)
            kept.append((line, cells))
        if kept or (block and not words):
            yield kept or block


def _first_cell(cells: list[str]) -> tuple[int, str]:
    """The place and the text of the first that is not empty."""
    return (0, cells[0]) if cells[0] else next(((i, c) for i, c in enumerate(cells) if c), (0, ""))


def _read_rows(
    header: _Header, blocks: Iterator[list[_Row]], line_count: float, config: DatasetConfig
) -> Log:
    columns = table_columns(header.names, config)
    places = {name: place for place, name in enumerate(header.names)}
    rules, hints = table_rules(columns, config), [n for f in HINTS for n in columns.get(f, [])]
    keys: dict[str, list[str]] = {name: [] for name in key_names(columns)}
    used = {places[name]: name for name in value_names(columns)}
    totals: list[int] = []
    if config.reading_version > 1:
        needed = [place for place, name in used.items() if name not in rules.fillable]
        blocks = _without_totals(blocks, needed, totals)
    first, notes = _skip_units(next(blocks, []), list(used))
    if not first:
        raise DatasetError("It has no rows.")
    usual_length = statistics.mode(len(cells) for _, cells in first)
    named = max(place for name, place in places.items() if name) + 1
    last_is_used = named - 1 in used or header.names[named - 1] in keys.keys() - hints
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
            texts += [sys.intern(row[places[name]].strip()) for _, row in block]
        if block is first:
            rows_per_line = len(block) / (lines[-1] - header.line)
            check_table_size(line_count * rows_per_line * (numbers.numbers_per_row + 2))
    key_arrays = {name: np.array(texts, object) for name, texts in keys.items()}
    log = table_log(numbers.finish(), key_arrays, columns, name_row, rules)
    log.notes += notes
    if totals:
        where = _name_line(totals[0], header.line)
        log.notes.append(f"Rows of totals were dropped: {len(totals):,}, the first in {where}.")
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
