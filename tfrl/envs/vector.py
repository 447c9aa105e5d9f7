"""A Gymnasium vector environment as a batch, in any of the three autoreset modes."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfrl.envs.batch import LIFE_LOST, EnvBatch, EnvStep, Observed
from tfrl.errors import UsageError
from tfrl.types import Array, combine_leaves
from tfrl.wrappers.checks import SpaceError, checked
from tfrl.wrappers.masks import MASK, MASK_METHOD, PLAIN_MASK, mask_rows, observes_mask, plain_mask
from tfrl.wrappers.spaces import unstack

_MODES = ", ".join(f"AutoresetMode.{mode.name}" for mode in AutoresetMode)


class VectorBatch(EnvBatch):
    """A simulator that steps all its sub-environments in one call.

    Attributes:
        resets_at_once: Whether tfrl resets a sub-environment as its episode ends, where the
            simulator would spend the next step on that. Only Gymnasium's own are known to allow it.
    """

    independent = False

    def __init__(
        self, vector: VectorEnv, limit: int | None, detect_masks: bool, owned: bool = True
    ) -> None:
        """It is said to keep the time `limit`. Unless it is `owned`, the user is to close it."""
        self.example = self._vector = vector
        self.local, self.num_envs, self._owned = [vector], vector.num_envs, owned
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.time_limit = limit or getattr(vector.unwrapped, "max_episode_steps", None)
        # Without shared memory, Gymnasium's workers would reset once more at the next step.
        self.resets_at_once = isinstance(vector, SyncVectorEnv) or (
            isinstance(vector, AsyncVectorEnv) and vector.shared_memory
        )
        self._mode = _autoreset_mode(vector)
        self._looks_for_masks = detect_masks and not observes_mask(
            self.observation_space, self.action_space
        )
        self._mask_method = _mask_method(vector) if self._looks_for_masks else None
        self._resetting: np.ndarray | None = None  # those that spend the next step on a reset
        self._has_warned = False

    def reset(self, seeds: Sequence[int | None], which: np.ndarray) -> Observed:
        seed = seeds[0]
        if seed is not None:  # Simulators use seed + i, so neighbouring seeds would share episodes.
            seed = int(np.random.SeedSequence(seed).generate_state(1)[0] >> 2)
        observations, info = self._vector.reset(seed=seed)
        self._resetting, self._lengths = None, np.zeros(self.num_envs, int)
        self._current = self._observed(observations, info)
        return self._current

    def step(self, actions: Array, active: np.ndarray | None = None) -> EnvStep:
        observations, reward, terminated, truncated, info = self._vector.step(actions)
        idle, self._resetting = self._resetting, None
        reward = self._column(reward, "rewards", np.float64)
        terminated = self._column(terminated, "terminations", bool)
        ended = terminated | self._column(truncated, "truncations", bool)
        terminated |= info.get(LIFE_LOST, False)
        if idle is not None:
            reward[idle], terminated[idle], ended[idle] = 0, False, False
        self._check_lengths(idle, ended)
        self._current = reached = self._observed(observations, info)
        infos = _Infos(info, self.num_envs)
        if not ended.any():
            return EnvStep(reached, reward, terminated, ended, infos, idle=idle)

        if ("final_obs" in info) != (self._mode is AutoresetMode.SAME_STEP):
            raise UsageError(
                f"The vector environment declares {self._mode}, but the info of a step that ends "
                f"an episode {'has' if 'final_obs' in info else 'lacks'} final_obs, which goes "
                "with SAME_STEP alone. Correct one of the two."
            )
        if self._mode is AutoresetMode.SAME_STEP:
            masks, finals = reached.masks, _merged(reached.observations, info["final_obs"], ended)
            if isinstance(final_info := info.get("final_info"), Mapping):
                infos = _Infos(info, self.num_envs, _Infos(final_info, self.num_envs), ended)
                masks = _merged_masks(masks, self._masks_in(final_info), ended)
            reached = Observed(self._checked(finals), masks)
        elif self._mode is AutoresetMode.DISABLED or self.resets_at_once:
            self._current = self._reset_some(reached, ended)
        else:
            self._resetting = ended
            return EnvStep(reached, reward, terminated, ended, infos, idle=idle)
        return EnvStep(reached, reward, terminated, ended, infos, self._current, idle)

    def latest(self) -> Sequence[tuple[Any, Any]]:
        observations, masks = self._current
        masks = [None] * self.num_envs if masks is None else masks
        return list(zip(unstack(self.observation_space, observations), masks, strict=True))

    def attribute(self, name: str) -> tuple[Any, ...]:
        if singles := self._singles():
            return tuple(env.get_wrapper_attr(name) for env in singles)
        return (getattr(_holder_of(self._vector, name), name),)

    def is_method(self, name: str) -> bool | None:
        try:
            return callable(self.attribute(name)[0])
        except AttributeError:
            return None

    def apply_call(self, call: Mapping[str, Any]) -> tuple[Any, ...]:
        name = call["name"]
        if "values" not in call:
            return tuple(each(*call["args"], **call["kwargs"]) for each in self.attribute(name))
        if singles := self._singles():
            for env, value in zip(singles, call["values"], strict=True):
                env.set_wrapper_attr(name, value)
        else:
            holder = _holder_of(self._vector, name)
            has_rows = np.shape(getattr(holder, name))[:1] == (self.num_envs,)
            setattr(holder, name, np.array(call["values"]) if has_rows else call["values"][0])
        return ()

    def close(self) -> None:
        if self._owned:
            self._vector.close()

    def _singles(self) -> list[Any]:
        return getattr(self._vector.unwrapped, "envs", [])

    def _reset_some(self, reached: Observed, which: np.ndarray) -> Observed:
        fresh = self._observed(*self._vector.reset(options={"reset_mask": which.copy()}))
        moved: list[Any] = []
        combine_leaves(
            lambda pair: moved.append(np.any((pair[0] != pair[1])[~which])),
            [reached.observations, fresh.observations],
        )
        if any(moved) and not self._has_warned:
            self._has_warned = True
            logging.getLogger(__name__).warning(
                "A reset of some sub-environments changed the observations of others. Unless that "
                'is only noise, the vector environment ignores options["reset_mask"], and the '
                "agent will learn from steps that never happened."
            )
        observations = _merged(reached.observations, fresh.observations, which)
        return Observed(observations, _merged_masks(reached.masks, fresh.masks, which))

    def _check_lengths(self, idle: np.ndarray | None, ended: np.ndarray) -> None:
        if self.time_limit:
            self._lengths += 1 if idle is None else ~idle
            if self._lengths.max() > self.time_limit:
                raise UsageError(
                    f"An episode has outlasted the time limit of {self.time_limit:,} steps. A "
                    "vector environment must end its own episodes: set the limit where it is made."
                )
            self._lengths[ended] = 0

    def _observed(self, observations: Any, info: Mapping[str, Any]) -> Observed:
        asks = self._mask_method and MASK not in info
        masks = self._masks_in({MASK: self._mask_method()} if asks else info)  # type: ignore[misc]
        return Observed(self._checked(observations), masks)

    def _checked(self, observations: Any) -> Array:
        try:
            return checked(self.observation_space, observations, "observations", (self.num_envs,))
        except SpaceError as error:
            raise UsageError(
                f"The vector environment's {error}. Correct what it returns, or its "
                "single_observation_space."
            ) from None

    def _masks_in(self, info: Mapping[str, Any]) -> Any:
        """Finds the action masks in an info, in the form that `Observed` has."""
        masks = mask_rows(info.get(MASK), self.num_envs, self.action_space)
        if masks is None and self._looks_for_masks and PLAIN_MASK in info:
            masks = [plain_mask(each, self.action_space) for each in _Infos(info, self.num_envs)]
        if masks is None or (not isinstance(masks, np.ndarray) and all(x is None for x in masks)):
            return None
        if len(masks) != self.num_envs:
            raise UsageError(
                f"A vector environment's {MASK} needs a row for each of its {self.num_envs:,} "
                f"sub-environments, with an entry for each action, but has {len(masks):,}."
            )
        given = np.broadcast_to(info.get(f"_{MASK}", True), self.num_envs)
        if isinstance(masks, np.ndarray) and masks.dtype != object and given.all():
            return masks.copy()
        pairs = zip(masks, given, strict=True)
        return [copy.deepcopy(mask) if is_given else None for mask, is_given in pairs]

    def _column(self, values: Any, name: str, dtype: type) -> np.ndarray:
        column: np.ndarray = np.array(values, dtype)
        if column.size != self.num_envs:
            raise UsageError(
                f"The vector environment's {name} have the shape {column.shape}, where each of its "
                f"{self.num_envs:,} sub-environments needs one."
            )
        return column.reshape(self.num_envs)


class _Infos(Sequence[Mapping[str, Any]]):
    """A vector environment's info as a dict for each sub-environment, made only on demand."""

    def __init__(
        self, info: Mapping[str, Any], count: int, final: Any = None, ended: Any = None
    ) -> None:
        """The rows that have `ended` come from the `final` infos instead."""
        self._count, self._final, self._ended = count, final, ended
        # Copies, as a simulator may fill the same arrays when it resets.
        self._columns = {
            key: (_Infos(x, count) if isinstance(x, Mapping) else x.copy(), info.get(f"_{key}"))
            for key, x in info.items()
            if isinstance(x, Mapping) or (isinstance(x, np.ndarray) and x.shape[:1] == (count,))
            if not str(key).startswith(("_", "final_"))
        }

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        index = range(self._count)[index]
        if self._final is not None and self._ended[index]:
            return self._final[index]
        columns = self._columns.items()
        return {key: x[index] for key, (x, given) in columns if given is None or given[index]}


