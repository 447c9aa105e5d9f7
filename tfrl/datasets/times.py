"""From times as people write them to numbers that sort the same way."""

import contextlib
import datetime
import functools
import re
import warnings
from collections.abc import Sequence

import numpy as np
from dateutil import parser

from tfrl.errors import DatasetError

CHECKED_ROWS = 100_000  # of a column that looks like a time, but is not named as one

_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_EPOCH = datetime.datetime(1970, 1, 1)
_CURE = "Write it as in 2024-01-31 13:45."


class _NoDate(Exception):
    """Its argument is the index of the text."""


def join_keys(parts: Sequence[np.ndarray]) -> np.ndarray:
    """One column, or a date and a time of day as one text. Dates become seconds."""
    if len(parts) > 1:
        return np.array([" ".join(map(str, cells)) for cells in zip(*parts, strict=True)], object)
    if parts[0].dtype.kind == "M":
        return (parts[0] - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return parts[0] / np.timedelta64(1, "s") if parts[0].dtype.kind == "m" else parts[0]


def read_times(cells: np.ndarray, name: str) -> np.ndarray:
    """The numbers of a column of numbers, or else seconds since 1970."""
    if cells.dtype.kind not in "biuf":
        texts = [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in cells]
        try:
            cells = np.array([float(text.replace(",", ".")) for text in texts])
        except ValueError:
            return _read_dates(texts, name)
    if (cells % 1 == 0).all() and cells.min() >= 19000101 and cells.max() <= 21001231:
        with contextlib.suppress(DatasetError):  # or each month would end in a long gap
            return _read_dates([str(int(cell)) for cell in cells], name)
    if not np.isfinite(cells).all():
        raise DatasetError(f"{name} is {cells[~np.isfinite(cells)][0]}, which is no time. {_CURE}")
    return cells.astype(np.float64)


def _read_dates(texts: list[str], name: str) -> np.ndarray:
    """The whole column decides whether 01/02/2024 is in January or in February."""
    distinct = list(dict.fromkeys(texts))
    matches = [match for text in distinct if (match := _NUMERIC_DATE.search(text))]
    orders = ["dmy"]
    if any(match[2] != "." for match in matches):
        orders += ["mdy", "ymd"] if all(len(match[4]) == 2 for match in matches) else ["mdy"]
    readings, faults = {}, []
    for order in orders:
        try:
            readings[order] = _seconds(distinct, order, name)
        except _NoDate as fault:
            faults.append(fault.args[0])
    if not readings:  # the reading that came furthest is the likeliest
        text = distinct[max(faults)][:60]
        raise DatasetError(f"{name} is {text!r}, which is no date with a year. {_CURE}")
    # Taking days for years stretches weeks into decades.
    spans = {order: np.ptp(seconds) for order, seconds in readings.items()}
    likely = [readings[o] for o in sorted(spans, key=spans.__getitem__)]
    if "ymd" in readings:
        likely = [seconds for seconds in likely if np.ptp(seconds) <= 50 * np.ptp(likely[0])]
    if any(
        (other.argsort(stable=True) != likely[0].argsort(stable=True)).any() for other in likely
    ):
        raise DatasetError(
            f"{name} has dates such as {matches[0].string!r}, and none of them shows which number "
            f"is the day. {_CURE}"
        )
    seconds = dict(zip(distinct, likely[0].tolist(), strict=True))
    return np.array([seconds[text] for text in texts])


def _seconds(texts: list[str], order: str, name: str) -> np.ndarray:
    seconds: list[float] = []
    zoned = set()
    for text in texts:
        try:
            moment = _parse(_NUMERIC_DATE.sub(functools.partial(_as_iso, order=order), text))
        except (ValueError, OverflowError):
            raise _NoDate(len(seconds)) from None
        zoned.add(moment.tzinfo is not None)
        seconds.append(moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds())
    if len(zoned) > 1:
        raise DatasetError(f"{name} has a time zone in only some rows. Give all one, or none.")
    return np.array(seconds)


def _as_iso(match: re.Match[str], order: str) -> str:
    parts = dict(zip(order, map(int, match.group(1, 3, 4)), strict=True))
    year = parts["y"] if parts["y"] > 99 else 1969 + (parts["y"] - 69) % 100
    return datetime.date(year, parts["m"], parts["d"]).isoformat()


def _parse(text: str) -> datetime.datetime:
    with contextlib.suppress(ValueError):  # the usual case, and a hundred times quicker
        return datetime.datetime.fromisoformat(text)
    with warnings.catch_warnings(action="ignore"):  # of a zone's abbreviation, which is left out
        moment = parser.parse(text, default=datetime.datetime.min)
    # A time of day will do alone, but December without its year would come after January.
    if moment.year == 1 and (moment.date() != datetime.date.min or ":" not in text):
        raise ValueError(text)
    return moment
