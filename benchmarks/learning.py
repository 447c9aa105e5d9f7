"""Trains one agent with several seeds, and scores each last policy on fresh episodes.

    python -m benchmarks.learning --seeds 0 1 2 --episodes 20 -- \\
        train_online --env_name=HalfCheetah-v4 --agent=sac --max_timesteps=100000

What follows `--` is a training command. Finished runs are not repeated, and stopped ones resume.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys

FRESH_SEED = 1_000_000  # far from the seed + 1 that evaluations during training use


def run_binary(name: str, *flags: str) -> str:
    command = [sys.executable, "-m", f"binaries.{name}", *flags]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def score(training: list[str], seed: int, episodes: int) -> dict:
    output = run_binary(*training, f"--seed={seed}")
    [run_dir] = re.findall(r"^(?:Finished )?(.+?)(?: has finished already)?: last", output, re.M)
    flags = f"--run_dir={run_dir}", f"--eval_episodes={episodes}", f"--seed={FRESH_SEED + seed}"
    return json.loads(run_binary("evaluate", *flags, "--json"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("training", nargs="+", help="a command's name and flags")
    arguments = parser.parse_args()
    results = [score(arguments.training, seed, arguments.episodes) for seed in arguments.seeds]
    print(*arguments.training)
    for figure in ("mean_return", "normalized_score"):
        if values := [result[figure] for result in results if figure in result]:
            each = ", ".join(f"{value:.1f}" for value in values)
            print(f"  {figure} {statistics.fmean(values):.1f}  (seeds {arguments.seeds}: {each})")
