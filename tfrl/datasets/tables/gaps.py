"""Empty cells: gaps in observations, and rows that close an episode and so have no action."""

import numpy as np

from tfrl.datasets.tables.columns import END_FLAGS, OBSERVATION_FIELDS
from tfrl.datasets.tables.log import Log
from tfrl.errors import DatasetError
from tfrl.wrappers.rows import Column


def fill_gaps(log: Log, columns: list[Column], ends: np.ndarray, carry: bool) -> list[Column]:
    """Fills the gaps in observations, and returns the columns with their usual values.

    With `carry`, a gap takes the last value before it in its episode. Any other gap takes the
    column's mean or commonest label. `ends` marks the episodes' last rows.
    """
    fields = log.fields
    if "closing" in fields:  # such a row belongs to the episode before it, whatever its flags
        closing = fields["closing"] != ""
        ends = (ends & ~np.roll(closing, -1)) | closing
    flat = {}
    for field in fields.keys() & OBSERVATION_FIELDS:
        fields[field] = fields[field].copy()  # which may be the caller's array
        flat[field] = fields[field].reshape(len(log), -1)
    filled, counts = [], {}
    for column, width, stop in zip(columns, log.widths, np.cumsum(log.widths), strict=True):
        parts = {field: values[:, stop - width : stop] for field, values in flat.items()}
        column = column._replace(usual=column.usual or _usual(column, parts["observations"]))
        filled.append(column)
        if missing := sum(int(np.isnan(part).sum()) for part in parts.values()):
            counts[column.name] = missing
            usual = np.array(np.argmax(column.usual) if column.labels else column.usual, np.float32)
            _fill(parts["observations"], parts.get("next_observations"), usual, ends, carry)
    if counts:
        listed = ", ".join(f"{name} {number:,}" for name, number in list(counts.items())[:10])
        how = "each column's mean or commonest label"
        how = f"the episode's last value, or before its first with {how}" if carry else how
        log.notes.append(f"{sum(counts.values()):,} gaps were filled with {how}: {listed}.")
    return filled


def _fill(
    now: np.ndarray, later: np.ndarray | None, usual: np.ndarray, ends: np.ndarray, carry: bool
) -> None:
    """Fills one column's observations and next observations in place."""
    if later is not None:  # the row before may have logged this very reading
        np.copyto(now[1:], later[:-1], where=np.isnan(now[1:]) & ~ends[:-1, None])
    if carry:
        firsts = np.r_[True, ends[:-1]]
        known = np.where(~np.isnan(now) | firsts[:, None], np.arange(len(now))[:, None], 0)
        now[:] = np.take_along_axis(now, np.maximum.accumulate(known), axis=0)
    np.copyto(now, usual, where=np.isnan(now))
    if later is not None:
        np.copyto(later[:-1], now[1:], where=np.isnan(later[:-1]) & ~ends[:-1, None])
        np.copyto(later, now if carry else usual, where=np.isnan(later))


def _usual(column: Column, part: np.ndarray) -> list[float]:
    gaps = np.isnan(part)
    if gaps.all(axis=0).any():
        raise DatasetError(
            f"{column.name} is empty in every row. Leave it out of --observation_columns."
        )
    if column.labels:
        return np.eye(column.size)[np.bincount(part[~gaps].astype(int)).argmax()].tolist()
    return np.ravel(np.nanmean(part, axis=0, dtype=np.float64)).astype(np.float32).tolist()


def fold_closing_rows(log: Log, ends: np.ndarray) -> None:
    """Drops each closing row, and makes its observation the final one of the row before.

    The log gains the fields "closed", which marks those earlier rows, and "final_observations".
    `ends` marks the episodes' last rows.
    """
    fields = log.fields
    errors = fields.pop("closing")
    closing = errors != ""
    rows = np.flatnonzero(closing)
    unpaid = fields["rewards"][rows] == 0 if "rewards" in fields else np.ones(len(rows), bool)
    at_an_end = ends[rows] | ends[rows - 1]
    fits = (rows > 0) & ~closing[rows - 1]
    if "episodes" in fields:
        fits &= fields["episodes"][rows] == fields["episodes"][rows - 1]
    elif len(rows) > 1:  # without ids, a row with neither action nor reward marks an end
        at_an_end |= unpaid
    fits &= at_an_end
    other_ends = ends & ~closing & ~np.roll(closing, -1)
    if not fits.all() or other_ends.sum() > len(rows):  # among few, it is more likely to be a loss
        raise DatasetError(
            f"{errors[rows[fits.argmin()]]}. Only an episode's last row may lack its action, in a "
            "log where most episodes end so."
        )
    lost_reward = fields.get("terminals", fields.get("dones", ~closing))[rows] & ~unpaid
    if lost_reward.any():
        raise DatasetError(
            f"{errors[rows[lost_reward.argmax()]]}, which is terminal and has a reward. Add that "
            "reward to the row of the action that earned it, and leave it empty here."
        )
    for flag in fields.keys() & END_FLAGS:
        fields[flag][rows - 1] |= fields[flag][rows]
    fields["closed"] = np.roll(closing, -1)
    fields["final_observations"] = np.roll(fields["observations"], -1, axis=0)
    fields["cuts"] = fields.get("cuts", False) | fields["closed"]
    log.keep(np.flatnonzero(~closing))
