import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import bounded, discrete
from tfrl import UsageError
from tfrl.agents import Spec
from tfrl.networks import (
    Adam,
    Every,
    Networks,
    RMSprop,
    Temperature,
    move_targets,
    sample_tanh_gaussian,
)
from tfrl.networks.inputs import convolutions

SEED = tf.constant([1, 2], tf.int64)


def test_log_density_is_that_of_the_change_of_variables():
    mean, log_std = tf.fill([50, 2], 0.3), tf.fill([50, 2], -1.0)
    action, log_prob = sample_tanh_gaussian(mean, log_std, SEED)
    action = action.numpy().astype(float)
    z = (np.arctanh(action) - 0.3) / np.exp(-1)
    density = np.exp(-(z**2) / 2) / (np.exp(-1) * np.sqrt(2 * np.pi)) / (1 - action**2)
    np.testing.assert_allclose(log_prob, np.log(density).sum(axis=1), atol=1e-4)


def test_actions_that_round_to_the_bounds_have_finite_gradients():
    mean = tf.Variable([[50.0, -50.0]])
    with tf.GradientTape() as tape:
        action, log_prob = sample_tanh_gaussian(mean, tf.zeros([1, 2]), SEED)
    np.testing.assert_array_equal(action, [[1, -1]])
    np.testing.assert_allclose(tape.gradient(log_prob, mean), [[2, -2]])


@pytest.mark.parametrize("betas", [(0.9, 0.999), (0.5, 0.9), (0, 0)])
def test_adam_follows_keras(betas):
    ours, theirs = tf.Variable([1.0, -2.0, 1e-4]), keras.Variable([1.0, -2.0, 1e-4])
    adam, reference = Adam([ours], 0.1, betas=betas), keras.optimizers.Adam(0.1, *map(float, betas))
    for _ in range(10):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(ours**4)
        adam.minimize(loss, tape)
        reference.apply([4 * theirs.value**3], [theirs])
    np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-4)


@pytest.mark.parametrize("betas", [(0.9,), (0.9, 1), (-0.1, 0.9)])
def test_betas_that_cannot_work_are_refused(betas):
    with pytest.raises(UsageError, match="two numbers from 0 to below 1"):
        Adam([], 0.1, betas=betas)


@pytest.mark.parametrize(("centered", "spread"), [(False, 4.0), (True, 12**0.5)])
def test_rmsprop_divides_by_the_root_mean_square_or_the_deviation(centered, spread):
    weight = tf.Variable(0.0)
    optimizer = RMSprop([weight], 0.1, decay=0.75, centered=centered, epsilon=1.0)
    optimizer.descend([tf.constant(8.0)])  # the mean becomes 2, and the mean square 16
    assert float(weight) == pytest.approx(-0.8 / (spread + 1))


def test_centred_rmsprop_stays_finite_under_a_constant_gradient():
    weight = tf.Variable(tf.zeros(100))
    optimizer = RMSprop([weight], 0.1, decay=0.6, centered=True, epsilon=0.01)
    for _ in range(50):
        optimizer.descend([tf.linspace(0.1, 7.0, 100)])
    assert np.isfinite(weight).all()


def test_targets_start_as_copies_and_move_by_tau():
    networks, targets = Networks([4]).build_with_targets("critic", 3, 1, count=2)
    before = targets[1].get_weights()
    np.testing.assert_equal(before, networks[1].get_weights())
    assert not np.array_equal(networks[0].get_weights()[0], before[0])
    networks[1].set_weights([weight + 1 for weight in before])
    move_targets(targets, networks, 0.25)
    for old, new in zip(before, targets[1].get_weights(), strict=True):
        np.testing.assert_allclose(new, old + 0.25, atol=1e-6)


def test_every_runs_on_multiples_and_repeats_its_metrics_between():
    every, runs = Every(3, ["runs"]), tf.Variable(0.0)
    step = tf.function(lambda: every(lambda: {"runs": runs.assign_add(1)})["runs"])
    assert [float(step()) for _ in range(7)] == [0, 0, 1, 1, 1, 2, 2]


