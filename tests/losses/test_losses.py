import numpy as np
import pytest
import tensorflow as tf

from tfrl import losses
from tfrl.agents.algae import convex_penalty, occupancy_weight, orthogonality_penalty
from tfrl.losses import squared_error, td_target
from tfrl.losses.offline import advantage_weight, conservative_gap


def test_td_target_bootstraps_unless_terminated():
    target = td_target(tf.ones(2), tf.constant([False, True]), tf.constant([10.0, 10.0]), 0.9)
    np.testing.assert_allclose(target, [10, 1])


def test_a_column_is_refused_rather_than_broadcast():
    with pytest.raises(ValueError, match="incompatible"):
        td_target(tf.ones(2), tf.zeros(2, tf.bool), tf.ones([2, 1]), 0.9)
    with pytest.raises(ValueError, match="incompatible"):
        squared_error(tf.ones([2, 1]), tf.ones(2))


def test_squared_error_leaves_its_target_alone():
    value, target = tf.Variable([1.0, 4.0]), tf.Variable([0.0, 1.0])
    with tf.GradientTape() as tape:
        loss = squared_error(value, target)
    assert loss == 5
    assert tape.gradient(loss, target) is None


def test_the_huber_loss_turns_at_its_threshold_and_takes_weights():
    value, target = tf.constant([1.0, -4.0]), tf.zeros(2)
    assert losses.huber_loss(value, target) == (0.5 + 3.5) / 2
    assert losses.huber_loss(value, target, threshold=2) == (0.5 + 6) / 2
    assert losses.huber_loss(value, target, weights=tf.constant([3.0, 1.0])) == (1.5 + 3.5) / 2
    with pytest.raises(ValueError, match="incompatible"):
        losses.huber_loss(value, target, weights=tf.ones([2, 1]))


def test_algae_terms_at_the_default_exponent():
    residual = tf.Variable([4.0, -4.0, 0.0])
    with tf.GradientTape() as tape:
        penalty = convex_penalty(residual, 1.5)
    np.testing.assert_allclose(penalty, [16 / 3, 16 / 3, 0], rtol=1e-6)
    np.testing.assert_allclose(tape.gradient(penalty, residual), [2, -2, 0], rtol=1e-6)
    np.testing.assert_allclose(occupancy_weight(residual, 1.5), [2, 0, 0], rtol=1e-6)
    np.testing.assert_allclose(occupancy_weight(tf.constant(1e9), 1.5), 1e3, rtol=1e-6)


def test_orthogonality_penalty_counts_only_off_diagonal_entries():
    kernel = tf.constant([[1.0, 2.0], [3.0, 4.0]])  # W^T W = [[10, 14], [14, 20]]
    assert orthogonality_penalty([kernel, 5 * tf.eye(3)]) == 2 * 14**2


def test_the_expectile_weighs_a_value_that_is_too_low_more():
    loss = losses.expectile_loss(tf.constant([-1.0, 3.0]), tf.constant([1.0, 1.0]), 0.7)
    np.testing.assert_allclose(loss, [2.8, 1.2], rtol=1e-6)


def test_advantage_weights_are_capped():
    weights = advantage_weight(tf.constant([0.0, -1.0, 1e9]), 3.0)
    np.testing.assert_allclose(weights, [1, np.exp(-3), 100], rtol=1e-5)


def test_the_conservative_gap_corrects_for_the_proposal():
    q, log_density = tf.math.log([[1.0], [3.0]]), tf.math.log([[0.5], [0.5]])
    gap = conservative_gap(q, log_density, tf.constant([1.0]))
    np.testing.assert_allclose(gap, [np.log(2 + 6) - 1], rtol=1e-6)
