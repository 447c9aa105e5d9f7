"""Processes whose true values are known, and their logs as a company would export them."""

import importlib.util
from pathlib import Path

import numpy as np

DISCOUNT = 0.99


class Simulated:
    """A process that steps many units at once. A policy maps a dict of columns to actions."""

    steps = 60

    def log(self, episodes, seed):
        """Columns, with the units' days interleaved."""
        generator, days = np.random.default_rng(seed), []
        state = self.start(episodes, generator)
        for day in range(self.steps):
            seen = self.observe(state)
            action, logged = self.practice(seen, generator)
            state, reward = self.step(state, action, generator)
            date = np.full(episodes, str(np.datetime64("2025-01-01") + day))
            days.append(
                {"unit": np.arange(episodes), "date": date, **seen, **logged, "profit": reward}
            )
        return {name: np.concatenate([day[name] for day in days]) for name in days[0]}

    def value(self, policy=None, units=4_000):
        """The discounted return without a time limit, of the practice if there is no policy."""
        generator, own, rewards = np.random.default_rng(10**6), np.random.default_rng(10**6 + 1), []
        state = self.start(units, generator)
        for _ in range(250):  # by when the mean reward has long settled
            seen = self.observe(state)
            action = policy(seen) if policy else self.practice(seen, own)[0]
            state, reward = self.step(state, action, generator)
            rewards.append(reward.mean())
        return DISCOUNT ** np.arange(250) @ rewards + DISCOUNT**250 / (1 - DISCOUNT) * np.mean(
            rewards[150:]
        )


class Machines(Simulated):
    """Machines wear by load and climate. A dose of lubricant costs money, and undoes some wear."""

    reading = {"observation_columns": "region,vibration,load,ambient", "action_columns": "dose"}
    reading |= {"reward_column": "profit", "episode_column": "unit", "time_column": "date"}
    REGIONS, DOSES = np.array(["north", "coast", "desert"]), np.array(["low", "mid", "high"])
    CLIMATE, RELIEF, COST = (
        np.array([0.6, 1, 1.5]),
        np.array([0, 0.15, 0.5]),
        np.array([0, 150, 520]),
    )

    def start(self, count, generator):
        return (
            generator.integers(3, size=count),
            generator.uniform(0, 0.6, count),
            *self.weather(count, generator),
        )

    def weather(self, count, generator):
        return generator.uniform(0.4, 1, count), generator.normal(288, 8, count)

    def observe(self, state):
        region, wear, load, ambient = state
        seen = {"vibration": 0.002 + 0.01 * wear, "load": 5_000 * load, "ambient": ambient}
        return {"region": self.REGIONS[region], **seen}

    def outcome(self, region, wear, load, dose):
        """The means of the next wear and of the profit."""
        wear = wear * (1 - self.RELIEF[dose])
        return wear + 0.08 * load * self.CLIMATE[region], 1_500 * load * (1 - wear**2) - self.COST[
            dose
        ]

    def step(self, state, dose, generator):
        region, wear, load, _ = state
        dose = (dose[:, None] == self.DOSES).argmax(axis=1)
        wear, profit = self.outcome(region, wear, load, dose)
        wear = (wear + generator.normal(0, 0.03, len(wear))).clip(0, 1)
        profit = profit + generator.normal(0, 150, len(wear))
        return (region, wear, *self.weather(len(wear), generator)), profit

    def rule(self, limit):
        """The family that practice belongs to: act when the vibration passes a limit."""

        def dose(seen):
            wear = (np.asarray(seen["vibration"]) - 0.002) / 0.01
            return self.DOSES[(wear > limit).astype(int) + (wear > limit + 0.2)]

        return dose

    limits = (0.95, 0.45)  # of a rule that is worse than practice, and of one that is far better

    def practice(self, seen, generator):
        """Too late as a habit, too much in the north, and at random three times in ten."""
        habit = np.where(seen["region"] == "north", self.rule(0.1)(seen), self.rule(0.9)(seen))
        count = len(habit)
        dose = np.where(generator.random(count) < 0.3, generator.choice(self.DOSES, count), habit)
        return dose, {"dose": dose, "p": 0.1 + 0.7 * (dose == habit)}

    def optimum(self):
        """The best policy, by value iteration on a grid."""
        grid, loads = np.linspace(0, 1, 201), np.linspace(0.41, 0.99, 30)
        regions, values = np.arange(3), np.zeros((3, len(grid)))
        blur = np.linspace(-3, 3, 25)
        odds = np.exp(-(blur**2) / 2) / np.exp(-(blur**2) / 2).sum()

        def q(region, wear, load):
            ahead = [odds @ np.interp(grid + 0.03 * blur[:, None], grid, each) for each in values]
            wear, profit = self.outcome(
                region[..., None], wear[..., None], load[..., None], regions
            )
            later = sum((region[..., None] == r) * np.interp(wear, grid, ahead[r]) for r in regions)
            return profit + DISCOUNT * later

        for _ in range(200):
            values = q(*np.meshgrid(regions, grid, loads, indexing="ij")).max(axis=-1).mean(axis=-1)

        def best(seen):
            region = (seen["region"][:, None] == self.REGIONS).argmax(axis=1)
            return self.DOSES[
                q(region, (seen["vibration"] - 0.002) / 0.01, seen["load"] / 5_000).argmax(-1)
            ]

        return best


