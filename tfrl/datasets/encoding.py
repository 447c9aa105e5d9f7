"""A data set's transitions as an agent sees them, through the same pipeline as an environment's."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.datasets.action_spaces import fit_actions
from tfrl.datasets.dataset import Dataset, row_blocks
from tfrl.datasets.streams import thinned
from tfrl.datasets.tables.categories import check_same_columns
from tfrl.errors import DatasetError
from tfrl.types import Transition
from tfrl.wrappers.encoding import matching_columns
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.spaces import is_nested, leaves
from tfrl.wrappers.stage import PipelineState

_BLOCK_BYTES = 2**20
_WAVE_STEPS = 32
# D4RL's Ant appends 84 contact forces, all zero in its v2 data, that Ant-v4 does not give.
_ANT_LOGGED, _ANT_GIVEN, _ANT_ACTIONS = 111, 27, (8,)


def fit_dataset(dataset: Dataset, pipeline: Pipeline) -> Dataset:
    """Puts a data set into the spaces of an environment or of a saved policy."""
    check_same_columns(dataset, pipeline)
    columns, notes = _columns(dataset, pipeline)
    if dataset.action_masks is not None:
        pipeline.read_masks(dataset.action_masks[0])  # which refuses another length
    if pipeline.spec.stored_dtype == np.uint8:
        _check_bytes(dataset)
    return dataclasses.replace(
        dataset,
        observations=dataset.observations[:, columns],
        next_observations=dataset.next_observations[:, columns],
        actions=fit_actions(
            _by_keys(dataset, pipeline.action_space), pipeline.action_space, dataset.rows
        ),
        observation_space=pipeline.observation_space,
        action_space=pipeline.action_space,
        action_space_declared=True,
        notes=dataset.notes + notes,
        uncorrected=dataset.uncorrected if isinstance(columns, slice) else lambda: dataset,
    )


def _by_keys(dataset: Dataset, space: spaces.Space) -> np.ndarray:
    """Sorts the action columns as a Dict's keys, if they are named after those."""
    names = dataset.columns["actions"]
    if not isinstance(space, spaces.Dict) or len(names) == 1 or set(names) != set(space):
        return dataset.actions
    is_flat = dataset.actions.shape[1] == len(names)
    return dataset.actions[:, [*map(names.index, space)]] if is_flat else dataset.actions


def _columns(dataset: Dataset, pipeline: Pipeline) -> tuple[slice | np.ndarray, list[str]]:
    """Finds the logged columns that make the pipeline's frame, and says what had to be assumed."""
    size, logged = pipeline.layout.size, dataset.observations.shape[1]
    ours, theirs = dataset.observation_space, pipeline.observation_space
    if (logged, size, pipeline.action_space.shape) == (_ANT_LOGGED, _ANT_GIVEN, _ANT_ACTIONS):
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


def encoded_blocks(dataset: Dataset, pipeline: Pipeline) -> Iterator[Transition]:
    """Yields every transition of a fitted data set, in order, in blocks that take little memory.

    The extras are "starting", true for an episode's first, and "next_action", which is the
    transition's own where it `ended`.
    """
    starts = np.flatnonzero(np.r_[True, dataset.ends[:-1]])
    length = max(_BLOCK_BYTES // (4 * pipeline.spec.observation_size), 1)
    carried = pipeline.initial_state(1)
    for first in range(0, len(dataset), length):
        rows = np.arange(first, min(first + length, len(dataset)))
        steps = rows - starts[np.searchsorted(starts, rows, side="right") - 1]
        actions, ended = pipeline.actions.from_rows(dataset.actions[rows]), dataset.ends[rows]
        masks = dataset.action_masks
        mask, next_mask = (None, None) if masks is None else masks[rows].swapaxes(0, 1)
        frames = dataset.observations[rows]
        before = _states_before(pipeline, frames, mask, actions, steps, carried)
        observations, state = pipeline.run(np, frames, mask, before, frames=True)
        state = pipeline.act(actions, state)[1]
        following = pipeline.run(np, dataset.next_observations[rows], next_mask, state, frames=True)
        carried = state.rows([-1])
        yield Transition(
            observations,
            actions,
            np.zeros(len(rows), np.float32) if dataset.rewards is None else dataset.rewards[rows],
            following[0],
            dataset.terminals[rows],
            ended,
            {
                "starting": steps == 0,
                "next_action": pipeline.actions.from_rows(dataset.actions[rows + ~ended]),
            },
        )


def _states_before(
    pipeline: Pipeline, frames: Any, masks: Any, actions: Any, steps: np.ndarray, carried: Any
) -> PipelineState:
    """Finds the stages' state before each row of a block.

    Waves begin at every so many rows, and hand the state on from row to row. Each goes on until it
    changes nothing that an earlier one left. An episode from the block before has its `carried`
    state.
    """
    before = PipelineState(steps[:, None], pipeline.initial_state(len(steps)).stages)
    if not pipeline.remembers:
        return before
    if steps[0]:
        before.assign([0], carried)
    has_next, waiting = np.r_[steps[1:] > 0, False], steps % _WAVE_STEPS > 0
    waiting[0] = False
    rows = np.flatnonzero(~waiting)
    while len(rows := rows[has_next[rows]]):
        mask = None if masks is None else masks[rows]
        state = pipeline.run(np, frames[rows], mask, before.rows(rows), frames=True)[1]
        changed = before.assign(rows + 1, pipeline.act(actions[rows], state)[1])
        rows = (rows + 1)[changed | waiting[rows + 1]]
        waiting[rows] = False
    return before


def observation_moments(dataset: Dataset, pipeline: Pipeline) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and the standard deviation of each number that the agent sees."""
    origin = next(encoded_blocks(dataset, pipeline)).observation[0].astype(np.float64)
    total, squares = np.zeros_like(origin), np.zeros_like(origin)
    for block in encoded_blocks(dataset, pipeline):
        offsets = block.observation - origin  # from a typical value, or large means lose precision
        total += offsets.sum(axis=0)
        squares += np.einsum("ij,ij->j", offsets, offsets)
    shift = total / len(dataset)
    return origin + shift, np.sqrt(np.maximum(squares / len(dataset) - shift**2, 0))


def encoded_sample(dataset: Dataset, pipeline: Pipeline, most: int) -> Transition:
    """Returns about `most` transitions or fewer, in stretches from all over the data set."""
    return Transition.join([*encoded_blocks(thinned(dataset, most), pipeline)])
