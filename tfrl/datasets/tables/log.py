"""Logged rows, as every reader gives them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import Task
from tfrl.datasets.tables.cells import CellRules
from tfrl.datasets.tables.columns import HINTS, VECTOR_FIELDS
from tfrl.errors import DatasetError
from tfrl.runtime.memory import check_memory
from tfrl.wrappers.rows import Table

_FLAGS = ("terminals", "timeouts", "dones", "masks", "starts")
KEYS = ("times", *HINTS)  # fields that readers hand on as they are
_MAY_BE_TEXT = (*VECTOR_FIELDS, "action_masks")
_SURELY_FITS = 10**7


@dataclasses.dataclass
class Log:
    """Checked fields of equal length, and whatever else the source declares.

    Attributes:
        fields: A column of labels has zeros in its field, and its text under `text_key`.
        widths: The numbers in each of the observation's columns.
        words: See `CellRules`.
        is_table: Whether the source is rows under names, and not whole arrays.
        order: Where rows were sorted or dropped, the place that each had.
        timeouts_mark_every_end: Whether "timeouts" is true on terminal episodes' last rows too.
        notes: What the reader had to infer.
    """

    fields: dict[str, np.ndarray]
    columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    task: Task = dataclasses.field(default_factory=Task)
    file_lengths: Sequence[int] = ()
    timeouts_mark_every_end: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)
    widths: Sequence[int] = ()
    words: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    is_table: bool = False
    order: np.ndarray | None = None
    table: Table | None = None
    reading_version: int = 2

    def file_numbers(self) -> np.ndarray:
        """The number of each row's file."""
        lengths = self.file_lengths or [len(self.fields["actions"])]
        return np.arange(len(lengths)).repeat(lengths)

    def keep(self, rows: np.ndarray) -> None:
        """Keeps these rows, in this order. If that mixes files, `file_lengths` is void."""
        if np.array_equal(rows, np.arange(len(self.fields["actions"]))):
            return
        if self.file_lengths:
            self.file_lengths = [n for n in np.bincount(self.file_numbers()[rows]).tolist() if n]
        self.order = self.logged_rows(rows)
        self.fields.update({field: values[rows] for field, values in self.fields.items()})

    def logged_rows(self, rows: np.ndarray) -> np.ndarray:
        """The numbers that rows had in the source."""
        return rows if self.order is None else self.order[rows]


def text_key(field: str, index: int) -> str:
    """Where `Log.fields` has the labels of one of a field's columns."""
    return f"{field}/{index}"


def name_array_row(index: int) -> str:
    """For a message."""
    return f"row {index} (from 0)"


def check_size(needed: float) -> None:
    """Refuses a data set that needs more bytes than the process may use."""
    if needed > _SURELY_FITS:  # asking for the limit takes longer than reading a small shard
        cure = "Keep fewer rows or columns, or allow more memory."
        check_memory(needed, "Reading it", cure, DatasetError)


def gather_fields(
    arrays: Mapping[str, np.ndarray],
    columns: dict[str, list[str]],
    name_row: Callable[[int], str] = name_array_row,
    rules: CellRules | None = None,
) -> Log:
    """Checks each column, and joins those of one field. Arrays of objects are labels."""
    rules = rules or CellRules(set(), set(), set(), fills=False, words={})
    lengths = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} {length:,}" for name, length in lengths.items())
        raise DatasetError(f"Every field needs one row a step, but the lengths are: {listed}.")
    if not any(lengths.values()):
        raise DatasetError("It has no rows.")
    fields, widths = {}, []
    for field, names in columns.items():
        if field in KEYS:
            continue
        parts = []
        for index, name in enumerate(names):
            array = arrays[name]
            if array.dtype == object and array.ndim == 1 and field in _MAY_BE_TEXT:
                fields[text_key(field, index)], array = array, np.zeros(len(array), np.float32)
            parts.append(_checked(field, name, array, name_row, rules))
        widths += [part[0].size for part in parts if field == "observations"]
        fields[field] = (
            np.hstack([part.reshape(len(part), -1) for part in parts]) if names[1:] else parts[0]
        )
    current, following = fields["observations"], fields.get("next_observations")
    if following is not None and following.size != current.size:
        raise DatasetError(
            f"An observation has {current[0].size} numbers, but a next observation has "
            f"{following[0].size}. Check next_observation_columns."
        )
    return Log(fields, columns, widths=widths, words=rules.words)


def join_logs(logs: Mapping[str, Log]) -> Log:
    """The logs of several files, by name, as one."""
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
            errors = log.fields.get("closing", [""] * len(log.fields["actions"]))
            log.fields["closing"] = np.array([e and f"{name}: {e}" for e in errors], object)
    # NumPy would join signed and unsigned ids as floats, which round long ones.
    if {"i", "u"} <= {log.fields.get("episodes", np.zeros(0)).dtype.kind for log in logs.values()}:
        for log in (log for log in logs.values() if "episodes" in log.fields):
            log.fields["episodes"] = log.fields["episodes"].astype(object)
    for name, log in others:
        for field in sorted(first.fields.keys() | log.fields.keys()):
            if "/" in field and not (field in first.fields and field in log.fields):
                column = first.columns[field.split("/")[0]][int(field.split("/")[1])]
                raise DatasetError(
                    f"{column} is text in only one of {first_name} and {name}. If it holds labels "
                    f"in both, add --category_columns={column!r}."
                )
            here, there = log.columns.get(field, []), first.columns.get(field, [])
            if [column.lower() for column in here] != [column.lower() for column in there]:
                raise DatasetError(f"{name} has the {field} {here}, but {first_name} has {there}.")
            if log.fields[field].shape[1:] != first.fields[field].shape[1:]:
                raise DatasetError(f"The {field} of {name} and {first_name} differ in size.")
    lengths = [len(log.fields["actions"]) for log in logs.values()]
    fields = {
        field: np.concatenate([log.fields.pop(field) for log in logs.values()])
        for field in list(first.fields)
    }
    notes = list(dict.fromkeys(note for log in logs.values() for note in log.notes))
    return dataclasses.replace(first, fields=fields, file_lengths=lengths, notes=notes)


def _checked(
    field: str, name: str, array: np.ndarray, name_row: Callable[[int], str], rules: CellRules
) -> np.ndarray:
    if field not in _MAY_BE_TEXT:
        if array.size != len(array):
            raise DatasetError(f"{name} must have one value a row, not the shape {array.shape}.")
        array = array.ravel()
    if field == "episodes" and array.dtype.kind in "OSUT":
        return np.array([*map(str, array.tolist())])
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
    if field in VECTOR_FIELDS and rules.allows_gap(name):
        fine |= np.isnan(rows)
    if not fine.all():
        row, column = np.argwhere(~fine)[0]
        wanted = "0 or 1" if field in _FLAGS else "a finite number that float32 can hold"
        cure = rules.cure_for_gap(name) if np.isnan(rows[row, column]) else ""
        raise DatasetError(f"{name} is {rows[row, column]} in {name_row(row)}, not {wanted}.{cure}")
    return array.astype(bool) if field in _FLAGS else array