def _autoreset_mode(vector: VectorEnv) -> AutoresetMode:
    """Refuses to guess, as a wrong guess would give false transitions without a word."""
    # Instances of one class may share their metadata, so an attribute comes first.
    declared = getattr(vector.unwrapped, "autoreset_mode", vector.metadata.get("autoreset_mode"))
    try:
        return AutoresetMode(declared)
    except ValueError:
        raise UsageError(
            "The vector environment does not say when it resets a sub-environment. Set its "
            f'metadata["autoreset_mode"] to one of gymnasium.vector\'s {_MODES}.'
        ) from None


def _holder_of(vector: Any, name: str) -> Any:
    """Finds the outermost of a vector environment's wrappers that has an attribute, or its core."""
    while not hasattr(vector, name) and vector is not vector.unwrapped:
        vector = vector.env
    return vector


def _mask_method(vector: VectorEnv) -> Callable[[], Any] | None:
    """Finds `action_masks` on the vector environment, on a wrapper, or on the sub-environments."""
    holder = _holder_of(vector, MASK_METHOD)
    if callable(method := getattr(holder, MASK_METHOD, None)):
        return method
    of_singles = isinstance(holder, SyncVectorEnv | AsyncVectorEnv)
    if of_singles and all(holder.call("has_wrapper_attr", MASK_METHOD)):
        return lambda: list(holder.call(MASK_METHOD))
    return None


def _merged(rows: Any, others: Any, which: np.ndarray) -> Any:
    """Copies a batch, with some rows from `others`: another batch, or an object for each row."""
    rows = combine_leaves(lambda each: np.array(each[0]), [rows])
    if isinstance(others, list) or (isinstance(others, np.ndarray) and others.dtype == object):
        picked = combine_leaves(list, [others[index] for index in np.flatnonzero(which)])
    else:
        picked = combine_leaves(lambda each: np.asarray(each[0])[which], [others])

    def assign(pair: Sequence[Any]) -> None:
        pair[0][which] = np.reshape(pair[1], (-1, *pair[0].shape[1:]))

    combine_leaves(assign, [rows, picked])
    return rows


def _merged_masks(masks: Any, others: Any, which: np.ndarray) -> Any:
    """Takes some rows of the action masks from `others`."""
    if isinstance(masks, np.ndarray) and isinstance(others, np.ndarray):
        return _merged(masks, others, which)
    if masks is None and others is None:
        return None
    sources = [others if is_other else masks for is_other in which]
    return [None if source is None else source[index] for index, source in enumerate(sources)]
