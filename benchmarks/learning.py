"""Trains one agent with several seeds, and scores each last policy on fresh episodes.

    python -m benchmarks.learning --seeds 0 1 2 --episodes 20 -- \\
        train_online --env_name=HalfCheetah-v4 --agent=sac --max_timesteps=100000

What follows `--` is a training command. Finished runs are not repeated, and stopped ones resume.
"""

import argparse
import json
import statistics

from tfrl.commands import cli

FRESH_SEED = 1_000_000  # far from the seed + 1 that evaluations during training use


def score(training: list[str], seed: int, episodes: int, threshold: float | None) -> dict:
    from tfrl.commands.evaluate import score_policy
    from tfrl.commands.policy_flags import ScoringConfig
    from tfrl.training.functions import train
    from tfrl.training.resolution import OFFLINE, ONLINE

    mode = ONLINE if training[0] == "train_online" else OFFLINE
    run = train(cli.parse_training_flags([*training, f"--seed={seed}", "--quiet"], "", mode))
    fresh = {"run_dir": str(run.directory), "eval_episodes": episodes, "seed": FRESH_SEED + seed}
    result = score_policy(ScoringConfig(**fresh, step=run.summary["steps"]))
    if threshold is not None:
        records = map(json.loads, (run.directory / "metrics.jsonl").read_text().splitlines())
        reached = (r["step"] for r in records if r.get("eval/average returns", -1e30) >= threshold)
        result["steps_to_threshold"] = next(reached, float("inf"))
    return result


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument(
        "--threshold", type=float, help="also tell when evaluation first reached it"
    )
    parser.add_argument("training", nargs="+", help="a command's name and flags")
    given = parser.parse_args()
    results = [score(given.training, seed, given.episodes, given.threshold) for seed in given.seeds]
    print(*given.training)
    for figure in ("mean_return", "normalized_score", "mean_length", "steps_to_threshold"):
        if values := [result[figure] for result in results if figure in result]:
            each = ", ".join(f"{value:.5g}" for value in values)
            print(f"  {figure} {statistics.fmean(values):.5g}  (seeds {given.seeds}: {each})")


if __name__ == "__main__":
    cli.run(main)
