"""A batch of environments that were made one by one."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np

from tfrl.envs.batch import LIFE_LOST, PLAYER_REWARDS, EnvBatch, EnvStep, Observed
from tfrl.envs.interface import read_flag, read_reward, time_limit
from tfrl.errors import UsageError
from tfrl.packing import pack, unpack
from tfrl.types import Array
from tfrl.wrappers.checks import SpaceError, checked, moment
from tfrl.wrappers.masks import MASK, MASK_METHOD, observes_mask, plain_mask
from tfrl.wrappers.spaces import stack, unstack

# The methods by which an environment may offer what it carries from one episode to the next.
_GET, _SET = "get_carried_state", "set_carried_state"


class _Shown(NamedTuple):
    """An observation as it was given and as it was checked, with its action mask."""

    given: Any
    observation: Any
    mask: Any


class SubEnv:
    """One of the user's environments, with checks of what it returns."""

    def __init__(self, env: gymnasium.Env, detect_masks: bool) -> None:
        self.env, self._space, self._steps = env, env.observation_space, 0
        self._offers_state = env.has_wrapper_attr(_GET)
        if self._offers_state != env.has_wrapper_attr(_SET):
            raise UsageError(f"The environment must have both {_GET} and {_SET}, or neither.")
        self._looks_for_mask = detect_masks and not observes_mask(self._space, env.action_space)
        self._actions = env.action_space
        self._mask_method = self.attribute(MASK_METHOD) if self.is_method(MASK_METHOD) else None

    def reset(self, seed: int | None) -> tuple[_Shown, dict[str, Any]]:
        """Begins an episode, and also returns what it takes to begin the same one again."""
        generator = getattr(self.env.np_random, "bit_generator", None)
        start = {
            "seed": seed,
            "generator_state": generator.state if generator and seed is None else None,
            "carried": self.carried_state(),
        }
        observation, info = self.env.reset(seed=seed)
        self._steps = 0
        return self._shown(observation, info, terminated=False), start

    def step(self, action: Any) -> tuple[_Shown, float, bool, bool, Mapping[str, Any]]:
        """Returns the observation, the reward, whether it terminated or ended, and the info."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps = steps = self._steps + 1
        reward = read_reward(reward, steps)
        if terminated is not False or truncated is not False:
            terminated = read_flag(terminated, "terminated", steps)
            truncated = read_flag(truncated, "truncated", steps)
        shown = self._shown(observation, info, terminated)
        return shown, reward, terminated or LIFE_LOST in info, terminated or truncated, info

    def carried_state(self) -> Any:
        """Copies what the environment carries between episodes, if it offers that."""
        if not self._offers_state:
            return None
        return unpack(pack(self.attribute(_GET)(), f"The environment's {_GET} gave"))

    def set_carried_state(self, state: Any) -> None:
        """Gives the environment what `carried_state` has returned."""
        if self._offers_state and state is not None:
            self.attribute(_SET)(copy.deepcopy(state))

    def set_generator_state(self, state: Any) -> None:
        """Puts the environment's `np_random` back to an earlier state."""
        self.env.np_random.bit_generator.state = state

    def attribute(self, name: str) -> Any:
        """Returns an attribute of the environment or of one of its wrappers."""
        return self.env.get_wrapper_attr(name)

    def is_method(self, name: str) -> bool | None:
        """Returns True for a method, False for another attribute, or None."""
        return callable(self.attribute(name)) if self.env.has_wrapper_attr(name) else None

    def apply_call(self, call: Mapping[str, Any], index: int) -> Any:
        """Does this sub-environment's part of `EnvBatch.apply_call`."""
        if "values" in call:
            return self.env.set_wrapper_attr(call["name"], call["values"][index])
        return self.attribute(call["name"])(*call["args"], **call["kwargs"])

    def _shown(self, observation: Any, info: Mapping[str, Any], terminated: bool) -> _Shown:
        mask = info.get(MASK)
        if self._looks_for_mask and MASK not in info:
            if not self._mask_method:
                mask = plain_mask(info, self._actions)
            elif not terminated:  # the method need not work in a terminal state
                mask = self._mask_method()
        try:
            return _Shown(observation, checked(self._space, observation), mask)
        except SpaceError as error:
            raise UsageError(
                f"The environment's {error}, {moment(self._steps)}. Correct what it returns, or "
                "its observation_space."
            ) from None


