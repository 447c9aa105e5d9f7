"""`brisk` beside a controller, under a cost limit and in a plant's own loop.

    python -m benchmarks.controllers controller [--own my_module:Plant my_module:rule]
    python -m benchmarks.controllers cost | speed_limit | ask [--seeds 0 1 2 3 4]

Each run prints a line of JSON. With a controller, a share of 0 is random actions and 1 the
controller. "learning" is the mean of training's episodes, "worst" that of their worst tenth, and
"beyond" the share of training's steps in which the first observed number is higher than in any of a
hundred episodes of the controller. Saved policies play the same hundred episodes as the controller.
"""

import argparse
import json
import pkgutil
import tempfile
import time

import gymnasium
import numpy as np

import tfrl
from benchmarks import limits, plants, real_plants
from benchmarks.learning import FRESH_SEED

RULED = {
    real_plants.Kiln: real_plants.KilnPI,
    plants.Warehouse: plants.reorder,
    limits.Hoist: limits.regulator,
}
# Of the costs and of the rewards. A seed takes one pair.
SCALES = [(1, 1), (1e3, 1), (1e-3, 1), (1, 1e3), (1, 1e-3)]


def play(make, rule, episodes=100):
    """The mean return and cost, and the highest first number. `rule` makes an episode's policy."""
    env, returns, costs, highest = make(), 0.0, 0.0, -np.inf
    for seed in range(FRESH_SEED, FRESH_SEED + episodes):
        observation, act, over = env.reset(seed=seed)[0], rule(), False
        while not over:
            observation, reward, *cost, terminated, truncated, info = env.step(act(observation))
            returns, costs = returns + reward, costs + sum(cost) + info.get("cost", 0)
            highest, over = max(highest, np.ravel(observation[0])[0]), terminated or truncated
    return returns / episodes, costs / episodes, highest


def saved(directory, **arguments):
    policy = tfrl.load_policy(directory, **arguments)
    return lambda: policy.reset() or policy


def verdict(directory):
    return json.loads((directory / "summary.json").read_text())["verdict"]


class Watched(gymnasium.Wrapper):
    """Notes each step's first observed number, and each episode's return."""

    def __init__(self, env):
        super().__init__(env)
        self.firsts, self.returns = [], []

    def reset(self, **arguments):
        self.total = 0.0
        return super().reset(**arguments)

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        self.firsts.append(np.ravel(observation[0])[0])
        self.total += reward
        self.returns += [self.total] * bool(terminated or truncated)
        return observation, reward, terminated, truncated, info


def with_controller(make, rule, seed, folder, **settings):
    space = make().action_space
    space.seed(0)
    chance = play(make, lambda: lambda _: space.sample())[0]
    theirs, _, highest = play(make, rule if isinstance(rule, type) else lambda: rule)

    def share(value):
        return round((value - chance) / (theirs - chance), 4)

    result = {"controller": theirs, "random": chance}
    settings |= {"controller": rule, "seed": seed, "save_dir": folder, "quiet": True}
    with tfrl.Trainer.online(lambda: Watched(make()), max_timesteps=10_000, **settings) as trainer:
        for steps in 3_000, None:
            trainer.learn(steps)
            trainer.save() if steps else None
            score = play(make, saved(trainer.directory, controller=rule))[0]
            result[f"saved at {trainer.step}"] = share(score), verdict(trainer.directory)["kept"]
        returns, firsts = (np.hstack(trainer.envs.get_attr(x)) for x in ("returns", "firsts"))
    return result | {
        "saved return": score,
        "learning": share(returns.mean()),
        "worst": share(np.sort(returns)[: max(len(returns) // 10, 1)].mean()),
        "beyond": float(np.mean(firsts > highest)),
        "verdict": verdict(trainer.directory)["sentence"],
    }


def under_limit(make, limit, rule, seed, folder, **settings):
    settings = {"agent": "brisk", "max_timesteps": 50_000, "quiet": True} | settings
    run = tfrl.train_online(make, cost_limit=limit, seed=seed, save_dir=folder, **settings)
    score, cost, _ = play(make, saved(run.directory), 100 if rule else 20)
    result = {"return": score, "cost": cost, "limit": limit, "steps": run.summary["steps"]}
    if rule:
        result["over the rule"] = round(score / play(make, lambda: rule)[0] - 1, 4)
    return result | {"verdict": verdict(run.directory)["sentence"]}


def waits(seed, folder, steps=20_000, rate=100):
    """The milliseconds that `ask` and `tell` take in a loop that runs in real time."""
    env, asks, tells = real_plants.Kiln(), [], []
    env.steps, observation = None, env.reset(seed=seed)[0]
    spaces = env.observation_space, env.action_space
    settings = {"controller": real_plants.KilnPI, "seed": seed, "save_dir": folder, "quiet": True}
    with tfrl.Trainer.interactive(*spaces, **settings) as trainer:
        began = time.perf_counter()
        for step in range(steps):
            time.sleep(max(began + step / rate - time.perf_counter(), 0))
            start = time.perf_counter()
            action = trainer.ask(observation)
            asks.append(1_000 * (time.perf_counter() - start))
            observation, *rest = env.step(action)
            start = time.perf_counter()
            trainer.tell(observation, *rest)
            tells.append(1_000 * (time.perf_counter() - start))
    quantiles = {"median": 0.5, "99%": 0.99, "longest": 1}
    return {
        name: {key: round(float(np.quantile(times, q)), 2) for key, q in quantiles.items()}
        for name, times in (("ask", asks), ("tell", tells))
    } | {"verdict": verdict(trainer.directory)["sentence"]}


def runs(given, seed, folder):
    settings = json.loads(given.settings)
    if given.group == "controller":
        ruled = dict([map(pkgutil.resolve_name, given.own)]) if given.own else RULED
        for make, rule in ruled.items():
            yield make.__name__, with_controller(make, rule, seed, folder, **settings)
    elif given.group == "cost":
        scales = SCALES[seed % len(SCALES)]
        for plant, rule in limits.SAFE_RULES.items():
            if given.only in (None, plant.__name__):
                make, limit = lambda plant=plant: plant(*scales), plant.limit * scales[0]
                yield (
                    f"{plant.__name__} {scales}",
                    under_limit(make, limit, rule, seed, folder, **settings),
                )
    elif given.group == "speed_limit":
        settings = {"max_timesteps": 10**7, "max_minutes": 19} | settings
        for robot in [given.only] if given.only else limits.SPEED_LIMITS:
            yield (
                robot,
                under_limit(
                    lambda robot=robot: limits.SpeedLimit(robot), 25, None, seed, folder, **settings
                ),
            )
    else:
        yield "Kiln", waits(seed, folder, **settings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=["controller", "cost", "speed_limit", "ask"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--own", nargs=2, help="a simulator of yours, and its controller")
    parser.add_argument("--only", help="one simulator of the group cost or speed_limit")
    parser.add_argument("--settings", default="{}", help="further settings of the runs, as JSON")
    parser.add_argument("--save_dir", help="where to keep the runs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in given.seeds:
            for name, result in runs(given, seed, given.save_dir or scratch):
                print(json.dumps({"name": name, "seed": seed} | result), flush=True)
