"""Tasks for benchmarks, as in --env_name=benchmarks.tasks:CartPoleNoVelocity-v1."""

import functools

import gymnasium
import numpy as np
import pettingzoo


def observing(name: str, entries: slice) -> gymnasium.Env:
    env = gymnasium.make(name)
    whole = env.observation_space
    space = gymnasium.spaces.Box(whole.low[entries], whole.high[entries], dtype=whole.dtype)
    return gymnasium.wrappers.TransformObservation(env, lambda state: state[entries], space)


for name, positions, steps in [
    ("CartPole-v1", slice(0, 4, 2), 500),
    ("HalfCheetah-v4", slice(8), 1_000),
    ("Hopper-v4", slice(5), 1_000),
]:
    make = functools.partial(observing, name, positions)
    gymnasium.register(name.replace("-", "NoVelocity-"), make, max_episode_steps=steps)


def minatar_breakout() -> gymnasium.Env:
    """With the minimal set of actions. MinAtar sets no time limit."""
    from minatar.gym import BaseEnv

    return gymnasium.wrappers.TimeLimit(BaseEnv("breakout", use_minimal_action_set=True), 5_000)


class BitFlipping(gymnasium.Env):
    """Each action flips one bit, and only the drawn goal pays (Andrychowicz et al. 2017)."""

    def __init__(self, bits: int = 15) -> None:
        self.action_space = gymnasium.spaces.Discrete(bits)
        keys = "achieved_goal", "desired_goal"
        self.observation_space = gymnasium.spaces.Dict(
            {key: gymnasium.spaces.MultiBinary(bits) for key in keys}
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n), dtype="i1")
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}, {}

    def step(self, action: int) -> tuple:
        self.bits[action] ^= 1
        arrived = bool(self.compute_terminated(self.bits, self.goal, {}))
        observation = {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}
        return observation, arrived - 1.0, arrived, False, {"is_success": arrived}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: dict) -> np.ndarray:
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved: np.ndarray, desired: np.ndarray, _: dict) -> np.ndarray:
        return (achieved == desired).all(axis=-1)


gymnasium.register("BitFlipping-v0", BitFlipping, max_episode_steps=15)


class ClimbingGame(pettingzoo.ParallelEnv):
    """One step, whose best joint action lies beside the worst (Claus and Boutilier 1998)."""

    possible_agents = ["row", "column"]
    payoffs = ((11, -30, 0), (-30, 7, 6), (0, 0, 5))

    def observation_space(self, agent: str) -> gymnasium.Space:
        return gymnasium.spaces.Discrete(1)

    def action_space(self, agent: str) -> gymnasium.Space:
        return gymnasium.spaces.Discrete(3)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple:
        self.agents = self.possible_agents
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions: dict) -> tuple:
        self.agents, reward = [], self.payoffs[actions["row"]][actions["column"]]
        return *(dict.fromkeys(self.possible_agents, x) for x in (0, reward, True, False)), {}
