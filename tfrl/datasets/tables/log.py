"""The `Log` that every reader returns: checked arrays with one entry for each logged row."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import Task
from tfrl.datasets.tables.columns import (
    CLOSABLE_FIELDS,
    END_FLAGS,
    HINTS,
    TEXT_FIELDS,
    VECTOR_FIELDS,
    Layout,
)
from tfrl.datasets.tables.times import join_keys
from tfrl.errors import DatasetError
from tfrl.runtime.memory import check_memory

# What a spreadsheet's row of totals is called.
TOTAL = re.compile(r"(?i)\W*((grand|sub)\W?)?(totals?|sum|summe|gesamt|average|mean)\W*")
BYTES_PER_CELL = 16  # as float64, and once more while pieces are joined

_FLAGS = (*END_FLAGS, "masks", "starts")
_SURELY_FITS = 10**7  # bytes
_MAX_INFERRED_ACTIONS = 256  # a wider range of whole numbers is a quantity, such as a speed


@dataclasses.dataclass
class Log:
    """A log's fields, all of one length, and whatever else its source declares.

    Attributes:
        fields: An array for each field of `columns`. A column of labels has zeros in its field,
            and its text under `text_key`. "closing" is described at `_find_closing_rows`. Later
            steps add "cuts", which is true where an episode must end although no flag says so.
        columns: The names in the source of each field.
        widths: The count of numbers in each of the observation's columns.
        words: The two spellings of each column that says no and yes.
        is_table: Whether the source is rows under a header, and not whole arrays.
        file_lengths: The number of rows of each file, while there are several and they are unmixed.
        timeouts_mark_every_end: Whether "timeouts" is true on terminal episodes' last rows too.
        notes: Sentences on what the reader had to infer.
        order: The number that each row had in the source, once rows have been sorted or dropped.
    """

    fields: dict[str, np.ndarray]
    columns: dict[str, list[str]]
    widths: list[int]
    words: Mapping[str, Sequence[str]]
    is_table: bool
    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    task: Task = dataclasses.field(default_factory=Task)
    file_lengths: Sequence[int] = ()
    timeouts_mark_every_end: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)
    order: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.fields["actions"])

    def file_numbers(self) -> np.ndarray:
        """Returns the number of each row's file."""
        lengths = self.file_lengths or [len(self)]
        return np.arange(len(lengths)).repeat(lengths)

    def file_starts(self) -> np.ndarray:
        """Returns the index of each file's first row."""
        return np.cumsum([0, *self.file_lengths[:-1]])

    def file_ends(self) -> np.ndarray:
        """Returns the index of each file's last row, or nothing for a single file."""
        return np.cumsum(self.file_lengths, dtype=int) - 1

    def keep(self, rows: np.ndarray) -> None:
        """Keeps these rows, in this order. If that mixes files, `file_lengths` is void."""
        if np.array_equal(rows, np.arange(len(self))):
            return
        if self.file_lengths:
            self.file_lengths = [n for n in np.bincount(self.file_numbers()[rows]).tolist() if n]
        self.order = self.logged_rows(rows)
        self.fields.update({field: values[rows] for field, values in self.fields.items()})

    def logged_rows(self, rows: np.ndarray) -> np.ndarray:
        """Returns the numbers that these rows had in the source."""
        return rows if self.order is None else self.order[rows]


def text_key(field: str, index: int) -> str:
    """Returns the key under which `Log.fields` has the labels of one of a field's columns."""
    return f"{field}/{index}"


def name_array_row(index: int) -> str:
    """Names a row of arrays in a message."""
    return f"row {index} (from 0)"


def name_rows(rows: np.ndarray) -> str:
    """Counts some logged rows in a message, and lists the first of their numbers."""
    listed = ", ".join(map(str, rows[:5])) + (" etc" if len(rows) > 5 else "")
    return f"{len(rows):,} of the rows (from 0): {listed}"


def check_size(needed: float) -> None:
    """Refuses a data set that needs more bytes than the process may use."""
    if needed > _SURELY_FITS:  # asking for the limit takes longer than reading a small shard
        cure = "Keep fewer rows or columns, or allow more memory."
        check_memory(needed, "Reading it", cure, DatasetError)


