"""Reading what a `Policy` is given, and remembering each open episode between its calls."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError
from tfrl.policies.graph import PolicyGraph
from tfrl.policies.saving import read_facts
from tfrl.types import combine_leaves
from tfrl.wrappers.checks import SpaceError, checked, moment
from tfrl.wrappers.masks import mask_rows
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.rows import table_rows, unit_of
from tfrl.wrappers.rules import Controllers
from tfrl.wrappers.spaces import is_nested, leaf_at, leaves, stack
from tfrl.wrappers.stage import PipelineState


class Origin(NamedTuple):
    """Where a policy comes from, for an estimate of it.

    Attributes:
        settings: The run's, unless its folder is to be read for them and for `dataset`.
        dataset: What the run keeps of its data.
        picked: Whether it was picked among the run's policies by its step.
    """

    directory: Path | None
    settings: Mapping[str, Any] = {}
    dataset: Mapping[str, Any] | None = None
    picked: bool = False

    def episodes(self) -> tuple[list[str], bool]:
        """Returns the columns that named its log's units, and whether each row was an episode."""
        settings, dataset = self.settings, self.dataset
        if self.directory and not settings:
            settings = read_facts(self.directory / "config.toml")
            dataset = read_facts(self.directory / "summary.json").get("dataset")
        columns = (dataset or {}).get("columns", {})
        units = columns.get("episodes") or columns.get("units", [])
        return units, settings.get("max_episode_steps") == 1


@dataclasses.dataclass
class OpenEpisode:
    """The state of the stages and the agent's memory, after the last step and before it."""

    stages: PipelineState
    memory: np.ndarray
    earlier_stages: PipelineState
    earlier_memory: np.ndarray
    last_numbers: np.ndarray | None = None  # of the last observation
    steps: int = 0
    controllers: Controllers | None = None