class SeparateEnvs(EnvBatch):
    """Steps its sub-environments in turn, in this process.

    Attributes:
        starts: For each sub-environment, what it takes to begin its open episode again.
        offers_state: Whether the environments offer what they carry between episodes.
    """

    independent = True
    _shown: list[Any]

    def __init__(self, envs: Sequence[gymnasium.Env], detect_masks: bool, owned: bool = True):
        """Unless the environments are `owned`, closing them is left to the user."""
        self.local, self.example, self._owned = envs, envs[0], owned
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self.time_limit = time_limit(envs[0])
        self.offers_state = envs[0].has_wrapper_attr(_GET)
        for env in envs:
            if (env.observation_space, env.action_space) != self._spaces():
                raise UsageError(
                    f"The environments differ in their spaces: one has {self.observation_space} "
                    f"and {self.action_space}, and another {env.observation_space} and "
                    f"{env.action_space}. Make them all alike."
                )
        self._take([SubEnv(env, detect_masks) for env in envs])

    def reset(self, seeds: Sequence[int | None], which: np.ndarray) -> Observed:
        rows = np.flatnonzero(which).tolist()
        results = self.call_each("reset", {index: (seeds[index],) for index in rows})
        for index, (shown, start) in zip(rows, results, strict=True):
            self._shown[index], self.starts[index] = shown, start
        return self._observed()

    def step(self, actions: Array, active: np.ndarray | None = None) -> EnvStep:
        count, arguments = self.num_envs, dict(enumerate(zip(unstack(self.action_space, actions))))
        if active is None:
            results = self.call_each("step", arguments)
        else:
            results = [(shown, 0.0, False, False, {}) for shown in self._shown]
            arguments = {index: each for index, each in arguments.items() if active[index]}
            for index, result in zip(arguments, self.call_each("step", arguments), strict=True):
                results[index] = result
        shown, rewards, terminations, ends, infos = zip(*results, strict=True)
        self._shown = list(shown)
        reached, extras = self._observed(), {}
        reward, terminated, ended = np.array(rewards), np.array(terminations), np.array(ends)
        if active is not None:
            return EnvStep(reached, reward, terminated, ended, infos, idle=~active)
        if PLAYER_REWARDS in infos[0]:
            extras["player_rewards"] = np.array([info[PLAYER_REWARDS] for info in infos])
        restarted = None
        if any(ends):
            # A reset may clear the same dicts, and fill the same arrays.
            reached = reached._replace(masks=copy.deepcopy(reached.masks))
            infos = tuple(
                _copied(info) if end else info for info, end in zip(infos, ends, strict=True)
            )
            restarted = self.reset([None] * count, ended)
        return EnvStep(reached, reward, terminated, ended, infos, restarted, None, extras)

    def latest(self) -> Sequence[tuple[Any, Any]]:
        return [(shown.given, shown.mask) for shown in self._shown]

    def attribute(self, name: str) -> tuple[Any, ...]:
        return tuple(self.call_each("attribute", dict.fromkeys(range(self.num_envs), (name,))))

    def is_method(self, name: str) -> bool | None:
        return self.call_each("is_method", {0: (name,)})[0]

    def apply_call(
        self, call: Mapping[str, Any], rows: Iterable[int] | None = None
    ) -> tuple[Any, ...]:
        rows = range(self.num_envs) if rows is None else rows
        return tuple(self.call_each("apply_call", {index: (call, index) for index in rows}))

    def close(self) -> None:
        for env in self.local if self._owned else ():
            env.close()

    def first(self, count: int) -> Self:
        if count >= self.num_envs:
            return self
        view = copy.copy(self)
        view._take(self._members[:count])
        return view

    def carried_states(self) -> list[Any] | None:
        if not self.offers_state:
            return None
        return self.call_each("carried_state", dict.fromkeys(range(self.num_envs), ()))

    def set_carried_states(self, states: Sequence[Any] | None) -> None:
        self.call_each("set_carried_state", {i: (each,) for i, each in enumerate(states or ())})

    def call_each(self, method: str, arguments: Mapping[int, tuple]) -> list[Any]:
        """Calls a method of `SubEnv` on the sub-environments that have arguments, by index."""
        return [getattr(self._members[i], method)(*given) for i, given in arguments.items()]

    def _spaces(self) -> tuple[gymnasium.Space, gymnasium.Space]:
        return self.observation_space, self.action_space

    def _take(self, members: list[Any]) -> None:
        self._members, self.num_envs = members, len(members)
        self._shown = [None] * self.num_envs
        self.starts: list[dict[str, Any]] = [{}] * self.num_envs

    def _observed(self) -> Observed:
        observations = stack(self.observation_space, [each.observation for each in self._shown])
        for each in self._shown:
            if each.mask is not None:
                return Observed(observations, [each.mask for each in self._shown])
        return Observed(observations)


def _copied(info: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v.copy() if isinstance(v, np.ndarray | list) else v for k, v in info.items()}
