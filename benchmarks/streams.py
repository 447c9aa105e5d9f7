"""Plants that a historian logs as one stream, under a controller with a little noise.

`brisk` and the learned simulator were tuned on the paper machine, and never on the chiller.
"""

import numpy as np

from benchmarks.processes import DISCOUNT


class Stream:
    """Steps many copies at once. A policy maps a dict of columns to a dict of action columns.

    Attributes:
        noise: The standard deviation that the practice adds to each set-point.
    """

    noise: dict
    offset = 0.0  # a constant in each reward, which a share of the practice's value leaves out

    def practice(self, seen, generator, scale=1.0):
        usual, count = self.rule(seen), len(next(iter(seen.values())))
        for name, std in self.noise.items():
            usual[name] = usual[name] + scale * std * generator.normal(size=count)
        return usual

    def shifted(self, shifts):
        """The practice's rule, moved by so many of its deviations, or by a function's."""

        def policy(seen):
            by = shifts(seen) if callable(shifts) else shifts
            usual = self.rule(seen)
            return usual | {
                k: usual[k] + std * x for (k, std), x in zip(self.noise.items(), by, strict=True)
            }

        return policy

    def log(self, rows, seed, scale=1.0):
        generator, steps = np.random.default_rng(seed), []
        state = self.start(1, generator)
        for _ in range(rows):
            seen = self.observe(state)
            action = self.practice(seen, generator, scale)
            state, reward = self.step(state, action, generator)
            steps.append({**seen, **action, "profit": reward})
        return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}

    def reading(self):
        seen = self.observe(self.start(1, np.random.default_rng(0)))
        columns = {"observation_columns": seen, "action_columns": self.rule(seen)}
        return {k: ",".join(names) for k, names in columns.items()} | {"reward_column": "profit"}

    def value(self, policy=None, scale=1.0, copies=500, steps=500):
        """The discounted reward a step, from the states that the practice leads to."""
        generator, own, rewards = np.random.default_rng(10**6), np.random.default_rng(10**6 + 1), []
        state = self.start(copies, generator)
        for step in range(-100, steps):
            seen = self.observe(state)
            action = policy(seen) if policy and step >= 0 else self.practice(seen, own, scale)
            state, reward = self.step(state, action, generator)
            rewards.append(reward.mean())
        return np.average(rewards[100:], weights=DISCOUNT ** np.arange(steps))

    def best_near(self, rounds=25, tried=40):
        """The best value found within two deviations of the rule, by the cross-entropy method."""
        generator = np.random.default_rng(0)
        shape = len(self.noise), len(self.features(self.observe(self.start(1, generator))))

        def policy(weights):
            return self.shifted(lambda seen: (weights @ np.array(self.features(seen))).clip(-2, 2))

        mean, std = np.zeros(shape), np.full(shape, 2.0)
        for _ in range(rounds):
            drawn = generator.normal(mean, std, (tried, *shape))
            values = [self.value(policy(each), copies=50, steps=250) for each in drawn]
            best = drawn[np.argsort(values)[-tried // 5 :]]
            mean, std = best.mean(0), best.std(0) + 0.1
        return self.value(policy(mean))


def wander(value, mean, persistence, std, generator):
    """The next value of an autoregressive disturbance."""
    shock = std * (1 - persistence**2) ** 0.5 * generator.normal(size=len(value))
    return mean + persistence * (value - mean) + shock


class PaperMachine(Stream):
    """Stock reaches the scanner six steps after its valve. It costs, and light paper is rejected.

    The pulp's consistency wanders unseen. More speed sells more, and thins the sheet at once.
    """

    noise = {"stock_lpm": 40.0, "speed_mpm": 6.0}

    def start(self, count, generator):
        normal = generator.normal(size=(3, count))
        return np.full((6, count), 4_000.0), np.full(count, 82.0), 82 + normal[0], *normal[1:]

    def observe(self, state):
        return {"weight_gsm": state[2], "pulp_price": 600 + 30 * state[4]}

    def rule(self, seen):
        weight = np.asarray(seen["weight_gsm"])
        return {"stock_lpm": 4_060 + 20 * (83 - weight), "speed_mpm": 900 + 0 * weight}

    def features(self, seen):
        weight, price = seen.values()
        return [1 + 0 * weight, weight - 82, (price - 600) / 30]

    def step(self, state, action, generator):
        pipe, weight, _, consistency, price = state
        stock, speed = action["stock_lpm"], action["speed_mpm"]
        laid = 82 * pipe[-1] / 4_000 * (1 + 0.012 * consistency) * 900 / speed
        weight = weight + 0.5 * (laid - weight)
        accepted = 1 / (1 + np.exp(-(weight - 78) / 0.7))
        profit = speed * accepted - stock * (600 + 30 * price) / 3_600 - 100
        profit += generator.normal(0, 5, len(weight))
        scanned = weight + generator.normal(0, 0.3, len(weight))
        slow = wander(consistency, 0, 0.97, 1, generator), wander(price, 0, 0.98, 1, generator)
        return (np.vstack([stock, pipe[:-1]]), weight, scanned, *slow), profit


class Chiller(Stream):
    """Cools a store by the hour. Power is dear by day, and each product has its own limit."""

    noise = {"cooling_kw": 12.0}
    PRODUCTS, LIMITS = np.array(["dairy", "fruit", "flowers"]), np.array([5.0, 7.0, 9.0])

    def start(self, count, generator):
        hour, product = generator.integers(24, size=count), generator.integers(3, size=count)
        return hour, product, generator.normal(3.5, 0.5, count), generator.normal(size=count)

    def observe(self, state):
        hour, product, inside, weather = state
        outside = 18 + 5 * np.sin((hour - 9) * np.pi / 12) + 3 * weather
        seen = {"hour": 1.0 * hour, "product": self.PRODUCTS[product]}
        return seen | {"inside_c": inside, "outside_c": outside}

    def rule(self, seen):
        inside, outside = np.asarray(seen["inside_c"]), np.asarray(seen["outside_c"])
        return {"cooling_kw": 30 + 4 * (outside - 3.5) + 15 * (inside - 3.5)}

    def features(self, seen):
        products = [1.0 * (seen["product"] == each) for each in self.PRODUCTS]
        angle = seen["hour"] * np.pi / 12
        timing = [self._is_dear(seen["hour"]), np.sin(angle), np.cos(angle)]
        return [*products, *timing, seen["inside_c"] - 3.5]

    def step(self, state, action, generator):
        hour, product, inside, weather = state
        count, cooling = len(hour), np.clip(action["cooling_kw"], 0, 250)
        load = 30 + 4 * (self.observe(state)["outside_c"] - inside)
        inside = inside + 0.02 * (load - cooling) + generator.normal(0, 0.25, count)
        spoiled = 8 * np.logaddexp(0, 3 * (inside - self.LIMITS[product])) / 3
        profit = 45 - cooling * (0.1 + 0.2 * self._is_dear(hour)) - spoiled
        profit += generator.normal(0, 1.5, count)
        changed = generator.random(count) < 0.01
        product = np.where(changed, generator.integers(3, size=count), product)
        return ((hour + 1) % 24, product, inside, wander(weather, 0, 0.98, 1, generator)), profit

    def _is_dear(self, hour):
        return 1.0 * ((hour >= 8) & (hour < 20))