def make_log(
    arrays: dict[str, np.ndarray],
    keys: Mapping[str, np.ndarray],
    layout: Layout,
    name_row: Callable[[int], str] = name_array_row,
) -> Log:
    """Checks each column, and joins those of one field. Every reader ends with this call.

    Args:
        arrays: The value columns by name. An array of objects holds labels.
        keys: The key columns by name, as numbers, times or text.
        layout: Says which columns make up each field.
        name_row: Names a row in a message, as the source's user would count it.
    """
    lengths = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} {length:,}" for name, length in lengths.items())
        raise DatasetError(f"Every field needs one row a step, but the lengths are: {listed}.")
    if not any(lengths.values()):
        raise DatasetError("It has no rows.")
    log = Log({}, layout.columns, [], layout.words, layout.is_table)
    fields = log.fields
    if layout.is_table and any(closing := _find_closing_rows(arrays, layout, name_row)):
        fields["closing"] = closing
    for field, names in layout.columns.items():
        if field in layout.key_fields:
            continue
        parts = []
        for index, name in enumerate(names):
            array = arrays[name]
            if array.dtype == object and array.ndim == 1 and field in TEXT_FIELDS:
                fields[text_key(field, index)] = array
                array = np.zeros(len(array), np.float32)
            parts.append(_checked(field, name, array, name_row, layout))
        if field == "observations":
            log.widths = [part[0].size for part in parts]
        fields[field] = parts[0]
        if len(parts) > 1:
            fields[field] = np.hstack([part.reshape(len(part), -1) for part in parts])
    current, following = fields["observations"], fields.get("next_observations")
    if following is not None and following.size != current.size:
        raise DatasetError(
            f"An observation has {current[0].size} numbers, but a next observation has "
            f"{following[0].size}. Check next_observation_columns."
        )
    for field in layout.key_fields:
        fields[field] = _key_field(field, keys, layout, name_row)
    if layout.is_table:
        fields["actions"] = _table_actions(fields["actions"])
    return log


def join_logs(logs: Mapping[str, Log]) -> Log:
    """Joins the logs of several files, which are given by the files' names."""
    (first_name, first), *others = logs.items()
    if not others:
        return first
    for hint in HINTS:
        if any(log.columns.get(hint) != first.columns.get(hint) for _, log in others):
            for log in logs.values():
                log.fields.pop(hint, None)
                log.columns.pop(hint, None)
    if any("closing" in log.fields for log in logs.values()):
        for name, log in logs.items():
            errors = log.fields.get("closing", [""] * len(log))
            log.fields["closing"] = np.array([f"{name}: {e}" if e else "" for e in errors], object)
    # NumPy would join signed and unsigned ids as floats, which round long ones.
    with_ids = [log.fields for log in logs.values() if "episodes" in log.fields]
    if {"i", "u"} <= {fields["episodes"].dtype.kind for fields in with_ids}:
        for fields in with_ids:
            fields["episodes"] = fields["episodes"].astype(object)
    for name, log in others:
        for field in sorted(first.fields.keys() | log.fields.keys()):
            if "/" in field and not (field in first.fields and field in log.fields):
                owner, index = field.split("/")
                column = first.columns[owner][int(index)]
                raise DatasetError(
                    f"{column} is text in only one of {first_name} and {name}. If it holds labels "
                    f"in both, add --category_columns={column!r}."
                )
            here, there = log.columns.get(field, []), first.columns.get(field, [])
            if [column.lower() for column in here] != [column.lower() for column in there]:
                raise DatasetError(f"{name} has the {field} {here}, but {first_name} has {there}.")
            if log.fields[field].shape[1:] != first.fields[field].shape[1:]:
                raise DatasetError(f"The {field} of {name} and {first_name} differ in size.")
    lengths = [len(log) for log in logs.values()]
    fields = {
        field: np.concatenate([log.fields.pop(field) for log in logs.values()])
        for field in list(first.fields)
    }
    notes = list(dict.fromkeys(note for log in logs.values() for note in log.notes))
    return dataclasses.replace(first, fields=fields, file_lengths=lengths, notes=notes)


