"""Draws the README's learning curves from finished runs. Needs matplotlib.

python -m benchmarks.plot_curves docs/halfcheetah.png runs/*-HalfCheetah-v4-seed?
"""

import collections
import json
import sys
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

SCORE = "eval/average returns"

if __name__ == "__main__":
    curves = collections.defaultdict(list)
    for directory in map(Path, sys.argv[2:]):
        settings = tomllib.loads((directory / "config.toml").read_text())
        records = map(json.loads, (directory / "metrics.jsonl").read_text().splitlines())
        curves[settings["agent"]].append([(r["step"], r[SCORE]) for r in records if SCORE in r])

    figure, axes = plt.subplots(figsize=(6.4, 2.8), layout="constrained")
    for agent, runs in curves.items():
        steps, returns = np.transpose(runs)
        axes.plot(
            steps[:, 0], returns.mean(1), label=f"{agent}, mean and range of {len(runs)} seeds"
        )
        axes.fill_between(steps[:, 0], returns.min(1), returns.max(1), alpha=0.2)
    axes.set(title=settings["env_name"], xlabel="environment steps", ylabel="evaluation return")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(sys.argv[1], dpi=110)
