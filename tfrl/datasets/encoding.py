"""A data set's transitions as an agent sees them: what `Adapted` does to an environment."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tfrl.datasets.actions import fit_actions
from tfrl.datasets.dataset import Dataset
from tfrl.errors import DatasetError
from tfrl.types import Transition
from tfrl.wrappers.adapter import Adapter

_BLOCK_BYTES = 2**20
# D4RL's Ant appends 84 contact forces, all zero in its v2 data, that Ant-v4 does not give.
_ANT_LOGGED, _ANT_GIVEN, _ANT_ACTIONS = 111, 27, (8,)


def fit_dataset(dataset: Dataset, adapter: Adapter) -> Dataset:
    """The data set in the spaces of an environment or of a saved policy, which win over its own."""
    size, logged, space = adapter.frame_size, dataset.observations.shape[1], adapter.action_space
    if logged != size and (logged, size, space.shape) != (_ANT_LOGGED, _ANT_GIVEN, _ANT_ACTIONS):
        raise DatasetError(
            f"The data's observations have {logged} numbers, but the environment or policy has "
            f"{size}. Check env_name and observation_columns."
        )
    return dataclasses.replace(
        dataset,
        observations=dataset.observations[:, :size],
        next_observations=dataset.next_observations[:, :size],
        actions=fit_actions(dataset.actions, space),
        observation_space=adapter.observation_space,
        action_space=space,
        action_space_declared=True,
    )


def encoded_blocks(dataset: Dataset, adapter: Adapter) -> Iterator[Transition]:
    """Every transition of a fitted data set, in order, in pieces that take little memory.

    The extras are "starting", true for an episode's first, and "next_action", which is the
    transition's own where it `ended`.
    """
    starts = np.flatnonzero(np.r_[True, dataset.ends[:-1]])
    length = max(_BLOCK_BYTES // (4 * adapter.spec.observation_size), 1)
    for first in range(0, len(dataset), length):
        rows = np.arange(first, min(first + length, len(dataset)))
        start = starts[np.searchsorted(starts, rows, side="right") - 1]
        frames = [
            dataset.observations[np.maximum(rows - age, start)]
            for age in reversed(range(adapter.num_stack_frames))
        ]
        next_frames = [*frames[1:], dataset.next_observations[rows]]
        ended = dataset.ends[rows]
        yield Transition(
            adapter.assemble(frames, rows - start),
            adapter.actions.to_agent(dataset.actions[rows]),
            np.zeros(len(rows), np.float32) if dataset.rewards is None else dataset.rewards[rows],
            adapter.assemble(next_frames, rows - start + 1),
            dataset.terminals[rows],
            ended,
            {
                "starting": rows == start,
                "next_action": adapter.actions.to_agent(dataset.actions[rows + ~ended]),
            },
        )


def observation_moments(dataset: Dataset, adapter: Adapter) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of each number that the agent sees."""
    origin = next(encoded_blocks(dataset, adapter)).observation[0].astype(np.float64)
    total, squares = np.zeros_like(origin), np.zeros_like(origin)
    for block in encoded_blocks(dataset, adapter):
        offsets = block.observation - origin  # from a typical value, or large means lose precision
        total += offsets.sum(axis=0)
        squares += np.einsum("ij,ij->j", offsets, offsets)
    shift = total / len(dataset)
    return origin + shift, np.sqrt(np.maximum(squares / len(dataset) - shift**2, 0))
