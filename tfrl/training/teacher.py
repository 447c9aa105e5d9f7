"""A user's function that says what to do, for an agent that begins by imitating it."""

import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.types import Transition
from tfrl.wrappers.adapter import Adapter

TEACHER_ACTION, IMITATING = "teacher_action", "imitating"


class Teacher:
    """Labels the observations that the agent's own actions lead to."""

    def __init__(
        self, source: str | Callable[[Any], Any], steps: int, adapter: Adapter, first: np.ndarray
    ) -> None:
        """Without a `source` it labels nothing. Otherwise it is tried on `first[0]` at once."""
        self._steps, self._adapter = steps if source else 0, adapter
        try:
            named = isinstance(source, str) and source
            self._function: Any = pkgutil.resolve_name(named) if named else source
        except (ImportError, AttributeError, ValueError) as error:
            raise UsageError(f"Cannot import the teacher {source}: {error}.") from error
        if source and not callable(self._function):
            raise UsageError(f"The teacher must be a function, which {source} is not.")
        if source and isinstance(adapter.action_space, spaces.Dict | spaces.Tuple):
            raise UsageError(
                f"A teacher cannot give actions of {adapter.action_space}. Leave it out, or wrap "
                "the environment so that its actions are Box, Discrete or MultiDiscrete."
            )
        if source:
            self._ask(first[0])

    def specs(self, row: Transition) -> dict[str, Any]:
        """Those of the extras that `label` gives, for one row."""
        return {TEACHER_ACTION: row.action, IMITATING: row.ended}

    def label(self, rollout: Transition, step: int) -> dict[str, np.ndarray]:
        """Extras for a rollout that ends at `step`. If it began after imitation, actions are -1."""
        imitating = step - rollout.ended.size < self._steps
        actions = np.full_like(rollout.action, -1)
        if imitating:
            asked = [self._ask(observation) for observation in rollout.flatten().observation]
            actions = np.reshape(asked, actions.shape)
        return {TEACHER_ACTION: actions, IMITATING: np.full_like(rollout.ended, imitating)}

    def _ask(self, observation: np.ndarray) -> np.ndarray:
        adapter = self._adapter
        space: Any = adapter.action_space
        given = self._function(adapter.newest_observation(observation))
        action = np.asarray(given)
        if np.can_cast(action.dtype, space.dtype, "same_kind"):  # a bool or a float64, say
            action = action.astype(space.dtype)
        if not space.contains(action):
            raise UsageError(f"The teacher gave {given!r}, which is not in {space}.")
        return adapter.actions.to_agent(action.reshape(1, -1)).reshape(adapter.spec.action_shape)
