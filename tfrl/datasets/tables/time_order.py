"""Putting a log's rows in the order of time, and ending episodes where the time breaks off."""

import contextlib
import itertools
import re
import shlex

import numpy as np

from tfrl.datasets.tables.episode_ends import cut_at_limit, flagged_ends, name_rows
from tfrl.datasets.tables.log import Log
from tfrl.datasets.tables.times import DAY, are_times_of_day, has_zone, read_times
from tfrl.datasets.tables.units import cut_between_units, id_ranks, separate_files
from tfrl.errors import DatasetError

_LONG_GAP = 3.5  # times the usual step, so that a weekend in a daily log is none
_MOST = 0.8
_EARLIEST_DATE = 1e8  # in seconds since 1970; smaller numbers count something else
_HOUR = 3600
_LAST_DAYS = (4, 5, 6, 7, 28, 29, 30, 31)  # of a week or a month
_TIME_PART = re.compile(r"(?i) \S+( [ap]m)?$")


def order_rows(log: Log, limit: int | None) -> None:
    """By episode id and then by time. Gives the log numeric "times", and "cuts" that end episodes.

    The time is the column that --time_column names, or else one with a usual name that holds
    dates or a count of steps.
    """
    fields, named, one_step = log.fields, "times" in log.fields, limit == 1
    if log.reading_version == 1:
        if named:
            fields["times"] = read_times(fields["times"], log.columns["times"], 1)
            _take_files_for_units(log, one_step)
            log.keep(np.lexsort((fields["times"], _ids(log))))
            log.file_lengths = ()
        return
    if named:
        fields["times"] = _read_times(log, "times")
        _take_files_for_units(log, one_step)
    key = "times" if named else _find_time(log)
    separate_files(log, fields.get("times", fields.get(key)))
    if "episodes" in fields:
        fields["episodes"] = _ids(log)  # once, as it is slow for text
    paired = "next_observations" in fields and "episodes" not in fields
    if key and (named or not (one_step or paired or flagged_ends(log).all())):
        fields["files"] = log.file_numbers()
        log.keep(_true_order(log, key, limit))
        if not one_step:
            _drop_repeats(log, key)
            _cut_at_breaks(log, key)
        files = log.fields.pop("files")
        lasts = np.flatnonzero(np.diff(files, append=-1))
        whole = log.file_lengths and "episodes" not in log.fields
        log.file_lengths = np.diff(lasts, prepend=-1).tolist() if whole else ()


def _ids(log: Log) -> np.ndarray:
    return id_ranks(log.fields.get("episodes", np.zeros(len(log.fields["actions"]))))


def _histories(log: Log) -> np.ndarray:
    """A number for each row, which is the same for rows whose times can be compared."""
    return _ids(log) if "episodes" in log.fields else log.file_numbers()


