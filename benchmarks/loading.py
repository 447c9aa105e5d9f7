"""Time and memory from an HDF5 file to the first update, at one and at ten times the rows.

    python -m benchmarks.loading halfcheetah.hdf5

The floor is a process that only imports TensorFlow and reads the file with h5py. Start-up is the
same command on 1,000 rows. Each figure is the median of three rounds.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

FIELDS = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
FLOOR = f"import sys, h5py, tensorflow; [h5py.File(sys.argv[1])[name][()] for name in {FIELDS}]"
# Ends the process at the first update's log line, before anything is evaluated or saved.
TRAIN = """
import os, sys, tfrl, tfrl.cli
tfrl.cli.run(lambda argv: tfrl.train_offline(
    argv[1], env_name="halfcheetah-medium-v2", save_dir=argv[2], resume=False, log_interval=1,
    quiet=True, callbacks=[lambda record: os._exit(0)],
))
"""


def measure(script: str, *arguments: object) -> tuple[float, float]:
    """A fresh process's seconds and peak megabytes."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", script, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("The measured process failed.")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def resized(source: str, rows: int, folder: str) -> tuple[Path, float]:
    """A file of that many rows, and the megabytes of its numbers."""
    path = Path(folder, f"{rows}.hdf5")
    with h5py.File(source) as old, h5py.File(path, "w") as new:
        for name in FIELDS:
            new.create_dataset(name, (rows, *old[name].shape[1:]), old[name].dtype)
            for start in range(0, rows, 100_000):  # in pieces, as children inherit this peak
                first = start % len(old[name])
                piece = old[name][first : first + min(100_000, rows - start)]
                new[name][start : start + len(piece)] = piece
        return path, 4 * sum(new[name].size for name in FIELDS[:4]) / 1e6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        files = {rows: resized(sys.argv[1], rows, folder) for rows in (1_000, 10**6, 10**7)}
        rounds = [
            [
                measure(FLOOR + "; import os; os._exit(0)", files[10**6][0]),
                *(measure(TRAIN, path, folder) for path, _ in files.values()),
            ]
            for _ in range(3)
        ]
    (floor, _), (start_up, base), *sized = np.median(rounds, axis=0)
    ratio = statistics.median(times[2][0] / times[0][0] for times in rounds)
    print(f"Floor {floor:.1f} s. 1M rows take {ratio:.2f} times that.")
    print(f"Start-up: {start_up:.1f} s, {base:.0f} MB")
    for rows, (seconds, peak) in zip((10**6, 10**7), sized, strict=True):
        share = (peak - base) / files[rows][1]
        print(f"{rows:,} rows: {seconds:.1f} s; memory beyond start-up {share:.2f} times the data")
