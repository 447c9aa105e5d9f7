"""From arrays to transitions."""

import h5py
import hypothesis
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import strategies

from tests.helpers import play, running
from tfrl import DatasetError, UsageError, load_dataset
from tfrl.datasets.encoding import encoded_blocks, observation_moments
from tfrl.datasets.inspection import suspicions
from tfrl.wrappers.pipeline import Pipeline


def log(count=6, **fields):
    """Row i observes i and earns i."""
    rows = np.arange(count, dtype=float)
    return {"observations": rows[:, None], "actions": rows[:, None] / 10, "rewards": rows} | fields


def flags(*rows, count=6):
    return np.isin(range(count), rows)


def test_stored_next_observations_are_used_and_no_row_is_lost():
    data = load_dataset(log(next_observations=np.arange(6) + 0.5, timeouts=flags(2)))
    assert data.next_observations[:, 0].tolist() == [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]
    assert data.ends.tolist() == flags(2, 5).tolist()
    assert not data.terminals.any()


@hypothesis.given(strategies.lists(strategies.sampled_from(".-TB"), min_size=1, max_size=12))
def test_without_them_nothing_bootstraps_across_an_end(marks):
    """T is terminal, - a timeout, B both."""
    marks = np.array([".", *marks])
    terminals, timeouts = np.isin(marks, ["T", "B"]), np.isin(marks, ["-", "B"])
    last = len(marks) - 1
    kept = [i for i, mark in enumerate(marks) if mark in "TB" or (mark == "." and i < last)]
    hypothesis.assume(2 * len(kept) >= len(marks))  # or the log is refused
    data = load_dataset(log(len(marks), terminals=terminals, timeouts=timeouts))
    rows = data.observations[:, 0].astype(int)
    assert rows.tolist() == kept
    assert (data.terminals == terminals[rows]).all()
    assert (data.next_observations[:, 0] == rows + 1)[~data.terminals].all()
    assert data.episode_returns.sum() == sum(range(len(marks)))  # dropped rows count too
    episode = np.r_[0, np.cumsum(marks != ".")][rows]
    assert data.ends.tolist() == [*(np.diff(episode) > 0), True]


def test_pixels_stay_bytes_and_have_the_digest_of_their_values():
    frames = np.random.default_rng(0).integers(256, size=(6, 300, 300), dtype=np.uint8)
    data = load_dataset(log(observations=frames))
    assert data.observations.dtype == data.next_observations.dtype == np.uint8
    assert data.digest() == load_dataset(log(observations=frames.astype(float))).digest()


def test_episodes_of_one_step_are_kept():
    data = load_dataset(log(4, terminals=[1, 1, 0, 1]))
    assert (len(data), data.episode_returns.tolist()) == (4, [0, 1, 5])


@pytest.mark.parametrize(
    "fields",
    [
        {"timeouts": flags(2, 5)},
        {"Truncated": flags(2, 5).astype(float)[:, None]},
        {"episode_terminals": flags(2, 5), "terminals": flags()},
        {"episode_starts": flags(0, 3)},
        {"episode_id": np.array(["a", "a", "a", "b", "b", "b"])},
        {"dones": flags(2, 5), "timeouts": flags(2, 5)},
        {"is_done": flags(2, 5), "terminated": flags()},
        {"done": flags(2, 5), "TimeLimit.truncated": flags(2, 5)},
        {"dones_float": flags(2, 5), "masks": np.ones(6)},
    ],
    ids=str,
)
def test_every_way_of_marking_a_time_limit_gives_the_same(fields, caplog):
    data = load_dataset(log(rewards=np.arange(6)[:, None]) | fields)
    assert data.rewards.tolist() == [0, 1, 3, 4]
    assert data.episode_returns.tolist() == [3, 12]
    assert not data.terminals.any()
    assert not caplog.text


def test_unmarked_time_limits_are_never_assumed_in_silence(caplog):
    long = log(2_500, terminals=flags(4, count=2_500))
    assert load_dataset(long).episode_lengths.tolist() == [5, 2_495]
    assert "only at terminal rows" in caplog.text
    lengths = load_dataset(long, max_episode_steps=1_000).episode_lengths
    assert lengths.tolist() == [5, 1_000, 1_000, 495]
    assert "2 ends were inferred, from a limit of 1,000" in caplog.text
    assert load_dataset(log(next_obs=[1, 2, 9, 4, 5, 6])).episode_lengths.tolist() == [3, 3]
    assert "1 ends were inferred, where a next observation" in caplog.text


