"""Simulators that are unlike the textbook's, in their own units, each with a tuned rule.

There is a pair each for dead time, mixed actions and long horizons. `brisk` was tuned on the first
of each pair. `python -m benchmarks.real_plants` searches the rules' constants again.
"""

import collections
import itertools
import math

import numpy as np
from gymnasium import spaces

from benchmarks.plants import HeatPump, Plant, unbounded


class Rule:
    """A rule with a state for one episode. Its constants are the best of those in `grid`."""

    grid: dict[str, list]


class Kiln(Plant):
    """Gas in m³/h heats clay that reaches the pyrometer 12 steps on. Wet clay is a hidden load."""

    steps, observation_space, action_space = 250, unbounded(2), spaces.Box(0, 400, (1,))

    def begin(self):
        self.target, self.load = self.np_random.uniform([1_100, 250], [1_200, 350])
        self.kelvin = self.target + self.np_random.normal(0, 30)
        self.line = collections.deque([200.0] * 12)

    def observe(self):
        return self.kelvin + self.np_random.normal(0, 4), self.target

    def advance(self, action):
        self.line.append(float(action[0]))
        self.load += 0.01 * (300 - self.load) + self.np_random.normal(0, 5)
        self.kelvin += (1_050 + 2 * self.line.popleft() - self.load - self.kelvin) / 20
        return -abs(self.kelvin - self.target), False


class KilnPI(Rule):
    gain, reset_steps = 1.0, 70
    grid = {"gain": [0.7, 0.8, 0.9, 1.0, 1.1, 1.2], "reset_steps": [30, 50, 70, 100, 150]}
    integral = 0.0

    def __call__(self, observation):
        kelvin, target = observation
        self.integral += self.gain * (target - kelvin) / self.reset_steps
        return np.clip([(target - 750) / 2 + self.gain * (target - kelvin) + self.integral], 0, 400)


class Chlorinator(Plant):
    """Doses kg/h into a main, whose analyser reads mg/l 25 steps on. The demand jumps unseen."""

    steps, observation_space, action_space = 400, unbounded(2), spaces.Box(0, 12, (1,))

    def begin(self):
        self.flow, self.demand = self.np_random.uniform([1_800, 0.6], [2_600, 1.8])
        self.residual, self.line = 0.8, collections.deque([0.8] * 25)

    def observe(self):
        return self.residual + self.np_random.normal(0, 0.05), self.flow

    def advance(self, action):
        if self.np_random.random() < 0.008:
            self.demand = self.np_random.uniform(0.6, 1.8)
        self.flow += 0.02 * (2_200 - self.flow) + self.np_random.normal(0, 40)
        self.line.append(max(1_000 * float(action[0]) / self.flow - self.demand, 0))
        self.residual += (self.line.popleft() - self.residual) / 4
        return -1_000 * (self.residual - 0.8) ** 2, False


class ChlorinatorPI(Rule):
    """Paces the dose by the flow, and trims it by the analyser."""

    gain, reset_steps = 0.5, 20
    grid = {"gain": [0.2, 0.3, 0.4, 0.5, 0.6, 0.7], "reset_steps": [10, 15, 20, 25, 30, 40]}
    integral = 2.0

    def __call__(self, observation):
        residual, flow = observation
        self.integral += self.gain * (0.8 - residual) / self.reset_steps
        return np.clip([flow / 1_000 * (self.gain * (0.8 - residual) + self.integral)], 0, 12)


class PumpHouse(Plant):
    """Exactly one of six pumps should run, at the speed in rpm that meets a demand in m³/h."""

    steps, observation_space = 96, unbounded(3)
    action_space = spaces.Dict(pumps=spaces.MultiBinary(6), rpm=spaces.Box(600, 3_000, (1,)))
    sizes = np.array([160, 420, 110, 300, 580, 220])  # each one's flow at 3,000 rpm

    def begin(self):
        self.phase, self.running = self.np_random.uniform(0, 2 * math.pi), 0
        self.demand = 240 + 170 * math.sin(self.phase)

    def observe(self):
        return self.demand, 240 + 170 * math.sin(self.phase + 0.3), self.sizes[self.running]

    def advance(self, action):
        speed, on = float(action["rpm"][0]) / 3_000, np.flatnonzero(action["pumps"])
        euros = 60 + 0.1 * self.demand + 10 * len(on)  # with none or several, the relay trips
        if len(on) == 1:
            short = abs(self.sizes[on[0]] * speed - self.demand)
            euros = 10 + 100 * (speed - 0.7) ** 2 + 0.1 * short + 3 * (on[0] != self.running)
            self.running = on[0]
        self.phase += 2 * math.pi / 96
        self.demand = 240 + 170 * math.sin(self.phase) + self.np_random.normal(0, 12)
        return -euros, False


class BestPump(Rule):
    """Meets the demand with the pump that is nearest its best speed, and is slow to change."""

    hysteresis = 0.06
    grid = {"hysteresis": [0, 0.02, 0.04, 0.06, 0.08, 0.1, 0.15]}

    def __call__(self, observation):
        demand, _, running = observation
        sizes = PumpHouse.sizes
        pump = np.argmin(abs(demand / sizes - 0.7) - self.hysteresis * (sizes == running))
        rpm = np.clip([3_000 * demand / sizes[pump]], 600, 3_000)
        return {"pumps": np.int8(np.arange(6) == pump), "rpm": np.float32(rpm)}