class Greenhouse(Simulated):
    """Heating in kilowatts keeps a crop near its best temperature, at a price that moves."""

    reading = {"observation_columns": "inside,outside,price", "action_columns": "heating"}
    reading |= {"reward_column": "profit", "episode_column": "unit", "time_column": "date"}
    reading |= {"action_low": 0, "action_high": 60}
    limits = (14.0, 19.0)

    def start(self, count, generator):
        return (
            generator.normal(16, 2, count),
            generator.normal(6, 3, count),
            generator.uniform(0.1, 0.3, count),
        )

    def observe(self, state):
        return dict(zip(["inside", "outside", "price"], state, strict=True))

    def step(self, state, heating, generator):
        inside, outside, price = state
        heating, count = np.ravel(heating), len(inside)
        inside = (
            inside + 0.25 * (outside - inside) + 0.12 * heating + generator.normal(0, 0.5, count)
        )
        profit = (
            30 * np.exp(-(((inside - 21) / 6) ** 2))
            - price * heating
            + generator.normal(0, 2, count)
        )
        outside = 6 + 0.8 * (outside - 6) + generator.normal(0, 1.8, count)
        return (inside, outside, generator.uniform(0.1, 0.3, count)), profit

    def rule(self, goal):
        """A thermostat that allows for the weather."""
        return lambda seen: np.clip(
            2.1 * (goal - seen["outside"]) + 2 * (goal - seen["inside"]), 0, 60
        )

    def practice(self, seen, generator):
        heating = (self.rule(17.5)(seen) + generator.normal(0, 7, len(seen["inside"]))).clip(0, 60)
        return heating, {"heating": heating}


class Sepsis:
    """ICU-Sepsis (Choudhary, Gupta and Thomas 2024), whose tables come from MIMIC-III's patients.

    A state is seen as the 47 measurements of its cluster's centre. The reward is 1 for survival.
    """

    reading = {"observation_columns": "vitals", "action_columns": "treatment"}
    reading |= {"episode_column": "patient", "num_actions": 25}
    LIVING, SURVIVED = 713, 714
    limits = (0.0, 1.0)

    def __init__(self):
        package = importlib.util.find_spec("icu_sepsis")  # whose import would need the old Gym
        if not package:
            raise SystemExit("Install the tables with: pip install --no-deps icu-sepsis==2.0.1")
        tables = np.load(Path(package.origin).parent / "envs/assets/dynamics.npz")
        living = slice(self.LIVING)
        self.moves, self.first = tables["tx_mat"][living], tables["d_0"][living]
        self.clinicians = tables["expert_policy"][living]
        self.vitals = tables["state_cluster_centers"][living].astype(np.float32)
        self.states = {row.tobytes(): state for state, row in enumerate(self.vitals)}
        values = np.zeros(self.LIVING)
        for _ in range(150):
            self.best_q = self.moves[..., self.SURVIVED] + self.moves[..., living] @ values
            values = self.best_q.max(axis=1)

    def log(self, episodes, seed):
        """Columns, patient by patient."""
        generator, moves, steps = np.random.default_rng(seed), self.moves.cumsum(axis=-1), []
        state, patient = generator.choice(self.LIVING, episodes, p=self.first), np.arange(episodes)
        while len(state):
            draws = generator.random((2, len(state), 1))
            action = (self.clinicians[state].cumsum(axis=1) < draws[0]).sum(axis=1).clip(max=24)
            following = (moves[state, action] < draws[1]).sum(axis=1)
            steps.append([patient, state, action, following])
            state, patient = (each[following < self.LIVING] for each in (following, patient))
        rows = np.hstack(steps)
        patient, state, action, following = rows[:, rows[0].argsort(stable=True)]
        log = {"patient": patient, "vitals": self.vitals[state], "treatment": action}
        log |= {"reward": 1.0 * (following == self.SURVIVED), "terminal": following >= self.LIVING}
        return log | {"p": self.clinicians[state, action]}

    def value(self, policy=None, discount=1.0):
        """Exactly. Without a discount, it is the chance of survival."""
        shares = np.eye(25)[policy(self.vitals)] if policy else self.clinicians
        moves = np.einsum("sa,sat->st", shares, self.moves)
        system = np.eye(self.LIVING) - discount * moves[:, : self.LIVING]
        return self.first @ np.linalg.solve(system, moves[:, self.SURVIVED])

    def rule(self, share):
        """Of the usual treatments, the best in a share of the states and elsewhere the worst."""
        often = self.clinicians >= 0.3 * self.clinicians.max(axis=1, keepdims=True)
        signs = np.where(np.random.default_rng(0).random(self.LIVING) < share, 1, -1)
        return self._table(np.where(often, signs[:, None] * self.best_q, -9).argmax(axis=1))

    def optimum(self):
        return self._table(self.best_q.argmax(axis=1))

    def _table(self, actions):
        def policy(seen):
            vitals = np.float32(seen)
            chosen = [actions[self.states[row.tobytes()]] for row in np.atleast_2d(vitals)]
            return chosen if vitals.ndim > 1 else chosen[0]

        return policy
