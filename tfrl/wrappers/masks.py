"""Finding an environment's action mask, in each of the forms that other libraries read.

Only "action_mask" and the method `action_masks` are masks by their name alone. An entry "mask" may
be anything, so it counts only if it has a 0 or a 1 for each discrete action.
"""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import flatdim
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

MASK = "action_mask"
_METHOD, _PLAIN = "action_masks", "mask"  # as in MaskablePPO, and in Tianshou


def mask_size(actions: spaces.Space) -> int:
    """The number of entries in a mask of these actions, or 0 if they are not discrete."""
    if isinstance(actions, spaces.Dict):
        return sum(map(mask_size, actions.values()))
    if isinstance(actions, spaces.Tuple):  # a choice and its parameters
        return mask_size(actions[0])
    discrete = isinstance(actions, spaces.Discrete | spaces.MultiDiscrete)
    return flatdim(actions) if discrete else 0


def mask_paths(observations: spaces.Space, actions: spaces.Space) -> list[tuple]:
    """The keys that lead to the mask in a Dict observation, or to that of each player of a team."""
    if not isinstance(observations, spaces.Dict):
        return []
    if isinstance(actions, spaces.Dict) and list(observations) == list(actions):
        paths = [(n, *path) for n in actions for path in mask_paths(observations[n], actions[n])]
        return paths if len(paths) == len(actions) else []
    if MASK in observations.spaces:
        return [(MASK,)]
    part: Any = observations.spaces.get(_PLAIN)
    binary = isinstance(part, spaces.MultiBinary) or (
        isinstance(part, spaces.Box) and (part.low >= 0).all() and (part.high <= 1).all()
    )
    return [(_PLAIN,)] if binary and flatdim(part) == mask_size(actions) > 0 else []


def observes_mask(observations: spaces.Space, actions: spaces.Space) -> bool:
    """Whether observations have an entry "action_mask", so that no other form is looked for."""
    return any(MASK in path for path in mask_paths(observations, actions))


def plain_mask(info: Mapping[str, Any], size: int) -> np.ndarray | None:
    """The entry "mask" of an info as a flat array, if it holds so many zeros and ones."""
    if not (size and isinstance(given := info.get(_PLAIN), np.ndarray | list | tuple)):
        return None
    try:
        parts = given if isinstance(given, list | tuple) else [given]
        flat = np.concatenate([np.ravel(part) for part in parts])
    except ValueError:  # it is empty or ragged
        return None
    fits = flat.size == size and flat.dtype.kind in "biuf" and ((flat == 0) | (flat == 1)).all()
    return flat if fits else None


class MaskInInfo(gymnasium.Wrapper):
    """Puts a mask from the method `action_masks` or the entry "mask" into info["action_mask"].

    Attributes:
        detect_masks: Whether it does.
    """

    def __init__(self, env: gymnasium.Env, detect_masks: bool) -> None:
        super().__init__(env)
        self.detect_masks, self._size = detect_masks, mask_size(env.action_space)
        self._observed = observes_mask(env.observation_space, env.action_space)
        self._method = env.get_wrapper_attr(_METHOD) if env.has_wrapper_attr(_METHOD) else None

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        return observation, self._with_mask(info, False)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, self._with_mask(info, terminated)

    def _with_mask(self, info: dict[str, Any], terminated: Any) -> dict[str, Any]:
        if not self.detect_masks or self._observed or MASK in info:
            return info
        if callable(self._method):  # which need not work in a terminal state
            mask = None if np.any(terminated) else self._method()
        else:
            mask = plain_mask(info, self._size)
        return info if mask is None else {**info, MASK: mask}


class MasksInInfos:
    """What `MaskInInfo` does, for the infos of a vector environment."""

    def __init__(self, vector: VectorEnv, detect_masks: bool) -> None:
        observations, actions = vector.single_observation_space, vector.single_action_space
        self._active = detect_masks and not observes_mask(observations, actions)
        self._count, self._size = vector.num_envs, mask_size(actions)
        self._method = _method_of(vector) if self._active else None

    def __call__(self, info: Mapping[str, Any]) -> Mapping[str, Any]:
        """The info of the last step or reset, with an "action_mask" if there is a mask."""
        if not self._active or MASK in info:
            return info
        if self._method:
            return self._with_rows(info, self._method())
        if isinstance(final := info.get("final_info"), Mapping):
            info = {**info, "final_info": self._with_rows(final, self._plain_rows(final))}
        return self._with_rows(info, self._plain_rows(info))

    def _plain_rows(self, info: Mapping[str, Any]) -> list[Any]:
        if not isinstance(rows := info.get(_PLAIN), np.ndarray) or rows.shape[:1] != (self._count,):
            return []
        given = np.broadcast_to(info.get(f"_{_PLAIN}", True), self._count)
        pairs = zip(rows, given, strict=True)
        return [plain_mask({_PLAIN: row}, self._size) if on else None for row, on in pairs]

    def _with_rows(self, info: Mapping[str, Any], rows: Any) -> Mapping[str, Any]:
        if isinstance(rows, np.ndarray):
            return {**info, MASK: rows}
        given = np.array([row is not None for row in rows], bool)
        masks = np.fromiter(rows, object, len(rows))
        return {**info, MASK: masks, f"_{MASK}": given} if given.any() else info


def _method_of(vector: Any) -> Callable[[], Any] | None:
    """`action_masks` of the vector environment, of one of its wrappers, or of its members."""
    while not callable(getattr(vector, _METHOD, None)) and vector is not vector.unwrapped:
        vector = vector.env
    if callable(method := getattr(vector, _METHOD, None)):
        return method
    of_singles = isinstance(vector, SyncVectorEnv | AsyncVectorEnv)
    if of_singles and all(vector.call("has_wrapper_attr", _METHOD)):
        return lambda: vector.call(_METHOD)
    return None
