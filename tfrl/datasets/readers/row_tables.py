"""What all tables have in common: named columns, with one step in each row."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.tables.cells import CellRules
from tfrl.datasets.tables.closing_rows import CLOSABLE, find_closing_rows
from tfrl.datasets.tables.columns import choose_columns
from tfrl.datasets.tables.log import KEYS, Log, check_size, gather_fields
from tfrl.datasets.tables.times import join_keys
from tfrl.errors import DatasetError

_KEYS = ("episodes", *KEYS)
_MOST_COLUMNS = 25_000  # a spreadsheet has at most 16,384
_MOST_INFERRED_ACTIONS = 256  # a wider range of whole numbers is a quantity, such as a speed
TOTAL = re.compile(r"(?i)\W*((grand|sub)\W?)?(totals?|sum|summe|gesamt|average|mean)\W*")
_BYTES_PER_NUMBER = 16  # as float64, and once more while pieces are joined


def table_columns(names: Sequence[str], config: DatasetConfig) -> dict[str, list[str]]:
    """The names that make up each field."""
    if len(names) > _MOST_COLUMNS:
        raise DatasetError(
            f"It has {len(names):,} columns, and a table may have {_MOST_COLUMNS:,}. Put each "
            "vector in one column of lists, or save arrays as .npz or HDF5."
        )
    return choose_columns(names, config)


def table_rules(columns: dict[str, list[str]], config: DatasetConfig) -> CellRules:
    """What the cells of the chosen columns may hold."""
    closable = {name for field in CLOSABLE for name in columns.get(field, [])}
    rules = CellRules.of(columns, config)
    return rules._replace(closable=closable - rules.fillable)


def check_table_size(numbers: float) -> None:
    """Refuses a table of more numbers than can be read."""
    check_size(numbers * _BYTES_PER_NUMBER)


def key_names(columns: dict[str, list[str]]) -> list[str]:
    """The columns that say where a row belongs, and that need not be numbers."""
    return [name for field in _KEYS for name in columns.get(field, [])]


def value_names(columns: dict[str, list[str]]) -> list[str]:
    """All others."""
    return list(dict.fromkeys(n for f, names in columns.items() if f not in _KEYS for n in names))


def table_log(
    arrays: dict[str, np.ndarray],
    keys: Mapping[str, np.ndarray],
    columns: dict[str, list[str]],
    name_row: Callable[[int], str],
    rules: CellRules,
) -> Log:
    """The log of a table, whose `keys` are numbers, or text as objects."""
    values = {field: names for field, names in columns.items() if field not in _KEYS}
    closing = find_closing_rows(arrays, columns, name_row)
    log = gather_fields(arrays, values, name_row, rules)
    log.fields |= {} if closing is None else {"closing": closing}
    log.columns, log.is_table = columns, True
    for field in columns.keys() & _KEYS:
        log.fields[field] = join_keys([keys[name] for name in columns[field]])
    for field, what in [("episodes", "its episode's id"), ("times", "a time")]:
        for name in columns.get(field, []):
            if (gaps := (keys[name] == "") | (keys[name] != keys[name])).any():
                where = name_row(int(gaps.argmax()))
                raise DatasetError(f"{name} is empty in {where}. Give every row {what}.")
    # A table does not keep 1 apart from 1.0, so the values decide whether actions are choices.
    actions = log.fields["actions"] = log.fields["actions"].astype(np.float32, copy=False)
    if actions.size == len(actions) and abs(actions).max() < _MOST_INFERRED_ACTIONS:
        whole = actions.astype(np.int64)
        log.fields["actions"] = whole if (whole == actions).all() else actions
    return log
