import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfrl import losses

ATOMS = tf.range(-2.0, 3.0)


@pytest.mark.parametrize(("terminated", "expected"), [(False, 10), (True, 1)])
def test_a_time_limit_is_bootstrapped_through_and_no_sum_crosses_an_end(terminated, expected):
    reward, ends = np.float32([1, 100]), (np.array([terminated, True]), np.array([True, True]))
    value, next_value = np.float32([0, -5]), np.float32([10, 0])
    advantage = losses.generalized_advantages(reward, *ends, value, next_value, 0.9, 0.95)
    np.testing.assert_allclose(advantage, [expected, 105])
    returns = losses.discounted_returns(reward, *ends, 0.9, next_value)
    np.testing.assert_allclose(returns, [expected, 100])


def test_gae_weighs_later_errors_by_discount_and_lambda():
    never = np.zeros((3, 1), bool)
    reward, value, following = np.float64([[1, 2, 3], [4, 2, 0], [2, 0, 8]])[..., None]
    advantage = losses.generalized_advantages(reward, never, never, value, following, 0.5, 0.5)
    np.testing.assert_allclose(advantage[:, 0], [-2 + 7 / 16, 7 / 4, 7])  # errors: -2, 0, 7


def test_a_lost_life_stops_a_return_though_the_episode_goes_on():
    returns = losses.discounted_returns(np.ones(4), np.arange(4) == 1, np.zeros(4, bool), 1)
    np.testing.assert_allclose(returns, [2, 1, 2, 1])


@given(st.integers(0, 2**32 - 1))
def test_with_lambda_one_an_advantage_is_the_return_less_the_value(seed):
    generator = np.random.default_rng(seed)
    reward, value, final = np.float32(generator.normal(size=(3, 7, 2)))
    ended = generator.random((7, 2)) < 0.3
    terminated = ended & (generator.random((7, 2)) < 0.5)
    following = np.where(ended, final, np.roll(value, -1, axis=0))
    advantage = losses.generalized_advantages(reward, terminated, ended, value, following, 0.9, 1)
    returns = losses.discounted_returns(reward, terminated, ended, 0.9, following)
    np.testing.assert_allclose(advantage + value, returns, atol=1e-5)


def test_standardize_uses_the_sample_deviation_and_leaves_one_value_alone():
    np.testing.assert_allclose(losses.standardize(tf.constant([1.0, 2, 3])), [-1, 0, 1], atol=1e-6)
    np.testing.assert_array_equal(losses.standardize(tf.constant([5.0])), [5])
    np.testing.assert_array_equal(losses.standardize(tf.constant([5.0, 5])), [0, 0])


def test_ppo_stops_the_gradient_only_where_the_ratio_has_gone_far_enough_the_right_way():
    log_prob = tf.Variable(np.log(np.float32([1.5, 1.5, 0.5, 0.5, 1.1])))
    with tf.GradientTape() as tape:
        loss = losses.ppo_loss(log_prob, tf.zeros(5), tf.constant([1.0, -1, 1, -1, 2]), 0.2)
    assert float(loss) == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8 + 2.2) / 5)
    np.testing.assert_allclose(5 * tape.gradient(loss, log_prob), [0, 1.5, -0.5, 0, -2.2], 1e-6)


def test_the_clipped_value_loss_takes_the_worse_error():
    loss = losses.clipped_value_loss(tf.constant([1.0, -1]), tf.zeros(2), tf.ones(2), 0.2)
    assert float(loss) == pytest.approx((0.8**2 + 2**2) / 2)


def test_huber_is_linear_beyond_one():
    assert float(losses.huber_loss(tf.constant([0.5, -3]), tf.zeros(2))) == (0.125 + 2.5) / 2


def test_a_column_is_not_broadcast_against_a_row():
    with pytest.raises(ValueError, match="incompatible"):
        losses.ppo_loss(tf.zeros(3), tf.zeros(3), np.zeros((3, 1)), 0.2)


def test_the_projection_splits_mass_and_loses_none_on_an_atom():
    values = tf.stack([0.5 + 0.5 * ATOMS, 0 * ATOMS, ATOMS + 3])
    shares = losses.project_distribution(
        values, tf.constant([[0.1, 0.2, 0.4, 0.2, 0.1]] * 3), ATOMS
    )
    expected = [[0, 0.05, 0.45, 0.45, 0.05], [0, 0, 1, 0, 0], [0, 0, 0, 0.1, 0.9]]
    np.testing.assert_allclose(shares, expected, atol=1e-6)
