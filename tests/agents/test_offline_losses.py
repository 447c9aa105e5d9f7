"""Each offline agent's losses against its paper's formulas, written out in NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from tests.agents.oracle import (
    A2,
    BATCH,
    DISCRETE,
    DISCRETE_BATCH,
    ENDED,
    NOISE,
    S2,
    SEED,
    A,
    Losses,
    M,
    R,
    S,
    make,
)
from tfrl.agents import algae


def smallest(run, critics, *inputs):
    return np.min([run.net(critic, *inputs) for critic in critics], axis=0)


def squared_errors(run, critics, target):
    return sum(np.mean((run.net(critic, S, A) - target) ** 2) for critic in critics)


def test_bc(monkeypatch):
    agent = make("bc")
    run = Losses(agent, monkeypatch)

    def loss():
        return np.mean((np.tanh(run.net(agent.actor, S)) - A) ** 2)

    run.check("actor_loss", loss, agent.actor, agent.actor_optimizer)


def test_discrete_bc_is_cross_entropy():
    agent, choices = make("bc", DISCRETE), DISCRETE_BATCH.action
    logits = agent.actor(DISCRETE_BATCH.observation)
    expected = -np.mean(tf.nn.log_softmax(logits).numpy()[range(6), choices])
    metrics = agent.update(DISCRETE_BATCH, SEED)
    assert float(metrics["actor_loss"]) == pytest.approx(expected)


def test_td3_bc(monkeypatch):
    agent = make("td3_bc", actor_update_freq=1)
    run = Losses(agent, monkeypatch)
    a2 = (np.tanh(run.net(agent.target_actor, S2)) + 0.2 * NOISE).clip(-1, 1)
    target = R + 0.9 * M * smallest(run, agent.target_critics, S2, a2)
    scale = abs(run.net(agent.critics[0], S, np.tanh(run.net(agent.actor, S)))).mean()

    def critic_loss():
        return squared_errors(run, agent.critics, target)

    def actor_loss():
        a = np.tanh(run.net(agent.actor, S))
        return np.mean((a - A) ** 2) - 2.5 / scale * run.net(agent.critics[0], S, a).mean()

    run.check("critic_loss", critic_loss, agent.critics[0], agent.critic_optimizer)
    run.check("actor_loss", actor_loss, agent.actor, agent.actor_optimizer)


def test_rebrac(monkeypatch):
    agent = make("rebrac", actor_update_freq=1, bc_weight=0.3, critic_bc_weight=0.6)
    run = Losses(agent, monkeypatch)
    a2 = (np.tanh(run.net(agent.target_actor, S2)) + 0.2 * NOISE).clip(-1, 1)
    penalty = 0.6 * ~ENDED * ((a2 - A2) ** 2).sum(axis=1)
    target = R + 0.9 * M * (smallest(run, agent.target_critics, S2, a2) - penalty)
    scale = abs(smallest(run, agent.critics, S, np.tanh(run.net(agent.actor, S)))).mean()

    def critic_loss():
        return squared_errors(run, agent.critics, target)

    def actor_loss():
        a = np.tanh(run.net(agent.actor, S))
        return np.mean(
            0.3 * ((a - A) ** 2).sum(axis=1) - smallest(run, agent.critics, S, a) / scale
        )

    run.check("critic_loss", critic_loss, agent.critics[0], agent.critic_optimizer)
    run.check("actor_loss", actor_loss, agent.actor, agent.actor_optimizer)


def test_rebracs_initial_weights():
    agent = make("rebrac", hidden_sizes=(64,))
    for model, limit in [(agent.actor, 1e-3), (agent.critics[0], 3e-3)]:
        _, bias, *_, kernel, _ = model.get_weights()
        assert bias == pytest.approx(0.1)
        assert 0.8 * limit < abs(kernel).max() <= limit


@pytest.mark.parametrize("deterministic", [False, True])
def test_iql(monkeypatch, deterministic):
    agent = make("iql", deterministic_actor=deterministic)
    agent.log_std.assign([-0.5, 0.5])
    run = Losses(agent, monkeypatch)
    q = smallest(run, agent.target_critics, S, A)
    target = R + 0.9 * M * run.net(agent.value, S2)
    weight = np.minimum(np.exp(3 * (q - run.net(agent.value, S))), 100)

    def value_loss():
        error = q - run.net(agent.value, S)
        return np.mean(np.where(error > 0, 0.7, 0.3) * error**2)

    def critic_loss():
        return squared_errors(run, agent.critics, target) / 2

    def actor_loss():
        squares = (np.tanh(run.net(agent.actor, S)) - A) ** 2
        variance = np.exp([-1.0, 1.0])
        surprise = (squares / variance + np.log(2 * np.pi * variance)) / 2
        return np.mean(weight * (squares if deterministic else surprise).sum(axis=1))

    run.check("value_loss", value_loss, agent.value, agent.value_optimizer)
    run.check("critic_loss", critic_loss, agent.critics[0], agent.critic_optimizer)
    run.check("actor_loss", actor_loss, agent.actor, agent.actor_optimizer)


def test_iqls_actor_stops_at_the_end_of_its_schedule():
    agent, moves = make("iql", schedule_timesteps=2), []
    for _ in range(3):
        before = agent.actor.get_weights()[0]
        agent.update(BATCH, SEED)
        moves.append(abs(agent.actor.get_weights()[0] - before).max())
    assert moves == pytest.approx([3e-4, 1.5e-4, 0], rel=0.02, abs=1e-9)


def test_cql(monkeypatch):
    agent = make("cql", num_action_samples=4)
    monkeypatch.setattr(tf.random, "stateless_uniform", lambda shape, *_: tf.fill(shape, 0.25))
    run = Losses(agent, monkeypatch)
    (a, log_prob), (a2, log_prob2) = run.sample(agent.actor, S), run.sample(agent.actor, S2)
    target = R + 0.9 * M * smallest(run, agent.target_critics, S2, a2)
    proposals = [(np.full_like(a, 0.25), 2 * np.log(0.5)), (a, log_prob), (a2, log_prob2)]

    def gap(critic):
        total = 4 * sum(np.exp(run.net(critic, S, x) - density) for x, density in proposals)
        return np.mean(np.log(total) - run.net(critic, S, A))

    def critic_loss():
        return squared_errors(run, agent.critics, target) + 10 * sum(map(gap, agent.critics))

    def actor_loss():
        a, log_prob = run.sample(agent.actor, S)
        return np.mean(log_prob - smallest(run, agent.critics, S, a))

    run.check("critic_loss", critic_loss, agent.critics[0], agent.critic_optimizer)
    run.check("actor_loss", actor_loss, agent.actor, agent.actor_optimizer)


@pytest.mark.parametrize(("target_gap", "rises"), [(-50.0, True), (50.0, False)])
def test_cqls_multiplier_rises_while_the_gap_is_above_its_target(target_gap, rises):
    plain = make("cql").update(BATCH, SEED)
    agent = make("cql", target_gap=target_gap)
    metrics = agent.update(BATCH, SEED)
    more = 10 * (np.e - 1) * 2 * plain["conservative gap"]
    np.testing.assert_allclose(metrics["critic_loss"], plain["critic_loss"] + more, rtol=1e-4)
    assert (agent.multiplier() > np.e) == rises


def test_cqls_gap_has_a_floor():
    assert make("cql", lowest_gap=99.0).update(BATCH, SEED)["conservative gap"] == 99


def test_cql_can_back_up_the_best_of_its_next_actions():
    policy = tf.zeros([6, 2]), tf.zeros([6, 2])
    values = []
    for best in (False, True):
        agent = make("cql", max_backup=best, num_action_samples=1000)
        agent.target_critics = [lambda inputs: inputs[:, -1:]] * 2
        values.append(agent._next_value(BATCH.next_observation, policy, SEED).numpy())
    assert values[0].min() < 0.5 < 0.98 < values[1].min()


def test_algaes_cloning_term_is_added_to_the_papers_loss(monkeypatch):
    paper, agent = (make("algae", actor_update_freq=1, bc_weight=weight) for weight in (0, 0.4))
    monkeypatch.setattr(algae, "occupancy_weight", lambda residual, _: 0 * residual + 3)
    plain, run = Losses(paper, monkeypatch), Losses(agent, monkeypatch)
    a, _ = run.sample(agent.actor, S, lambda h: -5 + 3.5 * (np.tanh(h) + 1))
    term = 0.4 * 3 * abs(run.net(agent.critics[0], S, A)).mean() * np.mean((a - A) ** 2)
    assert run.metrics["actor_loss"] - plain.metrics["actor_loss"] == pytest.approx(term, rel=1e-3)
    assert run.metrics["critic_loss"] == plain.metrics["critic_loss"]


def test_cql_starts_from_orthogonal_kernels():
    agent = make("cql", hidden_sizes=(8, 8))
    for network in (agent.actor, *agent.critics):
        for kernel, gain in zip(network.get_weights()[::2], [2**0.5, 2**0.5, 0.01], strict=True):
            np.testing.assert_allclose(np.linalg.svd(kernel, compute_uv=False), gain, rtol=1e-4)
