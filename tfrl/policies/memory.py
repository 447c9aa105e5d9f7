"""What a policy remembers between calls: one open episode, or one for each unit of a log."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.wrappers.adapter import Adapter, ObservationEncoder
from tfrl.wrappers.rows import unit_of


class OpenEpisode:
    """The observations so far, and the agent's state after the last step and before it."""

    def __init__(self, adapter: Adapter, state_size: int) -> None:
        self.encode = ObservationEncoder(adapter, for_policy=True)
        self.state = self.earlier_state = np.zeros((1, state_size), np.float32)


class Memory:
    """The open episodes by unit. All observations that name no unit share one."""

    def __init__(
        self, adapter: Adapter, state_size: int, unit_columns: Sequence[str], one_step: bool
    ) -> None:
        """With `one_step`, each row of the training log was an episode of its own."""
        self._adapter, self._state_size = adapter, state_size
        self._unit_columns, self._one_step = unit_columns, one_step
        self._episodes: dict[Any, OpenEpisode] = {}

    def clear(self) -> None:
        """Forgets the episodes of all units."""
        self._episodes.clear()

    def episode_of(self, observation: Any) -> OpenEpisode:
        """The episode that an observation or a row belongs to."""
        is_row = self._unit_columns and hasattr(observation, "items")
        unit = unit_of(observation, self._unit_columns) if is_row else None
        if unit not in self._episodes:
            self._episodes[unit] = OpenEpisode(self._adapter, self._state_size)
        return self._episodes[unit]

    def frame_of(self, row: Mapping[Any, Any]) -> np.ndarray:
        """Encodes a row of a batch, whose gaps may take its unit's last values."""
        table = self._adapter.table
        assert table
        if table.fill_missing == "previous" and unit_of(row, self._unit_columns):
            frames = self.episode_of(row).encode.frames
            frame = table.encode(row, frames[-1] if frames else None)
            if np.isfinite(frame).all():  # or else the batch is refused
                frames.append(frame)
            return frame
        if self._one_step:
            return table.encode(row)
        frame = table.encode(row, previous=np.full(self._adapter.frame_size, np.nan))
        if np.isnan(frame).any():
            columns = " and ".join(self._unit_columns)
            cure = f"Add the column {columns}" if columns else "Call the policy row by row"
            raise UsageError(
                "A row of the batch has a gap, which fill_missing=previous fills with its unit's "
                f"last value, but the row names no unit. {cure}, or fill the gap yourself."
            )
        return frame
