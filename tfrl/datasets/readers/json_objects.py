"""JSON objects, in a file or in a table's cells, whose keys become columns named by their path."""

import ast
import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.tables.columns import is_named
from tfrl.errors import DatasetError
from tfrl.runtime.memory import check_memory
from tfrl.text import text_lines

_OBJECT = re.compile(r"""\s*\{\s*["'].*["']\s*:""", re.DOTALL)
_EMPTY = ("", "{}", "None")
# Text in quotes, or what Python prints for a number but cannot read as a literal.
_PRINTED = re.compile(
    r"""("(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?)|\b(nan|inf|np\.(?:float|u?int)\d+)\b"""
)
_LITERALS = {"nan": "None", "inf": "1e999"}
_NOT_SPACE = re.compile(r"\S")
_MAX_DEPTH = 32
_BYTES_PER_CHARACTER = 8  # of JSON, as Python's objects


def json_columns(path: Path, config: DatasetConfig) -> dict[str, list[Any]]:
    """Returns the columns of a file that has one object after another, or a list of objects.

    Python's parser keeps long whole numbers exact and lets a key hold a number or "n/a", neither of
    which Arrow's does.
    """
    with text_lines(path) as lines:
        pieces, length = [], 0
        while piece := "".join(itertools.islice(lines, 1_000)):
            pieces.append(piece)
            length += len(piece)
            needed = _BYTES_PER_CHARACTER * length
            check_memory(needed, "Its text", "Save it as Parquet.", DatasetError)
    text = "".join(pieces)
    decoder = json.JSONDecoder(parse_int=_rounded_beyond_int64 if config.legacy else None)
    objects, end = [], 0
    cure = "Write one object on each line, with a key for each column."
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise DatasetError(f"It cannot be read as JSON lines ({error}). {cure}") from None
        objects += value if isinstance(value, list) else [value]
    for number, value in enumerate(objects, 1):
        if not isinstance(value, dict):
            raise DatasetError(f"There is no object in row {number:,} (from 1). {cure}")
    if not objects:
        raise DatasetError("It has no rows.")
    return _flatten(objects)


def _rounded_beyond_int64(digits: str) -> float:
    number = int(digits)
    return number if -(2**63) <= number < 2**63 else float(digits)


def holds_objects(name: str, cells: Iterable[Any], config: DatasetConfig) -> bool:
    """Whether a column that begins with these cells holds objects, or their text."""
    if config.legacy or is_named(name, config.category_columns):
        return False
    first = next((cell for cell in cells if str(cell).strip() not in _EMPTY), None)
    return isinstance(first, dict) or (isinstance(first, str) and bool(_OBJECT.match(first)))


def object_columns(name: str, cells: Sequence[Any]) -> dict[str, list[Any]]:
    """Returns the columns inside a column of objects. A cell that is no object is a gap in each."""
    return _flatten([*map(_as_object, cells)], f"{name}.")


def _flatten(objects: Sequence[Mapping[Any, Any]], prefix: str = "") -> dict[str, list[Any]]:
    """Returns a column for each key, such as "state.level", with None where an object lacks it."""
    if prefix.count(".") > _MAX_DEPTH:
        raise DatasetError(f"Its objects are nested more than {_MAX_DEPTH} deep. Flatten them.")
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(key for each in objects for key in each):
        cells = [each.get(key) for each in objects]
        if any(isinstance(cell, dict) for cell in cells):
            inner = [cell if isinstance(cell, dict) else {} for cell in cells]
            columns |= _flatten(inner, f"{prefix}{key}.")
        else:
            columns[f"{prefix}{key}"] = cells
    return columns


def _as_object(cell: Any) -> dict[Any, Any]:
    """Parses text as JSON, or as a dict that Python printed, which is how pandas saves one."""
    for parse in (json.loads, _as_literal) if isinstance(cell, str) else ():
        try:
            cell = parse(cell)
            break
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return cell if isinstance(cell, dict) else {}


def _as_literal(text: str) -> Any:
    return ast.literal_eval(_PRINTED.sub(lambda m: m[1] or _LITERALS.get(m[2], ""), text))
