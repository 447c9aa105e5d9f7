"""Batches are what an agent composes."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.agents.oracle import BATCH, SEED, make
from tests.helpers import records
from tests.toys import Probe
from tests.training.idle import Idle
from tfrl.replay import Prioritized, Replay, Uniform


class Sequences(Probe):
    """Reports how far each step's observation is from the one that the step before led to."""

    needs = ()

    def compose_replay(self, config):
        return Replay(
            self.sampler(steps=4), [lambda rows: rows.replace(reward=0 * rows.reward + 5)]
        )

    def update(self, batch, seed):
        gap = abs(batch.observation[:, 1:] - batch.next_observation[:, :-1])
        gap = tf.reduce_max(gap, axis=-1)
        metrics = {
            "gap": tf.reduce_max(tf.where(batch.ended[:, :-1], 0.0, gap)),
            "gap at ends": tf.reduce_max(gap),
            "length": batch.action.shape[1],
            "width": batch.observation.shape[2],
            "reward": tf.reduce_mean(batch.reward),
        }
        return metrics | (
            {"priority": batch.extras["importance"]}
            if batch.extras.get("importance") is not None
            else {}
        )


@pytest.mark.parametrize(
    ("env", "sampler", "settings", "width"),
    [
        ("Follow-v0", Prioritized, {"num_envs": 2}, 1),
        ("Spot-v0", Uniform, {"num_stack_frames": 2}, 2 * 64 + 2),
    ],
)
def test_sequences_are_consecutive_steps_of_one_environment(train, env, sampler, settings, width):
    agent = type("Own", (Sequences,), {"sampler": sampler})
    lines = [
        line for line in records(train(env, agent, **settings).directory) if "train/gap" in line
    ]
    for name, value in {"gap": 0, "length": 4, "width": width, "reward": 5}.items():
        assert {line[f"train/{name}"] for line in lines} == {value}
    assert max(line["train/gap at ends"] for line in lines) > 0


@pytest.mark.parametrize("name", ["sac", "td3", "ddpg"])
def test_n_step_weighs_the_next_value_by_each_rows_own_discount(name):
    def critic_loss(batch, **settings):
        return float(make(name, **settings).update(batch, SEED)["critic_loss"])

    folded = BATCH.replace(extras={"discount": tf.fill([6], 0.9**3)})
    assert critic_loss(folded, n_step=3) == pytest.approx(critic_loss(BATCH, discount=0.9**3))
    assert critic_loss(folded, n_step=3) != pytest.approx(critic_loss(BATCH))
    agent = make(name, n_step=3)
    replay = agent.compose_replay(agent.config)
    window = BATCH[2:5][None].replace(terminated=tf.zeros([1, 3], tf.bool))
    row = replay.transforms[0](window)
    assert replay.sampler == Uniform(3)
    assert float(row.reward[0]) == pytest.approx(np.dot(BATCH.reward[2:5], [1, 0.9, 0.81]))


def test_what_has_no_effect_or_is_missing_is_named(train, caplog):
    class Rollouts(Idle):
        def compose_replay(self, config):
            return Replay(Uniform(3))

    train(agent=Rollouts, max_timesteps=8)
    assert "its way of replay has no effect" in caplog.text
    with pytest.raises(tfrl.UsageError, match='a "priority" of shape'):
        train(
            agent=type("Forgetful", (Probe,), {"compose_replay": lambda *_: Replay(Prioritized())})
        )
