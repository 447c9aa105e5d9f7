"""Training from a log, and going on online."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.helpers import curves, loop_state, records, weights
from tests.toys import Counter, follow_log
from tfrl.agents import Agent, Decision
from tfrl.commands.estimate import estimate_policies
from tfrl.commands.evaluate import score_policy
from tfrl.commands.policy_flags import ScoringConfig
from tfrl.policies.saving import kept_steps
from tfrl.runs.checkpoints import load_checkpoint


class Reporter(Agent):
    """Reports the means of its batches."""

    needs = ("initial_observation",)
    unit_free = True  # so that it gets no normalisation that a test has not asked for

    def __init__(self, spec, config, networks):
        pass

    def act(self, observation, state, seed, explore):
        return Decision(0 * observation[:, :1], state)

    def update(self, batch, seed):
        fields = batch.observation[:, 0], batch.reward, batch.extras["initial_observation"][:, 0]
        return dict(zip(["seen", "reward", "initial"], map(tf.reduce_mean, fields), strict=True))


def counting_log(rows=30):
    """`Counter`'s episodes of three steps, but counted from 100 and with a reward of 5."""
    count = np.arange(rows) % 3
    return {
        "observations": np.c_[100 + count, [7] * rows],
        "actions": np.zeros(rows),
        "rewards": np.full(rows, 5.0),
        "terminals": count == 2,
    }


def test_the_simulator_is_stepped_only_to_evaluate(train_offline):
    envs = []

    def make():
        envs.append(Counter())
        return envs[-1]

    run = train_offline(counting_log(), Reporter, env_name=make)
    assert sum(len(env.actions) for env in envs) == 3 * 2 * 3  # evaluations, episodes, steps
    assert records(run.directory)[-1]["train/initial"] == 100


def test_observations_and_rewards_are_scaled_by_the_datas_own_figures(train_offline):
    log = counting_log(4)  # returns of 15 and, with the row that makes no transition, 5
    run = train_offline(log, Reporter, normalize_observations=True, normalize_rewards=True)
    last = records(run.directory)[-1]
    assert last["train/reward"] == 5 * 1000 / (15 - 5)
    assert last["train/initial"] == pytest.approx(-1 / (np.std([0, 1, 2]) + 1e-3))


def test_a_capacity_keeps_the_last_transitions(train_offline):
    run = train_offline(counting_log(), Reporter, replay_capacity=1)
    assert records(run.directory)[-1]["train/seen"] == 102


@pytest.mark.parametrize(
    ("actions", "declared", "expected"),
    [
        (np.full(200, 70), {"action_low": 0, "action_high": 100}, [[70], [70]]),
        (np.full(200, 70.0), {}, [[70], [70]]),
        (np.where(follow_log()["observations"] > 0, 3, -1), {}, [-1, 3]),
    ],
)
def test_cloning_needs_no_rewards_and_gives_the_logs_units(
    train_offline, actions, declared, expected
):
    log = {"observations": 1e3 + follow_log()["observations"], "actions": actions}
    run = train_offline(log, "bc", actor_lr=0.03, max_timesteps=200, **declared)
    policy = tfrl.load_policy(run.directory)
    np.testing.assert_allclose([policy([1e3 - 0.5]), policy([1e3 + 0.5])], expected, atol=0.9)


@pytest.mark.long
def test_without_an_environment_policies_are_kept_and_resume_is_exact(train_offline):
    whole = train_offline(run_name="whole")
    train_offline(run_name="broken", max_timesteps=47)
    broken = train_offline(run_name="broken")
    assert weights(broken.directory) == weights(whole.directory)
    assert curves(broken.directory) == curves(whole.directory)
    assert kept_steps(whole.directory) == [30, 60, 90]
    assert whole.summary["last_score"] is None


def test_a_checkpoint_holds_the_digest_and_changed_data_is_refused(train_offline, tmp_path):
    run = train_offline(max_timesteps=30)
    driver, _ = load_checkpoint(run.directory)  # and no rows
    assert driver["dataset"]["digest"] == tfrl.load_dataset(tmp_path / "follow.npz").digest()
    before = records(run.directory)
    np.savez(tmp_path / "follow.npz", **follow_log(seed=1))
    for steps in (30, 60):
        with pytest.raises(tfrl.DatasetError, match="data has changed"):
            train_offline(max_timesteps=steps)
    assert records(run.directory) == before


def test_arrays_resume_only_by_an_explicit_name(train_offline):
    first = train_offline(follow_log(), "bc", max_timesteps=2)
    data = tfrl.load_dataset(follow_log())
    assert train_offline(data, "bc", max_timesteps=2).directory != first.directory
    train_offline(data, "bc", run_name=first.directory.name)
    assert loop_state(first.directory)["step"] == 90


