"""What a second core gives to a sweep and to data-parallel PPO. Needs two idle cores.

python -m benchmarks.scaling sweep      # 4 SAC runs, against one after another on one core
python -m benchmarks.scaling workers    # two PPO workers, against one worker on one core
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SEEDS = [0, 1, 2, 3]
ROLLOUT = 2_048


def seconds_of(command: str, cores: int, *flags: str) -> float:
    """The whole command's, start-up included, with one thread for each run or worker."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    arguments = ["taskset", "-c", allowed, sys.executable, "-m", f"binaries.{command}", *flags]
    environment = os.environ | {"TF_NUM_INTEROP_THREADS": "1"}
    began = time.perf_counter()
    subprocess.run(arguments, check=True, env=environment, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def last_weights(save_dir: Path) -> list[dict[str, bytes]]:
    from tests.helpers import weights  # imports TensorFlow, so only after the timings

    return [weights(run) for run in sorted(save_dir.iterdir())]


def sweep(folder: Path, steps: int) -> None:
    flags = ["--agent=sac", "--env_name=HalfCheetah-v4", f"--max_timesteps={steps}"]

    def alone(seed: int) -> float:
        return seconds_of("train_online", 1, *flags, f"--seed={seed}", f"--save_dir={folder}/alone")

    # The sweep goes between the single runs, as the machine's speed drifts.
    serial = sum(map(alone, SEEDS[:2]))
    seeds = ",".join(map(str, SEEDS))
    parallel = seconds_of("sweep", 2, *flags, f"--seeds={seeds}", f"--save_dir={folder}/sweep")
    serial += sum(map(alone, SEEDS[2:]))
    same = last_weights(folder / "alone") == last_weights(folder / "sweep")
    print(f"{serial:.0f} s one after another, {parallel:.0f} s swept: {serial / parallel:.2f}x")
    print("The weights are the same to the bit." if same else "The weights differ.")


def workers(folder: Path, steps: int, seeds: list[int], minibatch_size: int) -> None:
    """Two workers share one's rollout and minibatch, so both make the same gradient steps."""
    speeds: dict[int, list[float]] = {1: [], 2: []}
    for seed in seeds:
        for count, own in speeds.items():
            run = [f"--num_workers={count}", f"--seed={seed}", f"--run_name={count}-{seed}"]
            run += ["--agent=ppo", f"--max_timesteps={steps}", f"--save_dir={folder}"]
            run += ["--env_name=Hopper-v4", "--eval_interval=0", "--checkpoint_interval=0"]
            run += [f"--rollout_length={ROLLOUT // count}", f"--log_interval={ROLLOUT}"]
            run += [f"--minibatch_size={minibatch_size // count}"]
            seconds_of("train_online", count, *run)
            lines = (folder / f"{count}-{seed}" / "metrics.jsonl").read_text().splitlines()
            records = [json.loads(line) for line in lines]
            first, last = records[1], records[-2]  # once all is compiled
            own.append((last["step"] - first["step"]) / (last["wall_time"] - first["wall_time"]))
            score = records[-1]["eval/average returns"]
            print(f"seed {seed}, {count} workers: {own[-1]:.0f} steps/s, score {score:.4g}")
    ratios = [two / one for one, two in zip(*speeds.values(), strict=True)]
    print(f"Two are {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["sweep", "workers"])
    parser.add_argument("--steps", type=int, help="of each run")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS[:3], help="for workers")
    parser.add_argument("--minibatch_size", type=int, default=256, help="of all workers together")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.case == "sweep":
            sweep(Path(scratch), given.steps or 10_000)
        else:
            workers(Path(scratch), given.steps or 100_000, given.seeds, given.minibatch_size)
