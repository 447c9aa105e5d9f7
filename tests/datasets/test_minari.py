import os
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import tfrl

pytestmark = pytest.mark.filterwarnings("ignore:.*(is set to None|is None|provided)")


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


def test_a_missing_id_says_where_minari_looks():
    with pytest.raises(tfrl.DatasetError, match="MINARI_DATASETS_PATH"):
        tfrl.load_dataset("lab/missing-v0")
