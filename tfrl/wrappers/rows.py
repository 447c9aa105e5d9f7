"""Translation between a table's rows, by column name, and a policy's frames and actions."""

import contextlib
import dataclasses
import functools
import math
import reprlib
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tfrl.errors import UsageError, did_you_mean

TRUTH = dict.fromkeys(("true", "t", "yes", "y"), 1) | dict.fromkeys(("false", "f", "no", "n"), 0)
# Among text, "NA" may be North America and "none" a treatment.
GAPS_IN_TEXT = ("", "nan", "null")
GAPS_IN_NUMBERS = (*GAPS_IN_TEXT, "na", "n/a", "#n/a", "<na>", "none", "-", "?")
_MOST_LISTED = 12


def label_key(cell: Any) -> str:
    """Returns what all spellings of a label share. A data frame makes 3.0 of a 3 beside a gap."""
    if cell is None or type(cell).__name__ == "NAType":
        return ""
    text = unicodedata.normalize("NFKC", str(cell)).strip().casefold()
    whole, _, fraction = text.partition(".")
    return whole if fraction == "0" and whole.lstrip("-").isdecimal() else text


def list_labels(labels: Sequence[str]) -> str:
    """Lists some labels, for a message."""
    more = ", ..." if len(labels) > _MOST_LISTED else ""
    return ", ".join(map(reprlib.repr, labels[:_MOST_LISTED])) + more


