"""Actions that are several switches."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tfrl.policies.export.standalone import StandalonePolicy

POSITIONS = np.array([[0, 1], [1, 0], [1, 1]])  # both are never off
LOG = pd.DataFrame(np.resize(POSITIONS, (120, 2)), columns=["action_pump", "action_fan"]).assign(
    obs=np.random.default_rng(0).normal(size=120), reward=np.resize([0, 1, 0], 120), done=1
)


def test_a_policy_answers_with_logged_positions(train_offline):
    worded = LOG.assign(action_fan=np.where(LOG.action_fan, "yes", "no"))
    policy = tfrl.load_policy(
        train_offline(worded, agent="discrete_cql", max_timesteps=1).directory
    )
    actions = policy.batch(LOG)
    assert all(action in POSITIONS.tolist() for action in actions.tolist())
    assert policy(LOG.iloc[0].to_dict()).tolist() == actions[0].tolist()
    assert np.isfinite(policy.values({"obs": 0}, [1, 0]))
    with pytest.raises(tfrl.UsageError, match="not an action"):
        policy.values({"obs": 0}, [0, 0])
    exported = StandalonePolicy(policy.graph, policy.pipeline)(tf.constant(LOG[["obs"]], "float32"))
    assert exported["action"].numpy().tolist() == actions.tolist()
    with pytest.raises(tfrl.DatasetError, match="never had it"):
        tfrl.estimate(policy, LOG.assign(action_fan=0))


def test_a_rule_is_estimated_by_its_positions():
    found = tfrl.estimate(lambda row: [1, 0], LOG)
    assert found.gain == pytest.approx(2 / 3, abs=0.05)


def test_a_switch_beside_a_quantity_needs_declared_bounds(train_offline):
    mixed = LOG.assign(action_fan=LOG.obs / 9)
    with pytest.raises(tfrl.DatasetError, match=r"action_pump is only ever 0 or 1.*--action_low"):
        train_offline(mixed, agent="bc", max_timesteps=1)
    train_offline(mixed, agent="bc", max_timesteps=1, action_low=-1, action_high=1)