def _steps(times: np.ndarray, groups: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """The time from each row to the next of its group, in the order of the file by default."""
    order = groups.argsort(stable=True) if order is None else order
    return np.diff(times[order])[np.diff(groups[order]) == 0]


def _backward_share(steps: np.ndarray) -> float:
    return int(np.sum(steps < 0)) / max(int(np.count_nonzero(steps)), 1)


def _is_regular(steps: np.ndarray) -> bool:
    usual = np.median(steps) if steps.size else 0
    return bool(usual > 0 and np.mean(abs(steps - usual) <= usual / 4) >= _MOST)


def _restarts(times: np.ndarray, groups: np.ndarray, order: np.ndarray) -> bool:
    """Whether the time is a count within episodes, of which some group has several."""
    steps, ordered = _steps(times, groups, order), times[order]
    firsts = np.r_[True, np.diff(groups[order]) != 0]
    begins = np.flatnonzero(firsts | np.r_[True, np.diff(ordered) < 0])
    again = ~firsts[begins[1:]]
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0
    if not (again.any() and (np.diff(ordered[begins])[again] <= usual).all()):
        return False
    repeats = np.sum(_steps(times, groups, np.lexsort((times, groups))) == 0) - np.sum(steps == 0)
    measured = (times % 1).any() and times.max() < _EARLIEST_DATE  # which repeat only roughly
    if measured:
        return _backward_share(steps) <= 1 - _MOST or repeats >= again.sum()
    return repeats >= again.sum() and np.mean(steps == 0) <= 1 - _MOST


def _read_times(log: Log, field: str) -> np.ndarray:
    """Where a clock goes back, at midnight or as summer time ends, the file's order shows it."""
    cells, names, groups = log.fields[field], log.columns[field], _histories(log)
    times, order = read_times(cells, names), groups.argsort(stable=True)
    steps, of_day = _steps(times, groups), are_times_of_day(cells, times)
    if of_day:
        steps = (steps + DAY / 2) % DAY - DAY / 2  # the shorter way round the clock
    backward = _backward_share(steps)
    sign = -1 if backward > 0.5 else 1
    falls = -sign * np.diff(times[order]) * (np.diff(groups[order]) == 0)
    if not of_day:
        turns, size = falls > 0, _HOUR
        sunday_night = (times[order][1:] + 4 * DAY) % (7 * DAY) < 4 * _HOUR
        repeats_an_hour = (sunday_night & (falls < _HOUR))[turns].all()
        if times.min() < _EARLIEST_DATE or has_zone(cells) or not repeats_an_hour:
            return times
    elif not 1 - _MOST < backward < _MOST:
        turns, size = falls > DAY / 2, DAY
    elif np.ptp(times) <= DAY / 2:
        return times
    else:
        raise DatasetError(
            f"{' '.join(names)} has times of day alone, in no order, so nothing shows where "
            "midnight falls. Write the date too, or name it, as in --time_column=date,time."
        )
    counts = np.cumsum(np.r_[0, turns])
    times[order] += sign * size * (counts - counts[np.searchsorted(groups[order], groups[order])])
    return times


def _find_time(log: Log) -> str:
    """Reads the columns that have only the name of a time. Gives the field to go by, if any."""
    fields, groups, key = log.fields, _histories(log), ""
    for field in (field for field in ("clock", "steps") if field in fields):
        cells, times = fields[field], np.zeros(len(groups))
        with contextlib.suppress(DatasetError):
            times = _read_times(log, field)
        fields[field], back = times, _steps(times, groups) < 0
        if field == "clock" and times.min() > _EARLIEST_DATE and np.ptp(times):
            key = "dates" if _take_dates_alone(log, cells) else field
            fields["times"] = fields[key]
            continue
        order = _counting_order(log, field)
        if order is not None and key:  # a count may not put the dates out of order
            before, after = (_steps(fields[key], groups, each) < 0 for each in (None, order))
            order = order if after.sum() <= before.sum() else None
        counts_on = order is not None and not _restarts(times, groups, order)
        if field == "clock" and np.ptp(times) and (counts_on or not back.any()):
            fields["times"] = times  # a count within episodes does not say when they took place
        if order is None:
            del fields[field], log.columns[field]
        else:
            key = field
    return key


def _take_dates_alone(log: Log, cells: np.ndarray) -> bool:
    """Beside dates in order, a bare number or a time that goes back on most days is no clock."""
    groups, names = _histories(log), log.columns["clock"]
    steps = _steps(log.fields["clock"], groups)
    bare = names[-1].lower() == "time" and ":" not in str(cells[0]) and steps.all()
    if len(names) == 2 and (bare or 0 < _backward_share(steps) < 1):
        with contextlib.suppress(DatasetError):
            dates = read_times(np.array([_TIME_PART.sub("", c) for c in cells], object), names[:1])
            days = _steps(dates, groups)
            against = np.sum(steps * (-1 if (days < 0).any() else 1) < 0)
            if _backward_share(days) in (0, 1) and (bare or 2 * against > np.count_nonzero(days)):
                log.fields["dates"], log.columns["dates"] = dates, log.columns.pop("clock")[:1]
    return "dates" in log.fields


def _counting_order(log: Log, field: str) -> np.ndarray | None:
    """The order in which a column counts by a constant step, if there is one.

    A column called t or time may well be a temperature, a countdown or the hour of the day.
    """
    times, groups, ended = log.fields[field], _histories(log), flagged_ends(log)
    name = log.columns[field][0].lower()
    is_step, backward = "step" in name, _backward_share(_steps(times, groups))
    falling = backward >= _MOST
    if falling and not (times[ended].mean() > times.mean() if ended.any() else is_step):
        return None
    rows = np.arange(len(times))
    order = np.lexsort((-rows if falling else rows, groups))
    firsts, falls = np.diff(groups[order], prepend=-1) != 0, np.diff(times[order]) < 0
    again = np.flatnonzero(falls & ~firsts[1:])
    tops, begins, least = times[order][again], times[order][again + 1], times.min()
    if is_step:  # whose first rows may be missing
        restarts = (begins - least < tops - begins).all()
    else:
        restarts = (np.r_[begins, times[order][firsts]] == least).all()
        restarts &= not (name.endswith("day") and np.isin(tops, _LAST_DAYS).all())
    steps = _steps(times, groups, order)
    # Interleaved units without ids share each count, and are refused later.
    shared = "episodes" not in log.fields and backward <= 1 - _MOST
    shared = shared and (is_step or _repeats_evenly(times))
    if (restarts or not again.size) and _is_constant(steps[steps > 0 if shared else steps >= 0]):
        return order
    by_time = np.lexsort((times, groups))
    shuffled = is_step or 1 - _MOST < backward < _MOST
    return by_time if shuffled and _is_constant(_steps(times, groups, by_time)) else None


def _is_constant(steps: np.ndarray) -> bool:
    """Whether they are all the same, except for a few rows that are missing or repeated."""
    if not (steps.size and (usual := np.median(steps)) > 0):
        return False
    counts = np.round(steps / usual, 3)
    return bool(np.mean(counts == 1) >= _MOST and not (counts % 1).any())


def _repeats_evenly(times: np.ndarray) -> bool:
    return not np.ptp(np.unique(times, return_counts=True)[1])


def _take_files_for_units(log: Log, one_step: bool) -> None:
    if log.file_lengths and "episodes" not in log.fields and not one_step:
        files = np.split(log.fields["times"], np.cumsum(log.file_lengths)[:-1])
        spans = sorted((each.min(), each.max()) for each in files)
        if any(earlier[1] > later[0] for earlier, later in itertools.pairwise(spans)):
            log.fields["episodes"], log.columns["episodes"] = log.file_numbers(), ["the files"]
            log.notes.append("The files overlap in time, so each is taken for a unit of its own.")


def _true_order(log: Log, key: str, limit: int | None) -> np.ndarray:
    times, groups = log.fields[key], _histories(log)
    named, has_ids, dated = key == "times", "episodes" in log.fields, times.min() > _EARLIEST_DATE
    if named and log.file_lengths and not has_ids:
        earliest = np.minimum.reduceat(times, np.cumsum([0, *log.file_lengths[:-1]]))
        groups = earliest.argsort(stable=True).argsort()[groups]
    rows, by_time = np.arange(len(times)), np.lexsort((times, groups))
    backward = _backward_share(_steps(times, groups))
    if not (named or backward) and np.count_nonzero(np.diff(groups)) == groups.max():
        return rows
    order = np.lexsort((-rows if backward >= _MOST else rows, groups))
    if not named and (key == "steps" or not dated):
        counted = _counting_order(log, key)
        return order if counted is None else counted
    backward = _backward_share(_steps(times, groups, order))
    # Dates that begin again are another unit's, which a user who sorts by them is asked to name.
    if not backward or (_restarts(times, groups, order) and (has_ids or not (named and dated))):
        return order
    if _goes_back_only_at_ends(log, times, order, limit):
        return order
    steps = _steps(times, groups, by_time)
    distinct, shuffled = np.mean(steps == 0) <= 1 - _MOST, backward > 1 - _MOST
    overlap = not shuffled and np.sum(steps == 0) > np.sum(_steps(times, groups, order) == 0)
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
    ends = ends[order] | (np.diff(_histories(log)[order], append=-1) != 0)
    if limit and "timeouts" not in log.fields:
        cut_at_limit(ends, limit)
    return bool(ends[:-1][np.diff(times[order]) < 0].all() and not ends.all())


def _inside(log: Log) -> np.ndarray:
    """For each row but the last, whether the ids and flags let its episode go on."""
    return (np.diff(_ids(log)) == 0) & ~flagged_ends(log)[:-1]


def _drop_repeats(log: Log, key: str) -> None:
    """Rows at the same time were exported twice, or are several units', or the clock is coarse."""
    fields, name, inside = log.fields, " ".join(log.columns[key]), _inside(log)
    tied = np.flatnonzero((np.diff(fields[key]) == 0) & (np.diff(_ids(log)) == 0))
    if 2 * inside[tied].sum() >= max(inside.sum() - 1, 2):
        several = "units" in fields and (fields["units"][tied] != fields["units"][tied + 1]).any()
        several |= key == "clock" and _repeats_evenly(fields[key])
        if "episodes" not in fields and (key in ("times", "steps") or several):
            raise DatasetError(
                f"Half of the rows or more share their {name} with another, as those of several "
                "units do. Name the column that tells the units apart with --episode_column. If "
                "each row is a decision of its own, add --max_episode_steps=1. If the rows are "
                "one unit's and in order, leave that column out."
            )
    same = np.full(len(tied), len(tied) <= (1 - _MOST) * len(inside) and inside.any())
    for values in (values for field, values in fields.items() if field != "files" and tied.size):
        one, other = (values[rows].reshape(len(tied), -1) for rows in (tied, tied + 1))
        same &= ((one == other) | ((one != one) & (other != other))).all(axis=1)
    if key == "times" and (others := tied[~same & inside[tied]] + 1).size:
        log.notes.append(
            f"{name} repeats inside an episode, in {name_rows(log.logged_rows(others))}. Each is "
            "kept as a step, in the order of the file."
        )
    if (twice := tied[same] + 1).size:
        rows = name_rows(log.logged_rows(twice))
        log.notes.append(f"Rows that repeat another, {name} included, were dropped: {rows}.")
        log.keep(np.delete(np.arange(len(fields[key])), twice))


def _cut_at_breaks(log: Log, key: str) -> None:
    """A row is not paired with the next where the time goes back, or where steps are missing."""
    fields, name, inside = log.fields, " ".join(log.columns[key]), _inside(log)
    steps = _steps(fields[key], np.zeros(len(fields[key])))
    forward, cuts = steps[inside & (steps > 0)], inside & (steps < 0)
    if key == "steps":  # an episode of one step
        cuts |= inside & (steps == 0) & (fields[key][1:] == fields[key].min())
    # A bare number called time may jump for other reasons, as 0855 does to 0900.
    sure = key == "times" or "step" in name.lower() or fields[key].min() > _EARLIEST_DATE
    if sure and forward.size and "next_observations" not in fields:
        # Events at irregular times have long gaps by nature, and an outcome may be noted late.
        expected = _is_regular(forward) | (np.diff(fields["files"]) != 0)
        expected &= ~flagged_ends(log)[1:] & (
            fields["closing"][1:] == "" if "closing" in fields else True
        )
        if (gaps := inside & expected & (steps > _LONG_GAP * np.median(forward))).any():
            longest = steps[gaps].max() / np.median(forward)
            log.notes.append(
                f"{name} has long gaps, of up to {longest:.0f} times its usual step, after "
                f"{name_rows(log.logged_rows(np.flatnonzero(gaps)))}. Each cuts an episode."
            )
        cuts |= gaps
    if cuts.any():
        fields["cuts"] = np.r_[cuts, True]
