"""The simulators of the runs in this folder."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Tank(gymnasium.Env):
    """Holds a level of 5,000 litres, in raw units."""

    observation_space = spaces.Box(0, 10_000, (1,))
    action_space = spaces.Box(0, 400, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.hour = self.np_random.uniform(3_000, 7_000), 0
        return np.float32([self.level]), {}

    def step(self, action):
        self.level += float(action[0]) - self.np_random.uniform(100, 300)
        self.hour += 1
        return np.float32([self.level]), -abs(self.level - 5_000), False, self.hour == 10, {}


class Reach(gymnasium.Env):
    """Moves a point to a goal on a line."""

    observation_space = spaces.Dict(
        {key: spaces.Box(-9, 9, (1,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Box(-1, 1, (1,))

    def observe(self):
        place, goal = np.float32([self.place]), np.float32([self.goal])
        return {"observation": place, "achieved_goal": place.copy(), "desired_goal": goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.abs(achieved_goal - desired_goal)[..., 0] > 0.2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.steps = 0.0, self.np_random.uniform(-1, 1), 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.steps = self.place + 0.3 * float(action[0]), self.steps + 1
        seen = self.observe()
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, False, self.steps == 7, {}


class Turns(gymnasium.Env):
    """Even actions are legal in even steps, and odd ones in odd steps."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(4)

    def observe(self):
        return np.float32([self.steps]), {"action_mask": np.arange(4) % 2 == self.steps % 2}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe()

    def step(self, action):
        self.steps += 1
        observation, info = self.observe()
        return observation, float(action), self.steps == 5, False, info
