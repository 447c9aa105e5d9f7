"""From logged rows to transitions: what follows each row."""

import dataclasses
import functools

import numpy as np
from gymnasium import spaces

from tfrl.datasets.actions import fit_actions, infer_action_space
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.episodes import Episodes, find_episodes, settle_time_limits
from tfrl.datasets.log import Log
from tfrl.errors import DatasetError


def to_dataset(log: Log, max_episode_steps: int | None, cut_at_time_limit: bool = False) -> Dataset:
    """`max_episode_steps` ends episodes only where nothing in the log marks time limits."""
    episodes = find_episodes(log, max_episode_steps)
    as_flagged = find_episodes(log, max_episode_steps, trust_flags=True)
    corrected = (episodes.terminals != as_flagged.terminals) | (episodes.ends != as_flagged.ends)
    settle_time_limits(episodes, max_episode_steps, cut_at_time_limit)
    dataset = _pair_rows(log, episodes)
    if 2 * len(dataset) < (count := len(episodes.ends)):
        raise DatasetError(
            f"Only {len(dataset):,} of the {count:,} rows make a transition, as the others are "
            "the last of an episode that was cut. If episodes are interleaved, name the column to "
            "sort them by with --time_column. If each row is a whole episode, flag it as terminal "
            "or add --max_episode_steps=1."
        )
    if not corrected.any():
        return dataset
    return dataclasses.replace(dataset, uncorrected=functools.partial(_pair_rows, log, as_flagged))


def _pair_rows(log: Log, episodes: Episodes) -> Dataset:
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
        kept = np.flatnonzero(terminals | ~ends)
        next_observations = observations[np.where(ends[kept], kept, kept + 1)]
        ends[kept] = np.diff(np.searchsorted(starts, kept, side="right"), append=-1) != 0

    if (masks := fields.get("action_masks")) is not None:  # after an end, none is known
        masks = np.stack([masks, np.roll(masks, -1, axis=0) | episodes.ends[:, None]], 1)[kept]
    ids = fields.get("episodes")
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
        units=np.unique(ids, return_inverse=True)[1][kept] if ids is not None else None,
        times=fields["times"][kept] if "times" in fields else None,
        action_masks=masks,
    )
