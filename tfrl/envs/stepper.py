"""Stepping environments into transitions."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from tfrl.envs.backlog import Backlog
from tfrl.envs.factory import EnvSource, make_bare
from tfrl.envs.first_world import FirstWorld, first_world
from tfrl.envs.vector import derive_seeds, open_vector
from tfrl.envs.worlds import Worlds
from tfrl.errors import NumericalError, UsageError
from tfrl.types import Array, Transition, combine_leaves
from tfrl.wrappers.adapter import Adapter
from tfrl.wrappers.episodes import LIFE_LOST, PLAYER_REWARDS, Episode, RecordedEpisodes
from tfrl.wrappers.interface import CheckedValues

_BEGAN = "tfrl_began"


class Stepper:
    """Environments that step together, singly made or a simulator's own worlds. See `Collector`."""

    num_envs: int
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    steps: int
    observation: Array
    starting: np.ndarray
    episodes: list[Episode]

    def __init__(
        self,
        env_name: EnvSource | VectorEnv,
        num_envs: int = 1,
        *,
        seed: int = 0,
        subprocess_envs: bool = False,
        native_vector: bool = False,
    ) -> None:
        """`env_name` is a Gymnasium id, a function that makes an environment, or a `VectorEnv`.

        With `native_vector`, an id gives the simulator's own vector environment.
        """
        if isinstance(env_name, gymnasium.Env) or num_envs < 1:
            raise UsageError("Pass an id or a function that makes one environment, at least once.")
        self._seed, self.episodes = seed, []
        self.steps = self.clock = 0  # the clock also counts the steps that gave no rows
        self._before_step: tuple[int, Array, np.ndarray] | None = None  # while one is under way
        self._transform: Callable[[Transition], Transition] | None = None
        self._worlds: Worlds | None = None
        self.envs: Any
        made = [_recorded(env_name, num_envs, native_vector)]
        self.observation_space, self.action_space = made[0].observation_space, made[0].action_space
        with contextlib.ExitStack() as closing:
            if first := first_world(made[0]):
                closing.enter_context(made[0])
                self._open_worlds(first, getattr(made[0].env, "adapter", None), num_envs)
            else:
                self.num_envs, self.starting = num_envs, np.ones(num_envs, bool)
                vector = open_vector(
                    lambda: made.pop() if made else _recorded(env_name), num_envs, subprocess_envs
                )
                self.envs = closing.enter_context(vector)
                check_distinct(getattr(self.envs, "envs", []))
                self._begin(self.starting, derive_seeds(seed, num_envs))
            self.began = self.starting  # which of the last step's rows were their episode's first
            self._closing = closing.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._closing.__exit__(*exception)

    def step(self, action: Array, extras: dict[str, Array] | None = None) -> Transition | None:
        """One transition of each environment, in arrays of shape [num_envs, ...].

        A vector environment whose worlds spend a step on each reset gives None until all have a
        transition. Those of the others wait, and come in their turn.
        """
        if not isinstance(action, (np.ndarray, dict, tuple)):
            action = self._copy_rows(action)
        began, self._before_step = self.starting, (self.steps, self.observation, self.starting)
        self.steps += self.num_envs
        check_finite("The agent gave an action", action)
        rows: Transition | None
        if self._worlds:
            rows = self._step_worlds(action).replace(extras={**(extras or {}), _BEGAN: began})
            rows = self._backlog.pass_on(rows, self._worlds.real)
            began = began if rows is None else rows.extras.pop(_BEGAN)  # type: ignore[attr-defined]
        else:
            rows = self._step_each(action, extras or {})
        self._before_step, self.began = None, began
        self.clock += self.num_envs
        if rows is None:
            self.steps -= self.num_envs
            return None
        return self._transform(rows) if self._transform else rows

    def _step_each(self, action: Array, extras: dict[str, Array]) -> Transition:
        next_observation, reward, terminated, truncated, info = self.envs.step(action)
        reward = reward.astype(np.float32)
        check_finite("The environment gave an observation", next_observation)
        check_finite("The environment gave a reward", reward)
        ended = terminated | truncated
        if LIFE_LOST in info:
            terminated |= info[LIFE_LOST]
        if PLAYER_REWARDS in info:
            extras = extras | {"player_rewards": info[PLAYER_REWARDS]}
        transition = Transition(
            self.observation, action, reward, next_observation, terminated, ended, extras
        )
        self.observation, self.starting, self.episodes = next_observation, ended, []
        if np.count_nonzero(ended):
            so_far = self.envs.call("episode")
            self.episodes = [so_far[index] for index in np.flatnonzero(ended)]
            self._begin(ended)
        return transition

    def _open_worlds(self, first: FirstWorld, adapter: Adapter | None, wanted: int) -> None:
        self.envs, self.num_envs = first.vector, first.vector.num_envs
        if wanted not in (1, self.num_envs):
            raise UsageError(
                f"num_envs is {wanted:,}, but the vector environment has {self.num_envs:,} worlds. "
                "Leave it out or, if a function takes num_envs, add native_vector."
            )
        self._worlds = Worlds(self.envs, adapter, first.limit)
        self._backlog = Backlog(self.num_envs)
        self._reset_worlds(self._seed)

    def _reset_worlds(self, seed: int | None) -> None:
        assert self._worlds
        self._worlds.reset(seed)
        self._backlog.clear()
        self.observation, self.starting = self._worlds.observation, self._worlds.starting
        check_finite("The environment's reset gave an observation", self.observation)

    def _step_worlds(self, action: Array) -> Transition:
        worlds = self._worlds
        assert worlds
        rows = worlds.step(action)
        check_finite("The environment gave an observation", rows.next_observation)
        check_finite("The environment gave a reward", rows.reward)
        if worlds.observation is not rows.next_observation:
            check_finite("The environment's reset gave an observation", worlds.observation)
        self.observation, self.starting = worlds.observation, worlds.starting
        self.episodes = list(worlds.finished.values())
        return rows

    def _copy_rows(self, given: Array) -> Array:
        if isinstance(given, (dict, tuple)):
            return combine_leaves(lambda leaves: self._copy_rows(*leaves), [given])
        rows = np.array(given)  # a copy, as a policy may fill one array again and again
        if rows.shape[:1] != (self.num_envs,):
            raise UsageError(
                f"The policy must give actions and extras with a row for each of the "
                f"{self.num_envs} environments, but gave one of shape {rows.shape}."
            )
        return rows

    def _begin(self, which: np.ndarray, seed: list[Any] | None = None) -> None:
        self.observation, _ = self.envs.reset(seed=seed, options={"reset_mask": which})
        check_finite("The environment's reset gave an observation", self.observation)


