"""What `tune` gains over the defaults of `ppo` on a simulator in raw units, and what it costs.

    .venv/bin/python -m benchmarks.tuning [--save_dir=FOLDER]

It uses every core that it may, so confine it with taskset to leave some free.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

FLAGS = "--agent=ppo", "--max_timesteps=50000", "--trials=20"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env_name", default="benchmarks.plants:Reactor")
    parser.add_argument("--save_dir", help="to keep the search, for a report")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        place = f"--env_name={given.env_name}", f"--save_dir={given.save_dir or scratch}"
        began = time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "tfrl", "tune", *FLAGS, *place, "--seed=0"], check=True
        )
    print(f"{len(os.sched_getaffinity(0)) * (time.monotonic() - began) / 60:.1f} core-minutes.")