def test_mistakes_leave_no_folder(train, train_offline, tmp_path):
    no_rewards = {k: v for k, v in follow_log().items() if k != "rewards"}
    for data, settings, message in [
        (None, {}, "Name the data"),
        (None, {"env_name": "hopper-medum-v2"}, "Did you mean hopper-medium-v2"),
        (None, {"env_name": "hopper-medium-v2"}, "Put that file at"),
        (no_rewards, {}, "no rewards.*--agent=bc"),
        (follow_log() | {"actions": np.arange(200) % 2}, {}, "action_low.*fit it: .*bc"),
        (follow_log(), {"holdout_share": 0.001}, "leaves none on one side"),
        (follow_log(), {"env_name": "Pendulum-v1"}, "have 1 numbers, but the environment.* 3"),
        (follow_log(), {"action_low": 0}, "together"),
        (follow_log(), {"action_low": "0,0", "action_high": 1}, "one number or 1"),
        (counting_log(), {"normalize_rewards": True}, "different returns"),
        (follow_log(), {"agent": "tests.toys:Probe"}, "which no log has"),
        ([1, 2], {}, "not a list"),
    ]:
        with pytest.raises(tfrl.TfrlError, match=message):
            train_offline(data, **settings)
    with pytest.raises(tfrl.UsageError, match="Use train_offline"):
        train(agent="iql")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("first", "second"), [("td3_bc", "td3"), ("cql", "sac"), ("algae", "algae")]
)
@pytest.mark.long
def test_online_training_goes_on_from_the_offline_policy(train_offline, tmp_path, first, second):
    settings = {"normalize_observations": True, "normalize_rewards": True, "num_stack_frames": 2}
    offline = train_offline(agent=first, env_name="Follow-v0", max_timesteps=20, **settings)
    online = tfrl.train_online(
        "Follow-v0", agent=second, init_from=offline.directory, max_timesteps=1, save_dir=tmp_path
    )
    before, after = weights(offline.directory), weights(online.directory)
    for name in ("agent/actor/0", "agent/target_critics/1/0", "observation_moments/mean"):
        assert after[name] == before[name]
    assert tfrl.load_policy(online.directory)([0.3]) == tfrl.load_policy(offline.directory)([0.3])
    stored = (online.directory / "config.toml").read_text()
    assert f"reward_scale = {offline.summary['dataset']['reward_scale']}" in stored
    assert "num_random_actions = 0" in stored


def test_later_commands_read_the_data_as_the_run_did(train, train_offline, tmp_path):
    path, log = tmp_path / "log.npz", follow_log(40)
    np.savez(
        path, obs=log["observations"], act=log["actions"], reward=np.zeros(40), gain=np.ones(40)
    )
    run = train_offline(path, env_name="Follow-v0", reward_column="gain", max_timesteps=1)
    online = train(agent="td3", init_from=run.directory, dataset=path, max_timesteps=1)
    assert online.summary["dataset"]["digest"] == run.summary["dataset"]["digest"]
    loaded = tfrl.load_dataset(path, reward_column="gain", max_episode_steps=17)
    again = train(agent="td3", init_from=run.directory, dataset=loaded, max_timesteps=1)
    assert again.summary["dataset"] == online.summary["dataset"]
    found = estimate_policies({"run_dir": run.directory, "dataset": path})
    assert any("from a limit of 17" in warning for warning in found["warnings"])


def test_a_policy_with_inferred_bounds_plays_in_an_environment(train_offline):
    log = follow_log() | {"actions": np.full(200, 0.25)}
    run = train_offline(log, "bc", max_timesteps=1)
    choice = {"run_dir": str(run.directory), "env_name": "Follow-v0", "eval_episodes": 50}
    scores = score_policy(ScoringConfig(**choice))
    assert scores["mean_return"] / scores["mean_length"] == pytest.approx(
        -1 / 16 - 1 / 12, abs=0.02
    )


def test_networks_that_do_not_fit_are_refused(train, train_offline, tmp_path):
    for first, second, message in [
        ("td3_bc", "sac", "--agent=td3"),
        ("iql", "algae", "--agent=iql"),
    ]:
        offline = train_offline(agent=first, max_timesteps=1)
        with pytest.raises(tfrl.UsageError, match=message):
            train(agent=second, init_from=offline.directory)
    with pytest.raises(tfrl.UsageError, match="folder of a run"):
        train(init_from=tmp_path)


def test_logged_rows_fill_their_share_of_each_batch_and_resume_is_exact(train):
    settings = {"dataset": counting_log(), "dataset_share": 0.25}
    whole = train("Counter-v0", Reporter, run_name="whole", **settings)
    train("Counter-v0", Reporter, run_name="broken", max_timesteps=47, **settings)
    broken = train("Counter-v0", Reporter, run_name="broken", **settings)
    assert curves(broken.directory) == curves(whole.directory)
    last = records(whole.directory)[-1]
    assert (last["train/reward"], last["train/initial"]) == (0.25 * 5 + 0.75 * 1, 0.25 * 100)


@pytest.mark.long
@pytest.mark.parametrize("agent", ["td3_bc", "rebrac", "algae"])
def test_updates_made_in_pairs_equal_those_made_singly(train_offline, agent):
    settings = {
        "agent": agent,
        "hidden_sizes": "64,64",
        "sample_batch_size": 64,
        "max_timesteps": 40,
    }
    singly = train_offline(run_name="singly", log_interval=1, **settings)
    paired = train_offline(run_name="paired", log_interval=7, **settings)
    assert weights(paired.directory) == weights(singly.directory)


def test_an_agents_defaults_for_collecting_do_not_hold_offline(tmp_path):
    class Collecting(Reporter):
        defaults = {"replay_capacity": 1, "update_interval": 5, "sample_batch_size": 2_000}

    run = tfrl.train_offline(counting_log(), agent=Collecting, max_timesteps=1, save_dir=tmp_path)
    assert records(run.directory)[0]["train/seen"] == pytest.approx(101, abs=0.1)  # the last: 102


def test_a_run_from_before_stray_terminals_were_corrected_goes_on(train_offline, caplog):
    log = follow_log()
    log["terminals"] = np.arange(200) % 10 >= 8
    train_offline(log, "bc", run_name="run", max_timesteps=4)  # as the release read both files
    log["episode_terminals"] = log.pop("timeouts")
    assert train_offline(log, "bc", run_name="run", max_timesteps=8).summary["steps"] == 8
    assert "uses the corrected transitions" in caplog.text
