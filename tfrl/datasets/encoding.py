"""A data set's transitions as an agent sees them: what `Adapted` does to an environment."""

import dataclasses
import json
from collections.abc import Iterator

import numpy as np

from tfrl.datasets.action_spaces import fit_actions
from tfrl.datasets.dataset import Dataset, row_blocks
from tfrl.datasets.tables.categories import check_same_columns
from tfrl.errors import DatasetError
from tfrl.types import Transition
from tfrl.wrappers.adapter import Adapter
from tfrl.wrappers.frames import is_nested, leaves, matching_columns

_BLOCK_BYTES = 2**20
# D4RL's Ant appends 84 contact forces, all zero in its v2 data, that Ant-v4 does not give.
_ANT_LOGGED, _ANT_GIVEN, _ANT_ACTIONS = 111, 27, (8,)


def fit_dataset(dataset: Dataset, adapter: Adapter) -> Dataset:
    """The data set in the spaces of an environment or of a saved policy, which win over its own."""
    check_same_columns(dataset.table, adapter.table)
    columns, notes = _columns(dataset, adapter)
    if dataset.action_masks is not None:
        adapter.read_mask(dataset.action_masks[0, 0])  # which refuses another length
    if adapter.dtype == np.uint8:
        _check_bytes(dataset)
    return dataclasses.replace(
        dataset,
        observations=dataset.observations[:, columns],
        next_observations=dataset.next_observations[:, columns],
        actions=fit_actions(dataset.actions, adapter.action_space, dataset.rows),
        observation_space=adapter.observation_space,
        action_space=adapter.action_space,
        action_space_declared=True,
        notes=dataset.notes + notes,
        uncorrected=dataset.uncorrected if isinstance(columns, slice) else lambda: dataset,
    )


def _columns(dataset: Dataset, adapter: Adapter) -> tuple[slice | np.ndarray, list[str]]:
    """The logged columns that make the adapter's frame, and what had to be assumed."""
    size, logged = adapter.frame_size, dataset.observations.shape[1]
    ours, theirs = dataset.observation_space, adapter.observation_space
    if (logged, size, adapter.action_space.shape) == (_ANT_LOGGED, _ANT_GIVEN, _ANT_ACTIONS):
        return slice(size), []
    if logged != size:
        cure = "Check env_name and observation_columns."
        if dataset.task.env_kwargs.get("preprocess") is False:
            cure = f"Its frames are raw: give --env_kwargs='{json.dumps(dataset.task.env_kwargs)}'."
        raise DatasetError(
            f"The data's observations have {logged} numbers, but the environment or policy has "
            f"{size}. {cure}"
        )
    if is_nested(ours) != is_nested(theirs):
        names = ["/".join(map(str, path)) for path, _ in leaves(ours)]
        note = (
            "The environment or policy has no keys to match the data's with, so it must take the "
            f"observation's parts in this order: {', '.join(names)}."
        )
        return slice(None), [note] if len(names) > 1 else []
    if (columns := matching_columns(ours, theirs)) is None:
        raise DatasetError(
            f"The data's observations are {ours}, but the environment or policy has {theirs}. "
            "Check env_name, or wrap the environment so that it has the data's keys and shapes."
        )
    return slice(None) if (columns == np.arange(size)).all() else columns, []


def _check_bytes(dataset: Dataset) -> None:
    """Pixels are stored as bytes, which would cut fractions and wrap other numbers around."""
    for array in (dataset.observations, dataset.next_observations):
        for block in row_blocks(array) if array.dtype != np.uint8 else ():
            if (wrong := array[block] != array[block].clip(0, 255).round()).any():
                raise DatasetError(
                    f"The data has a pixel of {array[block][wrong][0]:g}, but the environment or "
                    "policy takes whole numbers from 0 to 255. Scale the images to that range, "
                    "and save them as uint8."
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
        ended, masks = dataset.ends[rows], [None, None]
        if dataset.action_masks is not None:
            masks = list(dataset.action_masks[rows].swapaxes(0, 1))
        yield Transition(
            adapter.assemble(frames, rows - start, masks[0]),
            adapter.actions.to_agent(dataset.actions[rows]),
            np.zeros(len(rows), np.float32) if dataset.rewards is None else dataset.rewards[rows],
            adapter.assemble(next_frames, rows - start + 1, masks[1]),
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
