"""Which rows belong to the same unit, such as a customer or a machine."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from tfrl.datasets.tables.columns import names_a_unit, names_an_episode, natural_order
from tfrl.datasets.tables.log import Log
from tfrl.errors import DatasetError
from tfrl.wrappers.rows import Column

_LONG = 1e15
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)")


def id_ranks(ids: np.ndarray) -> np.ndarray:
    """Returns a number for each id, counted in the ids' natural order."""
    if ids.dtype.kind not in "OSU":
        return np.unique(ids, return_inverse=True)[1]
    texts = [*map(str, ids.tolist())]
    labels = sorted(set(texts), key=lambda label: (natural_order(label), label))
    ranks = {label: rank for rank, label in enumerate(labels)}
    return np.array([ranks[text] for text in texts])


def episode_ids(log: Log) -> np.ndarray:
    """Returns the rank of each row's episode id, or zeros if the log has no ids."""
    return id_ranks(log.fields.get("episodes", np.zeros(len(log))))


def timelines(log: Log) -> np.ndarray:
    """Returns a number for each row, which is the same for rows whose times can be compared."""
    return episode_ids(log) if "episodes" in log.fields else log.file_numbers()


def check_long_ids(log: Log, columns: Sequence[Column]) -> None:
    """Refuses ids and labels that were taken for numbers, and have too many digits for that."""
    ids = log.fields.get("episodes", np.zeros(0))
    if ids.dtype.kind == "f":
        rounded = (abs(ids) >= 2 ** (np.finfo(ids.dtype).nmant + 1)).any()
    else:
        rounded = ids.dtype.kind in "OU" and any(map(_ROUNDED.fullmatch, map(str, set(ids))))
    if rounded:
        raise DatasetError(
            f"{log.columns['episodes'][0]} holds long ids as floating-point numbers, which have "
            "lost their last digits. Export them again as text or as integers."
        )
    if not log.is_table:
        return
    observations = log.fields["observations"].reshape(len(log), -1)
    actions = log.fields["actions"].reshape(len(log), -1)
    singles = [
        (column.name, observations[:, stop - 1])
        for column, stop in zip(columns, np.cumsum(log.widths), strict=True)
        if column.size == 1
    ]
    for name, values in [*singles, *zip(log.columns["actions"], actions.T, strict=False)]:
        if values[0] >= _LONG and values.min() >= _LONG and 2 * len(np.unique(values)) <= len(log):
            raise DatasetError(
                f"{name} repeats numbers of 16 digits or more, which float32 cannot keep apart. "
                f"If they are labels, add --category_columns={name!r}. If not, scale them down."
            )


def take_files_for_units(log: Log) -> None:
    """Gives each file of a log without ids an id, if the files' times overlap."""
    if log.file_lengths and "episodes" not in log.fields:
        files = np.split(log.fields["times"], log.file_starts()[1:])
        spans = sorted((times.min(), times.max()) for times in files)
        if any(earlier[1] > later[0] for earlier, later in itertools.pairwise(spans)):
            log.fields["episodes"] = log.file_numbers()
            log.columns["episodes"] = ["the files"]
            log.notes.append("The files overlap in time, so each is taken for a unit of its own.")


def separate_files(log: Log, times: np.ndarray | None) -> None:
    """Makes the ids of each file distinct, where one id means different units in two files."""
    if "episodes" not in log.fields or not log.file_lengths:
        return
    files, ids = log.file_numbers(), id_ranks(log.fields["episodes"])
    ids_by_file = files * (ids.max() + 1) + ids
    shared = len(np.unique(ids_by_file)) - len(np.unique(ids))
    if not shared:
        return
    starts = log.file_starts()[1:]
    # In shards, an id is shared only by the end of one file and the start of the next.
    in_shards = shared == np.sum(ids[starts] == ids[starts - 1]) and ids.any()
    apart = not in_shards and _each_counts_anew(log, ids)
    if times is not None:
        order = np.lexsort((times, ids))
        same = np.diff(ids[order]) == 0
        steps = np.diff(times[order])[same]
        crossing = (np.diff(files[order]) != 0)[same]
        if np.sum(steps[crossing] == 0) >= shared and np.mean(steps == 0) > 0.2:
            apart = True  # no unit is in two places at once
        elif np.allclose(steps[crossing], np.median(steps), rtol=0.01):
            apart = False  # each goes on in another file without missing a step
        elif crossing.sum() == shared and not names_an_episode(log.columns["episodes"][0]):
            apart = False  # each file takes up where another left off, as a store's days do
    if apart:
        log.fields["episodes"] = ids_by_file


def cut_between_units(log: Log, ends: np.ndarray) -> None:
    """Adds an end after each unit, where a log without episode ids has one unit after another."""
    if "units" in log.fields and not log.fields.keys() & {"episodes", "next_observations"}:
        units = id_ranks(log.fields["units"])
        changes = np.diff(units) != 0
        if changes.sum() == units.max() and 2 * changes.sum() < len(units):
            ends[:-1] |= changes


def find_units(log: Log, ends: np.ndarray) -> np.ndarray | None:
    """Returns each row's unit. A column with a unit's name wins if it holds whole episodes."""
    ids = episode_ids(log) if "episodes" in log.fields else None
    if "units" not in log.fields:
        return ids
    units = id_ranks(log.fields["units"])
    [name] = log.columns["units"]
    inside = np.sum((np.diff(units) != 0) & ~ends[:-1])
    paired = "next_observations" in log.fields
    if ids is None and not paired and 2 * inside > np.sum(~ends) and units.max() + 1 < len(units):
        raise DatasetError(
            f"{name} changes from most rows to the next, so they would be paired with another's. "
            f"Add --episode_column={name!r} and --time_column, or --max_episode_steps=1 if each "
            "row is a decision of its own. If it is no id, rename it."
        )
    if not inside and 1 < units.max() + 1 < len(units):
        return units
    del log.columns["units"]
    if inside and ids is None:
        log.notes.append(
            f"{name} changes inside an episode. If each has a history of its own, add "
            f"--episode_column={name!r}."
        )
    return ids


def _each_counts_anew(log: Log, ids: np.ndarray) -> bool:
    """Whether each file counts from 0 or 1, as episodes do but a day's customers do not."""
    first = str(log.fields["episodes"][ids.argmin()])
    in_every_file = not np.minimum.reduceat(ids, log.file_starts()).any()
    counts = bool(re.fullmatch(r"\D*0*[01](\.0*)?", first))
    return counts and in_every_file and not names_a_unit(log.columns["episodes"][0])