def test_files_shards_and_objects_give_the_same(tmp_path):
    arrays = log(12, terminals=flags(3, count=12), timeouts=flags(7, count=12))
    np.savez(tmp_path / "whole.npz", **arrays)
    with h5py.File(tmp_path / "WHOLE.H5", "w") as file:
        file.update(arrays | {"metadata/iteration": 7, "infos/goal": np.zeros(3)})
    (tmp_path / "shards").mkdir()
    for row in range(12):
        np.savez(
            tmp_path / f"shards/part-{row}", **{k: v[row : row + 1] for k, v in arrays.items()}
        )

    class Source:
        def get_dataset(self):
            return arrays

    sources = [*tmp_path.iterdir(), arrays, Source()]
    assert len({load_dataset(source).digest() for source in sources}) == 1
    assert load_dataset(arrays | {"rewards": np.ones(12)}).digest() != load_dataset(arrays).digest()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rewards": np.zeros((6, 2))}, r"rewards must have one value a row.*\(6, 2\)"),
        ({"rewards": np.zeros(5)}, "lengths are.*rewards 5"),
        ({"rewards": [0, 0, 0, np.nan, 0, 0]}, "rewards is nan in row 3"),
        ({"observations": np.full((6, 2), 1e300)}, "observations is inf in row 0"),
        ({"terminals": [0, 0, 2, 0, 0, 0]}, "terminals is 2 in row 2.*0 or 1"),
        ({"rewards": list("abcdef")}, "must hold numbers"),
        ({"actions": [[0], [0, 1]] * 3}, "one array of numbers"),
        ({"next_observations": np.zeros((6, 2))}, "a next observation has 2"),
        ({"state": np.zeros(6)}, "Which of .* --observation_columns"),
        ({"episode": [0, 1] * 3}, "--time_column"),
        ({"observations.1": np.zeros(6)}, "Which of"),
        ({"observations": np.zeros((6, 0))}, "no numbers"),
        ({"actions": np.zeros((6, 5, 2))}, "counts episodes"),
        ({"episode": [0, 0, np.nan, 1, 1, 1]}, "episode is nan in row 2"),
        (log(0), "no rows"),
    ],
)
def test_bad_arrays_are_named(fields, message):
    with pytest.raises(DatasetError, match=message):
        load_dataset(log() | fields)


def test_layouts_by_episode_give_the_same(tmp_path):
    arrays = log(terminals=flags(2), timeouts=flags(5))
    with h5py.File(tmp_path / "d3rlpy.h5", "w") as file:
        file["num_episodes"] = 2
        for episode in range(2):
            for field in ("observations", "actions", "rewards"):
                file[f"{field}_{episode}"] = np.split(arrays[field], 2)[episode]
            file[f"terminated_{episode}"] = episode == 0
    assert load_dataset(tmp_path / "d3rlpy.h5").digest() == load_dataset(arrays).digest()
    with h5py.File(tmp_path / "d3rlpy.h5", "r+") as file:
        file.move("observations_0", "observations_0_0")
    with pytest.raises(DatasetError, match="tuples of observations"):
        load_dataset(tmp_path / "d3rlpy.h5")

    steps = {"acts": arrays["actions"], "rews": arrays["rewards"], "terminal": [True, False]}
    np.savez(tmp_path / "imitation.npz", obs=np.c_[[0, 1, 2, 9, 3, 4, 5, 8]], indices=[3], **steps)
    expected = load_dataset(arrays | {"next_obs": [1, 2, 9, 4, 5, 8]})
    assert load_dataset(tmp_path / "imitation.npz").digest() == expected.digest()


@pytest.mark.parametrize("fields", [{}, {"terminated": flags()}, {"episode": np.ones(6)}], ids=str)
def test_a_file_ends_an_episode_where_nothing_else_says(tmp_path, fields):
    (tmp_path / ".ipynb_checkpoints").mkdir()
    for name in ("a", "b", ".ipynb_checkpoints/a"):
        np.savez(tmp_path / name, **log(**fields))
    assert load_dataset(tmp_path).episode_lengths.tolist() == [6, 6]


