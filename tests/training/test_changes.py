"""Settings that change in mid-run, and runs that start from another's networks."""

import json
import shutil

import keras
import numpy as np
import pytest

import tfrl
from tests.agents.cases import ONLINE, TASKS, kind_and_settings
from tests.helpers import live_weights, loop_state, records, weights
from tfrl.agents.catalogue import AGENTS, find_agent
from tfrl.commands.evaluate import score_policy
from tfrl.commands.policy_flags import ScoringConfig
from tfrl.config.fields import declared_settings
from tfrl.studies.results import group_results, read_results


def test_a_change_holds_from_its_step_on_and_after_a_kill(trainer, train, tmp_path):
    run = trainer(agent="td3", run_name="first")
    run.learn(33)
    actor, before = run.agent.actor, live_weights(run)
    run.change(actor_lr=1e-30, exploration_noise=0)
    assert run.agent.actor is actor
    assert live_weights(run) == before
    shutil.copytree(run.directory, tmp_path / "runs/killed")
    assert run.policy.sample([0.3]) == pytest.approx(run.policy([0.3]), abs=1e-6)
    run.learn()
    after = live_weights(run)
    assert after["actor/0"] == before["actor/0"]
    assert after["critics/0/0"] != before["critics/0/0"]

    resumed = train(agent="td3", run_name="killed")
    assert weights(resumed.directory) == weights(run.directory)
    settings = {"actor_lr": 1e-30, "exploration_noise": 0}
    assert resumed.summary["changes"] == [{"step": 33, "settings": settings}]
    loaded = tfrl.load_policy(resumed.directory)
    assert loaded.sample([0.3]) == pytest.approx(loaded([0.3]), abs=1e-6)
    unchanged = shutil.copytree(resumed.directory, tmp_path / "runs/unchanged")
    (unchanged / "summary.json").write_text(json.dumps(resumed.summary | {"changes": []}))
    assert len(group_results(read_results(tmp_path / "runs")[0])) == 2


def test_what_cannot_change_is_refused_by_name_and_nothing_changes(trainer):
    run = trainer(eager=True)
    run.learn(12)
    before = live_weights(run)
    for given, message in [
        ({"actor_lr": 0.1, "hidden_sizes": "4"}, "hidden_sizes cannot change.*actor_lr"),
        ({"discount": 0.5}, "discount cannot change"),
        ({"actorlr": 0.1}, "Did you mean actor_lr"),
        ({"actor_lr": -1}, "above 0"),
    ]:
        with pytest.raises(tfrl.UsageError, match=message):
            run.change(**given)
    run.change(log_interval=3, temperature=0.25)
    assert float(run.agent.temperature()) == pytest.approx(0.25)
    assert {k for k, v in live_weights(run).items() if v != before[k]} == {"temperature/log_value"}
    run.learn(6)
    assert [line["step"] for line in records(run.directory)] == [15, 18]
    [change] = json.loads((run.directory / "summary.json").read_text())["changes"]
    assert change["settings"] == {"temperature": 0.25}


def opener(name, train, train_offline):
    kind, settings = kind_and_settings(name, {})
    if name == "lenient_dqn":
        settings |= {"num_envs": 2, "update_interval": 4, "num_updates_per_env_step": 0.5}
    task = TASKS[kind] if name in ONLINE else {"env_name": "Follow-v0"}
    task = task | ({"action_bins": 3} if name.startswith("discrete") else {})
    function = train if name in ONLINE else train_offline
    return lambda **given: function(agent=name, live=True, eager=True, **task | settings | given)


@pytest.mark.long
@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_changes_as_if_it_had_begun_so_and_starts_from_its_own_kind(
    train, train_offline, name
):
    start = opener(name, train, train_offline)
    options = declared_settings(find_agent(name).Config).values()
    other = {
        each.name: each.default / 2
        for each in options
        if each.changeable and isinstance(each.default, float) and each.default
    }
    with start(save_dir=None, **other) as begun, start() as changed:
        changed.change(**other)
        for run in (begun, changed):
            run.learn(16)
        assert live_weights(changed) == live_weights(begun)
    with start(save_dir=None, init_from=changed.directory, seed=0) as second:
        assert second.evaluate()["returns"] == saved_returns(changed)
        second.learn(12)


def saved_returns(closed):
    return pytest.approx(score_policy(ScoringConfig(run_dir=str(closed.directory)))["returns"])


def test_an_online_run_is_the_start_of_one_with_other_environments_and_a_fresh_schedule(train):
    shaped = {"hidden_sizes": "5", "shared_network": True, "normalize_rewards": True}
    first = train(agent="ppo", lr_schedule="linear", max_timesteps=16, **shaped)
    second = tfrl.train_online(
        "Follow-v0",
        agent="a2c",
        init_from=first.directory,
        lr_schedule="linear",
        max_timesteps=1,
        rollout_length=5,
        save_dir=first.directory.parent,
    )
    before, after = (loop_state(run.directory)["variables"] for run in (first, second))
    for name in (
        "agent/model/towers/0/layers/0/0",
        "agent/model/towers/0/layers/0/1",
        "reward_scaler/moments/variance",
    ):
        np.testing.assert_array_equal(after[name], before[name])
    assert (before["agent/learned_steps"], after["agent/learned_steps"]) == (16, 0)


def test_another_agent_takes_the_networks_that_fit_if_it_then_acts_the_same(train, train_offline):
    cloned = train_offline(agent="bc", env_name="Follow-v0", max_timesteps=5)
    with train(agent="td3", init_from=cloned.directory, live=True, eager=True) as run:
        assert run.policy([0.4]) == pytest.approx(tfrl.load_policy(cloned.directory)([0.4]))
        assert live_weights(run)["target_actor/0"] == live_weights(run)["actor/0"]
    with train_offline(
        agent="iql",
        init_from=run.directory,
        live=True,
        env_name="Follow-v0",
        save_dir=None,
        eager=True,
    ) as back:
        assert back.policy([0.4]) == pytest.approx(run.policy([0.4]))

    with pytest.raises(tfrl.UsageError, match=r"do not fit.*Use --agent=bc"):
        train(agent="sac", init_from=cloned.directory)
    layers = {"actor": lambda inputs, outputs: tanh_network(outputs)}
    with pytest.raises(tfrl.UsageError, match="act differently"):
        train(agent="td3", init_from=cloned.directory, networks=layers)


def tanh_network(outputs):
    return keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dense(outputs)])


def test_an_offline_run_takes_over_the_scales_of_an_online_one(train, train_offline):
    scaled = {
        "normalize_rewards": True,
        "scale_observations": True,
        "max_timesteps": 12,
        "eager": True,
    }
    first = train(agent="td3", **scaled).directory
    with train_offline(
        agent="td3", init_from=first, env_name="Follow-v0", live=True, save_dir=None, eager=True
    ) as second:
        expected = tfrl.load_policy(first).values([0.3])
        assert second.policy.values([0.3]) == pytest.approx(expected, rel=1e-4)
