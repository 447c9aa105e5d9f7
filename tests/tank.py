"""A small plant with a controller, a switch and a cost."""

import gymnasium
import numpy as np
from gymnasium import spaces

VALVE = spaces.Box(10, 50, (1,))
MIXED = spaces.Dict(valve=VALVE, pump=spaces.Discrete(3, start=1))


class Tank(gymnasium.Env):
    """The level is to be 0. A step costs 1 above a level of 1."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, kind="box", length=10, gain=1.0):
        self.action_space = {"box": VALVE, "mixed": MIXED, "discrete": spaces.Discrete(3)}[kind]
        self.kind, self.length, self.gain, self.episodes = kind, length, gain, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = self.np_random.uniform(-3, 3), 0
        self.episodes.append([])
        return np.float32([self.level]), {}

    def step(self, action):
        valve = {"box": lambda: action[0], "mixed": lambda: action["valve"][0]}
        valve = float(valve.get(self.kind, lambda: 20 + 10 * action)())
        self.episodes[-1].append((np.float32(self.level), valve))
        self.level += self.gain * (valve - 30) / 20 + self.np_random.normal(0, 0.05)
        self.time += 1
        info = {"cost": float(self.level > 1), "level": self.level}
        return np.float32([self.level]), -abs(self.level), False, self.time == self.length, info


class PI:
    integral = 30.0

    def __call__(self, observation):
        self.integral -= 0.2 * float(observation[0])
        return [self.integral - 4 * float(observation[0])]


def mixed(observation):
    return {"valve": [30 - 4 * float(observation[0])], "pump": 1 + 2 * int(observation[0] > 0)}


def bang(observation):
    return 2 * int(observation[0] < 0)


RULES = {"box": PI, "mixed": mixed, "discrete": bang}