def test_bad_files_are_named_and_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "objects.npz", **log(observations=np.array([{}] * 6)))
    for name in ("cut.hdf5", "cut.npz", "log.pkl"):
        (tmp_path / name).write_bytes(b"\x80")
    (tmp_path / "empty").mkdir()
    for name, message in [
        ("objects.npz", "one array of numbers"),
        ("cut.hdf5", "not a whole HDF5"),
        ("cut.npz", "not a whole .npz"),
        ("log.pkl", "must end in one of"),
        ("empty", "holds no file"),
        ("missing.csv", "is not a file"),
    ]:
        with pytest.raises(DatasetError, match=f"{name}.*{message}"):
            load_dataset(tmp_path / name)
    with pytest.raises(UsageError, match="Did you mean reward_column"):
        load_dataset(log(), rewards_column="r")


def test_a_declared_action_space_wins_and_an_inferred_one_is_reported():
    arrays = log(actions=np.array([0, 2, 3, 0, 2, 3]), timeouts=flags())
    assert load_dataset(arrays, num_actions=6).action_space == spaces.Discrete(6)
    assert "Discrete(4), of which 1 never occur" in suspicions(load_dataset(arrays))[0]
    with pytest.raises(DatasetError, match="action 3 in row 2"):
        load_dataset(arrays, num_actions=3)
    data = load_dataset(arrays, action_low=0, action_high=2)
    assert "1 action values (20.0%) are out of bounds" in suspicions(data)[0]
    [block] = encoded_blocks(data, Pipeline(data.observation_space, data.action_space))
    assert block.action[:, 0].tolist() == [-1, 1, 1, -1, 1]


def test_jumps_and_constant_columns_are_found():
    wave = np.sin(np.arange(1_000) / 10)
    arrays = log(1_000, observations=np.c_[wave, wave * 0], timeouts=flags(99, count=1_000))
    assert not any("jump" in finding for finding in suspicions(load_dataset(arrays)))
    arrays["observations"][100:, 0] += 5  # at an episode's end, where it is no fault
    arrays["observations"][701:, 0] += 5
    found = suspicions(load_dataset(arrays))
    assert "Constant columns of the observations (1): 1." in found
    assert found[-1].endswith("after 1 of the rows (from 0): 700.")


def test_logged_rows_are_encoded_as_the_environments_would_be():
    with running(
        "Counter-v0", num_stack_frames=2, time_feature=True, max_episode_steps=5
    ) as runner:
        played = play(runner, lambda _: np.zeros((1, 1)), 3)
    frames = np.tile(np.c_[range(4), [7] * 4], (2, 1))
    data = load_dataset(log(8, observations=frames, timeouts=flags(3, count=8)))
    pipeline = runner.pipeline
    [block] = encoded_blocks(data, pipeline)
    np.testing.assert_array_equal(block.observation, np.tile(played.observation[:, 0], (2, 1)))
    np.testing.assert_array_equal(
        block.next_observation, np.tile(played.next_observation[:, 0], (2, 1))
    )
    assert block.extras["starting"].tolist() == flags(0, 3).tolist()
    assert block.extras["next_action"][[0, 1, 3, 4], 0] == pytest.approx([0.1, 0.2, 0.5, 0.6])
    moments = block.observation.mean(axis=0), block.observation.std(axis=0)
    np.testing.assert_allclose(observation_moments(data, pipeline), moments, atol=1e-6)


def test_a_file_that_stops_inside_an_episode_is_joined_only_to_its_continuation(tmp_path):
    def load(with_next):
        for day, (seen, ids) in enumerate([([1, 2], [0, 0]), ([3], [0]), ([50, 70], [0, 1])]):
            arrays = {"obs": np.c_[seen], "actions": np.zeros(len(ids)), "episode": ids}
            arrays |= {"next_obs": np.c_[seen] + 1} if with_next else {}
            np.savez(tmp_path / f"day{day}", **arrays)
        return load_dataset(tmp_path)

    assert load(with_next=True).episode_lengths.tolist() == [3, 1, 1]
    assert load(with_next=False).episode_lengths.tolist() == [4, 1]
    assert "2 of the files stop inside an episode" in load(with_next=False).notes[0]
