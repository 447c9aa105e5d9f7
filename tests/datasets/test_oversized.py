"""Input that is too large is refused before it is read."""

import gzip
import io
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

from tfrl import DatasetError, load_dataset
from tfrl.datasets.inspection import suspicions
from tfrl.datasets.readers import spreadsheets
from tfrl.runtime import memory

TOO_LARGE = r"needs [\d,.]+ GB, but this process may use"


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 2 * 10**7)


@pytest.mark.parametrize(
    "names",
    [("obs", "action"), ("observations_0", "actions_0", "rewards_0")],
    ids=["plain", "d3rlpy"],
)
def test_an_hdf5_file_that_declares_too_much(tmp_path, names):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file["num_episodes"] = 1
        for name in names:
            file.create_dataset(name, (10**9, 100), "f", chunks=True)
    with pytest.raises(DatasetError, match=TOO_LARGE):
        load_dataset(tmp_path / "log.h5")


@pytest.mark.parametrize("names", [("obs", "action"), ("obs", "acts", "indices", "terminal")])
def test_an_npz_file_that_declares_too_much(tmp_path, names):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 100)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "log.npz", "w") as file:
        for name in names:
            file.writestr(f"{name}.npy", stream.getvalue())
    with pytest.raises(DatasetError, match=TOO_LARGE):
        load_dataset(tmp_path / "log.npz")


def test_entries_that_are_not_used_may_be_of_any_size():
    huge = np.broadcast_to(0.0, (10**9, 100))
    assert len(load_dataset({"obs": [1, 2], "action": [0, 1], "video": huge})) == 1
    with pytest.raises(DatasetError, match=TOO_LARGE):
        load_dataset({"obs": huge, "action": huge})


@pytest.mark.parametrize("text", [b"0,0\n", b"\n\n\n\n", b"0000"])
def test_a_small_file_that_unpacks_to_too_much(tmp_path, monkeypatch, text):
    monkeypatch.setattr(spreadsheets, "_SAMPLE_BYTES", 10**6)
    packed = gzip.compress(b"obs,action\n") + gzip.compress(text * 10**6) * 100
    (tmp_path / "log.csv.gz").write_bytes(packed)
    with pytest.raises(DatasetError, match=f"unpacked text {TOO_LARGE}"):
        load_dataset(tmp_path / "log.csv.gz")


def test_tables_and_folders_with_too_many_rows(tmp_path):
    (tmp_path / "log.csv").write_text("obs,action\n" + "0,0\n" * 10**6)
    zeros = np.zeros(10**6)
    pq.write_table(pa.table({"obs": zeros, "action": zeros}), tmp_path / "log.parquet")
    (tmp_path / "shards").mkdir()
    for shard in range(9):
        np.savez_compressed(tmp_path / f"shards/{shard}", obs=zeros.reshape(2, -1), action=[0, 1])
    for path in tmp_path.iterdir():
        with pytest.raises(DatasetError, match=TOO_LARGE):
            load_dataset(path)


def test_too_many_columns_and_too_long_a_line(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("action" + "".join(f",obs_{i}" for i in range(29_999)) + "\n" + "0," * 30_000)
    with pytest.raises(DatasetError, match="30,000 columns, and a table may have 25,000"):
        load_dataset(path)
    path.write_text("obs,action\n" + "0" * 10**7)
    with pytest.raises(DatasetError, match="10,000,000 characters"):
        load_dataset(path)


def test_deep_nesting(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file["a/" * 2_000 + "obs"] = np.zeros(3)
    with pytest.raises(DatasetError, match="nested more than 32 deep"):
        load_dataset(tmp_path / "log.h5")
    nested = [0.5]
    for _ in range(2_000):
        nested = [nested]
    with pytest.raises(DatasetError, match="obs must be one array"):
        load_dataset({"obs": nested, "action": [0.5]})


def test_huge_whole_actions_are_quantities_and_not_choices():
    data = load_dataset({"obs": [1, 2, 3], "action": [0, 10**9, 5], "episode": [0, 0, 0]})
    assert data.action_space == spaces.Box(0, 10**9, (1,))
    assert "bounds were inferred" in suspicions(data)[0]
