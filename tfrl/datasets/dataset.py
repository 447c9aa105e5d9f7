"""A data set in memory, and the settings that say how to read one."""

import dataclasses
import hashlib
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from tfrl.config.fields import option
from tfrl.envs.factory import EnvConfig
from tfrl.errors import UsageError
from tfrl.wrappers.rows import Table

_BLOCK_NUMBERS = 2**18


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
        "", "The legal actions: 1 or 0 for each, or their labels. none reads no mask."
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
        "Declares that there are so many discrete actions, counted from 0.",
        at_least=1,
        at_most=100_000,
    )
    reading_version: int = option(
        2,
        "The rules by which a log is read and held out. A stored run keeps those that it began "
        "with, so that it resumes on the same transitions.",
        at_least=1,
        at_most=2,
    )

    def __post_init__(self) -> None:
        if bool(self.action_low) != bool(self.action_high):
            raise UsageError("Give action_low and action_high together.")
        if self.action_low and self.num_actions:
            raise UsageError("Give action bounds or num_actions, not both.")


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
        """The settings for this task's environment, where the user's own arguments win."""
        return dataclasses.replace(
            config,
            env_name=self.env_name,
            env_kwargs=self.env_kwargs | config.env_kwargs,
            max_episode_steps=config.max_episode_steps or self.max_episode_steps,
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Transitions, one a row, in the order in which they were logged.

    Attributes:
        observations: Shape [N, size]; uint8 if logged so, as pixels are, and otherwise float32.
        actions: As logged: float32 of shape [N, size], or int64 of shape [N] if Discrete.
        rewards: float32, shape [N]; None if the log has none.
        next_observations: Like `observations`. Where `terminals` is true they may be arbitrary.
        terminals: Where the task itself ended, so that nothing is bootstrapped.
        ends: Each episode's last transition, whatever ended it.
        rows: The number of the logged row that each transition begins with.
        episode_returns: From every logged row, also those that make no transition.
        episode_lengths: In logged rows.
        observation_space: The space before flattening.
        action_space: As declared, or else as inferred from the actions.
        action_space_declared: Whether the source or the settings gave the action space.
        columns: The names in the source of each field that was read.
        notes: What the reader had to infer or correct.
        table: For a log with named columns, how they became observations and actions.
        propensities: The probability of each logged action, if the log has it.
        units: If the log has ids, a number for each transition's. One unit, such as a customer or a
            machine, may have many episodes.
        times: If the log has a column of times, each transition's, as a number.
        action_masks: The legal options of each observation and of the next, shape [N, 2, options],
            if the log has them.
        uncorrected: Where terminal flags or the order of keys were corrected, gives the
            transitions without that.
        read_again: From `load_dataset`, gives what its source is under another `reading_version`.
            A changed copy lacks it.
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

    def digest(self) -> str:
        """The SHA-256 of the transitions, whatever format they came in."""
        digest = hashlib.sha256(str([self.observations.shape, self.actions.shape]).encode())
        steps = self.observations, self.actions, self.rewards, self.next_observations
        for array in (*steps, self.terminals, self.ends):
            if array is not None:
                kind = np.float32 if array.dtype == np.uint8 else array.dtype
                for block in row_blocks(array):
                    digest.update(np.ascontiguousarray(array[block], kind).data)
        return digest.hexdigest()

    def former_digest(self) -> str | None:
        """Where something was corrected, the digest that runs stored before tfrl did so."""
        if self.uncorrected is None:
            return None
        former, size = self.uncorrected(), self.observations.shape[1]
        return dataclasses.replace(  # fitted to an environment as this one has been
            former,
            observations=former.observations[:, :size],
            next_observations=former.next_observations[:, :size],
            actions=former.actions.reshape(-1, *self.actions.shape[1:]).astype(self.actions.dtype),
        ).digest()


def row_blocks(array: np.ndarray) -> list[slice]:
    """Slices that cover the rows, each so small that a copy of it costs little memory."""
    length = max(_BLOCK_NUMBERS // math.prod(array.shape[1:]), 1)
    return [slice(start, start + length) for start in range(0, len(array), length)]