class ObservationReader:
    """Checks a user's observations and masks, and runs the pipeline on them.

    It keeps an open episode for each unit that a table's rows name, and one for all else.
    """

    def __init__(self, pipeline: Pipeline, graph: PolicyGraph, origin: Origin) -> None:
        self._pipeline, self._table = pipeline, pipeline.table
        self._graph, self._began = graph, graph.began
        self._carries_values = bool(self._table and self._table.fill_missing == "previous")
        by_unit = self._table and (self._carries_values or pipeline.remembers or graph.remembers)
        self._unit_columns, self._rows_are_episodes = origin.episodes() if by_unit else ([], False)
        self._episodes: dict[Any, OpenEpisode] = {}

    def reset(self) -> None:
        """Forgets the episodes of all units."""
        self._episodes.clear()

    def advance(self, observation: Any, mask: Any) -> tuple[OpenEpisode, np.ndarray]:
        """Takes a step of the observation's episode, and returns that and the agent's input."""
        episode = self._episode_of(observation)
        numbers, mask = self._read(observation, mask, episode)
        proposed = self._consult(episode.controllers, observation, mask)
        encoded, stages = self._encode(numbers, [mask], episode.stages, True, proposed)
        episode.earlier_stages, episode.stages = episode.stages, stages
        episode.last_numbers, episode.steps = numbers, episode.steps + 1
        return episode, encoded

    def peek(self, observation: Any, mask: Any, needs_mask: bool = True) -> tuple[np.ndarray, Any]:
        """Returns the agent's observation and memory at the last step or the next one."""
        episode = self._episode_of(observation)
        numbers, mask = self._read(observation, mask, episode)
        stages, memory, last = episode.stages, episode.memory, episode.last_numbers
        if last is not None and np.array_equal(numbers, last, equal_nan=True):
            stages, memory = episode.earlier_stages, episode.earlier_memory
            proposed = episode.controllers and episode.controllers.actions
        else:  # a copy of the controller, as this is no step
            proposed = self._consult(copy.deepcopy(episode.controllers), observation, mask)
        return self._encode(numbers, [mask], stages, needs_mask, proposed)[0], memory

    def read_batch(self, observations: Any, masks: Any) -> np.ndarray:
        """Returns the agent's observation for each of many, none of which depends on an episode."""
        rows = table_rows(observations) if self._table else None
        numbers = self._numbers_of_batch(observations) if rows is None else np.empty(len(rows))
        masks = self.masks_of(masks, len(numbers))
        if not len(numbers):
            return numbers
        if rows is not None:
            return np.concatenate([*map(self._encode_row, rows, masks)])
        return self._encode(numbers, masks, self._pipeline.initial_state(len(numbers)))[0]

    def masks_of(self, masks: Any, count: int) -> Sequence[Any]:
        """Returns a mask, or None, for each of a batch's rows."""
        masks = mask_rows(masks, count, self._pipeline.action_space)
        if masks is not None and len(masks) != count:
            raise UsageError(f"Give {count} action_masks, not {len(masks)}.")
        return [None] * count if masks is None else masks

    def rows_of_units(self, observations: Any) -> Sequence[Mapping[Any, Any]]:
        """Returns the rows of a table if each names its unit, and otherwise none."""
        rows = (table_rows(observations) if self._unit_columns else None) or []
        return rows if all(unit_of(row, self._unit_columns) for row in rows) else []

    def _episode_of(self, observation: Any) -> OpenEpisode:
        if self._began != self._graph.began:  # what it remembers is another agent's
            self._began, self._episodes = self._graph.began, {}
        is_row = self._unit_columns and hasattr(observation, "items")
        unit = unit_of(observation, self._unit_columns) if is_row else None
        if unit not in self._episodes:
            self._episodes[unit] = self._new_episode()
        return self._episodes[unit]

    def _new_episode(self) -> OpenEpisode:
        stages = self._pipeline.initial_state(1)
        memory = np.zeros((1, self._graph.state_size), np.float32)
        controllers = Controllers(self._pipeline, 1) if self._pipeline.controller else None
        return OpenEpisode(stages, memory, stages, memory, controllers=controllers)

    def _consult(self, controllers: Controllers | None, observation: Any, mask: Any) -> Any:
        """Returns the action of any controller, which gets the observation as training gave it."""
        if not controllers:
            return None
        controllers.step(0, checked(self._pipeline.observation_space, observation), mask, False)
        return controllers.actions

    def _read(self, observation: Any, mask: Any, episode: OpenEpisode) -> tuple[np.ndarray, Any]:
        """Returns an observation's raw numbers as a batch of one, and its mask."""
        space, table = self._pipeline.observation_space, self._table
        try:
            if table and hasattr(observation, "items"):
                frame = table.encode(observation)
                checked(space, np.where(np.isnan(frame), 0, frame), finite=True)
                mask = table.mask_in(observation) if mask is None else mask
                return frame[None].astype(np.float32), mask
            batch = combine_leaves(np.array, [checked(space, observation, finite=True)])
            return self._pipeline.join(batch), mask
        except SpaceError as error:
            raise UsageError(
                f"The policy's {error}, {moment(episode.steps)}. Give it one "
                f"observation of the space {space}."
            ) from None

    def _encode(
        self,
        numbers: np.ndarray,
        masks: Sequence[Any],
        state: Any,
        needs_mask: bool = True,
        proposed: Any = None,
    ) -> tuple[np.ndarray, PipelineState]:
        pipeline, given = self._pipeline, [mask is not None for mask in masks]
        if needs_mask and pipeline.needs_mask and not all(given):
            raise UsageError(
                "This policy was trained with action masks, and has learned nothing about illegal "
                "actions. Pass the mask, as in policy(observation, action_mask=mask), or a batch's "
                "as action_masks. Where every action is legal, pass a mask of ones."
            )
        mask = pipeline.read_masks(masks) if any(given) else None
        encoded, state = pipeline.run(np, numbers, mask, state, False, proposed)
        if (any(given) or pipeline.has_masks) and not pipeline.allows_action(encoded).all():
            raise UsageError("The action mask allows no action. Give 1 for each legal action.")
        return encoded, state

    def _encode_row(self, row: Mapping[Any, Any], mask: Any) -> np.ndarray:
        """Encodes a row of a batch, whose gaps may take its unit's last values."""
        if self._carries_values and unit_of(row, self._unit_columns):
            return self.advance(row, mask)[1]
        episode = self._new_episode()
        numbers, mask = self._read(row, mask, episode)
        if self._carries_values and not self._rows_are_episodes and np.isnan(numbers).any():
            columns = " and ".join(self._unit_columns)
            cure = f"Add the column {columns}" if columns else "Call the policy row by row"
            raise UsageError(
                "A row of the batch has a gap, which fill_missing=previous fills with its unit's "
                f"last value, but the row names no unit. {cure}, or fill the gap yourself."
            )
        return self._encode(numbers, [mask], episode.stages)[0]

    def _numbers_of_batch(self, observations: Any) -> np.ndarray:
        space = self._pipeline.observation_space
        try:
            if is_nested(space) and not isinstance(observations, Mapping | tuple):
                rows = [checked(space, each) for each in observations]
                batch = rows and stack(space, rows)
            else:
                count = len(leaf_at(observations, next(leaves(space))[0]))
                batch = checked(space, observations, "observations", (count,)) if count else []
        except (SpaceError, LookupError, TypeError) as error:
            cause = f": the {error}" if isinstance(error, SpaceError) else ""
            raise UsageError(f"Give a batch of observations of the space {space}{cause}.") from None
        if isinstance(batch, list):
            return np.empty(0)
        numbers = self._pipeline.join(batch)
        if not (finite := np.isfinite(numbers.astype(np.float32)).all(axis=1)).all():
            raise UsageError(f"Observation {finite.argmin()} holds a NaN or an infinity.")
        return numbers
