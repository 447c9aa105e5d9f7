import h5py
import numpy as np
import pytest

import tfrl
from binaries import collect
from tfrl.commands.estimate import estimate_policies


def record(run, path, *flags):
    collect.main(["collect", f"--run_dir={run.directory}", f"--output={path}", *flags])
    return tfrl.load_dataset(path)


def test_the_file_holds_the_environments_own_observations_and_actions(train, tmp_path):
    settings = {"env_kwargs": {"centre": 10}, "num_stack_frames": 2, "time_feature": True}
    run = train(agent="td3", max_timesteps=12, **settings)
    data = record(run, tmp_path / "new/a.hdf5", "--num_steps=60")
    assert (len(data), data.episode_lengths.max(), data.notes) == (60, 17, [])
    policy = tfrl.load_policy(run.directory)
    for observation, action, end in zip(data.observations, data.actions, data.ends, strict=True):
        assert policy(observation) == action
        if end:
            policy.reset()
    best = 10 + (data.observations - 10) / 2
    np.testing.assert_allclose(data.rewards, -((data.actions - best)[:, 0] ** 2), atol=1e-5)
    assert record(run, tmp_path / "b.hdf5", "--num_steps=60").digest() == data.digest()
    noisy = record(run, tmp_path / "c.hdf5", "--num_steps=60", "--exploration_noise=0.1")
    assert 0.04 < np.std(noisy.actions - data.actions) < 0.12  # the bounds clip some


def test_discrete_actions_and_refusals(train, tmp_path):
    run, path = train("CartPole-v1", max_timesteps=12), tmp_path / "a.hdf5"
    assert record(run, path, "--num_steps=4").actions.tolist() == [0, 1, 0, 1]
    for output, flags, message in [
        (path, [], "exists already"),
        (tmp_path / "a.csv", [], "ends in .hdf5"),
        (path / "b.hdf5", [], "Cannot write"),
        (tmp_path / "b.hdf5", ["--num_steps=1e15"], "GB of memory"),
    ]:
        with pytest.raises(tfrl.UsageError, match=message):
            record(run, output, *flags)
    with h5py.File(path, "r+") as file:
        file.attrs["tfrl_format_version"] += 1
    with pytest.raises(tfrl.DatasetError, match="Upgrade tfrl"):
        tfrl.load_dataset(path)


def test_a_masked_policy_is_recorded_legally_and_its_log_serves_other_agents(
    train, tmp_path, caplog
):
    task = {"env": "Match-v0", "env_kwargs": {"mask": "info", "start": -1}}
    run, log = train(agent="a2c", **task), tmp_path / "log.hdf5"
    assert set(record(run, log, "--num_steps=200", "--exploration_noise=1").actions) == {-1, 0, 1}
    estimate = estimate_policies({"run_dir": run.directory, "dataset": log})
    assert [policy["step"] for policy in estimate["policies"]] == [90]
    train(agent="dqn", dataset=log, n_step=2, clip_rewards=True, **task)
    assert "count every action as legal" not in caplog.text
