"""Putting a log's rows in time order, and ending episodes where the time breaks off.

The time is the field "times" if --time_column names it. Otherwise it may be found by its name:
"clock" for dates or seconds, "dates" for a clock whose time of day is useless, or "steps" for a
counter. A timeline is the rows of one id, or of one file, whose times can be compared.
"""

import contextlib
import re
import shlex

import numpy as np

from tfrl.datasets.tables.episode_ends import cut_at_limit, flagged_ends
from tfrl.datasets.tables.log import Log, name_rows
from tfrl.datasets.tables.times import DAY, are_times_of_day, has_zone, read_times
from tfrl.datasets.tables.units import (
    cut_between_units,
    episode_ids,
    separate_files,
    take_files_for_units,
    timelines,
)
from tfrl.errors import DatasetError

_LONG_GAP = 3.5  # times the usual step, so that a weekend in a daily log is none
_MOST = 0.8  # the share of rows that must follow a pattern
_FEW = 1 - _MOST
_EARLIEST_DATE = 1e8  # in seconds since 1970; smaller numbers count something else
_HOUR = 3600
_LAST_DAYS = (4, 5, 6, 7, 28, 29, 30, 31)  # of a week or a month
_TIME_OF_DAY = re.compile(r"(?i) \S+( [ap]m)?$")


def order_rows(log: Log, limit: int | None) -> None:
    """Sorts the rows by episode id and then by time. The log gains numeric "times", and "cuts"."""
    fields = log.fields
    named, one_step = "times" in fields, limit == 1
    if named:
        fields["times"] = _read_times(log, "times")
        if not one_step:
            take_files_for_units(log)
    key = "times" if named else _find_time(log)
    separate_files(log, fields.get("times", fields.get(key)))
    if "episodes" in fields:
        fields["episodes"] = episode_ids(log)  # once, as it is slow for text
    paired = "next_observations" in fields and "episodes" not in fields
    if not key or (not named and (one_step or paired or flagged_ends(log).all())):
        return
    fields["files"] = log.file_numbers()
    log.keep(_true_order(log, key, limit))
    if not one_step:
        _drop_repeats(log, key)
        _cut_at_breaks(log, key)
    lasts = np.flatnonzero(np.diff(fields.pop("files"), append=-1))
    files_are_unmixed = log.file_lengths and "episodes" not in fields
    log.file_lengths = np.diff(lasts, prepend=-1).tolist() if files_are_unmixed else ()


def order_rows_legacy(log: Log, limit: int | None) -> None:
    """Sorts the rows as `reading_version=1` does: by id and --time_column, with no inference."""
    if "times" in log.fields:
        log.fields["times"] = read_times(log.fields["times"], log.columns["times"], legacy=True)
        if limit != 1:
            take_files_for_units(log)
        log.keep(np.lexsort((log.fields["times"], episode_ids(log))))
        log.file_lengths = ()