def check_distinct(envs: Sequence[gymnasium.Env]) -> None:
    """Refuses wrappers around one and the same simulator."""
    simulators = [first.vector if (first := first_world(env)) else env for env in envs]
    if len({id(each.unwrapped) for each in simulators}) < len(envs):
        raise UsageError(
            "The function returned the same environment twice. Make a new one in each call or, "
            "if there can be only one, set eval_in_training_env."
        )


def _recorded(source: Any, worlds: int = 1, native: bool = False) -> RecordedEpisodes:
    if isinstance(source, VectorEnv):
        return RecordedEpisodes(FirstWorld(source, owned=False))
    env = make_bare(source, {}, None, worlds, native)
    if isinstance(env, RecordedEpisodes):
        return env
    if isinstance(space := env.action_space, gymnasium.spaces.Box):
        env = gymnasium.wrappers.TransformAction(
            env, lambda a: a.clip(space.low, space.high), space
        )
    return RecordedEpisodes(CheckedValues(env))


def check_finite(source: str, values: Any) -> None:
    if isinstance(values, (dict, tuple)):
        combine_leaves(lambda leaves: check_finite(source, *leaves), [values])
    elif values.dtype.kind == "f" and 0 in np.isfinite(values).tobytes():  # far quicker than `all`
        raise NumericalError(f"{source} that is NaN or infinite.")
