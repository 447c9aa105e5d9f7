"""A data set in memory, and the settings that say how to read one."""

import dataclasses
import hashlib
import math
from collections.abc import Callable
from typing import Any, Literal, Protocol

import numpy as np
from gymnasium import spaces

from tfrl.config.fields import option
from tfrl.envs.factory import EnvConfig
from tfrl.errors import UsageError
from tfrl.wrappers.rows import Table

_BLOCK_NUMBERS = 2**18
_PER_TRANSITION = (
    *("observations", "actions", "rewards", "next_observations", "terminals", "ends", "rows"),
    *("propensities", "units", "times", "action_masks"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatasetConfig:
    """Data (columns are comma-separated names or shell patterns; usual names need no flag)"""

    dataset: str = option("", "A file, a folder of files, a D4RL name or a Minari id.")
    observation_columns: str = option(
        "", "The columns that the policy sees, as names or patterns such as 'region,state_*'."
    )
    action_columns: str = option("", "The columns of the action.")
    next_observation_columns: str = option(
        "", "The columns of the observation that followed the action."
    )
    reward_column: str = option("", "The column of the reward.")
    terminal_column: str = option("", "A column that is true where the task itself ended.")
    timeout_column: str = option("", "A column that is true where an episode was only cut short.")
    episode_column: str = option(
        "", "A column with an id for each episode, such as that of a machine or a patient."
    )
    time_column: str = option(
        "", "A column of dates or numbers, by which each episode's rows are sorted."
    )
    propensity_column: str = option(
        "", "A column of the probability with which each logged action was chosen, or none."
    )
    action_mask_columns: str = option(
        "", "The action mask: 1 or 0 for each action, or the legal labels. none reads no mask."
    )
    category_columns: str = option("", "Columns whose numbers are only labels. Text needs no flag.")
    fill_missing: Literal["", "previous", "mean"] = option(
        "", "Fills gaps in observations: from earlier in the episode, or with the column's mean."
    )
    cut_at_time_limit: bool = option(
        False, "Reads a terminal flag on the step that reaches the time limit as a timeout."
    )
    action_low: tuple[float, ...] = option((), "Lower bound of all actions, or of each column.")
    action_high: tuple[float, ...] = option((), "Upper bound of all actions, or of each column.")
    num_actions: int | None = option(
        None,
        "Declares that there are this many discrete actions, counted from 0.",
        at_least=1,
        at_most=100_000,
    )
    reading_version: int = option(
        3,
        "The rules by which a log is read and held out. A stored run keeps those that it began "
        "with, so that it resumes on the same transitions.",
        at_least=1,
        at_most=3,
    )

    def __post_init__(self) -> None:
        if bool(self.action_low) != bool(self.action_high):
            raise UsageError("Give action_low and action_high together.")
        if self.action_low and self.num_actions:
            raise UsageError("Give action bounds or num_actions, not both.")

    @property
    def legacy(self) -> bool:
        """Whether the log is read by the rules of version 1, as a stored run may require.

        Those rules take a log as it stands. They find no time or unit column by its name, keep rows
        of totals, open no objects in cells, follow links, know fewer spellings of times, infer no
        switches, and reinterpret no "done" flag.
        """
        return self.reading_version == 1


COLUMN_SETTINGS = [
    field.name for field in dataclasses.fields(DatasetConfig) if "_column" in field.name
]
# How a run read its data. Whatever reads more data for that run begins with the same.
LAYOUT_SETTINGS = [*COLUMN_SETTINGS, "cut_at_time_limit", "fill_missing"]


@dataclasses.dataclass(frozen=True)
class Task:
    """What a data set's source knows of the environment behind it.

    Attributes:
        env_name: The Gymnasium id to evaluate in, or "" if there is no faithful one.
        reference_scores: The returns that count as a normalised score of 0 and of 100.
    """

    env_name: str = ""
    env_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    max_episode_steps: int | None = None
    reference_scores: tuple[float, float] | None = None

    def applied_to(self, config: EnvConfig) -> EnvConfig:
        """Returns the settings of this task's environment, where the user's arguments win."""
        return dataclasses.replace(
            config,
            env_name=self.env_name,
            env_kwargs=self.env_kwargs | config.env_kwargs,
            max_episode_steps=config.max_episode_steps or self.max_episode_steps,
        )


class PolicyFormat(Protocol):
    """The labels and actions of an existing policy, by which more data for it must be read."""

    @property
    def table(self) -> Table | None: ...

    @property
    def action_space(self) -> spaces.Space: ...


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Transitions, one a row, in the order in which they were logged.

    Attributes:
        observations: Shape [N, size]; uint8 if logged so, as pixels are, and otherwise float32.
        actions: The logged actions: float32 of shape [N, size], or int64 of shape [N] if Discrete.
        rewards: float32 of shape [N], or None if the log has no rewards.
        next_observations: Shape [N, size]. Where `terminals` is true they may be arbitrary.
        terminals: True where the task itself ended, so that nothing is bootstrapped.
        ends: True for each episode's last transition, whatever ended it.
        rows: The number of the logged row that each transition begins with.
        episode_returns: Each episode's return over all its rows, even one that makes no transition.
        episode_lengths: Each episode's number of logged rows.
        observation_space: The space of an observation before it is flattened.
        action_space: The declared space, or else the one inferred from the actions.
        action_space_declared: Whether the source or the settings gave the action space.
        columns: The names in the source of each field that was read.
        notes: Sentences on what the reader had to infer or correct.
        table: For a log with named columns, how they became observations and actions.
        propensities: The probability of each logged action, if the log has it.
        units: The number of each transition's unit, if the log has ids. One unit, such as a
            customer or a machine, may have many episodes.
        times: Each transition's time as a number, if the log has a column of times.
        action_masks: The action mask of each observation and of the next, shape [N, 2, actions],
            if the log has masks.
        uncorrected: Where terminal flags or the order of keys were corrected, a function that
            returns the transitions without the correction, for `former_digest`.
        read_again: A function that reads the source again under a given `reading_version`. Only
            the result of `load_dataset` has it, and a changed copy does not.
        reported: The findings that have been logged, so that none is logged twice.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None
    next_observations: np.ndarray
    terminals: np.ndarray
    ends: np.ndarray
    rows: np.ndarray
    episode_returns: np.ndarray | None
    episode_lengths: np.ndarray
    observation_space: spaces.Space
    action_space: spaces.Space
    action_space_declared: bool
    task: Task
    columns: dict[str, list[str]]
    notes: list[str]
    table: Table | None = None
    propensities: np.ndarray | None = None
    units: np.ndarray | None = None
    times: np.ndarray | None = None
    action_masks: np.ndarray | None = None
    uncorrected: Callable[[], "Dataset"] | None = None
    read_again: Callable[[int], "Dataset"] | None = dataclasses.field(default=None, init=False)
    reported: set[str] = dataclasses.field(default_factory=set)

    def __len__(self) -> int:
        return len(self.observations)

    def __repr__(self) -> str:
        return f"<Dataset of {len(self):,} transitions in {len(self.episode_lengths):,} episodes>"

    def part(self, kept: np.ndarray) -> "Dataset":
        """Returns the transitions that are marked. An episode is cut where it loses its next."""
        arrays = {name: getattr(self, name) for name in _PER_TRANSITION}
        arrays["ends"] = self.ends | ~np.r_[kept[1:], False]
        return dataclasses.replace(self, **{k: x[kept] for k, x in arrays.items() if x is not None})

    def digest(self) -> str:
        """Returns the SHA-256 of the transitions, whatever format they came in."""
        digest = hashlib.sha256(str([self.observations.shape, self.actions.shape]).encode())
        steps = self.observations, self.actions, self.rewards, self.next_observations
        for array in (*steps, self.terminals, self.ends):
            if array is not None:
                kind = np.float32 if array.dtype == np.uint8 else array.dtype
                for block in row_blocks(array):
                    digest.update(np.ascontiguousarray(array[block], kind).data)
        return digest.hexdigest()

    def former_digest(self) -> str | None:
        """Returns the digest without corrections, if any were made, which older runs stored."""
        if self.uncorrected is None:
            return None
        former, size = self.uncorrected(), self.observations.shape[1]
        return dataclasses.replace(  # fitted to an environment as this one has been
            former,
            observations=former.observations[:, :size],
            next_observations=former.next_observations[:, :size],
            actions=former.actions.reshape(-1, *self.actions.shape[1:]).astype(self.actions.dtype),
        ).digest()


def episode_numbers(ends: np.ndarray) -> np.ndarray:
    """Returns the number of each row's episode, given the flags of the episodes' last rows."""
    return np.cumsum(ends) - ends


def episode_starts(ends: np.ndarray) -> np.ndarray:
    """Returns the index of each episode's first row."""
    return np.flatnonzero(np.r_[True, ends[:-1]])


def episode_lengths(ends: np.ndarray) -> np.ndarray:
    """Returns the number of rows in each episode."""
    return np.diff(episode_starts(ends), append=len(ends))


def episode_steps(ends: np.ndarray) -> np.ndarray:
    """Returns the number of steps before each row in its episode."""
    return np.arange(len(ends)) - episode_starts(ends).repeat(episode_lengths(ends))


def unit_numbers(dataset: Dataset) -> np.ndarray:
    """Numbers each transition's unit in the order of the log. Without ids, an episode is a unit."""
    episodes = episode_numbers(dataset.ends)
    if dataset.units is None:
        return episodes
    ids = dataset.units[episode_starts(dataset.ends)]
    _, firsts, units = np.unique(ids, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[units][episodes]


def row_blocks(array: np.ndarray) -> list[slice]:
    """Returns slices that cover the rows, each so small that a copy of it costs little memory."""
    length = max(_BLOCK_NUMBERS // math.prod(array.shape[1:]), 1)
    return [slice(start, start + length) for start in range(0, len(array), length)]
