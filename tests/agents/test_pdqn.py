import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.agents.oracle import SEED, S, make
from tfrl.agents import Spec, Transition
from tfrl.types import ActionSpec

BOUNDS = (((0.0, 30.0),), ((0.0, 720.0), (4.0, np.inf)), ((0.0, 430.0),))
SPEC = Spec(6, ActionSpec((3,), sum(BOUNDS, ()), parameter_sizes=(1, 2, 1)))
OWNER = np.array([0, 1, 1, 2])
OBSERVATION = tf.constant(np.c_[S, np.ones((6, 3), np.float32)])
PARAMETERS = tf.constant(np.linspace(-0.9, 0.9, 24, dtype=np.float32).reshape(6, 4))
CHOICE = tf.constant([0, 0, 0, 1, 1, 2])


def slopes(agent):
    """[row, action, parameter]."""
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(PARAMETERS)
        q = agent.q(agent.critics, OBSERVATION, PARAMETERS)
    return tape.batch_jacobian(q, PARAMETERS, experimental_use_pfor=False).numpy()


@pytest.mark.parametrize("kind", ["multipass", "split", "plain"])
def test_only_the_plain_network_lets_an_action_see_the_others_parameters(kind):
    depends = slopes(make("pdqn", SPEC, q_network=kind)).any(axis=0)
    assert (depends == ((np.arange(3)[:, None] == OWNER) | (kind == "plain"))).all()


@pytest.mark.parametrize(
    ("loss", "weights"),
    [
        ("sum", 1),
        ("average", 1 / 3),
        ("weighted", [3 / 6, 2 / 6, 1 / 6]),
        ("indexed", np.eye(3)[CHOICE]),
    ],
)
@pytest.mark.parametrize("indexed", [False, True])
def test_each_loss_weighs_the_actions_gradients(loss, weights, indexed):
    settings = {"actor_loss": loss, "indexed": indexed, "inverting_gradients": False}
    agent = make("pdqn", SPEC, q_network="plain", **settings)
    weights = weights * np.eye(3)[CHOICE] if indexed else weights
    expected = (np.broadcast_to(weights, (6, 3))[..., None] * slopes(agent)).sum(axis=1) / 6
    ascent = agent.ascent(OBSERVATION, PARAMETERS, CHOICE, SEED)[1]
    np.testing.assert_allclose(ascent, expected, atol=1e-6)


@pytest.mark.parametrize(("loss", "expected"), [("squared", 9), ("huber", 2.5)])
def test_the_critics_loss_can_be_chosen(loss, expected):
    agent, over = make("pdqn", SPEC, critic_loss=loss), tf.ones(6, tf.bool)
    reward = 3 + tf.gather(agent.q(agent.critics, OBSERVATION, PARAMETERS), CHOICE, batch_dims=1)
    action = tf.concat([tf.cast(CHOICE[:, None], tf.float32), PARAMETERS], axis=-1)
    metrics = agent.update(Transition(OBSERVATION, action, reward, OBSERVATION, over, over), SEED)
    assert float(metrics["critic_loss"]) == pytest.approx(expected, rel=1e-5)


def test_gradients_shrink_toward_a_bound_and_vanish_for_actions_not_taken():
    agent = make("pdqn", SPEC, zero_index_gradients=True)
    gradient, x = slopes(agent).sum(axis=1) / 6, PARAMETERS.numpy()
    room = np.where(gradient > 0, 1 - x, x + 1) / 2
    room[:, 2] = np.where(gradient[:, 2] > 0, 1, room[:, 2].clip(max=1))  # no upper bound
    expected = gradient * room * (CHOICE.numpy()[:, None] == OWNER)
    ascent = agent.ascent(OBSERVATION, PARAMETERS, CHOICE, SEED)[1]
    np.testing.assert_allclose(ascent, expected, atol=1e-6)


def test_the_starting_policy_is_given_in_the_environments_units():
    start = {"initial_parameters": (3, 10, 5, 400), "initial_slopes": (15, *[0] * 11)}
    agent = make("pdqn", SPEC, **start)
    expected = np.array([-0.8, -0.97222, 0, 0.86047]) + S[:, :1] * [1, 0, 0, 0]
    np.testing.assert_allclose(agent.parameters(agent.actor, OBSERVATION), expected, atol=1e-5)
    with pytest.raises(tfrl.UsageError, match="initial_parameters needs 4 numbers"):
        make("pdqn", SPEC, initial_parameters=(1.0,))


@pytest.mark.long
def test_it_finds_each_states_action_and_its_parameters(train):
    run = train(
        "Aim-v0",
        "pdqn",
        env_kwargs={"nested": True},
        hidden_sizes="64",
        max_timesteps=2_000,
        replay_capacity=2_000,
        sample_batch_size=64,
        actor_lr=1e-3,
        critic_lr=5e-3,
        epsilon_episodes=2_000,
        eval_interval=0,
        checkpoint_interval=0,
    )
    policy = tfrl.load_policy(run.directory)
    (first, (near_7, _, _)), (second, (_, pair, nothing)) = policy([-1.0]), policy([1.0])
    assert (first, second, nothing.shape) == (1, 2, (0,))
    np.testing.assert_allclose([*near_7, *pair[0]], [7, -1, 2], atol=1)


def test_declared_bounds_become_minus_one_and_one(trainer):
    run = trainer("tfrl/Platform-v0", "pdqn", save_dir=None, initial_slopes=[2, *[0] * 26])
    _, parameters = run.policy(np.full(9, 0.25))
    assert parameters[0].item() == pytest.approx(3 + 2 * -0.5, abs=0.05)
