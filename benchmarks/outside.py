"""Other people's processes, with the methods of a `Stream`. They are not part of tfrl.

Each needs its module on PYTHONPATH: `dryer`, `heater` (which needs tclab) or `discrete_logs`.
"""

import importlib
import tempfile

import numpy as np

from benchmarks.streams import Stream


class Dryer(Stream):
    """A spray dryer under a proportional controller that dries too much."""

    variant, noise = "base", {"SteamSP_kgh": 60.0, "FeedSP_kgh": 25.0}

    def __init__(self):
        self.model = importlib.import_module("dryer")

    def start(self, count, generator):
        return self.model.start(count, generator)

    def observe(self, state):
        return state

    def rule(self, seen):
        usual = self.model.operator(seen, np.random.default_rng(0), self.variant, noise=0)
        return dict(zip(self.noise, usual.T, strict=True))

    def step(self, state, action, generator):
        set_points = np.column_stack([action[name] for name in self.noise])
        fan = 1.0 * (action["Fan"] == "high") if "Fan" in action else None
        return self.model.step(state, set_points, generator, self.variant, fan)


class OffsetDryer(Dryer):
    variant, offset = "offset", 50_000.0


class GoodDryer(Dryer):
    variant = "good"


class TightDryer(Dryer):
    noise = {name: std / 20 for name, std in Dryer.noise.items()}


class MixedDryer(Dryer):
    def rule(self, seen):
        return super().rule(seen) | {"Fan": np.full(len(seen["Moisture_pct"]), "low")}

    def practice(self, seen, generator, scale=1.0):
        action = super().practice(seen, generator, scale)
        return action | {"Fan": np.where(generator.random(len(action["Fan"])) < 0.3, "high", "low")}


class Heater:
    """TCLab's heater under its PI, in episodes of 120 steps. A value is a step's mean reward."""

    offset, noise, names = 0.0, 5.0, ["t1", "set_point", "error", "power"]

    def __init__(self):
        self.model = importlib.import_module("heater")

    def reading(self):
        columns = {"observation_columns": ",".join(self.names), "action_columns": "heat"}
        return columns | {
            "episode_column": "run",
            "time_column": "t",
            "action_low": 0,
            "action_high": 100,
        }

    def log(self, rows, seed, scale=1.0):
        seen, heat, reward = self._play(None, rows // 120, seed, scale)
        log = dict(zip(self.names, seen.reshape(-1, 4).T, strict=True))
        return (
            log
            | {
                "run": np.arange(heat.size) % heat.shape[1],
                "t": np.arange(heat.size) // heat.shape[1],
            }
            | {"heat": heat.ravel(), "reward": reward.ravel()}
        )

    def value(self, policy=None, scale=1.0):
        return self._play(policy, 60, 10**6, scale)[2].mean()

    def _play(self, policy, count, seed, scale):
        envs, rules = (
            [make() for _ in range(count)] for make in (self.model.Heater, self.model.PI)
        )
        seen = np.array([env.reset(seed=1_000 * seed + k)[0] for k, env in enumerate(envs)])
        generator, steps = np.random.default_rng(seed), []
        for _ in range(120):
            if policy:
                heat = policy(dict(zip(self.names, seen.T, strict=True)))["heat"]
            else:
                heat = np.ravel([rule(each) for rule, each in zip(rules, seen, strict=True)])
                heat = (heat + scale * self.noise * generator.normal(size=count)).clip(0, 100)
            results = [env.step([each]) for env, each in zip(envs, heat, strict=True)]
            steps.append((seen, heat, [each[1] for each in results]))
            seen = np.array([each[0] for each in results])
        return [np.array(x) for x in zip(*steps, strict=True)]


class Habit:
    """Pumps whose hard running has a delayed cost that no column shows. A value is a return."""

    name, offset = "habit", 0.0

    def __init__(self):
        self.model = importlib.import_module("discrete_logs").PROCESSES[self.name]
        self._folder = tempfile.TemporaryDirectory()

    def reading(self):
        columns = {"observation_columns": ",".join(self.model.obs), "action_columns": "decision"}
        return columns | {"episode_column": "unit", "time_column": "date"}

    def log(self, rows, seed, scale=1.0):
        self.model.write(path := f"{self._folder.name}/{seed}.csv", seed)
        return path

    def value(self, policy=None, scale=1.0):
        return self.model.true_value(policy and (lambda seen: policy(seen)["decision"]), n=1_000)[0]


class Randomised(Habit):
    name = "randomised"
