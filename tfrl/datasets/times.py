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
_ENDS_IN_A_COUNT = re.compile(r".+ \d+(\.0)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_DAY_AND_MONTH = re.compile(r"[0-3]\d\.(0[1-9]|1[0-2])")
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


def read_times(cells: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """The numbers of a column of numbers, or else seconds since 1970."""
    name = " ".join(names)
    if cells.dtype.kind not in "biuf":
        texts = [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in cells]
        if len(names) > 1 and all(map(_ENDS_IN_A_COUNT.fullmatch, texts)):  # such as of hours
            days, counts = (
                read_times(np.array(part, object), [each])
                for part, each in zip(
                    zip(*(t.rsplit(" ", 1) for t in texts), strict=True), names, strict=True
                )
            )
            day = np.diff(np.unique(days)).min() if np.ptp(days) else 1
            return days + day * (counts - counts.min()) / (np.ptp(counts) + 1)
        try:
            cells = np.array([float(text.replace(",", ".")) for text in texts])
        except ValueError:
            return _read_dates(texts, name)
        marked = [text for text in texts if "," in text]
        if marked and all(map(_THOUSANDS.fullmatch, marked)) and len(marked) < len(texts):
            raise DatasetError(f"{name} is {marked[0]!r}, which has two readings. Drop the comma.")
        if all(map(_DAY_AND_MONTH.fullmatch, texts)) and any(text[0] == "0" for text in texts):
            raise DatasetError(f"{name} is {texts[0]!r}, which is no date with a year. {_CURE}")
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
    likely = sorted(readings.values(), key=np.ptp)
    if "ymd" in readings and len(readings) > 1:  # taking days for years makes decades of weeks
        span, others = np.ptp(readings["ymd"]), [x for x in likely if x is not readings["ymd"]]
        likely = others if span > 5 * np.ptp(others[0]) else likely
        likely = [readings["ymd"]] if 5 * span < np.ptp(others[0]) else likely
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