def _checked(
    field: str, name: str, array: np.ndarray, name_row: Callable[[int], str], layout: Layout
) -> np.ndarray:
    """Returns one column in the type of its field, and refuses values that do not fit it."""
    if field not in TEXT_FIELDS:
        if array.size != len(array):
            raise DatasetError(f"{name} must have one value a row, not the shape {array.shape}.")
        array = array.ravel()
    if field == "episodes" and array.dtype.kind in "OSUT":
        return np.array([str(cell) for cell in array.tolist()])
    if not array.size:
        raise DatasetError(f"{name} has no numbers in a row.")
    if field == "actions" and array.ndim > 2:
        raise DatasetError(
            f"{name} has the shape {array.shape}. Give one flat action a row; if the first axis "
            "counts episodes, join them and add their ids."
        )
    if array.dtype.kind not in "biuf":
        raise DatasetError(f"{name} must hold numbers, not {array.dtype}.")
    if field in VECTOR_FIELDS and array.dtype == np.uint8:
        return array  # pixels, which would take four times the memory as float32
    if field in VECTOR_FIELDS and (array.dtype.kind == "f" or field != "actions"):
        with np.errstate(over="ignore"):
            array = array.astype(np.float32, copy=False)
    rows = array.reshape(len(array), -1)
    fine = np.isin(rows, (0, 1)) if field in _FLAGS else np.isfinite(rows)
    if field == "rewards":  # which stay as they are until returns have been summed
        fine &= abs(rows) <= np.finfo(np.float32).max
    if field in VECTOR_FIELDS and name in layout.may_be_empty:
        fine |= np.isnan(rows)
    if not fine.all():
        row, column = np.argwhere(~fine)[0]
        wanted = "0 or 1" if field in _FLAGS else "a finite number that float32 can hold"
        cure = layout.cure_for_gap(name) if np.isnan(rows[row, column]) else ""
        raise DatasetError(f"{name} is {rows[row, column]} in {name_row(row)}, not {wanted}.{cure}")
    return array.astype(bool) if field in _FLAGS else array


def _key_field(
    field: str, keys: Mapping[str, np.ndarray], layout: Layout, name_row: Callable[[int], str]
) -> np.ndarray:
    required = {"episodes": "its episode's id", "times": "a time"}
    for name in layout.columns[field]:
        cells = keys[name]
        if cells.size != len(cells):
            raise DatasetError(f"{name} must have one time a row.")
        if layout.is_table and field in required:
            gaps = (cells == "") | (cells != cells)
            if gaps.any():
                where = name_row(int(gaps.argmax()))
                raise DatasetError(f"{name} is empty in {where}. Give every row {required[field]}.")
    return join_keys([keys[name].ravel() for name in layout.columns[field]])


def _table_actions(actions: np.ndarray) -> np.ndarray:
    """Makes integers of small whole numbers, as a table does not keep 1 apart from 1.0."""
    actions = actions.astype(np.float32, copy=False)
    if actions.size == len(actions) and abs(actions).max() < _MAX_INFERRED_ACTIONS:
        whole = actions.astype(np.int64)
        return whole if (whole == actions).all() else actions
    return actions


def _find_closing_rows(
    arrays: dict[str, np.ndarray], layout: Layout, name_row: Callable[[int], str]
) -> np.ndarray:
    """Finds the rows without an action, which may give an episode's final observation.

    Their gaps get stand-ins, so that the checks pass, and such gaps in other rows are refused.

    Returns:
        For each such row, the error to raise if it closes no episode, and "" for any other row.
    """

    def gaps(name: str) -> np.ndarray:
        cells = arrays[name].reshape(len(arrays[name]), -1)
        return (cells == "" if cells.dtype == object else np.isnan(cells)).any(axis=1)

    actions = layout.columns["actions"]
    closing = np.all([gaps(name) for name in actions], axis=0)
    closing &= not closing.all()
    for field in CLOSABLE_FIELDS:
        for name in layout.columns.get(field, []):
            if (stray := gaps(name) & ~closing).any():
                raise DatasetError(f"{name} is empty in {name_row(int(stray.argmax()))}.")
            if field == "rewards" or field in END_FLAGS:
                arrays[name] = np.nan_to_num(arrays[name], posinf=np.inf, neginf=-np.inf)
            elif closing.any():
                arrays[name][closing] = arrays[name][closing.argmin()]
    errors = np.full(len(closing), "", object)
    rows = np.flatnonzero(closing).tolist()
    errors[closing] = [f"{actions[0]} is empty in {name_row(row)}" for row in rows]
    return errors