class Column(NamedTuple):
    """One of an observation's columns.

    Attributes:
        size: Its numbers in a frame. A category is a one-hot code over its `labels`.
        usual: The numbers that fill a gap, where gaps are filled and nothing came before.
        words: How the log wrote 0 and 1, if as no and yes.
    """

    name: str
    size: int = 1
    labels: Sequence[str] = ()
    usual: Sequence[float] = ()
    words: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Table:
    """How a log's columns were prepared, which a policy repeats on each row that it is given.

    Attributes:
        action_labels: The log's own name for each action, if its actions were text.
        mask_columns: The columns that held the action mask.
        mask_options: The name of each action, if that column listed the legal ones.
    """

    columns: Sequence[Column]
    action_columns: Sequence[str]
    action_labels: Sequence[str] = ()
    mask_columns: Sequence[str] = ()
    mask_options: Sequence[str] = ()
    fill_missing: str = ""

    @property
    def has_labels(self) -> bool:
        """Whether any column is text, for which an environment has only numbers."""
        return bool(self.labels())

    def labels(self) -> dict[int, list[str]]:
        """Returns each category's labels by its column's index, and the actions' under -1."""
        every = enumerate([self.action_labels, *(column.labels for column in self.columns)], -1)
        return {place: list(labels) for place, labels in every if labels}

    @functools.cached_property
    def spans(self) -> list[slice]:
        """Where each column lies in a frame."""
        ends = np.cumsum([column.size for column in self.columns]).tolist()
        return [slice(end - each.size, end) for each, end in zip(self.columns, ends, strict=True)]

    def encode(self, row: Mapping[Any, Any]) -> np.ndarray:
        """Returns the frame of a row, with NaN for a gap. The row may have other columns too."""
        cells = _by_name(row)
        parts = []
        for index, column in enumerate(self.columns):
            if (key := column.name.casefold()) not in cells:
                raise UsageError(
                    f"The row has no column {column.name!r}. The policy takes "
                    f"{list_labels([each.name for each in self.columns])}."
                )
            cell = row.get(column.name, cells[key])
            part = self._code(index, cell) if column.labels else _numbers(column, cell)
            if not self.fill_missing and np.isnan(part).any():
                raise UsageError(
                    f"{column.name} is empty in the row, and the policy was trained without "
                    "fill_missing."
                )
            parts.append(part)
        return np.concatenate(parts)

    def decode(self, frame: np.ndarray) -> dict[str, Any]:
        """Turns a frame back into a row."""
        row: dict[str, Any] = {}
        for column, span in zip(self.columns, self.spans, strict=True):
            part = frame[span]
            if column.labels:
                row[column.name] = column.labels[int(part.argmax())]
            elif column.words:
                row[column.name] = column.words[int(part[0] >= 0.5)]
            else:  # by way of its shortest text, so that a logged 0.1 is 0.1 again
                row[column.name] = float(str(part[0])) if column.size == 1 else part.copy()
        return row

    def action_index(self, label: Any) -> int:
        """Returns the index of the action with that label."""
        if (key := label_key(label)) not in self._action_indices:
            raise UsageError(
                f"{reprlib.repr(label)} is not one of the log's actions: "
                f"{list_labels(self.action_labels)}."
            )
        return self._action_indices[key]

    def mask(self, given: Any) -> Any:
        """Turns the labels of the legal actions into an action mask."""
        if not self.action_labels:
            return given
        labels = split_labels(given) if isinstance(given, str) else list(given)
        if not all(isinstance(label, str) for label in labels):
            return given
        return np.isin(range(len(self.action_labels)), [*map(self.action_index, labels)])

    def mask_in(self, row: Mapping[Any, Any]) -> Any:
        """Returns the action mask of a row that has the log's columns for it, or else None."""
        cells = _by_name(row)
        found: list[Any] = [cells.get(name.casefold()) for name in self.mask_columns]
        if all(cell is None for cell in found):
            return None
        if any(cell is None for cell in found):
            raise UsageError(f"The row needs all of {list_labels(self.mask_columns)}, or none.")
        if self.mask_options:
            listed = split_labels(found[0]) if isinstance(found[0], str) else found[0]
            return np.isin([*map(label_key, self.mask_options)], [*map(label_key, listed)])
        return np.hstack([_numbers(Column("A mask", -1), cell) for cell in found])

    def describe(self) -> dict[str, Any]:
        """Describes the table in plain data."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> Self:
        """Makes the table that `describe` has described."""
        parts: dict[str, Any] = {"columns": [Column(*each) for each in description["columns"]]}
        return cls(**description | parts)

    @functools.cached_property
    def _action_indices(self) -> dict[str, int]:
        return {label_key(label): index for index, label in enumerate(self.action_labels)}

    @functools.cached_property
    def _codes(self) -> list[dict[str, int]]:
        return [{label_key(x): i for i, x in enumerate(each.labels)} for each in self.columns]

    def _code(self, index: int, cell: Any) -> np.ndarray:
        column, codes, key = self.columns[index], self._codes[index], label_key(cell)
        if key in GAPS_IN_TEXT:
            return np.full(column.size, np.nan)
        if key not in codes:
            raise UsageError(
                f"{column.name} is {reprlib.repr(cell)}, which the policy's log never had."
                f"{did_you_mean(key, column.labels)} It knows {list_labels(column.labels)}."
            )
        return (np.arange(column.size) == codes[key]).astype(float)


def table_rows(given: Any) -> Sequence[Mapping[Any, Any]] | None:
    """Returns the rows of a data frame, a dict of columns or a list of rows, or else None."""
    for method in ("to_pylist", "to_dicts"):  # Arrow's and Polars'
        if hasattr(given, method):
            return getattr(given, method)()
    if hasattr(given, "itertuples"):
        return given.to_dict("records")
    if isinstance(given, Mapping):
        lengths = {len(x) if np.ndim(x) else -1 for x in given.values()}
        if len(lengths) != 1 or -1 in lengths:
            raise UsageError("In a batch, each column needs a list of the same length.")
        return [dict(zip(given, cells, strict=True)) for cells in zip(*given.values(), strict=True)]
    return given if isinstance(given, list) and given and hasattr(given[0], "items") else None


def unit_of(row: Mapping[Any, Any], columns: Sequence[str]) -> tuple[str, ...] | None:
    """Returns the id of the unit that a row belongs to, or None if it names none."""
    cells = _by_name(row)
    found = [cells.get(name.casefold()) for name in columns]
    if not found or any(label_key(cell) in GAPS_IN_TEXT for cell in found):
        return None
    # Unlike labels, two ids may differ only in their case.
    return tuple(cell.strip() if isinstance(cell, str) else label_key(cell) for cell in found)


def split_labels(cell: str) -> list[str]:
    """Splits a cell such as low|mid or ["low", "mid"] into its labels."""
    parts = cell.strip("[]{} ").replace("|", ",").replace(";", ",").replace("' '", ",").split(",")
    return [label for part in parts if (label := part.strip(" '\""))]


def _by_name(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(name).strip().casefold(): cell for name, cell in row.items()}


def _numbers(column: Column, cell: Any) -> np.ndarray:
    """Reads the numbers in a cell, with NaN for a gap."""
    key = label_key(cell) if np.ndim(cell) == 0 else None
    if key in GAPS_IN_NUMBERS:
        return np.full(abs(column.size), math.nan)
    value = TRUTH.get(key or "", cell)
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = value.strip("[] ").replace(",", " ").split()
    with contextlib.suppress(TypeError, ValueError):
        return np.asarray(value, np.float64).reshape(column.size)
    wanted = "a number" if column.size == 1 else "as many numbers as the log had"
    raise UsageError(f"{column.name} is {reprlib.repr(cell)} in the row, not {wanted}.")
