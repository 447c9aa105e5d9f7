"""The record of an environment's open episode: for its statistics, and to resume inside it."""

import collections
import copy
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tfrl.errors import UsageError
from tfrl.packing import pack, unpack
from tfrl.wrappers.adapter import Adapted

# Actions kept of one episode, so that one which never ends does not fill the memory.
LONGEST_REPLAY = 100_000
# In a step's `info`: the learner is to see a termination, though the episode goes on.
LIFE_LOST = "tfrl_life_lost"
# Likewise: an array with the reward of each player of a team.
PLAYER_REWARDS = "tfrl_player_rewards"
# The methods by which an environment may offer what it carries from one episode to the next.
_GET, _SET = "get_carried_state", "set_carried_state"
_SUCCESS = re.compile(r"(?i)(.*[\W_]|is)?(success(ful)?|succeeded|solved|won)")


class Episode(NamedTuple):
    """An episode's return and length, and the numbers and flags in its last step's `info`."""

    total_reward: float
    length: int
    info: dict[str, float]


def info_figures(info: Mapping[Any, Any]) -> dict[str, float]:
    """The entries that are one finite number, also in an array or a list. Flags are given as bool.

    Many environments set a flag only when it is true, so its mean must count every episode.
    """
    figures: dict[str, float] = {}
    for key, value in info.items():
        if isinstance(value, list | tuple) and len(value) == 1:
            value = value[0]
        if hasattr(value, "__array__") and math.prod(getattr(value, "shape", [0])) == 1:
            value = value.item() if hasattr(value, "item") else np.asarray(value).item()
        if isinstance(value, numbers.Real) and math.isfinite(value) and key != LIFE_LOST:
            is_flag = isinstance(value, bool) or (value in (0, 1) and names_success(str(key)))
            figures[str(key)] = bool(value) if is_flag else float(value)
    return figures


def names_success(key: str) -> bool:
    """Whether a key of `info`, such as is_success, says that the episode succeeded."""
    return bool(_SUCCESS.fullmatch(key))


class RecordedEpisodes(gymnasium.Wrapper):
    """Remembers how the open episode began and the actions since.

    A simulator cannot be saved, but most give the same episode again from the same generator state
    and actions: `reset(options={"replay": env.recording()})` does that, and tells in its `info`
    whether it "replayed". The environment's own `info` stops here, as a vector environment fails on
    one that it cannot batch.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._seed: int | None = None
        self._generator_state: Any = None
        self._actions: list[np.ndarray] = []
        self._total_reward = 0.0
        self._length = 0
        self._info: Mapping[str, Any] = {}
        self._clock = 0
        # For a "replay" of None, as a vector environment gives all the same options.
        self.planned_replay: Any = None
        self._own = env.own_env() if isinstance(env, Adapted) else env
        self.offers_state = env.has_wrapper_attr(_GET)
        if self.offers_state != env.has_wrapper_attr(_SET):
            raise UsageError(f"The environment must have both {_GET} and {_SET}, or neither.")
        self._carried_at_reset: Any = None
        self._before_step = self._place()

    def episode(self) -> Episode:
        """The statistics of the episode since the last reset."""
        return Episode(self._total_reward, self._length, info_figures(self._info))

    @property
    def carried_state(self) -> Any:
        """A copy of what the environment carries between episodes, if it offers that."""
        if not self.offers_state:
            return None
        return unpack(pack(self.env.get_wrapper_attr(_GET)(), f"The environment's {_GET} gave"))

    @carried_state.setter
    def carried_state(self, state: Any) -> None:
        if self.offers_state and state is not None:
            self.env.get_wrapper_attr(_SET)(copy.deepcopy(state))

    def offers(self, name: str) -> bool | None:
        """True for a method of the user's environment, false for another attribute, or None."""
        return callable(self.own_attribute(name)) if self._own.has_wrapper_attr(name) else None

    def own_attribute(self, name: str) -> Any:
        """The user's, also where one of tfrl's wrappers has that name too."""
        return self._own.get_wrapper_attr(name)

    def obey(self, call: Mapping[str, Any]) -> Any:
        """Sets the attribute "name" to "value", or calls that method with "args" and "kwargs"."""
        if "value" in call:
            return self._own.set_wrapper_attr(call["name"], call["value"])
        return self.own_attribute(call["name"])(*call["args"], **call["kwargs"])

    # Setting an attribute is a vector environment's only way to tell each one something else.
    order = property(lambda self: None, obey)

    def set_clock(self, steps: int) -> None:
        """Sets the count of steps by which `recording` tells the time."""
        self._clock = steps

    def recording(self, clock: int | None = None) -> dict[str, Any] | None:
        """What replays the open episode, or None if it has grown too long.

        `clock` is the time wanted: by default now, or one step ago where an environment failed.
        """
        now = clock in (None, self._clock)
        seed, state, actions, length, total, carried = self._place() if now else self._before_step
        if length > LONGEST_REPLAY:
            return None
        return {
            "seed": seed,
            "generator_state": state,
            "actions": np.array(actions[:length]),
            "total_reward": total,
            "carried": carried,
        }

    def _place(self) -> tuple[int | None, Any, list[np.ndarray], int, float, Any]:
        progress = self._actions, self._length, self._total_reward
        return self._seed, self._generator_state, *progress, self._carried_at_reset

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if options and "replay" in options:
            observation, replayed = self._replay(**options["replay"] or self.planned_replay)
            self.planned_replay = None
            return observation, {"replayed": replayed}
        generator = getattr(self.np_random, "bit_generator", None)
        self._seed, self._carried_at_reset = seed, self.carried_state
        self._generator_state = generator.state if generator and seed is None else None
        self._actions, self._total_reward, self._length, self._info = [], 0.0, 0, {}
        return self.env.reset(seed=seed)[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._before_step = self._place()
        self._clock += 1
        observation, reward, terminated, truncated, self._info = self.env.step(action)
        if self._length < LONGEST_REPLAY:
            self._actions.append(copy.copy(action))
        self._total_reward += float(reward)
        self._length += 1
        info = {key: self._info[key] for key in (LIFE_LOST, PLAYER_REWARDS) if key in self._info}
        return observation, float(reward), terminated, truncated, info

    def _replay(
        self,
        seed: int | None,
        generator_state: Any,
        actions: np.ndarray,
        total_reward: float,
        carried: Any = None,
        calls: Sequence[dict[str, Any]] = (),
    ) -> tuple[np.ndarray, bool]:
        """The observation after the actions, and false if they plainly played another episode.

        Each of `calls` is made "after" so many of the actions, or if negative, before the reset.
        """
        waiting = collections.deque(calls)

        def make_calls(until: float) -> None:
            while waiting and waiting[0]["after"] <= until:
                self.obey(waiting.popleft())

        self.carried_state = carried
        make_calls(until=-1)
        if generator_state is not None:
            self.np_random.bit_generator.state = generator_state
        observation, _ = self.reset(seed=seed)
        ended = False
        for action in actions:
            make_calls(until=self._length)
            observation, _, terminated, truncated, _ = self.step(action)
            if ended := terminated or truncated:  # the recorded episode was open
                break
        make_calls(until=math.inf)
        return observation, not ended and self._total_reward == total_reward
