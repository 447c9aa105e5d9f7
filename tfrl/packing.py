"""A user's values as JSON values and arrays, from which they come back with their types."""

import collections
import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError

_TYPE = "__type__"
_RESERVED = {_TYPE, "__array__"}
_FACTORIES = {str(kind): kind for kind in (None, int, float, list, set, dict)}


class _Form(NamedTuple):
    """How a type is taken apart into a list, and made from that again."""

    parts: Callable[[Any], Any]
    make: Callable[[list[Any]], Any]


def _pairs(mapping: Any) -> list[list[Any]]:
    return [list(pair) for pair in mapping.items()]


def _default_and_pairs(mapping: collections.defaultdict) -> list[Any]:
    if (name := str(mapping.default_factory)) not in _FACTORIES:
        raise TypeError(f"a defaultdict of {name}")
    return [name, *_pairs(mapping)]


_FORMS: dict[type, _Form] = {
    **{kind: _Form(list, kind) for kind in (tuple, set, frozenset, bytes)},
    **{kind: _Form(_pairs, kind) for kind in (dict, collections.OrderedDict)},
    collections.Counter: _Form(_pairs, lambda parts: collections.Counter(dict(parts))),
    collections.defaultdict: _Form(
        _default_and_pairs, lambda parts: collections.defaultdict(_FACTORIES[parts[0]], parts[1:])
    ),
    collections.deque: _Form(
        lambda queue: [queue.maxlen, *queue], lambda parts: collections.deque(parts[1:], parts[0])
    ),
    np.generic: _Form(lambda number: [np.asarray(number)], lambda parts: parts[0][()]),
    pathlib.Path: _Form(lambda path: [str(path)], lambda parts: pathlib.Path(*parts)),
}
_BY_NAME = {kind.__name__: form for kind, form in _FORMS.items()}


def pack(value: Any, holder: str) -> Any:
    """Returns a copy that an archive can hold. If none can, `holder` begins the error message."""
    try:
        return _pack(value)
    except (TypeError, RecursionError) as error:
        fault = error if isinstance(error, TypeError) else "a value that contains itself"
        raise UsageError(
            f"{holder} {fault}, which a checkpoint cannot hold. Use numbers, text and NumPy "
            "arrays, in lists, tuples, sets and dicts."
        ) from None


def unpack(packed: Any) -> Any:
    """Returns a new copy of the value that `pack` was given."""
    if isinstance(packed, list):
        return [unpack(each) for each in packed]
    if not isinstance(packed, dict):
        return packed.copy() if isinstance(packed, np.ndarray) else packed
    if _TYPE in packed:
        return _BY_NAME[packed[_TYPE]].make(unpack(packed["parts"]))
    return {key: unpack(each) for key, each in packed.items()}


def _pack(value: Any) -> Any:
    # By exact type, since a subclass would come back as its base.
    kind = next((k for k in (np.generic, pathlib.Path) if isinstance(value, k)), type(value))
    if kind in (type(None), bool, int, float, str):
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if kind is list:
        return [_pack(each) for each in value]
    if kind is dict and all(type(key) is str and key not in _RESERVED for key in value):
        return {key: _pack(each) for key, each in value.items()}
    if kind not in _FORMS:
        raise TypeError("an array of objects" if kind is np.ndarray else f"a {kind.__name__}")
    return {_TYPE: kind.__name__, "parts": _pack(_FORMS[kind].parts(value))}
