"""The time and memory that reading data takes.

    python -m benchmarks.loading halfcheetah.hdf5
    python -m benchmarks.loading --tables
    python -m benchmarks.loading --refusals

With a file, it measures the way to the first update, at one and at ten times the rows. The floor is
a process that only imports TensorFlow and reads the file with h5py. Start-up is the same command on
1,000 rows. `--tables` times `load_dataset` on wide tables and on many shards, and the search for
what is suspect. Each of these figures is the median of three rounds. `--refusals` times the answer
to each kind of oversized input, in a process that is limited to 6 GB (on Linux).
"""

import gzip
import io
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfrl import load_dataset
from tfrl.datasets.inspection import suspicions

FIELDS = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
FLOOR = f"import sys, h5py, tensorflow; [h5py.File(sys.argv[1])[name][()] for name in {FIELDS}]"
# Ends the process at the first update's log line, before anything is evaluated or saved.
TRAIN = """
import os, sys, tfrl, tfrl.commands.cli
tfrl.commands.cli.run(lambda argv: tfrl.train_offline(
    argv[1], env_name="halfcheetah-medium-v2", save_dir=argv[2], resume=False, log_interval=1,
    quiet=True, callbacks=[lambda record: os._exit(0)],
))
"""
CAPPED = """
import resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, 6 * 10**9))
from tfrl import DatasetError, load_dataset
began = time.perf_counter()
try:
    answer = load_dataset(sys.argv[1])
except DatasetError as error:
    answer = str(error).replace(sys.argv[1] + ": ", "")
print(f"{time.perf_counter() - began:.1f} s: {answer}")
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


def first_update(source: str, folder: str) -> None:
    files = {rows: resized(source, rows, folder) for rows in (1_000, 10**6, 10**7)}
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


def write_table(path: Path, rows: np.ndarray) -> Path:
    """Random numbers under usual names, as CSV or Parquet."""
    names = [*(f"obs_{column}" for column in range(rows.shape[1] - 2)), "action", "reward"]
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".csv":
        np.savetxt(path, rows, "%.6f", ",", header=",".join(names), comments="")
    else:
        pq.write_table(pa.table(list(rows.T), names), path)
    return path


def timed(function: Callable[..., object], *inputs: object) -> np.ndarray:
    """The median time on each input. They take turns, so a busy machine slows all alike."""
    rounds = np.zeros((3, len(inputs)))
    for turn, index in np.ndindex(rounds.shape):
        began = time.perf_counter()
        function(inputs[index])
        rounds[turn, index] = time.perf_counter() - began
    return np.median(rounds, axis=0)


def tables(folder: Path) -> None:
    logging.disable(logging.WARNING)
    random = np.random.default_rng(0).random
    for kind in ("csv", "parquet"):
        files = [write_table(folder / f"{n}.{kind}", random((200, n))) for n in (600, 6_000)]
        narrow, wide = timed(load_dataset, *files)
        print(f"{kind}, 600 and 6,000 columns: {narrow:.2f} and {wide:.2f} s, {wide / narrow:.1f}x")
        rows = random((50_000, 10))
        for index, part in enumerate(np.split(rows, 1_000)):
            write_table(folder / kind / f"{index}.{kind}", part)
        one, many = timed(load_dataset, write_table(folder / f"all.{kind}", rows), folder / kind)
        print(f"{kind}, 50,000 rows in one file and in 1,000: {one:.2f} and {many:.2f} s")
        [long] = timed(load_dataset, write_table(folder / f"long.{kind}", random((10**6, 10))))
        print(f"{kind}, a million rows of 10 columns: {long:.2f} s")
    seen = random((10**6 + 1, 17), np.float32)
    data = load_dataset({"obs": seen[:-1], "next_obs": seen[1:], "actions": seen[1:, :6]})
    print(f"Finding what is suspect in a million rows: {timed(suspicions, data)[0]:.2f} s")


def write_oversized(folder: Path) -> None:
    shapes = {"observations": (25 * 10**7, 100), "actions": (25 * 10**7, 1)}
    with (
        h5py.File(folder / "100 GB.hdf5", "w") as hdf5,
        zipfile.ZipFile(folder / "100 GB.npz", "w") as npz,
    ):
        for name, shape in shapes.items():
            hdf5.create_dataset(name, shape, "f", chunks=True)
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
            npz.writestr(f"{name}.npy", stream.getvalue())
    for name, text in [("rows", b"0,0\n"), ("empty lines", b"\n" * 4), ("one line", b"0000")]:
        members = gzip.compress(b"obs,action\n") + gzip.compress(text * 6 * 10**6) * 1_000
        (folder / f"24 GB of {name}.csv.gz").write_bytes(members)
    zeros = pa.table({"obs": np.zeros(10**7), "action": np.zeros(10**7)})
    with pq.ParquetWriter(folder / "4 GB.parquet", zeros.schema) as writer:
        for _ in range(25):
            writer.write_table(zeros)
    for kind in ("csv", "parquet"):
        write_table(folder / f"30,000 columns.{kind}", np.zeros((3, 30_000)))
    with h5py.File(folder / "2,000 deep.hdf5", "w") as file:
        file["a/" * 2_000 + "observations"] = np.zeros(3)
    nested = pa.array([0.5])
    for _ in range(2_000):
        nested = pa.ListArray.from_arrays([0, 1], nested)
    table = pa.table({"obs": nested, "action": [0.5]})
    pq.write_table(table, folder / "2,000 deep.parquet", store_schema=False)


def refusals(folder: Path) -> None:
    write_oversized(folder)
    for path in sorted(folder.iterdir()):
        print(path.name, end=", ", flush=True)
        subprocess.run([sys.executable, "-c", CAPPED, path], check=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        if chosen := {"--tables": tables, "--refusals": refusals}.get(sys.argv[1]):
            chosen(Path(scratch))
        else:
            first_update(sys.argv[1], scratch)
