import dataclasses
import json
import os
import shutil
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.serialization import serialize_space

import tfrl
from tfrl.commands.evaluate import score_policy
from tfrl.commands.policy_flags import ScoringConfig
from tfrl.datasets.encoding import fit_dataset
from tfrl.wrappers.pipeline import Pipeline

pytestmark = pytest.mark.filterwarnings("ignore:.*(is set to None|is None|provided)")
UNIT = spaces.Box(-1, 1, (1,))


def episode(observations, steps=3, terminated=False):
    last = np.arange(steps) == steps - 1
    return EpisodeBuffer(
        observations=observations,
        actions=np.zeros((steps, 1), np.float32),
        rewards=[1.0] * steps,
        terminations=last & terminated,
        truncations=last & (not terminated),
    )


def pendulum(**options):
    rows = np.linspace(0, 1, 12, dtype=np.float32).reshape(4, 3)
    env = gymnasium.make("Pendulum-v1", g=5.0, max_episode_steps=7)
    episodes = [episode(rows), episode(rows, terminated=True)]
    minari.create_dataset_from_buffers("lab/swing-v0", episodes, env, **options)
    return rows, Path(os.environ["MINARI_DATASETS_PATH"], "lab/swing-v0")


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_an_id_or_a_folder_gives_every_step(data_format):
    rows, folder = pendulum(data_format=data_format)
    for source in ("lab/swing-v0", folder, folder / "data"):
        data = tfrl.load_dataset(source)
        np.testing.assert_array_equal(data.next_observations, np.tile(rows[1:], (2, 1)))
        assert (data.ends.sum(), data.terminals.tolist()) == (2, [False] * 5 + [True])
        assert data.action_space == spaces.Box(-2, 2, (1,))


def test_training_evaluates_in_its_environment_with_its_reference_scores(train_offline):
    pendulum(ref_min_score=-100.0, ref_max_score=100.0)
    seen = []
    run = train_offline("lab/swing-v0", "bc", callbacks=[seen.append])
    assert run.summary["dataset"]["task"]["env_kwargs"] == {"g": 5.0}
    assert seen[-1]["eval/average episode length"] == 7
    assert seen[-1]["eval/normalized score"] == pytest.approx(run.summary["last_score"] / 2 + 50)


def test_nested_observations_are_flattened_as_the_policy_will():
    space = spaces.Dict(b=spaces.Discrete(3), a=spaces.Box(0, 9, (2,)))
    rows = {"b": np.array([0, 1, 2, 1]), "a": np.arange(8, dtype=np.float32).reshape(4, 2)}
    minari.create_dataset_from_buffers(
        "nested-v0", [episode(rows)], observation_space=space, action_space=spaces.Box(-1, 1, (1,))
    )
    data = tfrl.load_dataset("nested-v0")
    expected = spaces.flatten(data.observation_space, {"b": 2, "a": rows["a"][2]})
    np.testing.assert_array_equal(data.observations[2], expected)


def test_an_episode_without_its_last_observation_is_refused_by_name():
    rows, folder = pendulum()
    with h5py.File(folder / "data/main_data.hdf5", "r+") as file:
        del file["episode_1/observations"]
        file["episode_1/observations"] = rows[:-1]
    with pytest.raises(tfrl.DatasetError, match="episode_1 has 3 observations for 3 steps"):
        tfrl.load_dataset(folder)


def test_an_episode_that_lies_in_another_file_is_refused():
    _, folder = pendulum()
    with h5py.File(folder / "data/main_data.hdf5", "r+") as file:
        del file["episode_1/rewards"]
        file["episode_1/rewards"] = h5py.ExternalLink("other.hdf5", "rewards")
    with pytest.raises(tfrl.DatasetError, match="is a link"):
        tfrl.load_dataset(folder)


def test_a_missing_id_says_where_minari_looks():
    with pytest.raises(tfrl.DatasetError, match="MINARI_DATASETS_PATH"):
        tfrl.load_dataset("lab/missing-v0")


def edit_metadata(folder, **changes):
    path = folder / "data/metadata.json"
    metadata = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({k: v for k, v in metadata.items() if v is not None}))


def create(space, rows):
    minari.create_dataset_from_buffers(
        "made-v0", [episode(rows)], observation_space=space, action_space=UNIT
    )
    return Path(os.environ["MINARI_DATASETS_PATH"], "made-v0")