@pytest.mark.parametrize(("entropy", "direction"), [(-3.0, 1), (0.0, -1)])
def test_temperature_steers_entropy_toward_its_target(entropy, direction):
    temperature = Temperature(0.5, target_entropy=-1, learning_rate=0.1)
    assert float(temperature.update(tf.constant(entropy))) == pytest.approx(0.5 * (entropy + 1))
    assert float(temperature()) == pytest.approx(0.5 * np.exp(0.1 * direction), rel=1e-4)


def test_a_users_network_that_cannot_serve_is_refused():
    model = keras.Sequential([keras.layers.Dense(1)])
    for factory, cause in [
        (model, "not a model itself"),
        (lambda inputs, outputs: model, "shares weights"),
        (lambda inputs, outputs: keras.Sequential([keras.layers.Dense(5)]), r"gave \(2, 5\)"),
        (lambda: model, "Building it failed"),
    ]:
        with pytest.raises(UsageError, match=cause):
            Networks([4], {"critic": factory}).build_with_targets("critic", 3, 1)


CARTPOLE = Spec(6, discrete(2))


@pytest.mark.parametrize(
    ("size", "observes", "unseen"), [(8, False, []), (8, True, [4, 5]), (11, True, [4, 5])]
)
def test_columns_are_dropped_only_on_request(size, observes, unseen):
    [network], _ = Networks([], spec=CARTPOLE).build_with_targets(
        "dynamics", size, 8, observes=observes
    )
    assert np.flatnonzero(~network(np.eye(size)).numpy().any(axis=1)).tolist() == unseen


@pytest.mark.parametrize("spec", [CARTPOLE, Spec(64, bounded(1), images=((8, 8, 1),))])
def test_whether_an_input_is_an_observation_is_never_guessed(spec):
    with pytest.raises(UsageError, match=r"observes=True.*observes=False"):
        Networks([], spec=spec).build("q", spec.observation_size, 1)


def test_an_input_of_an_images_size_gets_an_encoder_only_if_it_is_one():
    networks = Networks([], spec=Spec(64, bounded(1), images=((8, 8, 1),)))
    shapes = {
        observes: [w.shape for w in networks.build("q", 64, 1, observes=observes).weights]
        for observes in (False, True)
    }
    assert shapes[True] != shapes[False] == [(64, 1), (1,)]
    with pytest.raises(UsageError, match="Build it with observes=False"):
        networks.build("q", 63, 1, observes=True)


def test_an_encoder_gives_a_batch_in_pieces_the_values_and_gradients_of_the_whole(tmp_path):
    encoder = convolutions((36, 36, 1), 4, lambda: keras.initializers.HeNormal(seed=0))
    encoder.save(tmp_path / "encoder.keras")
    plain = keras.models.load_model(tmp_path / "encoder.keras")
    assert "call" in vars(encoder).keys() - vars(plain).keys()

    def outcome(network, images):
        with tf.GradientTape() as tape:
            features = network(images)
        return [features, *tape.gradient(features, network.trainable_weights)]

    for rows in (3, 8, 32):
        images = tf.random.stateless_uniform([rows, 36, 36, 1], [0, rows])
        for ours, theirs in zip(outcome(encoder, images), outcome(plain, images), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_networks_that_step_apart_on_shares_of_adam_move_as_they_do_together():
    def trained(apart, **settings):
        networks = [
            keras.Sequential([keras.Input((2,)), keras.layers.Dense(n, None, True, "ones")])
            for n in (1, 3)
        ]
        adam = Adam(networks, 0.1, **settings)
        shares = adam.by_network(networks) if apart else [(networks, adam)]
        for members, share in shares:
            for step in 1, 2, 3:
                with tf.GradientTape() as tape:
                    loss = sum(tf.reduce_sum(each(np.float32([[1, -3]])) ** 4) for each in members)
                share.descend(share.gradients(loss, tape), step if apart else None)
        return len(shares), [each.numpy().tobytes() for each in [*adam.means, *networks[1].weights]]

    assert trained(apart=True) == (2, trained(apart=False)[1])
    assert trained(apart=True, max_gradient_norm=1.0)[0] == 1
