"""The one batch that every kind of environment becomes, and what a step of it gives."""

import abc
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np

from tfrl.errors import UsageError
from tfrl.types import Array

# In a step's `info`, this tells the learner to see a termination, though the episode goes on.
LIFE_LOST = "tfrl_life_lost"
# In a step's `info`, this holds the reward of each player of a team.
PLAYER_REWARDS = "tfrl_player_rewards"
# Where costs are read, this holds their sum in an `Episode`'s `info`.
TOTAL_COST = "total_cost"
_SUCCESS = re.compile(r"(?i)(.*[\W_]|is)?(success(ful)?|succeeded|solved|won)")


class Observed(NamedTuple):
    """What the sub-environments show, in their own spaces.

    Attributes:
        observations: A nest of arrays with a row for each, which have been checked and copied.
        masks: The action masks beside them: an array, a list with None for a gap, or None.
    """

    observations: Array
    masks: Any = None


class EnvStep(NamedTuple):
    """One step of a batch. Each field has a row for each sub-environment.

    Attributes:
        reached: Where the step led, also if the episode ended there.
        reward: The rewards, in float64.
        terminated: Marks the rows after which nothing is bootstrapped.
        ended: Marks the rows whose episode has ended, for any reason.
        infos: The step's `info`, and not that of any reset after it.
        restarted: What to act on next, if any sub-environment has been reset since `reached`.
        idle: Marks the rows that are no transitions, if there are any.
        extras: Further arrays to keep with the transitions.
    """

    reached: Observed
    reward: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    infos: Sequence[Mapping[str, Any]]
    restarted: Observed | None = None
    idle: np.ndarray | None = None
    extras: Mapping[str, np.ndarray] = {}


class Episode(NamedTuple):
    """An episode's return and length, and the numbers and flags in its last step's `info`."""

    total_reward: float
    length: int
    info: dict[str, float]


class EnvBatch(abc.ABC):
    """Sub-environments that step together. A `with` block closes them.

    Attributes:
        observation_space: The space of one sub-environment, like `action_space`.
        time_limit: The steps after which an episode is truncated, if that is known.
        independent: Whether each sub-environment can be seeded, reset and stepped on its own.
        example: One of the user's objects, which tells the kind of task.
        local: The user's objects that run in this process.
        has_costs: Whether each step's `info` must have a cost.
    """

    has_costs = False
    num_envs: int
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    time_limit: int | None
    independent: bool
    example: Any
    local: Sequence[Any]

    @abc.abstractmethod
    def reset(self, seeds: Sequence[int | None], which: np.ndarray) -> Observed:
        """Resets the marked sub-environments. A vector environment resets all, by one seed."""

    @abc.abstractmethod
    def step(self, actions: Array, active: np.ndarray | None = None) -> EnvStep:
        """Carries out a batch of actions, and resets the sub-environments whose episode ends.

        With `active`, only the marked rows matter to the caller, and only up to their episode's
        end. Independent sub-environments then make no other step, and are not reset.
        """

    @abc.abstractmethod
    def latest(self) -> Sequence[tuple[Any, Any]]:
        """Returns each sub-environment's observation and action mask, as a rule takes them."""

    @abc.abstractmethod
    def attribute(self, name: str) -> tuple[Any, ...]:
        """Returns an attribute of each sub-environment, or of a simulator that is all of them."""

    @abc.abstractmethod
    def is_method(self, name: str) -> bool | None:
        """Returns True for a method of the environments, False for another attribute, or None."""

    @abc.abstractmethod
    def apply_call(self, call: Mapping[str, Any]) -> tuple[Any, ...]:
        """Calls the method "name" with "args" and "kwargs", or gives the attribute its "values"."""

    @abc.abstractmethod
    def close(self) -> None:
        """Closes the environments, unless the user made them."""

    def check_count(self, wanted: int) -> None:
        """Refuses a vector environment that has another number of sub-environments."""
        if wanted != self.num_envs:
            raise UsageError(
                f"num_envs is {wanted:,}, but the vector environment has {self.num_envs:,} "
                "sub-environments. Leave it out or, if a function takes num_envs, add "
                "native_vector."
            )

    def first(self, count: int) -> Self:
        """Returns a view of `count` sub-environments, or of all if they cannot be parted."""
        return self

    def carried_states(self) -> list[Any] | None:
        """Copies what each sub-environment carries between episodes, if they offer that."""
        return None

    def set_carried_states(self, states: Sequence[Any] | None) -> None:
        """Gives the sub-environments what `carried_states` has returned."""
        del states

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()


def derive_seeds(seed: int, count: int) -> list[int]:
    """Returns `seed` and unrelated ones. With seed + i, neighbouring runs would share episodes."""
    return [seed, *(np.random.SeedSequence(seed).generate_state(count - 1) >> 1).tolist()]


def info_figures(info: Mapping[Any, Any]) -> dict[str, float]:
    """Picks the entries that are one finite number, also in an array or a list.

    Flags stay bool. Many environments set one only when it is true, so its mean must count every
    episode.
    """
    figures: dict[str, float] = {}
    for key, value in info.items():
        if isinstance(value, list | tuple) and len(value) == 1:
            value = value[0]
        if hasattr(value, "__array__") and math.prod(getattr(value, "shape", [0])) == 1:
            value = value.item() if hasattr(value, "item") else np.asarray(value).item()
        if isinstance(value, numbers.Real) and math.isfinite(value) and key != LIFE_LOST:
            is_flag = isinstance(value, bool) or (value in (0, 1) and names_success(str(key)))
            figures[str(key)] = bool(value) if is_flag else float(value)
    return figures


def names_success(key: str) -> bool:
    """Tells whether a key of `info`, such as is_success, says that the episode succeeded."""
    return bool(_SUCCESS.fullmatch(key))
