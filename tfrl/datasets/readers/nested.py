"""Objects in a table's cells, whose keys become columns that go by their path."""

import ast
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.tables.columns import is_named
from tfrl.errors import DatasetError

_OBJECT = re.compile(r"""\s*\{\s*["'].*["']\s*:""", re.DOTALL)
_EMPTY = ("", "{}", "None")
# Text in quotes, or what Python prints for a number but cannot read as a literal.
_PRINTED = re.compile(
    r"""("(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?)|\b(nan|inf|np\.(?:float|u?int)\d+)\b"""
)
_LITERALS = {"nan": "None", "inf": "1e999"}
_DEEPEST = 32


def holds_objects(name: str, cells: Iterable[Any], config: DatasetConfig) -> bool:
    """Whether a column that begins with these cells holds objects, or their text."""
    if config.reading_version == 1 or is_named(name, config.category_columns):
        return False
    first = next((cell for cell in cells if str(cell).strip() not in _EMPTY), None)
    return isinstance(first, dict) or (isinstance(first, str) and bool(_OBJECT.match(first)))


def object_columns(name: str, cells: Sequence[Any]) -> dict[str, list[Any]]:
    """The columns inside one that `holds_objects`. A cell that is no object is a gap in each."""
    return flatten_objects([*map(_as_object, cells)], f"{name}.")


def flatten_objects(objects: Sequence[Mapping[Any, Any]], prefix: str = "") -> dict[str, list[Any]]:
    """A column for each key, such as "state.level", with None where an object lacks the key."""
    if prefix.count(".") > _DEEPEST:
        raise DatasetError(f"Its objects are nested more than {_DEEPEST} deep. Flatten them.")
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(key for each in objects for key in each):
        cells = [each.get(key) for each in objects]
        if any(isinstance(cell, dict) for cell in cells):
            inner = [cell if isinstance(cell, dict) else {} for cell in cells]
            columns |= flatten_objects(inner, f"{prefix}{key}.")
        else:
            columns[f"{prefix}{key}"] = cells
    return columns


def _as_object(cell: Any) -> dict[Any, Any]:
    """Text is JSON, or a dict as Python prints one, which is how pandas saves it."""
    for parse in (json.loads, _as_literal) if isinstance(cell, str) else ():
        try:
            cell = parse(cell)
            break
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return cell if isinstance(cell, dict) else {}


def _as_literal(text: str) -> Any:
    return ast.literal_eval(_PRINTED.sub(lambda m: m[1] or _LITERALS.get(m[2], ""), text))