class Reach(gymnasium.Env):
    """Its keys are not in sorted order, and it pays the action."""

    observation_space, action_space = spaces.Dict(position=UNIT, goal=UNIT), UNIT

    def reset(self, *, seed=None, options=None):
        return {"position": np.float32([0.5]), "goal": np.float32([-0.5])}, {}

    def step(self, action):
        return self.reset()[0], float(action[0]), True, False, {}


def reach():
    rows = {"position": np.full((4, 1), 0.5, "f"), "goal": np.full((4, 1), -0.5, "f")}
    return tfrl.load_dataset(create(Reach.observation_space, rows))


def test_keys_are_matched_with_the_environments_at_any_depth():
    inner = spaces.Dict(z=spaces.Discrete(3), y=spaces.Box(0, 99, (2,)))
    space = spaces.Dict(b=spaces.Tuple([inner, UNIT]), a=UNIT)
    column = np.arange(4, dtype="f")[:, None]
    rows = {
        "b": ({"z": np.array([0, 1, 2, 1]), "y": column + np.float32([10, 20])}, -column),
        "a": column,
    }
    unfitted = tfrl.load_dataset(create(space, rows))
    data = fit_dataset(unfitted, Pipeline(space, UNIT))
    assert data.observations[2].tolist() == [0, 0, 1, 12, 22, -2, 2]
    assert data.next_observations[1].tolist() == [0, 0, 1, 12, 22, -2, 2]
    assert data.former_digest() == unfitted.digest() != data.digest()  # by which old runs resume


def test_a_policy_from_sorted_keys_acts_the_same_in_the_environment(train_offline):
    run = train_offline(reach(), "bc")
    scoring = ScoringConfig(run_dir=str(run.directory), env_name=f"{__name__}:Reach")
    [action] = tfrl.load_policy(run.directory)(Reach().reset()[0])
    assert score_policy(scoring)["mean_return"] == pytest.approx(action, abs=1e-6)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict(position=UNIT, target=UNIT),
        spaces.Dict(position=spaces.Box(0, 1, (2,)), goal=spaces.Box(0, 1, (0,))),
        spaces.Tuple([UNIT, UNIT]),
    ],
)
def test_keys_that_cannot_be_matched_are_refused(space):
    with pytest.raises(tfrl.DatasetError, match="the data's keys and shapes"):
        fit_dataset(reach(), Pipeline(space, UNIT))


def test_a_flat_environment_is_told_the_order_of_the_keys():
    [note] = fit_dataset(reach(), Pipeline(spaces.Box(0, 1, (2,)), UNIT)).notes
    assert "order: goal, position" in note


@pytest.mark.parametrize(
    ("images", "message"),
    [(np.zeros((4, 3, 8, 8)), "keys and shapes"), (np.full((4, 8, 8, 3), 0.7), "a pixel of 0.7")],
)
def test_logged_images_are_neither_scrambled_nor_cut(images, message):
    data = tfrl.load_dataset({"obs": images, "actions": np.zeros((4, 1)), "rewards": np.ones(4)})
    with pytest.raises(tfrl.DatasetError, match=message):
        fit_dataset(data, Pipeline(spaces.Box(0, 255, (8, 8, 3), np.uint8), UNIT))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"total_episodes": 1}, "has 2 episodes.*total_episodes as 1"),
        ({"total_episodes": 3}, "total_episodes"),
        ({"total_episodes": None}, "lacks total_episodes"),
        ({"total_steps": 5}, "has 6 steps.*total_steps as 5"),
        ({"total_steps": 7}, "has 6 steps"),
        ({"total_steps": 10**15}, "GB"),
        ({"observation_space": serialize_space(spaces.Box(0, 1, (2,)))}, "episode_0"),
        ({"observation_space": serialize_space(spaces.Dict(a=UNIT))}, "metadata.json"),
        ({"observation_space": serialize_space(spaces.Box(0, 1, (3,), int))}, "cannot hold"),
        ({"observation_space": serialize_space(spaces.Discrete(10**15))}, "GB"),
        ({"observation_space": "[" * 2_000}, "metadata.json"),
        ({"observation_space": None, "env_spec": None}, "lacks observation_space"),
        ({"action_space": serialize_space(spaces.Box(0, 1, (3,)))}, "action"),
    ],
)
def test_metadata_that_disagrees_with_the_files_is_refused(data_format, changes, message):
    _, folder = pendulum(data_format=data_format)
    edit_metadata(folder, **changes)
    with pytest.raises(tfrl.DatasetError, match=message):
        tfrl.load_dataset(folder)


