"""A simulator that steps many worlds at once, in any of Gymnasium's three autoreset modes."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from tfrl.errors import UsageError
from tfrl.types import Array, Transition, combine_leaves
from tfrl.wrappers.adapter import Adapter
from tfrl.wrappers.batches import BatchEncoder
from tfrl.wrappers.episodes import Episode, info_figures
from tfrl.wrappers.masks import MasksInInfos
from tfrl.wrappers.observations import Misfit, checked_parts

_MODES = ", ".join(f"AutoresetMode.{mode.name}" for mode in AutoresetMode)


class Worlds:
    """Gives true transitions: in an agent's numbers with an `adapter`, and else in its own.

    Attributes:
        observation: What to act on next, with a row for each world.
        info: What the simulator said with that.
        last_info: What it said of the last step, and not of any reset after that.
        starting: Which rows of `observation` have no step of their episode before them.
        real: Which rows of the last step are transitions. The others only reset their world.
        finished: The episodes that the last step ended, by world.
    """

    observation: Array
    info: Mapping[str, Any]
    last_info: Mapping[str, Any]

    def __init__(self, vector: VectorEnv, adapter: Adapter | None, limit: int | None) -> None:
        self._vector, self._adapter, self._limit = vector, adapter, limit
        self.count, self._mode = vector.num_envs, autoreset_mode(vector)
        self._encoder = BatchEncoder(adapter, self.count) if adapter else None
        self._with_masks = MasksInInfos(vector, adapter.detect_masks if adapter else True)
        self._nobody = np.zeros(self.count, bool)
        self._doubted = False

    def reset(self, seed: int | None) -> None:
        """Begins an episode in every world."""
        # Simulators seed world i with seed + i, by which neighbouring seeds would share episodes.
        seed = None if seed is None else int(np.random.SeedSequence(seed).generate_state(1)[0] >> 2)
        seen, info = self._vector.reset(seed=seed)
        self.info = self._with_masks(info)
        self.starting, self._resetting = ~self._nobody, self._nobody
        self._totals, self._lengths = np.zeros(self.count), np.zeros(self.count, int)
        self.finished: dict[int, Episode] = {}
        self.observation = self._encode(seen, self.info, self.starting)
        self._check_masks()

    def step(self, action: Array) -> Transition:
        """One step of the simulator, with no extras."""
        seen, reward, terminated, truncated, given = self._vector.step(self._to_env(action))
        self.real = ~self._resetting
        reward = np.where(self.real, self._column(reward, "rewards"), 0.0)
        terminated = self._column(terminated, "terminations").astype(bool) & self.real
        ended = (terminated | self._column(truncated, "truncations").astype(bool)) & self.real
        before, some_ended = self.observation, ended.any()
        self.info = self.last_info = info = self._with_masks(given)
        if some_ended and ("final_obs" in info) != (self._mode is AutoresetMode.SAME_STEP):
            raise UsageError(
                f"The vector environment declares {self._mode}, but the info of a step that ends "
                f"an episode {'has' if 'final_obs' in info else 'lacks'} final_obs, which goes "
                "with SAME_STEP alone. Correct one of the two."
            )
        if some_ended and self._mode is AutoresetMode.SAME_STEP:
            self.last_info = _merged_info(info, ended)
            after = self._encode(_merged(seen, info["final_obs"], ended), self.last_info)
            self.observation = self._restart(seen, info, ended, after)
        else:
            self.observation = after = self._encode(seen, info, self._resetting)
        self._count(reward, ended)
        if some_ended and self._mode is AutoresetMode.DISABLED:
            self._reset_some(ended, _copied(seen), after)
        self.starting = ended | self._resetting
        self._resetting = ended if self._mode is AutoresetMode.NEXT_STEP else self._nobody
        self._check_masks()
        return Transition(before, action, reward.astype(np.float32), after, terminated, ended)

    def play(
        self, decide: Callable[[int], Array], count: int, seed: int, cap: int
    ) -> tuple[list[Episode], int]:
        """The first episode of the first `count` worlds, and how many of them `cap` has cut.

        `decide` gets the steps so far, and gives an action for each world.
        """
        self.reset(seed)
        played: dict[int, Episode] = {}
        for step in range(cap):
            self.step(decide(step))
            played = {i: each for i, each in self.finished.items() if i < count} | played
            if len(played) == count:
                break
        cut = self._episodes(np.setdiff1d(range(count), list(played)))
        return [(cut | played)[index] for index in range(count)], len(cut)

    def _reset_some(self, which: np.ndarray, before: Any, encoded: Array) -> None:
        seen, given = self._vector.reset(options={"reset_mask": which.copy()})
        info = self._with_masks(given)
        self.observation = self._restart(seen, info, which, encoded)
        self.info = _merged_info({**self.info, "final_info": info}, which)
        moved: list[Any] = []
        combine_leaves(lambda x: moved.append(np.any((x[0] != x[1])[~which])), [before, seen])
        if any(moved) and not self._doubted:
            self._doubted = True
            logging.getLogger(__name__).warning(
                "A reset of some worlds changed the observations of others. Unless that is only "
                'noise, the vector environment ignores options["reset_mask"], and the agent '
                "will learn from steps that never happened."
            )

    def _check_masks(self) -> None:
        if self._adapter:
            self._adapter.check_masks(self.observation, self.info, final=self._resetting)

    def _count(self, reward: np.ndarray, ended: np.ndarray) -> None:
        self._totals += reward
        self._lengths += self.real
        if self._limit and self._lengths.max() > self._limit:
            raise UsageError(
                f"An episode has outlasted the time limit of {self._limit:,} steps. A vector "
                "environment must end its own episodes: set the limit where it is made."
            )
        self.finished = self._episodes(np.flatnonzero(ended)) if ended.any() else {}
        self._totals[ended], self._lengths[ended] = 0, 0

    def _episodes(self, indices: np.ndarray) -> dict[int, Episode]:
        columns = _columns(self.last_info, self.count).items()
        single = [(key, x, given) for key, (x, given) in columns if x.size == self.count]
        figures = [info_figures({k: x[i] for k, x, given in single if given[i]}) for i in indices]
        totals, lengths = self._totals[indices].tolist(), self._lengths[indices].tolist()
        return dict(zip(indices.tolist(), map(Episode, totals, lengths, figures), strict=True))

    def _to_env(self, action: Array) -> Any:
        if self._adapter:
            return self._adapter.actions.to_env(action)
        space = self._vector.single_action_space
        if isinstance(space, gymnasium.spaces.Box):
            return action.clip(space.low, space.high).astype(space.dtype)
        return action

    def _encode(
        self, seen: Any, info: Mapping[str, Any], starting: np.ndarray | None = None
    ) -> Array:
        try:
            if self._encoder:
                starting = self._nobody if starting is None else starting
                return self._encoder.advance(seen, info, starting)
            space = self._vector.single_observation_space
            list(checked_parts(space, seen, "observations", (self.count,)))
            return _copied(seen)  # a simulator may fill the same arrays at each step
        except Misfit as misfit:
            raise UsageError(
                f"The vector environment's {misfit}. Correct what it returns, or its "
                "single_observation_space."
            ) from None

    def _restart(self, seen: Any, info: Mapping[str, Any], which: np.ndarray, old: Array) -> Array:
        if self._encoder:
            return self._encoder.restart(seen, info, which)
        return _merged(old, seen, which)

    def _column(self, values: Any, name: str) -> np.ndarray:
        column = np.asarray(values)
        if column.size != self.count:
            raise UsageError(
                f"The vector environment's {name} have the shape {column.shape}, where each of its "
                f"{self.count:,} worlds needs one."
            )
        return column.reshape(self.count)


def autoreset_mode(vector: VectorEnv) -> AutoresetMode:
    """Refuses to guess, as a wrong guess would give false transitions without a word."""
    # Instances of one class may share their metadata, so an attribute comes first.
    declared = getattr(vector.unwrapped, "autoreset_mode", vector.metadata.get("autoreset_mode"))
    try:
        return AutoresetMode(declared)
    except ValueError:
        raise UsageError(
            "The vector environment does not say when it resets a world. Set its "
            f'metadata["autoreset_mode"] to one of gymnasium.vector\'s {_MODES}.'
        ) from None


def info_of(info: Mapping[str, Any], index: int, count: int) -> dict[str, Any]:
    """One world's part of a vector environment's info."""
    return {key: x[index] for key, (x, given) in _columns(info, count).items() if given[index]}


def _columns(info: Mapping[str, Any], count: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The entries with a row for each world, and which worlds gave them."""
    return {
        key: (values, np.asarray(info.get(f"_{key}", np.ones(count, bool))))
        for key, values in info.items()
        if isinstance(values, np.ndarray)
        and values.shape[:1] == (count,)
        and not str(key).startswith(("_", "final_"))
    }


