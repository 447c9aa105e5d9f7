"""One wild number does no lasting harm, and a real change or prize still counts."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import bounded
from tests.toys import Follow
from tfrl.normalization import ObservationStandardizer, RewardGate
from tfrl.types import Spec, Transition


def rows(*rewards, ended=False):
    flags = np.full(len(rewards), ended)
    return Transition(None, None, np.float32(rewards), None, flags, flags)


@pytest.mark.parametrize(("repeats", "counts"), [(1, False), (64, False), (200, True)])
def test_a_far_reading_counts_only_once_it_is_common(repeats, counts):
    normalizer = ObservationStandardizer(Spec(1, bounded(1)), ignore_outliers=True)
    normalizer.update(tf.constant([[-1.0], [1.0]] * 100))
    for _ in range(repeats):
        normalizer.update(tf.constant([[65_535.0]]))
    assert (float(normalizer(tf.constant([[1.0]]))[0, 0]) < 0) == counts


def test_a_wild_reward_is_clipped_until_it_comes_again():
    gate = RewardGate()
    gate.update(rows(1, -2, -1e6))
    assert gate(rows(1, -1e6)).numpy().tolist() == [1, -2]
    assert gate(rows(-1e6), steps=3).numpy().tolist() == [-6]
    gate.update(rows(-9e5))
    assert gate(rows(1, -1e6)).numpy().tolist() == [1, -1e6]


def test_a_first_prize_counts_if_it_ends_the_episode_or_nothing_else_pays():
    for usual, prize in (rows(-0.1, -0.1), rows(100, ended=True)), (rows(0, 0), rows(100)):
        gate = RewardGate()
        gate.update(usual)
        gate.update(prize)
        assert gate(prize).numpy().tolist() == [100]


@pytest.mark.long
@pytest.mark.parametrize(("part", "at"), itertools.product(["reading", "reward"], [3, 1_500]))
def test_brisk_learns_in_spite_of_one_wild_number(trainer, part, at):
    clock = itertools.count()

    class Glitch(Follow):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            if next(clock) == at:
                observation[0] = 65_535 if part == "reading" else observation[0]
                reward = -1e6 if part == "reward" else reward
            return observation, reward, *rest

    settings = {"hidden_sizes": "32", "sample_batch_size": 128, "replay_capacity": 9_000}
    settings |= {"start_training_timesteps": 400, "eval_interval": 10**6, "baselines": ""}
    settings |= {"max_episode_steps": 20, "discount": 0.5, "log_interval": 10**6}
    run = trainer(Glitch, "brisk", save_dir=None, **settings)
    run.learn(4_000)
    offsets = np.linspace(-0.9, 0.9, 7, dtype=np.float32)[:, None]
    np.testing.assert_allclose(run.policy.batch(offsets), offsets / 2, atol=0.1)
