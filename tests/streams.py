"""One plant's stream, whose gains can be worked out."""

import numpy as np

READING = {"observation_columns": "level,price", "action_columns": "feed"}
NOISE = 10.0


def usual(level):
    return 500 - 20 * (level - 5)


def stream(rows=2_500, seed=0, noise=NOISE, delay=0, offset=0.0, fan=None):
    """A unit of feed costs 0.05, and after the delay raises the level, which pays 20, by 0.01.

    The price moves the reward too, and no action moves the price.
    `fan` has the two values of a further action, the second of which costs 8.
    """
    generator, level, price, log = np.random.default_rng(seed), 5.0, 0.0, []
    pipe = [500.0] * delay
    for _ in range(rows):
        pipe.append(feed := usual(level) + noise * generator.normal())
        is_on = bool(fan) and generator.random() < 0.4
        reward = offset + 20 * level - 0.05 * feed + 2 * price - 8 * is_on + generator.normal() / 2
        log.append((level, price, feed, fan[is_on] if fan else 0, reward))
        level = 5 + 0.5 * (level - 5) + 0.01 * (pipe.pop(0) - 500) + 0.03 * generator.normal()
        price = 0.9 * price + 0.44 * generator.normal()
    names = "level", "price", "feed", "fan", "reward"
    return {
        name: np.array(column) for name, column in zip(names, zip(*log, strict=True), strict=True)
    }


def shifted(by):
    return lambda row: usual(row["level"]) + by


def true_gain(by):
    """In a step, once the level has settled: it rises by a seventieth of the shift."""
    return 20 * by / 70 - 0.05 * (by - 20 * by / 70)
