import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from tests.agents import oracle
from tests.agents.cases import SEED, batch, make, values
from tests.helpers import bounded, discrete, loop_state
from tests.toys import Follow
from tfrl.agents import Spec, Transition
from tfrl.agents.brisk import Brisk
from tfrl.agents.brisk.head import ATOMS, ReturnHead
from tfrl.agents.brisk.hint import with_last_rewards
from tfrl.agents.brisk.steps import minibatches
from tfrl.agents.construction import build_agent
from tfrl.agents.exploration import Bursts
from tfrl.losses.temporal_difference import gaussian_histogram
from tfrl.normalization import ObservationStandardizer, ValueNormalizer
from tfrl.replay import NStep


def test_a_histogram_keeps_the_mean_and_piles_what_is_beyond_at_the_end():
    atoms = tf.linspace(-1.0, 1.0, 21)
    labels = gaussian_histogram(tf.constant([0.0, 0.337, 7.0]), atoms).numpy()
    np.testing.assert_allclose(labels.sum(axis=1), 1, rtol=1e-6)
    np.testing.assert_allclose(labels[:2] @ atoms.numpy(), [0, 0.337], atol=1e-4)
    assert labels[0, 11] / labels[0, 10] == pytest.approx(np.exp(-0.5 / 0.75**2))
    assert labels[2].argmax() == 20


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-8, 0), (1e6, 3e8)])
def test_observations_come_out_the_same_in_any_units(scale, shift):
    numbers = np.random.default_rng(0).normal(size=(40, 1))
    rows = np.float32(np.c_[numbers * scale + shift, np.full(40, 7 * scale), np.ones(40)])
    normalizer = ObservationStandardizer(Spec(3, discrete(1)))
    for block in np.split(rows, 10):
        normalizer.update(tf.constant(block))
    expected = np.c_[(numbers - numbers.mean()) / numbers.std(), np.zeros(40), np.ones(40)]
    np.testing.assert_allclose(normalizer(rows), expected, atol=1e-4)


def test_the_scale_of_values_begins_with_the_first_batch_and_shrinks_as_they_settle():
    normalizer, going_on = ValueNormalizer(Spec(1, bounded(1)), 0.75), tf.constant([0.75, 0.75])
    # Rewards lie 1 from their mean, so a sum over the horizon of 4 lies about 2 from its own.
    rewards = normalizer.normalize(tf.constant([99.0, 101.0]), going_on, first=True)
    np.testing.assert_allclose(rewards, [-1 / 32, 1 / 32])
    assert float(normalizer.centre) == 400
    steady = Transition(None, None, np.float32([100]), None, np.array([False]), None)

    @tf.function
    def settle():
        for _ in tf.range(3_466):  # the half-life
            normalizer.update(steady, tf.constant(100_000))

    settle()
    rewards = normalizer.normalize(tf.constant([99.0, 101.0]), going_on, first=False)
    np.testing.assert_allclose(rewards, [-1 / 16, 1 / 16], rtol=1e-3)


@pytest.mark.parametrize(("steps", "pace"), [(0, 1), (99_999, 1), (199_999, 0.25), (999_999, 0.01)])
def test_late_in_a_run_a_stumble_hardly_moves_the_scale_of_values(steps, pace):
    agent, spec = make("brisk", {})
    agent.bursts.steps.assign(steps)
    seen, stumble = tf.zeros([1, spec.observation_size]), np.float32([-1e4])
    agent.observe(Transition(seen, None, stumble, None, *np.zeros((2, 1), bool)))
    assert float(agent.values.centre) == pytest.approx(-2 * pace, rel=1e-3)
    assert float(agent.values.deviation) == pytest.approx(2 * pace, rel=1e-3)


@pytest.mark.parametrize(
    ("growth", "steps", "discount"),
    [(None, 10**6, 0.25), (2, 49_999, 0.25), (3, 124_999, 0.5), (2, 10**6, 0.5)],
)
def test_the_horizon_of_targets_and_of_their_scale_grows_late(growth, steps, discount):
    agent, spec = make("brisk", {"discount": 0.25, "horizon_growth": growth})
    agent.bursts.steps.assign(steps)
    agent.values.sums.assign([8.0])
    seen = tf.zeros([1, spec.observation_size])
    agent.observe(Transition(seen, None, np.float32([1]), None, *np.zeros((2, 1), bool)))
    assert float(agent.values.sums[0]) == pytest.approx(1 + 8 * discount)
    rows = batch(agent, spec)
    rows = rows.replace(extras={"discount": tf.fill(rows.reward.shape, 0.25)})
    _, (_, weights, *_) = agent._prepare_batch(rows, tf.zeros(rows.action.shape))
    np.testing.assert_allclose(weights, np.where(rows.terminated, 0, discount), rtol=1e-6)


def test_a_rare_prize_fits_the_atoms_from_then_on():
    normalizer = ValueNormalizer(Spec(1, bounded(1)), 0.75)
    normalizer.normalize(tf.constant([-1.0, 1.0]), tf.constant([0.75, 0.75]), first=True)
    for paid, expected in [(5_000.0, 1), (50.0, 0.01)]:
        [reward] = normalizer.normalize(tf.constant([paid]), tf.constant([0.0]), first=False)
        assert float(reward) == pytest.approx(expected)


@pytest.mark.parametrize("value", [-6.0, -0.3, 2.0])
def test_the_uneven_atoms_keep_a_targets_mean(value):
    head = ReturnHead(0)
    [mean] = head.values([lambda _: tf.math.log(head.labels([value]))], *tf.zeros([2, 1, 1]))
    assert float(mean[0]) == pytest.approx(value, rel=1e-3)


