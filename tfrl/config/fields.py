"""Settings as dataclass fields: one declaration gives the flag, its help, its key and its check."""

import dataclasses
import json
import math
import numbers
import os
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from tfrl.errors import UsageError, did_you_mean
from tfrl.text import encoding_of

Section = TypeVar("Section")

_LARGEST_INTEGER = 2**63 - 1
_LONGEST_FILE = 1_000_000
_DEEPEST = 100


def option(
    default: Any,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    affects_learning: bool = True,
    from_file: bool = False,
    changeable: bool = False,
    inherited: bool = False,
) -> Any:
    """Declares a setting as a field of a frozen dataclass.

    The field's annotation is one of `bool`, `int`, `float`, `str`, a `tuple` of `int` or `float`,
    `dict[str, Any]` or a `Literal` of strings, optionally `| None`. A subclass gives a setting
    another default with a plain `name: type = value`.

    Args:
        default: The value where no preset, file or flag gives one.
        help: What `--help` says.
        at_least: Inclusive lower bound.
        above: Exclusive lower bound.
        at_most: Inclusive upper bound.
        affects_learning: Whether another value makes another run. If not, it may change on resume.
        from_file: A text of one line names a file, whose content becomes the value. So an edited
            file makes another run, and a run's settings do not depend on it.
        changeable: `Trainer.change` may give it another value. The agent's constructor then runs
            again, and all its variables keep their values.
        inherited: The meaning of the weights depends on it, so `init_from` takes it over.
    """
    metadata = {
        "help": help,
        "at_least": at_least,
        "above": above,
        "at_most": at_most,
        "affects_learning": affects_learning,
        "from_file": from_file,
        "changeable": changeable,
        "inherited": inherited,
    }
    return dataclasses.field(default_factory=lambda: default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Setting:
    """The declaration of one setting. `option` explains the attributes."""

    name: str
    type: Any
    default: Any
    help: str = ""
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    affects_learning: bool = True
    from_file: bool = False
    changeable: bool = False
    inherited: bool = False

    def in_run(self, stored: Mapping[str, Any]) -> Any:
        """Reads the value from a run's settings. A run older than the setting gets the default."""
        if self.name not in stored:
            return self.default
        return self.parse(self.as_content(stored[self.name]))

    def as_content(self, stored: Any) -> Any:
        """Marks a run's text as a file's content, so that a run cannot have a named file read."""
        is_name = self.from_file and isinstance(stored, str) and "\n" not in stored
        return f"{stored}\n" if is_name and stored.lower() != "none" else stored

    def parse(self, given: Any) -> Any:
        """Converts and checks a flag's text, a TOML value or a keyword argument."""
        kind = self.type
        if type(None) in typing.get_args(kind):
            if given is None or (isinstance(given, str) and given.lower() == "none"):
                return None
            kind = typing.get_args(kind)[0]
        try:
            value = _convert(kind, given)
        except RecursionError:
            raise UsageError(f"{self.name} is nested more than {_DEEPEST} levels deep.") from None
        except (TypeError, ValueError, OverflowError):
            hint = did_you_mean(str(given), typing.get_args(kind)) if _is_choice(kind) else ""
            if any(base.__module__.startswith("keras.") for base in type(given).__mro__):
                hint = " Give a Keras optimiser or schedule as optimizers=."
            raise UsageError(
                f"{self.name} must be {_describe(kind)}, not {given!r}.{hint}"
            ) from None
        for number in value if isinstance(value, tuple) else [value]:
            self._check_range(number)
        return self._read(value) if self.from_file and "\n" not in value else value

    def _read(self, name: str) -> str:
        try:
            text = read_text(Path(name))
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read {self.name} from {name!r}: {error}.") from error
        return text if text.endswith("\n") else text + "\n"

    def _check_range(self, number: Any) -> None:
        if self.at_least is not None and number < self.at_least:
            raise UsageError(f"{self.name} must be at least {self.at_least}, not {number}.")
        if self.above is not None and number <= self.above:
            raise UsageError(f"{self.name} must be above {self.above}, not {number}.")
        if self.at_most is not None and number > self.at_most:
            raise UsageError(f"{self.name} must be at most {self.at_most}, not {number}.")


def read_text(path: Path) -> str:
    """Reads a small file that a user wrote, in whatever encoding their editor saved it."""
    with path.expanduser().open("rb") as file:
        content = file.read(_LONGEST_FILE + 1)
    if len(content) > _LONGEST_FILE:
        raise ValueError(f"it has more than {_LONGEST_FILE:,} bytes")
    return content.decode(encoding_of(content)).replace("\r\n", "\n").replace("\r", "\n")


def declared_settings(*sections: type) -> dict[str, Setting]:
    """The settings that these dataclasses declare or inherit, by name."""
    declared = {}
    for config_class in sections:
        config_class()  # which refuses a field without a default, and defaults that do not agree
        annotations = typing.get_type_hints(config_class)
        # A subclass that only changes a default keeps its ancestor's help and checks.
        metadata = {
            field.name: field.metadata
            for ancestor in reversed(config_class.__mro__)
            if dataclasses.is_dataclass(ancestor)
            for field in dataclasses.fields(ancestor)
            if field.metadata
        }
        for field in dataclasses.fields(config_class):
            name, make = field.name, field.default_factory
            default = field.default if make is dataclasses.MISSING else make()
            declared[name] = Setting(name, annotations[name], default, **metadata.get(name, {}))
    return declared


def parse_all(declared: Mapping[str, Setting], given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks and converts each setting that is given, and refuses one that is not declared."""
    for name in given:
        if name not in declared:
            raise UsageError(f"Unknown setting {name}.{did_you_mean(name, declared)}")
    return {name: declared[name].parse(value) for name, value in given.items()}


def section(config_class: type[Section], values: Mapping[str, Any]) -> Section:
    """Makes an instance of one dataclass, from those of the values that it declares."""
    declared = declared_settings(config_class)
    return config_class(**{k: declared[k].parse(v) for k, v in values.items() if k in declared})


def to_text(value: Any) -> str:
    """Formats a value as it is written after a flag."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if value is None:
        return "none"
    if isinstance(value, str):
        return f"({line_count} lines)" if (line_count := value.count("\n")) else value
    return json.dumps(value)


def _convert(kind: Any, given: Any) -> Any:
    if typing.get_origin(kind) is tuple:
        items = given.strip("[]() ").replace(",", " ").split() if isinstance(given, str) else given
        items = [items] if isinstance(items, numbers.Real) else items
        return tuple(_convert(typing.get_args(kind)[0], item) for item in items)
    if typing.get_origin(kind) is dict:
        # Through JSON also from Python, so that the stored settings repeat the run exactly.
        _check_keys(given)
        given = json.loads(given if isinstance(given, str) else json.dumps(given))
        _check_keys(given)
        kind = dict
    if kind in (int, float) and not isinstance(given, bool):
        number = float(given)
        if kind is float and math.isfinite(number):
            return number
        if kind is int and number.is_integer() and abs(number) <= _LARGEST_INTEGER:
            exact = isinstance(given, numbers.Integral) or str(given).isdecimal()
            return int(given if exact else number)  # 1e6 is a whole number too
    elif kind is str:
        return os.fsdecode(given)
    elif _is_choice(kind):
        if given in typing.get_args(kind):
            return given
    elif type(given) is kind:
        return given
    raise ValueError(given)


def _check_keys(given: Any, depth: int = 0) -> None:
    """Refuses keys that are not text. JSON would convert them, and an environment miss them."""
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(given, dict) and not all(isinstance(key, str) for key in given):
        raise ValueError(given)
    if isinstance(given, dict | list):
        for value in given.values() if isinstance(given, dict) else given:
            _check_keys(value, depth + 1)


def _is_choice(kind: Any) -> bool:
    return typing.get_origin(kind) is Literal


def _describe(kind: Any) -> str:
    if _is_choice(kind):
        return "one of " + ", ".join(filter(None, typing.get_args(kind)))
    if kind == tuple[float, ...]:
        return "numbers such as -1,0.5"
    return {
        bool: "true or false",
        int: "a whole number",
        float: "a finite number",
        str: "text",
        tuple: "whole numbers such as 256,256",
        dict: 'a JSON object with text as keys, such as {"g": 9.81}',
    }.get(typing.get_origin(kind) or kind, str(kind))
