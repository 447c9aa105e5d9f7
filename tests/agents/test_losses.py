"""Each agent's losses against its paper's formulas, written out in NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.agents.oracle import (
    BATCH,
    S0,
    S2,
    SEED,
    A,
    Losses,
    M,
    R,
    S,
    make,
)
from tests.helpers import bounded
from tfrl import networks
from tfrl.agents import Spec, Transition, algae


def test_sac(monkeypatch):
    agent = make("sac", temperature=0.3)
    run = Losses(agent, monkeypatch)
    a2, log_prob2 = run.sample(agent.actor, S2)
    next_q = np.min([run.net(q, S2, a2) for q in agent.target_critics], axis=0)
    target = R + 0.9 * M * (next_q - 0.3 * log_prob2)

    def critic_loss():
        return sum(np.mean((run.net(q, S, A) - target) ** 2) / 2 for q in agent.critics)

    def actor_loss():
        a, log_prob = run.sample(agent.actor, S)
        return np.mean(0.3 * log_prob - np.min([run.net(q, S, a) for q in agent.critics], axis=0))

    run.check("critic_loss", critic_loss, agent.critics[0], agent.critic_optimizer)
    run.check("actor_loss", actor_loss, agent.actor, agent.actor_optimizer)
    entropy = -run.sample(agent.actor, S)[1].mean()
    assert run.metrics["alpha_loss"] == pytest.approx(0.3 * (entropy + 2), rel=1e-4)


def test_sac_with_a_fixed_temperature_keeps_it():
    agent = make("sac", temperature=0.3, learn_temperature=False)
    assert [float(agent.update(BATCH, SEED)["alpha"]) for _ in range(2)] == pytest.approx([0.3] * 2)


def test_sac_v(monkeypatch):
    agent = make("sac_v")
    run = Losses(agent, monkeypatch)
    target = R + 0.9 * M * run.net(agent.target_value, S2)

    def critic_loss():
        return sum(np.mean((run.net(q, S, A) - target) ** 2) / 2 for q in agent.critics)

    def value_loss():
        a, log_prob = run.sample(agent.actor, S)
        soft_q = np.min([run.net(q, S, a) for q in agent.critics], axis=0) - 0.2 * log_prob
        return np.mean((run.net(agent.value, S) - soft_q) ** 2) / 2

    def actor_loss():
        a, log_prob = run.sample(agent.actor, S)
        qs = np.array([run.net(q, S, a) for q in agent.critics])
        assert qs.argmin(axis=0).any()  # the second critic matters
        return np.mean(0.2 * log_prob - qs.min(axis=0))

    run.check("critic_loss", critic_loss, agent.critics[0], agent.critic_optimizer)
    run.check("value_loss", value_loss, agent.value, agent.value_optimizer)
    run.check("actor_loss", actor_loss, agent.actor, agent.actor_optimizer)


@pytest.mark.parametrize(
    ("name", "settings", "noise"),
    [("td3", {"target_noise": 1.0, "actor_update_freq": 1}, 0.5), ("ddpg", {}, 0.0)],
)
def test_td3_and_ddpg(monkeypatch, name, settings, noise):
    agent = make(name, **settings)
    run = Losses(agent, monkeypatch)
    a2 = (np.tanh(run.net(agent.target_actor, S2)) + noise).clip(-1, 1)
    target = R + 0.9 * M * np.min([run.net(q, S2, a2) for q in agent.target_critics], axis=0)

    def critic_loss():
        return sum(np.mean((run.net(q, S, A) - target) ** 2) for q in agent.critics)

    def actor_loss():
        return -run.net(agent.critics[0], S, np.tanh(run.net(agent.actor, S))).mean()

    run.check("critic_loss", critic_loss, agent.critics[0], agent.critic_optimizer)
    run.check("actor_loss", actor_loss, agent.actor, agent.actor_optimizer)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_dqn": False, "f_exponent": 2.5},
        {"use_init_states": False},
        {"discount": 1.0},
    ],
)
def test_algae(monkeypatch, settings):
    agent = make("algae", algae_alpha=0.5, actor_update_freq=1, **settings)
    agent.lagrange.assign(0.4)
    run = Losses(agent, monkeypatch)
    gamma, p = agent.config.discount, agent.config.f_exponent
    s0 = S0 if agent.config.use_init_states else S
    shift = 0.4 + 0.5 if gamma == 1 else 0

    def sample(s):
        return run.sample(agent.actor, s, squash=lambda h: -5 + 3.5 * (np.tanh(h) + 1))

    def residuals():
        a2, log_prob = sample(S2)
        smallest = np.min([run.net(q, S2, a2) for q in agent.target_critics], axis=0)
        mixed = np.array([0.05 * run.net(q, S2, a2) + 0.95 * smallest for q in agent.critics])
        return R + gamma * M * (mixed - log_prob) - [run.net(q, S, A) for q in agent.critics]

    def initial_terms():
        return 0.5 * (1 - gamma) * np.array([run.net(q, s0, sample(s0)[0]) for q in agent.critics])

    def critic_loss():
        linear = -0.5 * 0.4 if gamma == 1 else initial_terms()
        return (abs(shift + residuals()) ** p / p + linear).mean(axis=1).sum()

    weights = (shift + residuals()).clip(0) ** (p - 1)
    assert 0 < np.count_nonzero(weights) < weights.size

    def actor_loss():
        grams = [w.T @ w for w in run.weights[agent.actor][::2]]
        penalty = 1e-4 * sum((g**2).sum() - (g.diagonal() ** 2).sum() for g in grams)
        return penalty - (weights * residuals() + initial_terms()).mean()

    run.check("critic_loss", critic_loss, agent.critics[0], agent.critic_optimizer)
    run.check("actor_loss", actor_loss, agent.actor, agent.actor_optimizer)
    assert run.metrics["alpha_loss"] == pytest.approx(2 - sample(S2)[1].mean(), rel=1e-4)


@pytest.mark.parametrize(("discount", "after_state_1"), [(0.5, 1), (1.0, 0)])
def test_algaes_best_critic_reveals_the_occupancy_ratio(monkeypatch, discount, after_state_1):
    """Both chains spend half their time in each of two states; the data are a quarter state 0."""
    monkeypatch.setattr(algae, "ONLINE_SHARE", 1.0)

    def table(inputs, outputs):
        return keras.Sequential([keras.layers.Lambda(lambda x: x[:, :2]), keras.layers.Dense(1)])

    settings = {"discount": discount, "algae_alpha": 0.5, "critic_lr": 0.02, "use_dqn": False}
    agent = make("algae", Spec(2, bounded(1)), {"critic": table}, **settings)
    agent.temperature.log_value.assign(-50)
    state, following = tf.one_hot([0, 1, 1, 1], 2), tf.one_hot([1] + 3 * [after_state_1], 2)
    never, initial = tf.zeros(4, tf.bool), {"initial_observation": tf.one_hot([0] * 4, 2)}
    batch = Transition(state, tf.zeros([4, 1]), state[:, 0], following, never, never, initial)

    @tf.function
    def fit():
        for _ in tf.range(800):
            agent._update_critics(batch, SEED)

    fit()
    residuals = agent._shifted(agent._objective_terms(batch, SEED, networks.q_values)[0])[0, :2]
    np.testing.assert_allclose(np.sqrt(residuals), [0.5 * 2, 0.5 * 2 / 3], atol=0.02)


@pytest.mark.parametrize("name", ["algae", "td3"])
def test_actor_and_targets_move_only_on_every_second_update(name):
    agent = make(name)
    models = [agent.critics[0], agent.actor, agent.target_critics[1]]
    for expected in [[True, False, False], [True, True, True]]:
        before = [model.get_weights()[0] for model in models]
        agent.update(BATCH, SEED)
        moved = [(m.get_weights()[0] != old).any() for m, old in zip(models, before, strict=True)]
        assert moved == expected


def test_td3_draws_a_target_noise_for_each_row(monkeypatch):
    actions, lowest_q = [], networks.lowest_q
    monkeypatch.setattr(
        networks, "lowest_q", lambda *args: actions.append(args[2]) or lowest_q(*args)
    )
    batch = tf.nest.map_structure(lambda field: tf.repeat(field[:1], 256, axis=0), BATCH)
    make("td3").update(batch, SEED)
    assert len(np.unique(actions[0], axis=0)) == 256


def test_ornstein_uhlenbeck_noise_keeps_most_of_its_past():
    agent = make("ddpg", noise_type="ou")
    observation, past = tf.zeros([5_000, 3]), tf.fill([5_000, 2], 0.4)
    action, state, _ = agent.act(observation, past, SEED, explore=True)
    np.testing.assert_allclose([np.mean(state), np.std(state)], [0.85 * 0.4, 0.1], atol=0.005)
    np.testing.assert_allclose(action, state)  # the actor gives 0 for 0


def test_algae_starts_with_orthogonal_kernels():
    kernel = make("algae").actor.get_weights()[0]
    np.testing.assert_allclose(kernel @ kernel.T, np.eye(3), atol=1e-5)
