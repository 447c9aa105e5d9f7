"""A PettingZoo parallel environment as one Gymnasium environment."""

import copy
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.envs.batch import PLAYER_REWARDS
from tfrl.envs.interface import read_reward
from tfrl.errors import UsageError
from tfrl.wrappers.masks import MASK, mask_size, plain_mask
from tfrl.wrappers.spaces import check_sizes


class Team(gymnasium.Env):
    """Observations and actions are dicts by player, and the reward is the players' mean.

    A player who is not in the game keeps its last observation, and its actions are dropped.
    """

    def __init__(self, parallel_env: Any) -> None:
        if hasattr(parallel_env, "agent_iter"):
            raise UsageError("The players must move at once: make PettingZoo's `parallel_env`.")
        self.parallel_env = env = parallel_env
        self._names = list(env.possible_agents)
        self.observation_space = spaces.Dict([(n, env.observation_space(n)) for n in self._names])
        self.action_space = spaces.Dict([(name, env.action_space(name)) for name in self._names])
        self.metadata = {"render_modes": []} | getattr(env, "metadata", {})
        self.render_mode = getattr(env, "render_mode", None)
        check_sizes(self.observation_space, self.action_space, frames=1)
        placeholders = copy.deepcopy(self.observation_space)
        placeholders.seed(0)
        self._before_joining = placeholders.sample()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self._latest, self._steps = self._before_joining, 0
        # A seed for every episode, as PettingZoo has no generator that a resume could put back.
        result = self.parallel_env.reset(seed=int(self.np_random.integers(2**31)))
        return self._join(*_by_player(result, "reset", ["observations", "infos"]))

    def step(self, action: dict[str, Any]) -> tuple[dict[str, Any], float, bool, bool, dict]:
        env = self.parallel_env
        moves = {name: action[name] for name in env.agents}
        names = ["observations", "rewards", "terminations", "truncations", "infos"]
        observations, rewards, terminations, _, infos = _by_player(env.step(moves), "step", names)
        self._steps += 1
        observation, info = self._join(observations, infos)
        own = [read_reward(rewards.get(name, 0), self._steps) for name in self._names]
        info[PLAYER_REWARDS] = np.array(own, np.float32)
        over, cut = not env.agents, not all(terminations.get(name) for name in moves)
        return observation, sum(own) / len(own), over and not cut, over and cut, info

    def render(self) -> Any:
        return self.parallel_env.render()

    def close(self) -> None:
        self.parallel_env.close()

    def _join(self, observations: dict, infos: dict) -> tuple[dict[str, Any], dict[str, Any]]:
        self._latest = {name: observations.get(name, self._latest[name]) for name in self._names}
        own = {name: infos.get(name) or {} for name in self._names}
        info = {f"{name}/{key}": value for name in own for key, value in own[name].items()}
        actions: Any = self.action_space
        sizes = {name: mask_size(actions[name]) for name in own}
        if any(MASK in each for each in own.values()):
            info[MASK] = [each.get(MASK, np.ones(sizes[name])) for name, each in own.items()]
        plain = [plain_mask(each, actions[name]) for name, each in own.items()]
        if any(mask is not None for mask in plain):
            pairs = zip(plain, sizes.values(), strict=True)
            info["mask"] = [np.ones(size) if mask is None else mask for mask, size in pairs]
        return self._latest, info


def _by_player(result: Any, method: str, names: list[str]) -> Sequence[Any]:
    """Refuses a method's result that lacks the form that PettingZoo asks for."""
    whole = isinstance(result, Sequence) and len(result) == len(names)
    if not (whole and all(isinstance(part, Mapping) for part in result)):
        raise UsageError(
            f"The environment's {method} returned {reprlib.repr(result)}. In PettingZoo it must "
            f"return `{', '.join(names)}`, each a dict by player."
        )
    return result
