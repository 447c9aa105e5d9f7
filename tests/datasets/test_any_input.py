"""Whatever a reader is given, it gives the right transitions or a `DatasetError`."""

import contextlib
import csv
import gzip
import io
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

from tfrl import DatasetError, load_dataset

NAMES = "episode", "obs_0", "obs_1", "action", "reward", "terminal"
FORMATS = "csv", "csv.gz", "parquet", "npz", "h5"
NUMBERS = st.floats(-1e6, 1e6, width=32)
STEPS = st.lists(st.tuples(NUMBERS, NUMBERS, NUMBERS, NUMBERS), min_size=2, max_size=5)
EPISODES = st.lists(st.tuples(STEPS, st.booleans()), min_size=1, max_size=4)
many = settings(max_examples=settings.default.max_examples * 2)


def rows_of(episodes):
    return [
        [number, *step, int(terminal and index == len(steps) - 1)]
        for number, (steps, terminal) in enumerate(episodes)
        for index, step in enumerate(steps)
    ]


def check(data, episodes):
    """Against transitions that are worked out one step at a time."""
    expected = []
    for steps, terminal in episodes:
        following = [*steps[1:], *(steps[-1:] if terminal else [])]
        for index, (step, after) in enumerate(zip(steps, following, strict=False)):
            expected.append(
                [*step, *after[:2], index == len(steps) - 1, index == len(following) - 1]
            )
    found = data.observations, data.actions, data.rewards, data.next_observations
    assert np.column_stack([*found, data.terminals, data.ends]).tolist() == expected


def as_text(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def saved(rows, kind):
    columns = dict(zip(NAMES, map(np.array, zip(*rows, strict=True)), strict=True))
    stream = io.BytesIO()
    if kind == "parquet":
        pq.write_table(pa.table(columns), stream)
    elif kind == "npz":
        np.savez_compressed(stream, **columns)
    elif kind == "h5":
        with h5py.File(stream, "w") as file:
            file.update(columns)
    else:
        text = as_text([NAMES, *rows]).encode()
        return text if kind == "csv" else gzip.compress(text, mtime=0)
    return stream.getvalue()


def load(kind, *shards):
    with tempfile.TemporaryDirectory() as folder:
        for number, content in enumerate(shards):
            Path(folder, f"{number}.{kind}").write_bytes(content)
        return load_dataset(folder)


@pytest.mark.parametrize("kind", FORMATS)
@given(EPISODES, st.integers(0, 20))
def test_any_log_in_any_format_whole_or_in_shards(kind, episodes, cut):
    rows = rows_of(episodes)
    # Files with one id among them are taken for an episode each.
    shards = [rows[:cut], rows[cut:]] if len(episodes) > 1 else [rows]
    check(load(kind, *(saved(shard, kind) for shard in shards if shard)), episodes)


@many
@given(
    EPISODES,
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(".,"),
    st.permutations(range(len(NAMES) + 1)),
    st.text(st.characters(codec="utf-8", exclude_characters="\r"), max_size=8),
    st.sampled_from(["", "\ufeff", "Plant 7; night, day\n\n"]),
)
def test_any_way_of_saving_csv(episodes, separator, ending, quoting, mark, order, note, title):
    rows = [[*(f"{x:.9e}".replace(".", mark) for x in row), note] for row in rows_of(episodes)]
    rows = [[row[place] for place in order] for row in [[*NAMES, "note"], *rows]]
    text = as_text(rows, delimiter=separator, lineterminator=ending, quoting=quoting)
    check(load("csv", (title + text).encode()), episodes)


@many
@given(EPISODES, st.data())
def test_any_cell_that_is_lost_added_or_spoiled_is_refused_with_its_row(episodes, data):
    rows = rows_of(episodes)
    row, place = data.draw(st.integers(0, len(rows) - 1)), data.draw(st.integers(1, 5))
    spoiled = st.sampled_from(["", "n/a", "nan", "-inf", "1e99", "1.2.3", "3 kg", "[1 2] x"])
    cells = st.just([]) | st.just([0, 0]) | spoiled.map(lambda cell: [cell])
    rows[row][place : place + 1] = data.draw(cells)
    with pytest.raises(DatasetError, match=f"row {row + 1} below"):
        load("csv", as_text([NAMES, *rows]).encode())


@many
@given(st.text('01.,;-e"[] \t\n\r\0', max_size=40))
def test_any_text_under_a_header(text):
    with contextlib.suppress(DatasetError):
        data = load("csv", f"obs,action\n{text}".encode())
        assert np.isfinite(data.observations).all()


@pytest.mark.parametrize("kind", ["csv.gz", "parquet", "npz"])
@many
@given(st.floats(0, 1), st.integers(1, 255), st.booleans())
def test_any_damage_to_a_file(kind, where, change, truncate):
    episodes = [([(1, 2, 3, 4), (5, 6, 7, 8)], True)]
    content = bytearray(saved(rows_of(episodes), kind))
    place = int(where * (len(content) - 1))
    content[place] ^= change
    with contextlib.suppress(DatasetError):
        data = load(kind, content[:place] if truncate else content)
        if kind == "csv.gz":  # whose checksum covers the names too
            check(data, episodes)


KEYS = "next_obs", "reward", "terminal", "timeout", "done", "episode", "is_first", "is_last"
ARRAYS = st_numpy.arrays(
    st.sampled_from(["?", "u1", "i8", "u8", "f2", "f4", ">f8", "c8", "U2", "S1", "M8[s]"]),
    st.sampled_from([(3,), (3,), (3, 1), (3, 2), (3, 0), (3, 1, 2), (2,), ()]),
)
FLAGS = st_numpy.arrays(bool, 3)


@settings(max_examples=settings.default.max_examples * 6)
@given(st.dictionaries(st.sampled_from(["obs", "action", *KEYS]), ARRAYS | FLAGS, max_size=3))
def test_any_arrays(arrays):
    arrays = {"obs": np.arange(3.0), "action": np.arange(3.0)} | arrays
    with contextlib.suppress(DatasetError):
        data = load_dataset(arrays)
        logged = arrays["obs"].astype(np.float32).reshape(3, -1)
        assert (data.observations == logged[data.rows]).all()
        if "next_obs" not in arrays:
            assert (data.next_observations == logged[data.rows + ~data.terminals]).all()
        assert data.ends[data.terminals].all()
        assert data.episode_lengths.sum() == 3
