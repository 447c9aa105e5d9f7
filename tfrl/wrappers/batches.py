"""Turning the observations of many worlds into an agent's, all at once."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.wrappers.adapter import Adapter
from tfrl.wrappers.masks import MASK
from tfrl.wrappers.observations import flatten_rows


class BatchEncoder:
    """Keeps for each world what `ObservationEncoder` keeps for one episode."""

    def __init__(self, adapter: Adapter, count: int) -> None:
        self._adapter, self._count = adapter, count
        shape = count, adapter.frame_size
        self._frames = [np.zeros(shape, adapter.dtype) for _ in range(adapter.num_stack_frames)]
        self._steps = np.zeros(count, int)
        self._masks: np.ndarray | None = None

    def advance(
        self, observations: Any, info: Mapping[str, Any], starting: np.ndarray
    ) -> np.ndarray:
        """After a step of all worlds, of which those `starting` were reset instead."""
        frame, older = self._flatten(observations), self._frames[1:]
        for each in older:
            each[starting] = frame[starting]
        self._frames, self._steps = [*older, frame], np.where(starting, 0, self._steps + 1)
        self._masks = self._read_masks(info)
        return self._adapter.assemble(self._frames, self._steps, self._masks)

    def restart(self, observations: Any, info: Mapping[str, Any], which: np.ndarray) -> np.ndarray:
        """After a reset of some worlds. The other rows of the arguments mean nothing."""
        frame, masks = self._flatten(observations), self._read_masks(info)
        for each in self._frames:
            each[which] = frame[which]
        self._steps[which] = 0
        if masks is not None or self._masks is not None:
            new, old = (True if each is None else each for each in (masks, self._masks))
            self._masks = np.where(which[:, None], new, old)
        return self._adapter.assemble(self._frames, self._steps, self._masks)

    def _flatten(self, observations: Any) -> np.ndarray:
        adapter = self._adapter
        return flatten_rows(adapter.observation_space, observations, self._count, adapter.dtype)

    def _read_masks(self, info: Mapping[str, Any]) -> np.ndarray | None:
        adapter, masks = self._adapter, info.get(MASK)
        if masks is None or not adapter.actions.choices:
            return None
        adapter.masks_in_info = True
        shape = self._count, adapter.actions.size
        if isinstance(masks, np.ndarray) and masks.dtype == object:  # Gymnasium stacks only arrays
            masks = [np.ones(shape[1]) if m is None else adapter.read_mask(m) for m in masks]
        if np.shape(masks)[:1] != shape[:1] or np.size(masks) != math.prod(shape):
            raise UsageError(
                f"A vector environment's {MASK} needs the shape {shape}, with an entry for each "
                f"option in each world, and not {np.shape(masks)}."
            )
        given = np.asarray(info.get(f"_{MASK}", True), bool).reshape(-1, 1)
        if not np.isfinite(masks := np.where(given, np.reshape(masks, shape), True)).all():
            adapter.read_mask(masks[np.isfinite(masks).all(axis=1).argmin()])  # which refuses it
        return masks != 0
