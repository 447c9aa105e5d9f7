"""The on-policy loop, seen through an agent that reports what it is given."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.helpers import curves, records, weights
from tests.toys import Counter
from tfrl.agents import Agent, Decision


class RolloutProbe(Agent):
    """Its value is the observed count plus 100 times the steps that it remembers."""

    on_policy, needs, state_size = True, ("next_value",), 1

    def __init__(self, spec, config, networks):
        pass

    def act(self, observation, state, seed, explore):
        return Decision(0 * state, state + 1, {"value": observation[:, 0] + 100 * state[:, 0]})

    def update(self, batch, seed):
        error = batch.extras["next_value"] - 101 * batch.next_observation[..., 0]
        return {
            "error": tf.reduce_max(tf.where(batch.terminated, 0.0, abs(error))),
            "rows": tf.size(batch.reward),
            "reward": tf.reduce_mean(batch.reward),
        }


@pytest.mark.parametrize("compiling", [{"eager": True}, {"xla": True}], ids=str)
def test_next_values_are_those_of_the_next_observation_and_memory(train, compiling):
    kinds = itertools.cycle([(2, True), (3, False), (20, False)])
    run = train(lambda: Counter(*next(kinds)), RolloutProbe, num_envs=3, **compiling)
    logged = [
        (r["train/error"], r["train/rows"]) for r in records(run.directory) if "train/rows" in r
    ]
    assert logged == [(0, 24)] * 3


def test_clipped_rewards_are_learned_and_true_ones_logged(train):
    run = train("Counter-v0", RolloutProbe, env_kwargs={"reward": -7}, clip_rewards=True)
    assert records(run.directory)[0]["train/reward"] == -1
    assert records(run.directory)[0]["train/returns"] == run.summary["last_score"] == -21


@pytest.mark.long
def test_under_xla_neither_a_stop_nor_other_intervals_change_the_weights(train):
    settings = {"agent": "ppo", "num_envs": 2, "num_epochs": 2, "xla": True}
    settings |= {"normalize_observations": True, "normalize_rewards": True}
    whole = train(run_name="whole", **settings)
    train(run_name="broken", max_timesteps=42, log_interval=7, eval_interval=0, **settings)
    assert weights(train(run_name="broken", **settings).directory) == weights(whole.directory)


def test_a_schedule_belongs_to_the_run_and_without_one_it_extends(train):
    def folders(**settings):
        return {train(agent="a2c", max_timesteps=n, **settings).directory for n in (32, 40)}

    assert len(folders()) == 1
    scheduled = folders(lr_schedule="linear", learning_rate=1e-3, log_interval=8)
    rates = sorted(
        [r["train/learning rate"] for r in curves(f)[0] if "train/learning rate" in r]
        for f in scheduled
    )
    np.testing.assert_allclose(rates[0], [1e-3, 7.5e-4, 5e-4, 2.5e-4], rtol=1e-6)
    assert len(rates[1]) == 5


def test_a_run_too_short_for_a_rollout_says_so(train, caplog):
    train("Counter-v0", RolloutProbe, rollout_length=90)
    assert "no update" not in caplog.text
    train("Counter-v0", RolloutProbe, rollout_length=91)
    assert "no update, as rollout_length" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"rollout_length": 10**13}, "Lower rollout_length"), ({"dataset": "x"}, "takes no dataset")],
)
def test_mistakes_leave_no_folder(train, tmp_path, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        train(agent="ppo", **settings)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("compiling", [{"eager": True}, {"xla": False}, {"xla": True}], ids=str)
def test_a_variable_that_takes_an_input_keeps_it_through_the_next_call(train, compiling):
    class Remembering(RolloutProbe):
        def __init__(self, spec, config, networks):
            self.last = tf.Variable(tf.zeros([8, 1, 2]))

        def update(self, batch, seed):
            change = tf.reduce_min((batch.observation - self.last)[1:, :, 0])
            self.last.assign(batch.observation)
            return {"change": change}

    settings = {"env_kwargs": {"length": 99}, "normalize_observations": False}
    run = train("Counter-v0", Remembering, **settings, **compiling)
    assert records(run.directory)[-1]["train/change"] == 8
