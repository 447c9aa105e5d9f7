"""A policy from a table remembers each unit's rows apart."""

import numpy as np
import pandas as pd
import pytest

import tfrl

SETTINGS = {"agent": "bc", "fill_missing": "previous", "max_timesteps": 1}


def log():
    numbers = np.random.default_rng(0).normal(size=(40, 3))
    return pd.DataFrame(numbers, columns=["obs", "action", "reward"]).assign(pump=np.r_[:40] // 5)


def test_a_gap_takes_its_own_units_last_value_in_calls_and_batches(train_offline):
    rows = pd.DataFrame({"Pump": ["a", "A", "a", 7, "A", 7.0], "obs": [3, -2, None, 1, None, None]})
    with train_offline(log(), episode_column="pump", live=True, **SETTINGS) as trainer:
        trainer.learn()
        for policy in trainer.policy, tfrl.load_policy(trainer.directory):
            expected = policy.batch([[3], [-2], [3], [1], [-2], [1]])
            assert len(np.unique(expected.round(5))) == 3
            called = [policy(row) for row in rows.to_dict("records")]
            policy.reset()
            batches = np.vstack([policy.batch(rows[:3]), policy.batch(rows[3:])])
            np.testing.assert_allclose([called, batches], [expected] * 2, atol=1e-6)
            mean = policy([log().obs.mean()])
            assert policy({"pump": "new", "obs": None}) == pytest.approx(mean, abs=1e-5)
            with pytest.raises(tfrl.UsageError, match="Add the column pump"):
                policy.batch(rows[["obs"]])


def test_stacked_frames_are_those_of_the_rows_own_unit(train_offline):
    run = train_offline(log(), episode_column="pump", num_stack_frames=2, **SETTINGS)
    policy = tfrl.load_policy(run.directory)
    alone = [policy({"pump": 1, "obs": x}) for x in (1, 2)]
    policy.reset()
    mixed = [policy({"pump": pump, "obs": x}) for pump, x in [(1, 1), (2, -5), (1, 2)]]
    assert mixed[::2] == alone