def _steps(times: np.ndarray, lines: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """Returns the time from each row to the next of its timeline, by default in logged order."""
    order = lines.argsort(stable=True) if order is None else order
    return np.diff(times[order])[np.diff(lines[order]) == 0]


def _backward_share(steps: np.ndarray) -> float:
    return int(np.sum(steps < 0)) / max(int(np.count_nonzero(steps)), 1)


def _logged_order(lines: np.ndarray, backward: float) -> np.ndarray:
    """Returns each timeline's rows as they were logged, or reversed if most steps go backward."""
    rows = np.arange(len(lines))
    return np.lexsort((-rows if backward >= _MOST else rows, lines))


def _is_regular(steps: np.ndarray) -> bool:
    usual = np.median(steps) if steps.size else 0
    return bool(usual > 0 and np.mean(abs(steps - usual) <= usual / 4) >= _MOST)


def _is_constant(steps: np.ndarray) -> bool:
    """Whether the steps are all the same, except where a few rows are missing or repeated."""
    usual = np.median(steps) if steps.size else 0
    if not usual > 0:
        return False
    counts = np.round(steps / usual, 3)
    return bool(np.mean(counts == 1) >= _MOST and not (counts % 1).any())


def _repeats_evenly(times: np.ndarray) -> bool:
    return not np.ptp(np.unique(times, return_counts=True)[1])


def _restarts(times: np.ndarray, lines: np.ndarray, order: np.ndarray) -> bool:
    """Whether the time counts within episodes, of which some timeline has several."""
    steps, ordered = _steps(times, lines, order), times[order]
    firsts = np.r_[True, np.diff(lines[order]) != 0]
    begins = np.flatnonzero(firsts | np.r_[True, np.diff(ordered) < 0])
    again = ~firsts[begins[1:]]
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0
    if not (again.any() and (np.diff(ordered[begins])[again] <= usual).all()):
        return False
    repeats = np.sum(_steps(times, lines, np.lexsort((times, lines))) == 0) - np.sum(steps == 0)
    measured = (times % 1).any() and times.max() < _EARLIEST_DATE  # which repeat only roughly
    if measured:
        return _backward_share(steps) <= _FEW or repeats >= again.sum()
    return repeats >= again.sum() and np.mean(steps == 0) <= _FEW


def _read_times(log: Log, field: str) -> np.ndarray:
    """Parses a field's times, and counts on where the clock goes back at midnight or in autumn."""
    cells, names, lines = log.fields[field], log.columns[field], timelines(log)
    times = read_times(cells, names)
    order = lines.argsort(stable=True)
    steps = _steps(times, lines)
    of_day = are_times_of_day(cells, times)
    if of_day:
        steps = (steps + DAY / 2) % DAY - DAY / 2  # the shorter way round the clock
    backward = _backward_share(steps)
    sign = -1 if backward > 0.5 else 1
    falls = -sign * np.diff(times[order]) * (np.diff(lines[order]) == 0)
    if not of_day:
        turns, size = falls > 0, _HOUR
        sunday_night = (times[order][1:] + 4 * DAY) % (7 * DAY) < 4 * _HOUR
        summer_time_ends = (sunday_night & (falls < _HOUR))[turns].all()
        if times.min() < _EARLIEST_DATE or has_zone(cells) or not summer_time_ends:
            return times
    elif not _FEW < backward < _MOST:
        turns, size = falls > DAY / 2, DAY
    elif np.ptp(times) <= DAY / 2:
        return times
    else:
        raise DatasetError(
            f"{' '.join(names)} has times of day alone, in no order, so nothing shows where "
            "midnight falls. Write the date too, or name it, as in --time_column=date,time."
        )
    counts = np.cumsum(np.r_[0, turns])
    line_starts = np.searchsorted(lines[order], lines[order])
    times[order] += sign * size * (counts - counts[line_starts])
    return times


def _find_time(log: Log) -> str:
    """Parses the columns that only have a time's name, and returns the field to sort by, if any."""
    fields, lines, key = log.fields, timelines(log), ""
    for field in ("clock", "steps"):
        if field not in fields:
            continue
        cells = fields[field]
        try:
            times = _read_times(log, field)
        except DatasetError:
            times = np.zeros(len(log))
        fields[field] = times
        is_clock = field == "clock" and np.ptp(times) > 0
        if is_clock and times.min() > _EARLIEST_DATE:
            key = "dates" if _take_dates_alone(log, cells) else field
            fields["times"] = fields[key]
            continue
        order = _counting_order(log, field)
        if order is not None and key:  # a count may not put the dates out of order
            disorder = np.sum(_steps(fields[key], lines, order) < 0)
            if disorder > np.sum(_steps(fields[key], lines) < 0):
                order = None
        counts_on = order is not None and not _restarts(times, lines, order)
        if is_clock and (counts_on or not (_steps(times, lines) < 0).any()):
            fields["times"] = times  # a count within episodes does not say when they took place
        if order is None:
            del fields[field], log.columns[field]
        else:
            key = field
    return key


def _take_dates_alone(log: Log, cells: np.ndarray) -> bool:
    """Drops the time beside ordered dates, if it is a bare number or goes back on most days."""
    lines, names = timelines(log), log.columns["clock"]
    steps = _steps(log.fields["clock"], lines)
    bare = names[-1].lower() == "time" and ":" not in str(cells[0]) and steps.all()
    if len(names) == 2 and (bare or 0 < _backward_share(steps) < 1):
        with contextlib.suppress(DatasetError):
            texts = np.array([_TIME_OF_DAY.sub("", cell) for cell in cells], object)
            dates = read_times(texts, names[:1])
            days = _steps(dates, lines)
            against = np.sum(steps * (-1 if (days < 0).any() else 1) < 0)
            if _backward_share(days) in (0, 1) and (bare or 2 * against > np.count_nonzero(days)):
                log.fields["dates"] = dates
                log.columns["dates"] = log.columns.pop("clock")[:1]
    return "dates" in log.fields


def _counting_order(log: Log, field: str) -> np.ndarray | None:
    """Returns the order in which a column counts by a constant step, if there is one.

    A column called t or time may well be a temperature, a countdown or the hour of the day.
    """
    times, lines, ended = log.fields[field], timelines(log), flagged_ends(log)
    name = log.columns[field][0].lower()
    is_step = "step" in name
    backward = _backward_share(_steps(times, lines))
    grows_toward_ends = times[ended].mean() > times.mean() if ended.any() else is_step
    if backward >= _MOST and not grows_toward_ends:
        return None
    order = _logged_order(lines, backward)
    ordered = times[order]
    firsts = np.diff(lines[order], prepend=-1) != 0
    falls = np.flatnonzero((np.diff(ordered) < 0) & ~firsts[1:])
    tops, begins, least = ordered[falls], ordered[falls + 1], times.min()
    if is_step:  # whose first rows may be missing
        restarts = (begins - least < tops - begins).all()
    else:
        restarts = (np.r_[begins, ordered[firsts]] == least).all()
        restarts &= not (name.endswith("day") and np.isin(tops, _LAST_DAYS).all())
    steps = _steps(times, lines, order)
    # Interleaved units without ids share each count, and are refused later.
    shared = "episodes" not in log.fields and backward <= _FEW
    shared = shared and (is_step or _repeats_evenly(times))
    if (restarts or not falls.size) and _is_constant(steps[steps > 0 if shared else steps >= 0]):
        return order
    by_time = np.lexsort((times, lines))
    shuffled = is_step or _FEW < backward < _MOST
    return by_time if shuffled and _is_constant(_steps(times, lines, by_time)) else None


def _true_order(log: Log, key: str, limit: int | None) -> np.ndarray:
    """Chooses between the logged order, its reverse, and the order of the times in `key`."""
    times, lines = log.fields[key], timelines(log)
    named, has_ids = key == "times", "episodes" in log.fields
    dated = times.min() > _EARLIEST_DATE
    if named and log.file_lengths and not has_ids:  # the files go by their earliest times
        earliest = np.minimum.reduceat(times, log.file_starts())
        lines = earliest.argsort(stable=True).argsort()[lines]
    backward = _backward_share(_steps(times, lines))
    interleaved = np.count_nonzero(np.diff(lines)) != lines.max()
    if not (named or backward or interleaved):
        return np.arange(len(log))
    order = _logged_order(lines, backward)
    if not named and (key == "steps" or not dated):
        counted = _counting_order(log, key)
        return order if counted is None else counted
    backward = _backward_share(_steps(times, lines, order))
    # Dates that begin again are another unit's, which a user who sorts by them is asked to name.
    if not backward or (_restarts(times, lines, order) and (has_ids or not (named and dated))):
        return order
    if _goes_back_only_at_ends(log, times, order, limit):
        return order
    by_time = np.lexsort((times, lines))
    steps = _steps(times, lines, by_time)
    distinct, shuffled = np.mean(steps == 0) <= _FEW, backward > _FEW
    overlap = not shuffled and np.sum(steps == 0) > np.sum(_steps(times, lines, order) == 0)
    if named or (not overlap and (_is_regular(steps) or (distinct and (has_ids or shuffled)))):
        return by_time
    if shuffled and "next_observations" not in log.fields:
        name = ",".join(log.columns[key])
        raise DatasetError(
            f"The rows are not in the order of {name}, which does not tell them apart either. To "
            f"sort them all the same, add --time_column={shlex.quote(name)}, with --episode_column "
            "if there are several units. If it is not the time of a step, rename it."
        )
    return order


def _goes_back_only_at_ends(
    log: Log, times: np.ndarray, order: np.ndarray, limit: int | None
) -> bool:
    ends = flagged_ends(log) | np.roll(log.fields.get("starts", False), -1)
    cut_between_units(log, ends)
    ends = ends[order] | (np.diff(timelines(log)[order], append=-1) != 0)
    if limit and "timeouts" not in log.fields:
        cut_at_limit(ends, limit)
    return bool(ends[:-1][np.diff(times[order]) < 0].all() and not ends.all())


def _goes_on(log: Log) -> np.ndarray:
    """Marks each row but the last if the ids and flags let its episode go on."""
    return (np.diff(episode_ids(log)) == 0) & ~flagged_ends(log)[:-1]


def _drop_repeats(log: Log, key: str) -> None:
    """Drops rows that were exported twice, and refuses several units' rows that share times."""
    fields, name, inside = log.fields, " ".join(log.columns[key]), _goes_on(log)
    tied = np.flatnonzero((np.diff(fields[key]) == 0) & (np.diff(episode_ids(log)) == 0))
    if "episodes" not in fields and 2 * inside[tied].sum() >= max(inside.sum() - 1, 2):
        # A clock that was found by its name may just be coarse.
        several = "units" in fields and (fields["units"][tied] != fields["units"][tied + 1]).any()
        several |= key == "clock" and _repeats_evenly(fields[key])
        if key in ("times", "steps") or several:
            raise DatasetError(
                f"Half of the rows or more share their {name} with another, as those of several "
                "units do. Name the column that tells the units apart with --episode_column. If "
                "each row is a decision of its own, add --max_episode_steps=1. If the rows are "
                "one unit's and in order, leave that column out."
            )
    if not tied.size:
        return
    same = np.full(len(tied), len(tied) <= _FEW * len(inside) and inside.any())
    for field in fields.keys() - {"files"}:
        one, other = (fields[field][rows].reshape(len(tied), -1) for rows in (tied, tied + 1))
        same &= ((one == other) | ((one != one) & (other != other))).all(axis=1)
    different, twice = tied[~same & inside[tied]] + 1, tied[same] + 1
    if key == "times" and different.size:
        log.notes.append(
            f"{name} repeats inside an episode, in {name_rows(log.logged_rows(different))}. Each "
            "is kept as a step, in the order of the file."
        )
    if twice.size:
        rows = name_rows(log.logged_rows(twice))
        log.notes.append(f"Rows that repeat another, {name} included, were dropped: {rows}.")
        log.keep(np.delete(np.arange(len(log)), twice))


def _cut_at_breaks(log: Log, key: str) -> None:
    """Ends an episode where the time goes back, or where steps are missing."""
    fields, name, inside = log.fields, " ".join(log.columns[key]), _goes_on(log)
    times = fields[key]
    steps = np.diff(times)
    forward = steps[inside & (steps > 0)]
    cuts = inside & (steps < 0)
    if key == "steps":  # an episode of one step
        cuts |= inside & (steps == 0) & (times[1:] == times.min())
    # A bare number called time may jump for other reasons, as 0855 does to 0900.
    sure = key == "times" or "step" in name.lower() or times.min() > _EARLIEST_DATE
    if sure and forward.size and "next_observations" not in fields:
        # Events at irregular times have long gaps by nature, and an outcome may be noted late.
        expected = _is_regular(forward) | (np.diff(fields["files"]) != 0)
        expected &= ~flagged_ends(log)[1:]
        if "closing" in fields:
            expected &= fields["closing"][1:] == ""
        usual = np.median(forward)
        gaps = inside & expected & (steps > _LONG_GAP * usual)
        if gaps.any():
            log.notes.append(
                f"{name} has long gaps, of up to {steps[gaps].max() / usual:.0f} times its usual "
                f"step, after {name_rows(log.logged_rows(np.flatnonzero(gaps)))}. Each cuts an "
                "episode."
            )
        cuts |= gaps
    if cuts.any():
        fields["cuts"] = np.r_[cuts, True]
