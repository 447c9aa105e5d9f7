"""The stage that limits how far an action moves in a step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.types import REACH, Array
from tfrl.wrappers.actions import ActionCodec
from tfrl.wrappers.stage import Features, Inputs, Stage

_ROUNDINGS = 8  # on the way from an agent's action to the environment's


class RateLimit(Stage):
    """Clips each continuous entry to its reach, and shows the agent the two ends of that reach.

    An episode's first action has none before it. It is within the limit of the controller's action,
    which is what the plant would otherwise get, and without a controller it is free.
    """

    def __init__(self, features: Features, actions: ActionCodec, limits: Sequence[float]) -> None:
        self._branches, self._size = len(actions.spec.branches), len(actions.spec.bounds)
        if not self._size:
            raise UsageError("max_action_change limits a Box, and these actions are all discrete.")
        if len(limits) not in (1, self._size):
            raise UsageError(
                f"max_action_change has {len(limits)} numbers, but an action has {self._size} "
                "continuous entries. Give one number, or one for each."
            )
        _, offsets, units = (each[self._branches :] for each in actions.raw_columns())
        types = actions.entry_types()
        moves = np.where([each.kind == "f" for each in types], limits, np.floor(limits))
        # The limit is to hold for the very numbers that the environment gets, after all rounding.
        precision = np.array([np.finfo("e" if each == "e" else "f").eps for each in types])
        moves = moves - _ROUNDINGS * precision * (abs(offsets) + units)
        if moves.min() <= 0:
            raise UsageError(
                f"max_action_change is too small for entry {moves.argmin()} of an action to move, "
                f"as that is of the type {types[moves.argmin()]}."
            )
        self._moves = np.float32(np.minimum(moves / units, 2))
        ones = np.ones(2 * self._size)
        self.features = features.append(REACH, -ones, ones)
        self.state_size = 2 * self._size

    def transform_observation(self, xp: Any, inputs: Inputs, state: Array) -> tuple[Inputs, Array]:
        first = np.repeat(np.array([-1, 1], np.float32), self._size)
        if inputs.controller_action is not None:
            first = self._reach(xp, inputs.controller_action[:, self._branches :])
        reach = xp.where(inputs.steps > 0, state, first)
        return inputs._replace(numbers=xp.concatenate([inputs.numbers, reach], 1)), reach

    def transform_action(self, xp: Any, action: Array, state: Array) -> tuple[Array, Array]:
        entries = xp.asarray(action[:, self._branches :], np.float32)
        entries = xp.minimum(xp.maximum(entries, state[:, : self._size]), state[:, self._size :])
        return xp.concatenate([action[:, : self._branches], entries], 1), self._reach(xp, entries)

    def _reach(self, xp: Any, entries: Array) -> Array:
        ends = xp.concatenate([entries - self._moves, entries + self._moves], 1)
        return xp.minimum(xp.maximum(ends, np.float32(-1)), np.float32(1))
