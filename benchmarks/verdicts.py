"""How often a verdict is confident and wrong, on logs that break the estimators' assumptions.

    python -m benchmarks.verdicts [--checks delays drifts units labels] [--logs 20]

The tests' settings were chosen with --seed=100 and above.
"""

import argparse
import dataclasses
import logging
import time
from collections import Counter

import numpy as np

import tfrl
from benchmarks.processes import DISCOUNT

LAGS = np.arange(1, 121)
# Each form's shares of a discount's later cost, by the weeks since.
FORMS = {
    "fading over 5 steps": 0.8**LAGS,
    "fading over 30 steps": 0.967**LAGS,
    "exactly 3 steps later": LAGS == 3,
    "exactly 25 steps later": LAGS == 25,
    "spread over steps 10 to 40": (LAGS >= 10) & (LAGS <= 40),
    "a hump near step 12": LAGS**3 * np.exp(-LAGS / 4),
}
DRIFTS = {
    "a trend": lambda week: week / 80,
    "a jump": lambda week: 1.0 * (week >= 47),
    "a season of 7 steps": lambda week: 1.0 * (week % 7 >= 5),
}


@dataclasses.dataclass
class Shops:
    """A discount adds 10 to a week's profit, and may cost later. No column shows that cost.

    Attributes:
        cost: All that one discount costs later, spread over the weeks as `form` says.
        power: Of the recent share of discounts in that cost. Above 1, a few do little harm.
        through: "profit", or "visitors" if it is the observation that suffers.
        drift: From the week to a number, with which both profits and discounts rise.
        amounts: Whether a discount is a percentage, and not a choice.
    """

    form: str = "fading over 5 steps"
    cost: float = 0.0
    gain: float = 10.0
    power: float = 1.0
    through: str = "profit"
    drift: str | None = None
    amounts: bool = False
    shops: int = 200
    weeks: int = 80

    def play(self, generator, shops, weeks, always=None, drifts=True):
        """The columns of the practice, or of the rule that gives a discount of `always`."""
        form = FORMS[self.form] / FORMS[self.form].sum()
        past = 0.3 + np.zeros((len(LAGS), shops))
        visitors, rows = generator.normal(500, 50, shops), []
        for week in range(weeks):
            level = DRIFTS[self.drift](week) if self.drift and drifts else 0.25
            usual = (0.15 + 0.6 * level + (500 - visitors) / 1_000).clip(0.05, 0.95)
            if self.amounts:
                discount = (usual + generator.normal(0, 0.25, shops)).clip(0, 1)
            else:
                discount = 1.0 * (generator.random(shops) < usual)
            discount = discount if always is None else np.full(shops, always)
            harm = self.cost * (form @ past) ** self.power
            profit = 0.2 * visitors + self.gain * discount + 40 * level
            profit += generator.normal(0, 12, shops) - harm * (self.through == "profit")
            rows.append((np.arange(shops), np.full(shops, week), visitors, discount, profit))
            visitors = 500 + 0.7 * (visitors - 500) + generator.normal(0, 30, shops)
            visitors -= 1.5 * harm * (self.through == "visitors")
            past = np.vstack([discount, past[:-1]])
        names = "shop", "week", "obs_visitors", "action", "reward"
        return dict(zip(names, map(np.concatenate, zip(*rows, strict=True)), strict=True))

    def true_gain(self, always):
        """Over the practice of an average week."""
        own, ours = (
            self.play(np.random.default_rng(10**6), 2_000, 500, each, drifts=False)["reward"]
            for each in (None, always)
        )
        return DISCOUNT ** np.arange(500) @ (ours - own).reshape(500, -1).mean(axis=1)

    def estimate(self, always, seed):
        log = self.play(np.random.default_rng(seed), self.shops, self.weeks)
        reading = {"action_low": 0, "action_high": 1} if self.amounts else {}
        log["action"] = log["action"].astype(float if self.amounts else int)
        action = always if self.amounts else int(always)
        return tfrl.estimate(
            lambda row: action, log, episode_column="shop", time_column="week", **reading
        )


