"""The stage that shows the agent the recent past: observations, its own actions and a clock."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.types import HISTORY, ActionSpec, Array, Spec, Transition
from tfrl.wrappers.spaces import LARGEST_OBSERVATION
from tfrl.wrappers.stage import Features, Inputs, Stage

_CLOCK_UNIT = 1_000  # steps, so that the clock suits an agent that does not standardise
_MOST_UNASKED = 256  # numbers, with which a full replay buffer takes 2 GB


class History(Stage):
    """Appends means over ever longer blocks of the past, and the number of steps so far.

    The blocks are the steps 1, 2, 3 to 4, 5 to 8 and so on before now. Each gives how far its
    observations lie from the present one, as consecutive observations nearly coincide, and its
    actions. A discrete action counts as a one-hot code without its first entry.

    The state holds each step's numbers and action, newest first. Before an episode, it counts as
    the first observation with an action of 0.

    Attributes:
        width: The numbers that it keeps of one step, and gives for one block.
    """

    def __init__(
        self,
        size: int,
        actions: ActionSpec,
        length: int,
        features: Features | None = None,
        clock: bool = True,
    ) -> None:
        """It gets `size` numbers, which any `features` describe, and looks `length` steps back."""
        self._clock = clock
        self._size, self._actions, self._length = size, actions, length
        self._branch = np.repeat(range(len(actions.branches)), np.array(actions.branches, int) - 1)
        self._choice = np.array([k for n in actions.branches for k in range(1, n)], np.float32)
        self.width = size + len(self._choice) + len(actions.bounds)
        self.state_size = (length + 1) * self.width
        if self.state_size > LARGEST_OBSERVATION:
            raise UsageError(
                f"The history has {self.state_size:,} numbers, but tfrl's limit is "
                f"{LARGEST_OBSERVATION:,}. Lower history_length."
            )
        self._edges = [0, *(min(2**k, length) for k in range(self.blocks(length)))]
        unbounded = np.full(self.blocks(length) * self.width + 1, np.inf)
        self.features = features and features.append(HISTORY, -unbounded, unbounded)

    @staticmethod
    def blocks(length: int) -> int:
        """The number of blocks that cover so many steps."""
        return math.ceil(math.log2(length)) + 1

    @classmethod
    def affordable(cls, size: int, actions: ActionSpec, lengths: Sequence[int]) -> list[int]:
        """Selects the lengths that a run may take without being asked."""
        width = cls(size, actions, 1).width
        return [each for each in lengths if cls.blocks(each) * width <= _MOST_UNASKED]

    def transform_observation(self, xp: Any, inputs: Inputs, state: Array) -> tuple[Inputs, Array]:
        length, width = self._length, self.width
        # TFLite would turn a product with 0 into a constant of one row.
        no_action = xp.where(inputs.steps < 0, state[:, self._size : width], np.float32(0))
        now = xp.concatenate([inputs.numbers, no_action], 1)
        past = xp.where(inputs.steps > 0, state[:, : length * width], xp.tile(now, [1, length]))
        offsets = xp.reshape(past, [-1, length, width]) - xp.reshape(now, [-1, 1, width])
        means = [xp.sum(offsets[:, a:b] / (b - a), 1) for a, b in itertools.pairwise(self._edges)]
        clock = xp.asarray(inputs.steps / _CLOCK_UNIT, np.float32)
        clock = clock if self._clock else no_action[:, :1]
        numbers = xp.concatenate([inputs.numbers, *means, clock], 1)
        return inputs._replace(numbers=numbers), xp.concatenate([now, past], 1)

    def transform_action(self, xp: Any, action: Array, state: Array) -> tuple[Array, Array]:
        rows = xp.asarray(xp.reshape(action, [-1, math.prod(self._actions.shape)]), np.float32)
        parts = [state[:, : self._size], rows[:, len(self._actions.branches) :]]
        if len(self._choice):
            code = xp.equal(xp.take(rows, self._branch, 1), self._choice)
            parts.append(xp.asarray(code, np.float32))
        return action, xp.concatenate([*parts, state[:, self.width :]], 1)

    def replay(self, rows: Transition) -> Transition:
        """Adds the history to steps [T, num_envs] from episodes' starts on, before any masks."""
        state = np.zeros((rows.ended.shape[1], self.state_size), np.float32)
        steps, seen, reached = np.zeros((len(state), 1), np.int64), [], []

        def encode(observation: np.ndarray, steps: np.ndarray, state: Array) -> tuple[Array, Array]:
            numbers, mask = np.split(observation, [self._size], axis=1)
            inputs, state = self.transform_observation(np, Inputs(numbers, steps), state)
            return np.hstack([inputs.numbers, mask]), state

        for step in (rows[time] for time in range(len(rows))):
            observation, state = encode(step.observation, steps, state)
            state = self.transform_action(np, step.action, state)[1]
            seen.append(observation)
            reached.append(encode(step.next_observation, steps + 1, state)[0])
            steps = np.where(step.ended[:, None], 0, steps + 1)
        return rows.replace(observation=np.array(seen), next_observation=np.array(reached))


def without_history(rows: Transition, spec: Spec, numbers_only: bool = False) -> Transition:
    """Takes any history out of the observations and, if asked, any masks."""
    present = spec.present
    columns = present if numbers_only else np.r_[present, spec.numbers.stop : spec.observation_size]
    return rows.map_observations(lambda observation: observation[..., columns])
