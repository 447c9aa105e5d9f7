"""A vector environment as a single one, for all that needs only its spaces or one episode."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from gymnasium.vector import VectorEnv

from tfrl.envs.worlds import Worlds, info_of
from tfrl.types import combine_leaves
from tfrl.wrappers.masks import MASK, mask_paths


class FirstWorld(gymnasium.Env):
    """Plays the first world, and keeps the others going.

    Attributes:
        vector: All worlds, which training and evaluation step as a batch.
        limit: The time limit that it is said to keep.
    """

    def __init__(self, vector: VectorEnv, limit: int | None = None, owned: bool = True) -> None:
        """Unless it is `owned`, closing it is left to the user."""
        self.vector, self._owned = vector, owned
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata, self.render_mode = vector.metadata, vector.render_mode
        self.limit = limit or getattr(vector.unwrapped, "max_episode_steps", None)
        self._max_episode_steps = self.limit  # as `TimeLimit` names it
        self._worlds = Worlds(vector, None, self.limit)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        worlds = self._worlds
        worlds.reset(seed)
        return row_of(worlds.observation, 0), info_of(worlds.info, 0, worlds.count)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        worlds = self._worlds
        row = worlds.step(self.for_all(worlds, [action]))[0]
        ends = bool(row.terminated), bool(row.ended and not row.terminated)
        info = info_of(worlds.last_info, 0, worlds.count)
        return row.next_observation, float(row.reward), *ends, info

    def for_all(self, worlds: Worlds, actions: list[Any]) -> Any:
        """Those of the first worlds. The others copy them or, under a mask, take a legal option."""
        space, masks = self.action_space, worlds.info.get(MASK)
        if masks is None and len(paths := mask_paths(self.observation_space, space)) == 1:
            masks = worlds.observation[paths[0][0]]
        rows = [actions[index % len(actions)] for index in range(worlds.count)]
        if masks is not None and isinstance(space, Discrete | MultiDiscrete):
            for index in range(len(actions), worlds.count):
                if masks[index] is not None:
                    rows[index] = _first_legal(space, masks[index])
        return combine_leaves(np.array, rows)

    def render(self) -> Any:
        frames = self.vector.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        if self._owned:
            self.vector.close()


def first_world(env: gymnasium.Env) -> FirstWorld | None:
    """What an environment's wrappers hold, if that is a vector environment."""
    return env.unwrapped if isinstance(env.unwrapped, FirstWorld) else None


def row_of(rows: Any, index: int) -> Any:
    """One world's part of a nest of arrays."""
    return combine_leaves(lambda each: each[0][index], [rows])


def _first_legal(space: Discrete | MultiDiscrete, mask: Any) -> np.ndarray:
    sizes = np.ravel(space.n if isinstance(space, Discrete) else space.nvec)
    choices = np.split(np.hstack(mask) != 0, np.cumsum(sizes)[:-1])
    return space.start + np.reshape([np.argmax(legal) for legal in choices], space.shape or ())
