"""How well fitted Q evaluation ranks six policies of different quality, on Pendulum-v1.

    python -m benchmarks.fitted_q pendulum_v1.1.0.h5

The policies are those that a SAC run with the given seed kept as it learned, picked at even steps
of true return. They have never seen the data, which is any log of Pendulum-v1.
"""

import argparse
import json

import numpy as np

import tfrl
from tfrl.commands import cli


def main(_: list[str]) -> None:
    from tfrl.commands.estimate import estimate_policies
    from tfrl.commands.evaluate import score_policy
    from tfrl.commands.policy_flags import ScoringConfig
    from tfrl.runs.metrics import SCORE

    run = tfrl.train_online(
        "Pendulum-v1",
        agent="sac",
        seed=arguments.seed,
        max_timesteps=8_000,
        eval_interval=250,
        keep_policies=True,
        save_dir=arguments.save_dir,
        quiet=True,
    )
    lines = map(json.loads, (run.directory / "metrics.jsonl").read_text().splitlines())
    curve = {line["step"]: line[SCORE] for line in lines if SCORE in line}
    rows = []
    for level in np.linspace(min(curve.values()), max(curve.values()), 6):
        step = min(curve, key=lambda step: abs(curve[step] - level))
        del curve[step]
        choice = {"run_dir": str(run.directory), "step": step}
        true = score_policy(ScoringConfig(eval_episodes=100, seed=10**6, **choice))["mean_return"]
        result = estimate_policies(choice | {"dataset": arguments.dataset, "discount": 0.99})
        rows.append((true, result["policies"][0]["estimated_return"]))
        print(f"step {step:>5}: true return {true:7.0f}, estimate {rows[-1][1]:7.0f}", flush=True)
    ranks = np.argsort(np.argsort(rows, axis=0), axis=0)
    print(f"Spearman's rank correlation: {np.corrcoef(ranks.T)[0, 1]:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save_dir", default="runs/fitted_q")
    arguments = parser.parse_args()
    cli.run(main)
