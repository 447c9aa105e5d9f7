"""Files that other tools wrote."""

import dataclasses
import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from binaries import inspect_dataset
from tests.helpers import records
from tfrl.datasets.readers.d4rl import CATALOGUE
from tfrl.datasets.replay_error import replay_error
from tfrl.envs.door import Door
from tfrl.envs.mazes import AntMaze
from tfrl.networks import sample_tanh_gaussian
from tfrl.runs.folder import stored_settings

# Rows, transitions, and each episode's return or their number and mean.
ANSWERS = {
    "d4rl/hopper_medium-v2.hdf5": (911, 911, [1465.18, 1412.73]),
    "d4rl/halfcheetah_medium-v2.hdf5": (2000, 2000, [4669.48, 4880.02]),
    "d4rl/walker2d_medium-v2.hdf5": (2000, 2000, [3499.50, 3663.08]),
    "d4rl/ant_medium-v2.hdf5": (2000, 2000, [3972.21, 3565.16]),
    "d4rl/halfcheetah_medium.hdf5": (1898, 1897, [3818.87, 4153.74]),
    "d4rl/hopper_medium_replay-v1.hdf5": (49, 49, [42.04, 6.20]),
    "d4rl/antmaze-medium-play-v0.hdf5": (1998, 1996, [0, 0]),
    "d4rl/door-human-v0.hdf5": (300, 299, [-50.85, 571.27]),
    "minari/D4RL/door/human-v2": (6729, 6729, (25, 802.81)),
    "other/pendulum_v1.1.0.h5": (99500, 99000, (500, -180.48)),
    "other/expert_pendulum.npz": (20000, 19900, (100, -149.87)),
    "other/expert_data_Hopper-v4.npz": (2000, 2000, [3717.16, 3717.87]),
}
SUSPECT = "d4rl/antmaze-medium-play-v0.hdf5", "other/expert_data_Hopper-v4.npz"


@pytest.mark.parametrize("name", ANSWERS)
def test_rows_returns_and_warnings(real_data, caplog, name):
    rows, transitions, returns = ANSWERS[name]
    data = tfrl.load_dataset(real_data / name)
    assert (data.episode_lengths.sum(), len(data)) == (rows, transitions)
    found = data.episode_returns
    found = found.tolist() if isinstance(returns, list) else (len(found), found.mean())
    assert found == pytest.approx(returns, abs=0.006)
    assert bool(caplog.text) == (name in SUSPECT)


@pytest.mark.parametrize(
    ("name", "flags", "episodes", "findings"),
    [
        ("d4rl/hopper_medium-v2.hdf5", ["--env_name=Hopper-v4"], 2, []),
        ("d4rl/ant_medium-v2.hdf5", [], 2, ["inferred", "observations (84)"]),
        ("d4rl/antmaze-medium-play-v0.hdf5", [], 2, ["inferred", "reward is 0", "0): 1000."]),
        ("other/cartpole_at_st.csv", [], 100, ["Discrete(2)", "no rewards"]),
        ("other/rllib_pendulum", [], 3, ["exactly 200", "-4683.61", "next episode's first"]),
        (
            "other/expert_data_Hopper-v4.npz",
            ["--env_name=Hopper-v4"],
            2,
            ["time limits", "exactly 1,000", "(43.7%)"],
        ),
    ],
)
def test_inspection_finds_what_is_wrong(real_data, capsys, name, flags, episodes, findings):
    command = ["inspect_dataset", f"--dataset={real_data / name}", *flags]
    inspect_dataset.main([*command, "--json"])
    facts = json.loads(capsys.readouterr().out)
    assert facts["episodes"] == episodes
    for expected, finding in zip(findings, facts["suspect"], strict=True):
        assert expected in finding
    inspect_dataset.main(command)
    assert f" {episodes} episodes" in capsys.readouterr().out


def test_a_csv_without_rewards_causes_no_warning(real_data, caplog):
    tfrl.load_dataset(real_data / "other/cartpole_at_st.csv")
    assert not caplog.text


def cache(source, name):
    folder = Path(os.environ["D4RL_DATASET_DIR"])
    folder.mkdir()
    shutil.copyfile(source, folder / Path(CATALOGUE[name].path).name)


