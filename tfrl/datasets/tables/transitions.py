"""The steps from a log, as it was exported, to a `Dataset` of transitions."""

import dataclasses
import functools

import numpy as np
from gymnasium import spaces

from tfrl.datasets.action_spaces import fit_actions, infer_action_space
from tfrl.datasets.dataset import (
    Dataset,
    DatasetConfig,
    PolicyFormat,
    episode_lengths,
    episode_numbers,
    episode_starts,
)
from tfrl.datasets.tables.action_columns import check_propensities, read_actions, read_masks
from tfrl.datasets.tables.categories import code_observations, one_hot_observations
from tfrl.datasets.tables.columns import flag_notes, marks_every_end
from tfrl.datasets.tables.episode_ends import (
    Episodes,
    cut_at_limit,
    find_episodes,
    settle_flags,
    settle_time_limits,
)
from tfrl.datasets.tables.gaps import fill_gaps, fold_closing_rows
from tfrl.datasets.tables.log import Log
from tfrl.datasets.tables.time_order import order_rows, order_rows_legacy
from tfrl.datasets.tables.units import check_long_ids, cut_between_units, find_units
from tfrl.errors import DatasetError
from tfrl.wrappers.rows import Table


def to_dataset(
    log: Log, config: DatasetConfig, time_limit: int | None, like: PolicyFormat | None
) -> Dataset:
    """Turns a log into transitions, and changes the log on the way.

    Args:
        log: What a reader returned.
        config: The settings that it was read with.
        time_limit: Ends episodes unless the log has timeouts. By default it is the log's task's.
        like: A policy whose action space, labels and fill values the data must share.
    """
    limit = time_limit or log.task.max_episode_steps
    table = _prepare_rows(log, config, limit, like)
    episodes = find_episodes(log, limit)
    as_flagged = find_episodes(log, limit, trust_flags=True)
    corrected = (episodes.terminals != as_flagged.terminals) | (episodes.ends != as_flagged.ends)
    settle_time_limits(log, episodes, limit, config)
    if time_limit and "timeouts" not in log.fields and not config.legacy:
        cut_at_limit(episodes.ends, time_limit)
    cut_between_units(log, episodes.ends)
    units = find_units(log, episodes.ends)
    dataset = _pair_rows(log, episodes, units, table)
    if 2 * len(dataset) < len(log):
        raise DatasetError(
            f"Only {len(dataset):,} of the {len(log):,} rows make a transition, as the others are "
            "the last of an episode that was cut. If episodes are interleaved, name the column to "
            "sort them by with --time_column. If each row is a whole episode, flag it as terminal "
            "or add --max_episode_steps=1."
        )
    if not corrected.any():
        return dataset
    uncorrected = functools.partial(_pair_rows, log, as_flagged, units, table)
    return dataclasses.replace(dataset, uncorrected=uncorrected)


def _prepare_rows(
    log: Log, config: DatasetConfig, limit: int | None, like: PolicyFormat | None
) -> Table | None:
    """Makes the rows numeric, ordered and free of gaps.

    Returns:
        For named columns, the `Table` with which a policy repeats this on a single row.
    """
    log.timeouts_mark_every_end = marks_every_end(log.columns, config)
    log.notes += flag_notes(log.columns, config)
    action_labels = read_actions(log, config, like)
    mask_columns, mask_labels = read_masks(log, action_labels, bool(config.action_mask_columns))
    check_propensities(log, named=bool(config.propensity_column))
    columns = code_observations(log, config, like.table if like else None)
    if config.legacy:
        order_rows_legacy(log, limit)
    else:
        check_long_ids(log, columns)
        order_rows(log, limit)
        settle_flags(log, config)
    if config.fill_missing:
        ends = find_episodes(log, limit).ends
        columns = fill_gaps(log, columns, ends, carry=config.fill_missing == "previous")
    one_hot_observations(log, columns)
    if "closing" in log.fields:
        fold_closing_rows(log, find_episodes(log, None).ends)
    actions = log.columns["actions"]
    table = Table(columns, actions, action_labels, mask_columns, mask_labels, config.fill_missing)
    by_name = log.is_table or len(columns) > 1 or table.has_labels or config.fill_missing
    return table if by_name else None


def _pair_rows(
    log: Log, episodes: Episodes, units: np.ndarray | None, table: Table | None
) -> Dataset:
    """Gives each row its next observation, and leaves out the rows that have none."""
    fields, count = log.fields, len(log)
    ends = episodes.ends.copy()
    observations = fields["observations"].reshape(count, -1)
    rewards = fields.get("rewards")
    returns = None
    if rewards is not None:
        returns = np.add.reduceat(rewards.astype(np.float64), episode_starts(ends))

    kept: slice | np.ndarray = slice(None)  # which copies nothing
    if "next_observations" in fields:
        next_observations = fields["next_observations"].reshape(count, -1)
    else:
        # A row that a time limit ended has no successor. A terminal one needs none.
        kept = np.flatnonzero(episodes.terminals | ~ends | fields.get("closed", False))
        next_observations = observations[np.where(ends[kept], kept, kept + 1)]
        if (closed := fields.get("closed")) is not None:
            finals = fields["final_observations"].reshape(count, -1)
            next_observations[closed[kept]] = finals[closed]
        ends[kept] = np.diff(episode_numbers(ends)[kept], append=-1) != 0

    if (masks := fields.get("action_masks")) is not None:
        next_masks = np.roll(masks, -1, axis=0) | episodes.ends[:, None]  # unknown after an end
        masks = np.stack([masks, next_masks], axis=1)[kept]
    shape = fields["observations"].shape[1:] or (1,)
    action_space = log.action_space or infer_action_space(fields["actions"])
    return Dataset(
        observations=observations[kept],
        actions=fit_actions(fields["actions"], action_space, log.order)[kept],
        rewards=None if rewards is None else rewards.astype(np.float32)[kept],
        next_observations=next_observations,
        terminals=episodes.terminals[kept],
        ends=ends[kept],
        rows=log.logged_rows(np.arange(count, dtype=np.min_scalar_type(count)))[kept],
        episode_returns=returns,
        episode_lengths=episode_lengths(episodes.ends),
        observation_space=log.observation_space or spaces.Box(-np.inf, np.inf, shape),
        action_space=action_space,
        action_space_declared=log.action_space is not None,
        task=log.task,
        columns=log.columns,
        notes=log.notes + episodes.notes,
        table=table,
        propensities=fields["propensities"][kept] if "propensities" in fields else None,
        units=None if units is None else units[kept],
        times=fields["times"][kept] if "times" in fields else None,
        action_masks=masks,
    )