@pytest.mark.parametrize(
    ("entries", "steps", "share", "held"),
    [(1, 0, 1, 0.89), (1, 8_000, 0.25, 0.89), (1, 10**7, 0, 0), (8, 8_000, 0.25, 0)],
)
def test_bursts_grow_rare_and_hold_only_a_short_action(entries, steps, share, held):
    bursts = Bursts(Spec(1, bounded(entries)), 4_000)
    bursts.steps.assign(steps)
    state, actions = tf.zeros([200, bursts.state_size]), []
    for time in range(150):
        action, state = bursts(tf.fill([200, entries], 9.0), state, SEED + time, 0)
        actions.append(action.numpy())
    actions = np.array(actions[50:])
    in_burst = actions[..., 0] != 9
    assert in_burst.mean() == pytest.approx(share, abs=0.04)
    repeated = (actions[1:] == actions[:-1]).all(axis=-1) & in_burst[1:]
    assert repeated.mean() == pytest.approx(share * held, abs=0.04)


@pytest.mark.parametrize(("rows", "most", "count"), [(1, 9, 2), (12, 3, 4), (13, 3, 6)])
def test_every_row_is_dealt_and_each_minibatch_spans_the_batch(rows, most, count):
    dealt = minibatches(tf.range(rows), most).numpy()
    assert dealt.shape == (count, min(rows, most))
    assert set(dealt.flat) == set(range(rows))
    assert (dealt.min(axis=1) <= rows / 2).all()
    assert (dealt.max(axis=1) >= rows // 2).all()


@pytest.mark.parametrize("kind", ["bounded", "discrete"])
@pytest.mark.long
def test_xla_takes_the_same_steps_and_hidden_units_keep_their_length(kind, monkeypatch):
    variant = {"kind": kind, "minibatch_size": 4}
    (plain, spec), (compiled, _) = make("brisk", variant), make("brisk", variant)
    if kind == "bounded":  # XLA draws other noise from a seed, so there is to be none
        monkeypatch.setattr(
            "tfrl.agents.brisk.agent.gaussian",
            lambda actor, seen, code: (actor(seen)[:, :2], tf.fill([2], -30.0)),
        )
        for agent in (plain, compiled):
            agent.log_temperature.assign(-30.0)
    plain.update(batch(plain, spec), SEED)
    tf.function(compiled.update, jit_compile=True)(batch(compiled, spec), SEED)
    assert int(plain.critic_optimizer.steps) == 4
    for path, value in values(plain).items():
        np.testing.assert_allclose(values(compiled)[path], value, atol=1e-4, err_msg=path)
    [kernel] = [weight for weight in plain.critics[0].weights if weight.constraint]
    np.testing.assert_allclose(np.linalg.norm(kernel, axis=0), 1, rtol=1e-5)


@pytest.mark.long
def test_training_does_not_depend_on_the_units(train):
    def in_units(seen, done, paid):
        env = gymnasium.wrappers.TimeLimit(Follow(), 17)
        env = gymnasium.wrappers.RescaleAction(env, np.float32(-done), np.float32(done))
        env = gymnasium.wrappers.TransformObservation(env, lambda o: o * seen, None)
        return gymnasium.wrappers.TransformReward(env, lambda reward: reward * paid)

    first, second = (
        loop_state(train(lambda u=units: in_units(*u), "brisk").directory)["variables"]
        for units in [(1, 1, 1), (2.0**-20, 2.0**12, 2.0**24)]
    )
    for name in filter(lambda name: "actor/" in name or "critics/" in name, first):
        np.testing.assert_allclose(first[name], second[name], atol=1e-5, err_msg=name)


def test_rewards_that_only_a_batch_shows_widen_the_range():
    """As those of a data set do, which never pass through `observe`."""
    agent, spec = make("brisk", {})
    rows = batch(agent, spec)
    agent.update(rows, SEED)
    agent.update(rows.replace(reward=rows.reward + 1_000), SEED)
    assert agent.values.largest_reward > 400


@pytest.mark.parametrize(("numbers", "predicted"), [(24, 24), (25, 0)])
def test_only_a_small_observation_is_predicted(numbers, predicted):
    agent = oracle.make("brisk", Spec(numbers, bounded(2)))
    assert agent.critics[0].output_shape == (None, ATOMS + predicted)


def test_the_hint_is_the_reward_just_before_each_observation_and_never_its_own():
    reward, ended = np.float32([[1, 2, 3], [4, 5, 6], [7, 8, 9]]), np.eye(3, k=-1, dtype=bool)
    window = Transition(reward, reward, reward, reward, ended, ended).map(tf.constant)
    folded = with_last_rewards(NStep(0.5), window)
    assert folded.reward.numpy().tolist() == [3.5, 8, 8]
    # The second row begins an episode, and the third ends one after a step.
    assert folded.extras["last_rewards"].numpy().tolist() == [[1, 3], [1, 6], [7, 8]]


@pytest.mark.parametrize(("numbers", "given", "gain"), [(24, None, 1), (96, None, 2), (96, 1.0, 1)])
def test_among_many_numbers_the_critics_get_a_larger_action(numbers, given, gain):
    config = Brisk.Config(hidden_sizes=(4,), action_gain=given)
    agent = build_agent(Brisk, Spec(numbers, bounded(1)), config, 0)
    seen, _ = agent._head.logits(
        lambda x: tf.tile(x[:, -1:], [1, ATOMS]), tf.zeros([1, 1]), tf.ones([1, 1])
    )
    assert seen[0, 0] == gain
