"""Seconds that the report command takes for 200 runs: 4 agents, 5 tasks and 10 seeds.

    python -m benchmarks.reporting runs/sac-HalfCheetah-v4-seed0 [--output=report]

The runs are made up. Each has the given run's settings and kinds of figures, and the 1,000 lines
and 200 evaluations of a million steps.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

STEPS = 1_000_000


def make_up_run(model: Path, folder: Path, agent: int, task: int, seed: int) -> None:
    folder.mkdir()
    settings = (model / "config.toml").read_text()
    own = {"agent": f"agent{agent}", "env_name": f"Task{task}", "seed": seed}
    for name, value in (own | {"max_timesteps": STEPS}).items():
        settings = re.sub(f"(?m)^{name} = .*", f"{name} = {json.dumps(value)}", settings)
    (folder / "config.toml").write_text(settings)
    summary = json.loads((model / "summary.json").read_text()) | {"steps": STEPS, "finished": True}
    (folder / "summary.json").write_text(json.dumps(summary))

    last = json.loads((model / "metrics.jsonl").read_text().splitlines()[-1])
    training = {name: value for name, value in last.items() if name.startswith("train/")}
    generator = np.random.default_rng([agent, task, seed])
    height = generator.normal(4_000 + 500 * agent, 600)
    with (folder / "metrics.jsonl").open("w") as file:
        for step in range(1_000, STEPS + 1, 1_000):
            record = training | {"step": step, "wall_time": step * (1 + agent) / 400}
            if step % 5_000 == 0:
                score = generator.normal(height * np.tanh(3 * step / STEPS), 200)
                record = last | record | {"eval/average returns": score}
            print(json.dumps(record), file=file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", type=Path, help="any finished online run")
    parser.add_argument("--output", help="where to keep the report")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for index, place in enumerate(itertools.product(range(4), range(5), range(10))):
            make_up_run(given.run_dir, Path(scratch, f"run{index}"), *place)
        flags = f"--save_dir={scratch}", f"--output={given.output or Path(scratch, 'report')}"
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "binaries.report", *flags], check=True)
        print(f"{time.perf_counter() - began:.1f} s")