class ColdStore(Plant):
    """Twenty rooms, each with a valve on one brine loop. Colder brine is faster, and dearer."""

    steps, observation_space = 100, unbounded(21)
    action_space = spaces.Tuple([spaces.MultiBinary(20), spaces.Box(250, 270, (1,))])
    leaks = np.linspace(0.01, 0.03, 20)

    def begin(self):
        self.rooms, self.outside = (
            self.np_random.uniform(275, 279, 20),
            self.np_random.uniform(285, 305),
        )

    def observe(self):
        return *self.rooms, self.outside

    def advance(self, action):
        valves, brine = np.asarray(action[0]), float(action[1][0])
        cooling = valves * 0.05 * (self.rooms - brine)
        self.rooms = self.rooms + self.leaks * (self.outside - self.rooms) - cooling
        self.rooms += self.np_random.normal(0, 0.1, 20)
        power = cooling.sum() * (self.outside - brine) / 40
        return -power - 2 * np.sum((self.rooms - 277) ** 2), False


class Thermostats(Rule):
    """A thermostat in each room, and brine that is colder on a warm day."""

    set_point, brine, slope = 276.9, 266, 0.6
    grid = {"set_point": [276.8, 276.9, 277], "brine": [264, 265, 266, 267], "slope": [0.6, 0.8, 1]}

    def __call__(self, observation):
        brine = np.clip([self.brine - self.slope * (observation[20] - 295)], 250, 270)
        return np.int8(observation[:20] > self.set_point), np.float32(brine)


class Reservoir(Plant):
    """Three years by the day, in m³ and euros. Water comes in spring, and sells best in winter."""

    steps, observation_space, action_space = 1_095, unbounded(4), spaces.Box(0, 3e6, (1,))

    def begin(self):
        self.water, self.swing = self.np_random.uniform(2e7, 6e7), 0.0

    def price(self):
        return 0.05 * (1 + 0.7 * math.cos(2 * math.pi * (self.time - 320) / 365)) + self.swing

    def observe(self):
        angle = 2 * math.pi * self.time / 365
        return self.water, self.price(), math.sin(angle), math.cos(angle)

    def advance(self, action):
        sold, price = min(float(action[0]), self.water), self.price()
        melt = 1.8e6 * math.exp(-(((self.time % 365 - 90) / 50) ** 2))
        self.water = min(self.water - sold + (1e5 + melt) * self.np_random.gamma(4, 1 / 4), 2.5e8)
        self.swing = 0.8 * self.swing + self.np_random.normal(0, 0.002)
        return sold * price, False


class SellHigh(Rule):
    """Releases all that it can above a price."""

    price = 0.076
    grid = {"price": [0.06, 0.07, 0.074, 0.076, 0.078, 0.08, 0.082, 0.084]}

    def __call__(self, observation):
        return [3e6 * (observation[1] > self.price)]


class Membrane(Plant):
    """A filter over 1,500 hours, at one of five pressures. What fouls it now clogs it later."""

    steps, observation_space, action_space = 1_500, unbounded(3), spaces.Discrete(5)

    def begin(self):
        self.film, self.scale, self.dirt = self.np_random.uniform([0, 0, 30], [20, 20, 50])

    def observe(self):
        return self.film, self.scale, self.dirt

    def advance(self, action):
        bar = 2 + 2 * int(action)
        litres = 400 * bar * math.exp(-self.scale / 100)
        self.scale += (self.film - self.scale) / 200  # a soft film hardens into scale
        self.film += (0.08 * self.dirt * bar**2 - self.film) / 200
        self.dirt += 0.05 * (40 - self.dirt) + self.np_random.normal(0, 2)
        return litres, False


class GentlePressure(Rule):
    """Keeps the pressure low, and raises it while the feed is clean."""

    level, clean = 1, 40
    grid = {"level": [0, 1, 2], "clean": [0, 25, 30, 35, 40, 45]}

    def __call__(self, observation):
        return self.level + int(observation[2] < self.clean)


class Glitch(HeatPump):
    """Has one wild "reading" or "reward", `at` a step that a process's copies count together."""

    clock = itertools.count()

    def __init__(self, part, at):
        self.part, self.at = part, at

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if next(self.clock) == self.at:
            observation[0] = 65_535 if self.part == "reading" else observation[0]
            reward = -1e6 if self.part == "reward" else reward
        return observation, reward, *rest


RULES = {
    Kiln: KilnPI,
    Chlorinator: ChlorinatorPI,
    PumpHouse: BestPump,
    ColdStore: Thermostats,
    Reservoir: SellHigh,
    Membrane: GentlePressure,
}


def score(plant: type, rule: type, constants: dict) -> float:
    """The mean return of about 10,000 steps, on seeds that no table reports."""
    env, total, seeds = plant(), 0.0, range(100, 100 + 10_000 // plant.steps)
    for seed in seeds:
        observation, act = env.reset(seed=seed)[0], type("Tried", (rule,), constants)()
        for _ in range(plant.steps):
            observation, reward, *_ = env.step(act(observation))
            total += reward
    return total / len(seeds)


if __name__ == "__main__":
    for plant, rule in RULES.items():
        grid = itertools.product(*rule.grid.values())
        tried = [dict(zip(rule.grid, values, strict=True)) for values in grid]
        best, constants = max(((score(plant, rule, x), x) for x in tried), key=lambda x: x[0])
        print(f"{rule.__name__}: {score(plant, rule, {}):.5g} as it is, {best:.5g} at {constants}")
