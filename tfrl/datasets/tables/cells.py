"""Parsing the text in a table's cells as numbers, or as labels where a column has no numbers."""

import array
import collections
import contextlib
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tfrl.datasets.tables.columns import Layout
from tfrl.errors import DatasetError
from tfrl.wrappers.rows import GAPS_IN_NUMBERS, GAPS_IN_TEXT, TRUTH

_ITEMS = re.compile(r"[^\[\],\s]+")  # of a list, as Python or NumPy prints one
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")
_GROUPED = re.compile(r"\d[.,'\s]\d{3}")
_MAX_QUOTED = 60  # characters of a cell in a message

Place = tuple[int, int, str]  # a row, a column, and the text there


class TextColumns:
    """Parses columns of text that arrive in blocks of rows.

    A cell holds a number, true or false, a list of numbers, or a label. What a column is, and how
    the decimal mark is written, is judged over all blocks, so it does not matter where one ends.
    """

    def __init__(
        self, names: Mapping[int, str], name_row: Callable[[int], str], layout: Layout
    ) -> None:
        """`names` holds the columns to convert, by their place in a row."""
        self._names, self._name_row, self._layout = names, name_row, layout
        self._rows = 0
        self._singles: list[int] = []
        self._list_lengths: dict[int, int] = {}
        self._blocks: dict[int | None, list[np.ndarray]] = collections.defaultdict(list)
        self._categories: dict[int, list[str]] = {
            column: [] for column, name in names.items() if name in layout.categories
        }
        # The cells that are no numbers, and their rows. Each stands as a NaN in its block.
        self._words: dict[int, list[str]] = collections.defaultdict(list)
        self._word_rows: dict[int, array.array] = collections.defaultdict(lambda: array.array("q"))
        self._first_marks: dict[str, Place] = {}
        self._mark_counts = {",": 0, ".": 0}
        self._commas_are_decimal = False

    @property
    def numbers_per_row(self) -> int:
        """The count of numbers in a row, which is known once a block has been added."""
        return len(self._singles) + len(self._categories) + sum(self._list_lengths.values())

    def add(self, rows: Sequence[Sequence[str]]) -> None:
        """Converts the next rows."""
        if not self._rows:
            for column in (each for each in self._names if each not in self._categories):
                cell = next((row[column] for row in rows if row[column].strip()), "")
                if self._is_list(column, cell):
                    self._list_lengths[column] = len(_ITEMS.findall(cell))
                else:
                    self._singles.append(column)
        cells = [row[column] for row in rows for column in self._singles]
        self._blocks[None].append(self._numbers(cells).reshape(len(rows), len(self._singles)))
        self._count_marks(cells)
        for column in self._list_lengths:
            lists = [
                self._list((self._rows + i, column, row[column])) for i, row in enumerate(rows)
            ]
            self._blocks[column].append(np.array(lists))
        for column, labels in self._categories.items():
            labels += [sys.intern(row[column].strip()) for row in rows]
        self._rows += len(rows)

    def finish(self) -> dict[str, np.ndarray]:
        """Returns each column by name: numbers with NaN in their gaps, or labels with "" there."""
        arrays = dict(zip(self._singles, np.concatenate(self._blocks.pop(None)).T, strict=True))
        arrays |= {column: self._settle(column, arrays[column]) for column in self._words}
        arrays |= {i: np.concatenate(self._blocks.pop(i)) for i in self._list_lengths}
        arrays |= {i: self._labels(i, np.array(x, object)) for i, x in self._categories.items()}
        if all(self._mark_counts.values()):
            rare, usual = sorted(self._mark_counts, key=self._mark_counts.__getitem__)
            raise self._error(
                self._first_marks[rare],
                f"among numbers such as {self._first_marks[usual][2]!r} (write one decimal mark "
                "throughout, and no thousands separators)",
            )
        if self._mark_counts[","] and not self._commas_are_decimal:
            raise self._error(
                self._first_marks[","],
                "which has two readings (write no thousands separators, and decimal points)",
            )
        return {self._names[column]: array for column, array in arrays.items()}

    def _is_list(self, column: int, cell: str) -> bool:
        """Whether a cell is a list of numbers. A band such as [18, 25) is a label."""
        may_be_label = self._names[column] in self._layout.may_be_text
        numeric = all(_is_number(item.replace(";", "")) for item in _ITEMS.findall(cell))
        return cell.lstrip().startswith("[") and (numeric or "..." in cell or not may_be_label)

    def _numbers(self, cells: list[str]) -> np.ndarray:
        """Parses the cells, and blanks those with words, whose points are no decimal marks."""
        with contextlib.suppress(ValueError):  # the usual case, and quicker
            return np.fromiter(map(float, cells), np.float64, len(cells))
        numbers: list[float] = []
        for index, cell in enumerate(cells):
            try:
                numbers.append(float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")))
            except ValueError:
                row, column, _ = self._place(cells, index)
                self._words[column].append(sys.intern(cell.strip()))
                self._word_rows[column].append(row)
                numbers.append(math.nan)
                cells[index] = ""
        return np.array(numbers, np.float64)

    def _settle(self, column: int, numbers: np.ndarray) -> np.ndarray:
        """Decides whether a column with words holds labels, truth values, or numbers with gaps."""
        name, words, rows = self._names[column], self._words[column], self._word_rows[column]
        keys = {word: word.casefold() for word in set(words)}
        texts = set(keys.values()) - set(GAPS_IN_NUMBERS)
        present = numbers[~np.isnan(numbers)]
        # Beside other numbers, an F is a sensor's fault.
        truth = texts <= TRUTH.keys() and np.isin(present, (0, 1)).all()
        if texts and not truth and name in self._layout.may_be_text:
            if not present.size:
                labels = np.full(len(numbers), "", object)
                labels[rows] = words
                return self._labels(column, labels)
            mostly_text = present.size < sum(keys[word] in texts for word in words)
            if mostly_text and not all(map(_GROUPED.search, texts)):
                row = int(np.isnan(numbers).argmin())
                cure = f" If it is a label too, add --category_columns={name!r}."
                raise self._error((row, column, f"{numbers[row]:g}"), "a number among text", cure)
        if truth and texts and not texts & {"true", "false"}:
            spelled = {TRUTH.get(key): word for word, key in sorted(keys.items())}
            self._layout.words[name] = [spelled.get(0, "no"), spelled.get(1, "yes")]
        for row, word in zip(rows, words, strict=True):
            if truth and keys[word] in TRUTH:
                numbers[row] = TRUTH[keys[word]]
            elif keys[word] not in GAPS_IN_NUMBERS:
                hint = " (write no thousands separators)" if _GROUPED.search(word) else ""
                raise self._error((row, column, word), f"not a number{hint}")
            elif name not in self._layout.may_be_empty:
                cure = self._layout.cure_for_gap(name)
                raise self._error((row, column, word), "not a number", cure)
        return numbers

    def _labels(self, column: int, labels: np.ndarray) -> np.ndarray:
        name = self._names[column]
        for gap in (label for label in set(labels) if label.casefold() in GAPS_IN_TEXT):
            labels[labels == gap] = ""
        if (gaps := labels == "").any() and name not in self._layout.may_be_empty:
            raise self._error((int(gaps.argmax()), column, ""), "", self._layout.cure_for_gap(name))
        return labels

    def _count_marks(self, cells: list[str]) -> None:
        text = "".join(cells)
        for mark in self._mark_counts:
            self._mark_counts[mark] += text.count(mark)
            if mark not in self._first_marks and mark in text:
                index = next(index for index, cell in enumerate(cells) if mark in cell)
                self._first_marks[mark] = self._place(cells, index)
        if "," in text and not self._commas_are_decimal:
            self._commas_are_decimal = any("," in c and not _THOUSANDS.fullmatch(c) for c in cells)

    def _list(self, place: Place) -> np.ndarray:
        _, column, cell = place
        name, length = self._names[column], self._list_lengths[column]
        if re.search(r"\d,\d", cell) and re.search(r"\d;|\d,?\s+[-+\d]", cell):
            raise self._error(place, "whose commas have two readings (lists need decimal points)")
        gap = cell.strip().casefold() in GAPS_IN_NUMBERS
        if gap and name in self._layout.may_be_empty:
            return np.full(length, math.nan)
        try:
            return np.array(_ITEMS.findall(cell), np.float64).reshape(length)
        except ValueError:
            cure = self._layout.cure_for_gap(name) if gap else ""
            raise self._error(place, "not a list of numbers as long as the first", cure) from None

    def _place(self, cells: list[str], index: int) -> Place:
        row, single = divmod(index, len(self._singles))
        return self._rows + row, self._singles[single], cells[index]

    def _error(self, place: Place, fault: str, cure: str = "") -> DatasetError:
        row, column, cell = place
        shown = cell if len(cell) <= _MAX_QUOTED else f"{cell[:_MAX_QUOTED]}..."
        found = f"{shown!r}, {fault}," if cell.strip() else "empty"
        return DatasetError(f"{self._names[column]} is {found} in {self._name_row(row)}.{cure}")


def read_text(
    texts: Mapping[str, Sequence[str]], name_row: Callable[[int], str], layout: Layout
) -> dict[str, np.ndarray]:
    """Parses whole columns of text at once, and returns them by name."""
    if not texts:
        return {}
    columns = TextColumns(dict(enumerate(texts)), name_row, layout)
    columns.add(list(zip(*texts.values(), strict=True)))
    return columns.finish()


def are_measurement_units(cells: Sequence[str], later: Sequence[str]) -> bool:
    """Whether labels such as "bar", "[m/s]" or "-" stand where a `later` row has numbers."""
    cells = [cell for cell, below in zip(cells, later, strict=True) if not _is_label(below)]
    # 1 is the unit of a pure number, and N, T and F are units as well as truth values.
    others = [cell for cell in cells if cell.strip(" []") != "1"]
    return (
        2 * len(others) > len(cells)
        and not any(_is_number(item) for cell in others for item in _ITEMS.findall(cell))
        and any(cell.strip().lower() not in ("", *TRUTH) for cell in others)
    )


def _is_label(cell: str) -> bool:
    numbers = all(map(_is_number, _ITEMS.findall(cell.replace("\N{MINUS SIGN}", "-"))))
    return not (numbers or cell.strip().lower() in TRUTH)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
