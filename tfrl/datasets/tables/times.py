"""Parsing times, as people write them, into numbers that sort the same way."""

import contextlib
import datetime
import functools
import math
import re
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from dateutil import parser

from tfrl.errors import DatasetError

DAY = 86_400

_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_ENDS_IN_A_COUNT = re.compile(r".+ \d+(\.0)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_DAY_AND_MONTH = re.compile(r"[0-3]\d\.(0[1-9]|1[0-2])")
_YEAR_AND_MONTH = re.compile(r"(19|20)\d\d\.(0?[1-9]|1[0-2])")
_DIGITS = {6: "%Y%m", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_CLOCK = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?")
_TIME_OF_DAY = re.compile(r"(?i)\d\d?:\d\d[\d:.,]*\s*([ap]m)?")
_AMOUNT = re.compile(
    r"(?i)(\d+(?:\.\d+)?)\s*"
    r"(weeks?|w|days?|d|h(?:ours?|rs?)?|ms|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-z]{2})"
)
_SECONDS = {"w": 7 * DAY, "d": DAY, "h": 3600, "m": 60, "s": 1, "ms": 1e-3}
_MONTH_AND_YEAR = re.compile(r"([^\W\d]{3,9})[-/' ]+(\d\d)")
_QUARTER = re.compile(r"(?i)Q([1-4])\W?(\d{4})|(\d{4})\W?Q([1-4])")
_HOUR_24 = re.compile(r"(?<![\d:+-])24(?=:00(:00(\.0+)?)?(?![\d:.]))")
_OFFSET = re.compile(r"(?:UTC|GMT) ?([+-])(\d\d?):?(\d\d)?(?: \(.*\))?")
_ZONE = re.compile(r"(?<=[\dMm]) ?\b(?![AP]M\b)([A-Z]{2,4}T|UTC|MES?Z|MSK)\b(?![+-]\d)")
# Hours ahead of UTC. CST, BST and IST have other meanings too, but not beside these.
_ZONES: list[Mapping[str, float]] = [
    {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
    | {"AST": -4, "ADT": -3, "NST": -3.5, "NDT": -2.5, "AKST": -9, "AKDT": -8, "HST": -10},
    {"GMT": 0, "UTC": 0, "BST": 1, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2}
    | {"EET": 2, "EEST": 3, "MSK": 3},
    {"AEST": 10, "AEDT": 11, "ACST": 9.5, "ACDT": 10.5, "AWST": 8, "NZST": 12, "NZDT": 13},
]
_EPOCH = datetime.datetime(1970, 1, 1)
_CURE = "Write it as in 2024-01-31 13:45."


class _NoDate(Exception):
    """A text is no date. The exception's argument is the index of that text."""


def join_keys(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Joins a date and a time of day as text. A single column of NumPy times becomes seconds."""
    if len(parts) > 1:
        if parts[0].dtype.kind == "M" and (parts[0] == parts[0].astype("M8[D]")).all():
            parts = [parts[0].astype("M8[D]"), *parts[1:]]
        return np.array([" ".join(map(str, cells)) for cells in zip(*parts, strict=True)], object)
    if parts[0].dtype.kind == "M":
        return (parts[0] - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return parts[0] / np.timedelta64(1, "s") if parts[0].dtype.kind == "m" else parts[0]


def are_times_of_day(cells: np.ndarray, times: np.ndarray) -> bool:
    """Whether the cells, which were read as these times, have no date."""
    return bool(_TIME_OF_DAY.fullmatch(str(cells[0])) and times.min() >= 0 and times.max() <= DAY)


def has_zone(cells: np.ndarray) -> bool:
    """Whether the cells are text that names a time zone or an offset."""
    return bool(_ZONE.search(str(cells[0])) or re.search(r":\d\d.*(Z$|[+-]\d)", str(cells[0])))


def read_times(cells: np.ndarray, names: Sequence[str], legacy: bool = False) -> np.ndarray:
    """Returns plain numbers as they are, durations in seconds, and dates in seconds since 1970.

    With `legacy`, only the spellings that `reading_version=1` knew count as dates.
    """
    name = " ".join(names)
    if cells.dtype.kind not in "biuf":
        texts = [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in cells]
        if len(names) > 1 and all(map(_ENDS_IN_A_COUNT.fullmatch, texts)):  # such as of hours
            parts = np.array([text.rsplit(" ", 1) for text in texts], object)
            days = read_times(parts[:, 0], names[:1], legacy)
            counts = read_times(parts[:, 1], names[1:], legacy)
            day = np.diff(np.unique(days)).min() if np.ptp(days) else 1
            return days + day * (counts - counts.min()) / (np.ptp(counts) + 1)
        try:
            cells = np.array([float(text.replace(",", ".")) for text in texts])
        except ValueError:
            return _read_dates(texts, name) if legacy else _read_texts(texts, name)
        if not legacy and all(map(_YEAR_AND_MONTH.fullmatch, texts)):
            years, months = np.array([text.split(".") for text in texts], int).T
            if months.max() > 9:  # as a decimal, October would come before February
                return _month_starts(years, months)
        marked = [text for text in texts if "," in text]
        if marked and all(map(_THOUSANDS.fullmatch, marked)) and len(marked) < len(texts):
            raise DatasetError(f"{name} is {marked[0]!r}, which has two readings. Drop the comma.")
        if all(map(_DAY_AND_MONTH.fullmatch, texts)) and any(text[0] == "0" for text in texts):
            raise _no_date(name, texts[0])
    if (cells % 1 == 0).all() and cells.min() >= 19000101 and cells.max() <= 21001231:
        with contextlib.suppress(DatasetError):  # or each month would end in a long gap
            return _read_dates([str(int(cell)) for cell in cells], name)
    if not np.isfinite(cells).all():
        raise DatasetError(f"{name} is {cells[~np.isfinite(cells)][0]}, which is no time. {_CURE}")
    dates = None if legacy else _numbers_as_dates(cells)
    return cells.astype(np.float64) if dates is None else dates


def _no_date(name: str, text: str) -> DatasetError:
    return DatasetError(f"{name} is {text[:60]!r}, which is no date with a year. {_CURE}")


def _numbers_as_dates(cells: np.ndarray) -> np.ndarray | None:
    """Returns the seconds of numbers such as 202401010855, 202401, 01.2024 or 01.24."""
    digits = str(int(cells.min()))
    if len(digits) in _DIGITS and digits[:2] in ("19", "20") and not (cells % 1).any():
        with contextlib.suppress(ValueError):
            form = _DIGITS[len(digits)]
            distinct, places = np.unique(cells, return_inverse=True)
            moments = [datetime.datetime.strptime(str(int(cell)), form) for cell in distinct]
            if [int(moment.strftime(form)) for moment in moments] == distinct.tolist():
                return join_keys([np.array(moments, "M8[s]")])[places]
    months, years = np.divmod(np.round(cells * 1e4, 2), 1e4)
    if not np.isin(months, range(1, 13)).all():
        return None
    if np.isin(years, range(1970, 2070)).all():
        return _month_starts(years, months)
    years = years / 100  # which may be hundredths, unless the months follow one another
    if not (years % 1).any() and 0 < np.ptp(years) < 50:
        close = np.diff(np.unique(12 * years + months)).max() <= 6
        return _month_starts(2000 + years, months) if close else None
    return None


def _month_starts(years: np.ndarray, months: np.ndarray) -> np.ndarray:
    months = (12 * (years - 1970) + months - 1).astype(int)
    return join_keys([months.astype("M8[M]").astype("M8[s]")])


def _read_texts(texts: list[str], name: str) -> np.ndarray:
    """Reads durations, and respells dates so that dateutil reads them correctly."""
    distinct = list(dict.fromkeys(texts))
    with contextlib.suppress(ValueError):  # the usual case, and ten times quicker
        moments = [*map(datetime.datetime.fromisoformat, texts)]
        if len(zoned := {moment.tzinfo is not None for moment in moments}) == 1:
            epoch = _EPOCH.replace(tzinfo=datetime.UTC) if zoned.pop() else _EPOCH
            return np.array([(moment - epoch).total_seconds() for moment in moments])
    if not any(math.isnan(_duration(text)) for text in distinct):
        # Beside 1:00:00, the time 59:59 is in minutes and seconds.
        short = [text for text in distinct if _CLOCK.fullmatch(text) and text.count(":") == 1]
        largest = max((int(text.split(":")[0]) for text in short), default=0)
        scale = 60 if largest > 24 and len(short) < len(distinct) else 1
        seconds = np.array([_duration(t) / (scale if t.count(":") == 1 else 1) for t in distinct])
    elif all(map(_MONTH_AND_YEAR.fullmatch, distinct)):
        spelled = [_MONTH_AND_YEAR.sub(r"1 \1 \2", text) for text in distinct]
        seconds = _read_dates(spelled, name)
        if len(distinct) > 1 and np.median(np.diff(np.sort(seconds))) > 200 * DAY:  # they are days
            raise _no_date(name, texts[0])
    else:
        spelled = _with_offsets([_QUARTER.sub(_as_month, text) for text in distinct], name)
        seconds = _read_dates([_HOUR_24.sub("00", text) for text in spelled], name)
        seconds += DAY * np.array([bool(_HOUR_24.search(text)) for text in spelled])
        if seconds.max() < -1900 * 365 * DAY:  # times of day alone, which fall in the year 1
            seconds %= DAY
    places = {text: place for place, text in enumerate(distinct)}
    return seconds[[places[text] for text in texts]]


def _duration(text: str) -> float:
    """Returns the seconds of a text such as 36:15:00, 2 days 01:00:00, 1h 30m or PT90S, or NaN."""
    amounts = _AMOUNT.findall(text)
    rest = _AMOUNT.sub("", text).strip(" ,PT")
    clock = _CLOCK.fullmatch(rest)
    if not (clock or (amounts and not rest)):
        return math.nan
    parts = zip(clock.groups("0"), "hms", strict=True) if clock else ()
    return sum(
        float(number.replace(",", ".")) * _SECONDS.get(unit.lower(), _SECONDS[unit[0].lower()])
        for number, unit in [*amounts, *parts]
    )


def _as_month(quarter: re.Match[str]) -> str:
    return f"{quarter[2] or quarter[3]}-{3 * int(quarter[1] or quarter[4]) - 2:02}-01"


def _with_offsets(texts: list[str], name: str) -> list[str]:
    """Writes zones as offsets, as dateutil drops their names and flips the sign of UTC+2."""
    texts = [_OFFSET.sub(lambda m: f"{m[1]}{m[2]:0>2}:{m[3] or '00'}", text) for text in texts]
    zones = {match[1] for text in texts if (match := _ZONE.search(text))} - {"OCT", "SEPT", "SAT"}
    if len(zones) < 2:
        return texts
    hours = next((region for region in _ZONES if zones <= region.keys()), None)
    if hours is None:
        raise DatasetError(
            f"{name} has the time zones {', '.join(sorted(zones))}, whose names do not say enough. "
            "Write each as an offset, as in 2024-01-31 13:45+05:30."
        )
    offsets = {z: f" {int(hours[z]):+03}:{int(hours[z] % 1 * 60):02}" for z in zones}
    return [_ZONE.sub(lambda match: offsets.get(match[1], match[0]), text) for text in texts]


def _read_dates(texts: list[str], name: str) -> np.ndarray:
    """Reads dates. The whole column decides whether 01/02/2024 is in January or in February."""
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
        raise _no_date(name, distinct[max(faults)])
    likely = sorted(readings.values(), key=np.ptp)
    if "ymd" in readings and len(readings) > 1:  # taking days for years makes decades of weeks
        year_first = readings["ymd"]
        others = [reading for reading in likely if reading is not year_first]
        if np.ptp(year_first) > 5 * np.ptp(others[0]):
            likely = others
        elif 5 * np.ptp(year_first) < np.ptp(others[0]):
            likely = [year_first]
    ranking = likely[0].argsort(stable=True)
    if any((other.argsort(stable=True) != ranking).any() for other in likely):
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
