"""From a log as it was exported to rows of numbers in the order of time, with no gaps."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from tfrl.datasets.action_spaces import declared_action_space, switch_space
from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.tables.action_columns import read_masks
from tfrl.datasets.tables.categories import code_labels, one_hot
from tfrl.datasets.tables.closing_rows import fold_closing_rows
from tfrl.datasets.tables.columns import category_names
from tfrl.datasets.tables.episode_ends import find_episodes, settle_flags
from tfrl.datasets.tables.log import Log, text_key
from tfrl.datasets.tables.propensities import check_propensities
from tfrl.datasets.tables.time_order import order_rows
from tfrl.datasets.tables.units import check_long_ids
from tfrl.errors import DatasetError
from tfrl.wrappers.adapter import Adapter
from tfrl.wrappers.rows import Column, Table
from tfrl.wrappers.spaces import Combinations

_SEEN = ("observations", "next_observations")


def prepare(log: Log, config: DatasetConfig, limit: int | None, like: Adapter | None) -> None:
    """Changes the log in place, and gives it the `Table` that repeats this on a single row.

    To be read `like` a policy's own log, it gets that one's actions, labels and fillings.
    """
    known = like.table if like and like.table else Table([], [])
    declared = category_names(log.columns, config)
    action_labels = _code_actions(log, config, declared, known.action_labels)
    if (
        like
        and not log.action_space
        and isinstance(like.action_space, spaces.Discrete | Combinations)
    ):
        log.action_space = like.action_space
    if not (like or log.action_space) and config.reading_version > 1:
        log.action_space = switch_space(log.fields["actions"])
    masks = read_masks(log, action_labels, named=bool(config.action_mask_columns))
    check_propensities(log, named=bool(config.propensity_column))
    columns = _code_observations(log, declared, known)
    if config.reading_version > 1:
        check_long_ids(log, columns)
    order_rows(log, limit)
    if config.reading_version > 1:
        settle_flags(log, config)
    if config.fill_missing and columns:
        ends = find_episodes(log, limit).ends
        if "closing" in log.fields:  # each belongs to the episode before it, whatever its flags
            closing = log.fields["closing"] != ""
            ends = (ends & ~np.roll(closing, -1)) | closing
        columns = _fill_gaps(log, columns, ends, config.fill_missing == "previous")
    table = Table(columns, log.columns["actions"], action_labels, *masks, config.fill_missing)
    if any(column.labels for column in columns):
        for field in log.fields.keys() & _SEEN:
            log.fields[field] = one_hot(log.fields[field], columns)
    if "closing" in log.fields:
        fold_closing_rows(log, find_episodes(log, None).ends)
    if columns and (log.is_table or len(columns) > 1 or table.has_labels or config.fill_missing):
        log.table = table


def _code_actions(
    log: Log, config: DatasetConfig, declared: set[str], known: Sequence[str]
) -> list[str]:
    fields, names = log.fields, log.columns["actions"]
    texts = {
        n: fields.pop(k) for i, n in enumerate(names) if (k := text_key("actions", i)) in fields
    }
    if not texts:
        size = fields["actions"][0].size
        log.action_space = declared_action_space(config, size) or log.action_space
        return []
    [(name, text), *_] = texts.items()
    if len(names) > 1:
        raise DatasetError(
            f"{name} is text, so it must be the only one of the actions {names}. Join them in one "
            "column, or name one with --action_columns."
        )
    labels, [codes] = code_labels([text], name, name in declared, known)
    if config.action_low or config.num_actions not in (None, len(labels)):
        raise DatasetError(
            f"The actions are the {len(labels)} labels in {name}. Drop num_actions, action_low and "
            "action_high."
        )
    fields["actions"], log.action_space = codes.astype(np.int64), spaces.Discrete(len(labels))
    return labels


def _code_observations(log: Log, declared: set[str], known: Table) -> list[Column]:
    """Puts each category's numbers in the place that the reader kept for it."""
    fields, columns, start = log.fields, [], 0
    earlier = {column.name.casefold(): column for column in known.columns}
    for index, (name, width) in enumerate(
        zip(log.columns["observations"], log.widths, strict=False)
    ):
        own = [field for field in _SEEN if field in fields]
        texts = [fields.pop(key) for field in own if (key := text_key(field, index)) in fields]
        if texts and len(texts) < len(own):
            raise DatasetError(
                f"Only one of {name} and its next observation is text. Check "
                f"next_observation_columns, or add --category_columns={name!r}."
            )
        then = earlier.get(name.casefold(), Column(name))
        labels, codes = (
            code_labels(texts, name, name in declared, then.labels) if texts else ([], [])
        )
        for field, numbers in zip(own, codes, strict=False):
            fields[field] = fields[field].reshape(len(numbers), -1)
            fields[field][:, start] = numbers
        size = len(labels) or width
        usual = then.usual if len(then.usual) == size else ()
        columns.append(Column(name, size, labels, usual, log.words.get(name, ())))
        start += width
    return columns


def _fill_gaps(log: Log, columns: list[Column], ends: np.ndarray, carry: bool) -> list[Column]:
    """With `carry`, a gap takes the episode's last value before it. Others take the usual one."""
    fields, count = log.fields, len(ends)
    for field in fields.keys() & _SEEN:
        fields[field] = fields[field].copy()  # which may be the caller's own array
    seen = fields["observations"].reshape(count, -1)
    following = fields["next_observations"].reshape(count, -1) if _SEEN[1] in fields else None
    rows, firsts = np.arange(count), np.r_[True, ends[:-1]]
    filled, counts, start = [], {}, 0
    for column, width in zip(columns, log.widths, strict=True):
        part = seen[:, start : start + width]
        later = None if following is None else following[:, start : start + width]
        gaps, start = np.isnan(part), start + width
        filled.append(column := column._replace(usual=column.usual or _usual(column, part)))
        usual = np.array(np.argmax(column.usual) if column.labels else column.usual, np.float32)
        if missing := int(gaps.sum() + (0 if later is None else np.isnan(later).sum())):
            counts[column.name] = missing
        if missing and later is not None:  # the row before may have logged this very reading
            np.copyto(part[1:], later[:-1], where=gaps[1:] & ~firsts[1:, None])
        if missing and carry:
            known = np.where(~np.isnan(part) | firsts[:, None], rows[:, None], 0)
            part[:] = np.take_along_axis(part, np.maximum.accumulate(known), axis=0)
        if missing:
            np.copyto(part, usual, where=np.isnan(part))
        if missing and later is not None:
            np.copyto(later[:-1], part[1:], where=np.isnan(later[:-1]) & ~ends[:-1, None])
            np.copyto(later, part if carry else usual, where=np.isnan(later))
    if counts:
        listed = ", ".join(f"{name} {number:,}" for name, number in list(counts.items())[:10])
        how = "each column's mean or commonest label"
        how = f"the episode's last value, or before its first with {how}" if carry else how
        log.notes.append(f"{sum(counts.values()):,} gaps were filled with {how}: {listed}.")
    return filled


def _usual(column: Column, part: np.ndarray) -> list[float]:
    if (gaps := np.isnan(part)).all(axis=0).any():
        raise DatasetError(
            f"{column.name} is empty in every row. Leave it out of --observation_columns."
        )
    if column.labels:
        return np.eye(column.size)[np.bincount(part[~gaps].astype(int)).argmax()].tolist()
    return np.ravel(np.nanmean(part, axis=0, dtype=np.float64)).astype(np.float32).tolist()
