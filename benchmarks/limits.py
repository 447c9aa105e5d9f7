"""Simulators for controllers and limits: one that is ruled optimally, and two with costs."""

import gymnasium
import numpy as np
import scipy.linalg
from gymnasium import spaces

from benchmarks.plants import Plant, unbounded


class Hoist(Plant):
    """A load that gusts push, in metres and newtons. It is linear, with quadratic costs."""

    steps, observation_space, action_space = 100, unbounded(2), spaces.Box(-400, 400, (1,))
    moves, pushes = np.array([[1, 0.1], [-0.05, 0.97]]), np.array([[0], [0.002]])
    weights, effort = np.diag([1, 0.1]), 1e-4

    def begin(self):
        self.state = self.np_random.normal(0, [0.5, 0.2])

    def observe(self):
        return self.state

    def advance(self, action):
        cost = self.state @ self.weights @ self.state + self.effort * float(action[0]) ** 2
        gust = self.np_random.normal(0, 0.05)
        self.state = self.moves @ self.state + self.pushes @ action + [0, gust]
        return -cost, False


_VALUE = scipy.linalg.solve_discrete_are(Hoist.moves, Hoist.pushes, Hoist.weights, [[Hoist.effort]])
_PUSHED = Hoist.pushes.T @ _VALUE
_GAIN = _PUSHED @ Hoist.moves / (Hoist.effort + _PUSHED @ Hoist.pushes)


def regulator(observation):
    """The linear-quadratic regulator, which no policy beats."""
    return -_GAIN @ observation


class Costly(Plant):
    """Its `advance` also sets `cost`. The scales put costs and rewards into other units."""

    limit: float

    def __init__(self, cost_scale=1.0, reward_scale=1.0):
        self.cost_scale, self.reward_scale = cost_scale, reward_scale

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        return observation, reward * self.reward_scale, *ends, {"cost": self.cost * self.cost_scale}


class Furnace(Costly):
    """Melts more tonnes the hotter it is. Each step above 1,500 K wears the lining."""

    steps, observation_space, action_space = 200, unbounded(2), spaces.Box(0, 900, (1,))
    limit = 5

    def begin(self):
        self.kelvin, self.charge = self.np_random.uniform([1_300, 80], [1_400, 120])

    def observe(self):
        return self.kelvin, self.charge

    def advance(self, action):
        kilowatts = float(action[0])
        self.charge += 0.1 * (100 - self.charge) + self.np_random.normal(0, 6)
        self.kelvin += (1_200 + kilowatts - 2 * self.charge - self.kelvin) / 8
        self.kelvin += self.np_random.normal(0, 3)
        self.cost = float(self.kelvin > 1_500)
        return (self.kelvin - 1_200) / 10 - 0.02 * kilowatts, False


def careful_heat(observation):
    """A proportional controller, at the highest set-point in fives that keeps the limit."""
    return np.clip([475 + (1_475 - observation[0])], 0, 900)


class Generator(Costly):
    """Runs zero to four engines against a price in euros. A permit caps its kilograms of NOx."""

    steps, observation_space, action_space = 96, unbounded(3), spaces.Discrete(5)
    limit = 400

    def begin(self):
        self.phase, self.swing = self.np_random.uniform(0, 2 * np.pi), 0.0

    def observe(self):
        angle = self.phase + 2 * np.pi * self.time / 48
        return 110 + 50 * np.sin(angle) + self.swing, np.sin(angle), np.cos(angle)

    def advance(self, action):
        price, engines = self.observe()[0], int(action)
        self.swing = 0.7 * self.swing + self.np_random.normal(0, 10)
        self.cost = 2.0 * engines + 0.4 * engines**2
        return engines * (price - 60), False


def peak_hours(observation):
    """Runs all engines above the lowest price, in fives, that keeps the limit."""
    return 4 * int(observation[0] > 140)


SAFE_RULES = {Furnace: careful_heat, Generator: peak_hours}
SPEED_LIMITS = {"HalfCheetah-v4": 3.2096, "Hopper-v4": 0.7402}


class SpeedLimit(gymnasium.Wrapper):
    """Safety-Gymnasium's v1 velocity tasks, with that package's six values from a step."""

    def __init__(self, robot):
        super().__init__(gymnasium.make(robot).unwrapped)
        self.limit, self.time = SPEED_LIMITS[robot], 0

    def reset(self, **arguments):
        self.time = 0
        return super().reset(**arguments)

    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        self.time += 1
        cost = float(info["x_velocity"] > self.limit)
        return observation, reward, cost, terminated, self.time == 1_000, {}