def test_ant_trains_by_name_and_plays_in_v4(real_data, train_offline):
    cache(real_data / "d4rl/ant_medium-v2.hdf5", "ant-medium-v2")
    run = train_offline(None, env_name="ant-medium-v2", max_timesteps=1, eval_max_steps=5)
    assert run.directory.name.startswith("td3_bc-ant-medium-v2-seed0")
    assert tfrl.load_policy(run.directory).observation_space.shape == (27,)
    expected = 100 * (run.summary["last_score"] + 325.6) / (3879.7 + 325.6)
    assert records(run.directory)[-1]["eval/normalized score"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "name", ["antmaze-medium-play-v0", "door-human-v0", "minari/D4RL/door/human-v2"]
)
def test_mazes_and_hands_have_curves(real_data, train_offline, name):
    if name in CATALOGUE:
        cache(real_data / f"d4rl/{name}.hdf5", name)
    source = name if name in CATALOGUE else real_data / name
    run = train_offline(source, "iql", max_timesteps=1, eval_max_steps=5)
    assert {"eval/normalized score", "eval/info/success"} <= records(run.directory)[-1].keys()
    assert stored_settings(run.directory)["expectile"] == (0.9 if "maze" in name else 0.8)


def test_a_file_that_does_not_fit_its_simulator_trains_and_says_so(
    real_data, train_offline, caplog
):
    cache(real_data / "d4rl/door-human-v0.hdf5", "pen-human-v0")
    assert train_offline("pen-human-v0", max_timesteps=1).summary["finished"]
    assert "not those of the simulator" in caplog.text
    assert "--dataset and an environment as --env_name" in caplog.text


def test_a_run_from_before_its_task_had_a_simulator_goes_on(real_data, train_offline, monkeypatch):
    name = "antmaze-medium-play-v0"
    cache(real_data / f"d4rl/{name}.hdf5", name)
    with monkeypatch.context() as earlier:
        task = dataclasses.replace(CATALOGUE[name].task, env_name="", env_kwargs={})
        earlier.setitem(CATALOGUE, name, CATALOGUE[name]._replace(task=task))
        first = train_offline(name, max_timesteps=1, eval_max_steps=5)
    second = train_offline(name, max_timesteps=2, eval_max_steps=5)
    assert (second.directory, second.summary["steps"]) == (first.directory, 2)
    assert "eval/normalized score" in records(second.directory)[-1]


def test_the_ant_of_the_mazes_replays_the_logged_steps(real_data):
    data = tfrl.load_dataset(real_data / "d4rl/antmaze-medium-play-v0.hdf5")
    assert replay_error(AntMaze("medium"), data) < 0.002


def test_the_door_replays_the_logged_steps_and_rewards(real_data):
    with h5py.File(real_data / "d4rl/door-human-v0.hdf5") as file:
        seen, actions, rewards = (file[key][()] for key in ("observations", "actions", "rewards"))
        positions, speeds = file["infos/qpos"][()], file["infos/qvel"][()]
    env, paid, path = Door(), [], real_data / "d4rl/door-human-v0.hdf5"
    for row in range(len(seen) - 1):
        env.put(seen[row], positions[row], speeds[row])
        paid.append(env.step(actions[row])[1])
    assert replay_error(env, tfrl.load_dataset(path), path) < 0.07
    assert np.median(abs(paid - rewards[:-1])) < 1e-3


def test_our_log_density_is_the_one_that_d4rl_logged(real_data, monkeypatch):
    with h5py.File(real_data / "d4rl/hopper_medium-v2.hdf5") as file:

        def layer(name, inputs):
            group = file["metadata/policy"][name]
            return inputs @ group["weight"][()].T + group["bias"][()]

        hidden = layer("fc1", layer("fc0", file["observations"][()]).clip(0)).clip(0)
        mean, log_std = layer("last_fc", hidden), layer("last_fc_log_std", hidden).clip(-20, 2)
        noise = (np.arctanh(file["actions"][()]) - mean) / np.exp(log_std)
        logged = file["infos/action_log_probs"][()]
    monkeypatch.setattr(tf.random, "stateless_normal", lambda *_: tf.constant(noise))
    np.testing.assert_allclose(sample_tanh_gaussian(mean, log_std, None)[1], logged, atol=5e-3)