def _merged_info(info: Mapping[str, Any], which: np.ndarray) -> Mapping[str, Any]:
    """With the rows `which` from its "final_info", if it has that."""
    if not isinstance(info.get("final_info"), Mapping):
        return info
    usual, final = _columns(info, len(which)), _columns(info["final_info"], len(which))
    merged = {}
    for key in usual.keys() | final.keys():
        absent = (usual.get(key) or final[key])[0], np.zeros_like(which)
        merged[key], merged[f"_{key}"] = _merged(
            usual.get(key, absent), final.get(key, absent), which
        )
    return dict(sorted(merged.items(), key=lambda item: str(item[0])))


def _merged(rows: Any, others: Any, which: np.ndarray) -> Any:
    """A copy of a nest of rows, with some from `others`: such a nest, or an object for each row."""
    rows = _copied(rows)
    if isinstance(others, list) or (isinstance(others, np.ndarray) and others.dtype == object):
        picked = combine_leaves(list, [others[index] for index in np.flatnonzero(which)])
    else:
        picked = combine_leaves(lambda each: np.asarray(each[0])[which], [others])
    combine_leaves(lambda pair: pair[0].__setitem__(which, pair[1]), [rows, picked])
    return rows


def _copied(rows: Any) -> Any:
    return combine_leaves(lambda each: np.array(each[0]), [rows])