def count(name, found, truth=None):
    verdicts = Counter(each.verdict for each in found)
    line = ", ".join(f"{verdicts[each]} {each}" for each in ("better", "unclear", "worse"))
    line += f"; mean estimate {np.mean([each.gain for each in found]):.3g}"
    if truth is not None:
        held = sum(each.gain_low <= truth <= each.gain_high for each in found)
        width = np.median([each.gain_high - each.gain_low for each in found])
        line += f" for {truth:.3g}, held by {held} intervals of median width {width:.3g}"
    print(f"{name}: {line}", flush=True)


def judge(name, process, given, always=None):
    always = (0.7 if process.amounts else 1.0) if always is None else always
    found = [process.estimate(always, given.seed + index) for index in range(given.logs)]
    count(name, found, None if process.drift else process.true_gain(always))


def delays(given):
    judge("No cost", Shops(), given)
    for form in FORMS:
        judge(f"A cost {form}", Shops(form, cost=25), given)
    fading = Shops("fading over 5 steps", cost=25)
    judge("A cost in the observation", dataclasses.replace(fading, through="visitors"), given)
    judge("A cost that grows with the cube", dataclasses.replace(fading, power=3), given)
    judge("A cost of an amount", Shops("a hump near step 12", cost=25, amounts=True), given)
    judge("A small cost, so that the rule gains", dataclasses.replace(fading, cost=4), given)
    judge("A cost that the rule avoids", fading, given, always=0.0)


def drifts(given):
    for drift in DRIFTS:
        judge(f"A loss under {drift}", Shops(gain=-3, drift=drift), given)
    judge("A loss of an amount under a trend", Shops(gain=-3, drift="a trend", amounts=True), given)
    judge("A gain under a trend", Shops(gain=3, drift="a trend"), given)
    for form, drift in zip(list(FORMS)[::2], DRIFTS, strict=True):
        judge(f"A cost {form}, under {drift}", Shops(form, cost=25, drift=drift), given)


def offers(seed, favoured):
    """25 customers with 200 offers each, whose effects differ and have a mean of 0.

    If `favoured`, those who spend more get more offers.
    """
    generator, customer = np.random.default_rng(seed), np.arange(25).repeat(200)
    effect, level = generator.normal(size=(2, 25))[:, customer]
    offer = generator.random(5_000) < (0.5 + 0.3 * np.tanh(level) if favoured else 0.5)
    reward = level + offer * effect + generator.normal(0, 0.5, 5_000)
    log = {"customer": customer, "obs": generator.normal(size=5_000), "action": 1 * offer}
    return log | {"reward": reward, "terminal": np.ones(5_000, bool)}


def units(given):
    for name, favoured in ("25 customers", False), ("25 customers, the best favoured", True):
        logs = [offers(given.seed + index, favoured) for index in range(2 * given.logs)]
        count(name, [tfrl.estimate(lambda row: 1, x, episode_column="customer") for x in logs], 0)


def labels(given):
    """Ten columns of labels that mean nothing, beside a number that confounds."""
    generator, rows = np.random.default_rng(given.seed), 20_000
    size = generator.normal(size=rows)
    call = generator.random(rows) < 0.5 + 0.4 * np.tanh(size)
    log = {"obs_size": size, "action": 1 * call}
    log["reward"] = 20 * size - 0.2 * call + generator.normal(0, 0.1, rows)
    tfrl.estimate(lambda row: 1, log, max_episode_steps=1)  # so that no import is timed
    for total in 100, 1_000, 10_000:
        codes = generator.integers(total // 10, size=(10, rows))
        named = {f"obs_{i}": np.char.add("label ", x.astype(str)) for i, x in enumerate(codes)}
        started = time.perf_counter()
        found = tfrl.estimate(lambda row: 1, log | named, max_episode_steps=1)
        name = f"{total:,} labels in {time.perf_counter() - started:.1f} s"
        count(name, [found], -0.2 * (1 - call.mean()))


if __name__ == "__main__":
    checks = {check.__name__: check for check in (delays, drifts, units, labels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", choices=list(checks), default=list(checks))
    parser.add_argument("--logs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in arguments.checks:
        checks[name](arguments)
