"""From logged rows to transitions: what follows each row."""

import dataclasses
import functools

import numpy as np
from gymnasium import spaces

from tfrl.datasets.action_spaces import fit_actions, infer_action_space
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.tables.episode_ends import (
    Episodes,
    cut_at_limit,
    find_episodes,
    settle_time_limits,
)
from tfrl.datasets.tables.log import Log
from tfrl.datasets.tables.units import cut_between_units, find_units
from tfrl.errors import DatasetError


def to_dataset(log: Log, time_limit: int | None, cut_at_time_limit: bool = False) -> Dataset:
    """`time_limit` ends episodes unless the log has timeouts of its own."""
    limit = time_limit or log.task.max_episode_steps
    episodes = find_episodes(log, limit)
    as_flagged = find_episodes(log, limit, trust_flags=True)
    corrected = (episodes.terminals != as_flagged.terminals) | (episodes.ends != as_flagged.ends)
    settle_time_limits(log, episodes, limit, cut_at_time_limit)
    if time_limit and "timeouts" not in log.fields and log.reading_version > 1:
        cut_at_limit(episodes.ends, time_limit)
    if log.reading_version > 1:
        cut_between_units(log, episodes.ends)
    units, notes = find_units(log, episodes.ends)
    log.notes += notes
    dataset = _pair_rows(log, episodes, units)
    if 2 * len(dataset) < (count := len(episodes.ends)):
        raise DatasetError(
            f"Only {len(dataset):,} of the {count:,} rows make a transition, as the others are "
            "the last of an episode that was cut. If episodes are interleaved, name the column to "
            "sort them by with --time_column. If each row is a whole episode, flag it as terminal "
            "or add --max_episode_steps=1."
        )
    if not corrected.any():
        return dataset
    uncorrected = functools.partial(_pair_rows, log, as_flagged, units)
    return dataclasses.replace(dataset, uncorrected=uncorrected)


def _pair_rows(log: Log, episodes: Episodes, units: np.ndarray | None) -> Dataset:
    fields, terminals, ends = log.fields, episodes.terminals, episodes.ends.copy()
    count, shape = len(fields["observations"]), fields["observations"].shape[1:]
    observations = fields["observations"].reshape(count, -1)
    starts = np.flatnonzero(np.r_[True, ends[:-1]])
    rewards = fields.get("rewards")
    returns = None if rewards is None else np.add.reduceat(rewards.astype(np.float64), starts)

    kept: slice | np.ndarray = slice(None)  # which copies nothing
    if "next_observations" in fields:
        next_observations = fields["next_observations"].reshape(count, -1)
    else:
        # A row that a time limit ended has no successor. A terminal one needs none.
        kept = np.flatnonzero(terminals | ~ends | fields.get("closed", False))
        next_observations = observations[np.where(ends[kept], kept, kept + 1)]
        if (closed := fields.get("closed")) is not None:
            next_observations[closed[kept]] = fields["final_observations"].reshape(count, -1)[
                closed
            ]
        ends[kept] = np.diff(np.searchsorted(starts, kept, side="right"), append=-1) != 0

    if (masks := fields.get("action_masks")) is not None:  # after an end, none is known
        masks = np.stack([masks, np.roll(masks, -1, axis=0) | episodes.ends[:, None]], 1)[kept]
    action_space = log.action_space or infer_action_space(fields["actions"])
    return Dataset(
        observations=observations[kept],
        actions=fit_actions(fields["actions"], action_space, log.order)[kept],
        rewards=None if rewards is None else rewards.astype(np.float32)[kept],
        next_observations=next_observations,
        terminals=terminals[kept],
        ends=ends[kept],
        rows=log.logged_rows(np.arange(count, dtype=np.min_scalar_type(count)))[kept],
        episode_returns=returns,
        episode_lengths=np.diff(starts, append=count),
        observation_space=log.observation_space or spaces.Box(-np.inf, np.inf, shape or (1,)),
        action_space=action_space,
        action_space_declared=log.action_space is not None,
        task=log.task,
        columns=log.columns,
        notes=log.notes + episodes.notes,
        table=log.table,
        propensities=fields["propensities"][kept] if "propensities" in fields else None,
        units=None if units is None else units[kept],
        times=fields["times"][kept] if "times" in fields else None,
        action_masks=masks,
    )
