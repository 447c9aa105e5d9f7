"""The stage that shows the agent what today's controller would do."""

from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.types import PROPOSAL, Array, Spec
from tfrl.wrappers.actions import ActionCodec
from tfrl.wrappers.stage import Features, Inputs, Stage


class Proposal(Stage):
    """Appends the controller's action: a one-hot code for each branch, then the continuous part.

    The controller is the user's Python, so the pipeline's caller runs it, as does an export's.
    """

    def __init__(self, features: Features, actions: ActionCodec) -> None:
        places, offsets, units = actions.raw_columns()
        self._places, self._offsets, self._units = places, np.float32(offsets), np.float32(units)
        sizes, entries = actions.spec.branches, len(actions.spec.bounds)
        self._branches, self._branch = len(sizes), np.repeat(range(len(sizes)), sizes)
        self._choice = np.array([k for size in sizes for k in range(size)], np.float32)
        self._lowest = np.array([0] * len(sizes) + [-1] * entries, np.float32)
        self._highest = np.array([size - 1 for size in sizes] + [1] * entries, np.float32)
        low = [0] * sum(sizes) + [-1] * entries
        self.features = features.append(PROPOSAL, low, np.ones(len(low)))

    def transform_observation(self, xp: Any, inputs: Inputs, state: Array) -> tuple[Inputs, Array]:
        if inputs.controller_action is None:
            raise UsageError(
                "This policy corrects a controller, whose actions a log does not hold apart from "
                "those that were taken. Score it in an environment."
            )
        action = (xp.take(inputs.controller_action, self._places, 1) - self._offsets) / self._units
        action = xp.minimum(xp.maximum(action, self._lowest), self._highest)
        parts = [inputs.numbers, action[:, self._branches :]]
        if self._branches:
            code = xp.equal(xp.take(action, self._branch, 1), self._choice)
            parts.insert(1, xp.asarray(code, np.float32))
        return inputs._replace(numbers=xp.concatenate(parts, 1), controller_action=action), state


def proposed_actions(observations: np.ndarray, spec: Spec) -> np.ndarray:
    """Reads the controller's actions back from an agent's observations."""
    proposal = observations[:, spec.fields[PROPOSAL].spans[0]]
    *codes, entries = np.split(proposal, np.cumsum(spec.action_choices, dtype=int), axis=1)
    actions = np.column_stack([*(code.argmax(1) for code in codes), entries])
    return actions.astype(spec.action_dtype).reshape(-1, *spec.action_shape)