def test_a_logged_state_outside_its_space_is_refused():
    with pytest.raises(tfrl.DatasetError, match=r"episode_0, observations\[2\] is -1"):
        tfrl.load_dataset(create(spaces.Discrete(3), np.array([0, 1, -1, 2])))


def test_text_beside_the_numbers_can_be_read():
    space = spaces.Dict(a=UNIT, mission=spaces.Text(4))
    folder = create(space, {"a": np.ones((4, 1), "f"), "mission": ["go"] * 4})
    assert tfrl.load_dataset(folder).observations.shape == (3, 5)


def test_a_missing_space_is_that_of_the_registered_environment():
    _, folder = pendulum()
    edit_metadata(folder, observation_space=None)
    assert tfrl.load_dataset(folder).observation_space.shape == (3,)


@pytest.mark.parametrize("missing", [{}, {"action_space": None}])
@pytest.mark.parametrize(
    "spec",
    [
        {"entry_point": "os:getcwd"},
        {"entry_point": "os:getcwd", "id": "getcwd"},
        {"additional_wrappers": [{"name": "W", "entry_point": "os:getcwd", "kwargs": {}}]},
    ],
)
def test_nothing_that_the_file_names_is_called(spec, missing, train_offline, monkeypatch):
    called = []
    monkeypatch.setattr(os, "make_it", lambda **_: called.append(1), raising=False)
    _, folder = pendulum()
    spec = json.dumps(json.loads(gymnasium.spec("Pendulum-v1").to_json()) | spec)
    edit_metadata(folder, env_spec=spec.replace("getcwd", "make_it"), **missing)
    if missing:
        with pytest.raises(tfrl.DatasetError, match="lacks action_space"):
            tfrl.load_dataset(folder)
    else:
        train_offline(folder, "bc", max_timesteps=1)
    assert not called


@pytest.mark.parametrize(
    ("data_format", "damage"),
    [
        ("hdf5", lambda data: shutil.rmtree(data)),
        ("hdf5", lambda data: (data / "main_data.hdf5").unlink()),
        ("hdf5", lambda data: os.truncate(data / "main_data.hdf5", 3_000)),
        ("hdf5", lambda data: (data / "metadata.json").unlink()),
        ("hdf5", lambda data: os.truncate(data / "metadata.json", 30)),
        ("arrow", lambda data: (data / "1/part-0.arrow").unlink()),
    ],
)
def test_a_broken_off_download_recovers(data_format, damage, tmp_path, monkeypatch, capsys):
    _, folder = pendulum(data_format=data_format)
    whole, downloads = shutil.copytree(folder, tmp_path / "remote"), []

    class Remote:
        def __init__(self, *_):
            pass

        def list_datasets(self, prefix):
            return ["lab/swing-v0"]

        def get_dataset_metadata(self, name):
            return json.loads((whole / "data/metadata.json").read_text())

        def download_dataset(self, name, root):
            downloads.append(name)
            if len(downloads) == 1:
                raise ConnectionError("broken off")
            shutil.copytree(whole, root / name, dirs_exist_ok=True)

    monkeypatch.setattr(minari.storage.hosting, "get_cloud_storage", lambda **_: Remote())
    damage(folder / "data")
    with pytest.raises(tfrl.DatasetError, match="broken off"):
        tfrl.load_dataset("lab/swing-v0")
    assert [len(tfrl.load_dataset("lab/swing-v0")) for _ in range(2)] == [6, 6]
    assert len(downloads) == 2
    assert not capsys.readouterr().out


def test_an_atari_set_stays_bytes_and_is_evaluated_on_raw_frames(train_offline):
    game = gymnasium.make("ale_py:ALE/Pong-v5", max_episode_steps=5, repeat_action_probability=0)
    frames = np.array([game.reset(seed=0)[0], *(game.step(action)[0] for action in range(5))])
    played = dataclasses.replace(episode(frames, steps=5), actions=np.arange(5))
    minari.create_dataset_from_buffers("atari/pong/tiny-v0", [played], game)
    data = tfrl.load_dataset("atari/pong/tiny-v0")
    assert (data.observations.dtype, data.observations.shape) == (np.uint8, (5, 210 * 160 * 3))
    seen, settings = [], {"max_timesteps": 1, "image_features": 2, "eval_episodes": 1}
    train_offline(data, "bc", callbacks=[seen.append], **settings)
    assert seen[-1]["eval/average episode length"] == 5
    with pytest.raises(tfrl.DatasetError, match=r'--env_kwargs=.*"preprocess": false'):
        train_offline(data, "bc", env_name="ALE/Pong-v5", **settings)
