"""Training from TF-Agents' own buffer."""

import os

import pytest

from tests.helpers import TINY, as_flags, loop_state, records, run_python, stored_rows
from tfrl import UsageError

INSTALLED = "TFRL_TEST_LEGACY" in os.environ
needs_tf_agents = pytest.mark.skipif(not INSTALLED, reason="runs under `make test-legacy`")


@needs_tf_agents
def test_the_agent_gets_whole_transitions_also_after_a_resume(train, caplog):
    settings = {"replay": "tf_agents", "num_envs": 2, "replay_capacity": 200}
    train("Counter-v0", max_timesteps=40, **settings)
    run = train("Counter-v0", **settings)
    assert "will differ from an unbroken one" in caplog.text
    assert len(stored_rows(run.directory)[0]) == 44  # of 45 steps; the last is pending
    assert records(run.directory)[-1]["train/step error"] == 0
    assert records(run.directory)[-1]["train/largest initial"] == 0


@needs_tf_agents
def test_the_command_sets_tf_agents_up_itself(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_USE_LEGACY_KERAS")
    flags = as_flags(TINY | {"env_name": "Pendulum-v1", "replay": "tf_agents"})
    out, _ = run_python("-m", "binaries.train_online", *flags, cwd=tmp_path)
    assert "Finished" in out


@pytest.mark.skipif(INSTALLED, reason="needs TF-Agents to be missing")
def test_without_the_extra_the_message_names_it(train):
    with pytest.raises(UsageError, match="extra `tf-agents`"):
        train(replay="tf_agents")


@needs_tf_agents
def test_offline_training_draws_from_it_too(train_offline):
    settings = {"agent": "algae", "replay": "tf_agents", "env_name": "Follow-v0"}
    train_offline(max_timesteps=40, **settings)
    assert loop_state(train_offline(**settings).directory)["variables"]["updates"] == 90
