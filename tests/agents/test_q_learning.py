"""The value-based agents' updates, written out in NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from tests.agents.oracle import (
    CHOSEN,
    DISCOUNTS,
    DISCRETE,
    DISCRETE_BATCH,
    LEGAL2,
    S2,
    SEED,
    Losses,
    M,
    R,
    S,
    make,
)
from tests.helpers import discrete
from tfrl import UsageError
from tfrl.agents import Spec, Transition

ROWS = np.arange(6)


def best_legal(q):
    assert (q.argmax(1) != np.where(LEGAL2, q, -np.inf).argmax(1)).any()  # the mask matters
    return np.where(LEGAL2, q, -np.inf).argmax(1)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


@pytest.mark.parametrize(("double", "dueling"), [(True, False), (False, True)])
def test_dqn(monkeypatch, double, dueling):
    agent = make("dqn", DISCRETE, double=double, dueling=dueling)
    run = Losses(agent, monkeypatch, DISCRETE_BATCH)

    def q(model, s):
        out = run.net(model, s)
        return out[:, :1] + out[:, 1:] - out[:, 1:].mean(1, keepdims=True) if dueling else out

    best = best_legal(q(agent.critic if double else agent.target_critic, S2))
    target = R + DISCOUNTS * M * q(agent.target_critic, S2)[ROWS, best]

    def loss():
        error = abs(q(agent.critic, S)[ROWS, CHOSEN] - target)
        return np.where(error < 1, error**2 / 2, error - 0.5).mean()

    run.check("critic_loss", loss, agent.critic, agent.optimizer)


def test_c51(monkeypatch):
    agent = make("c51", DISCRETE, num_atoms=5, min_return=-2.0, max_return=2.0)
    run, atoms = Losses(agent, monkeypatch, DISCRETE_BATCH), np.arange(-2.0, 3)
    following = softmax(run.net(agent.target_critic, S2).reshape(6, 4, 5))
    following = following[ROWS, best_legal(following @ atoms)]
    moved = (R[:, None] + (DISCOUNTS * M)[:, None] * atoms).clip(-2, 2)
    target = np.einsum("bij,bj->bi", (1 - abs(moved[:, None] - atoms[:, None])).clip(0), following)

    def loss():
        taken = softmax(run.net(agent.critic, S).reshape(6, 4, 5))[ROWS, CHOSEN]
        return -(target * np.log(taken)).sum(1).mean()

    run.check("critic_loss", loss, agent.critic, agent.optimizer)


def test_discrete_ddpg_bootstraps_from_the_target_actors_best_legal_action(monkeypatch):
    agent = make("ddpg", DISCRETE)
    run = Losses(agent, monkeypatch, DISCRETE_BATCH)
    best = np.eye(4)[best_legal(run.net(agent.target_actor, S2))]
    target = R + DISCOUNTS * M * run.net(agent.target_critics[0], S2, best)

    def loss():
        return np.mean((run.net(agent.critics[0], S, np.eye(4)[CHOSEN]) - target) ** 2)

    run.check("critic_loss", loss, agent.critics[0], agent.critic_optimizer)


@pytest.mark.parametrize("name", ["dqn", "c51"])
def test_the_target_is_an_exact_copy_at_first_and_at_each_period(name):
    agent, copied = make(name, DISCRETE, target_update_freq=2), []
    for _ in range(5):
        pairs = zip(agent.critic.get_weights(), agent.target_critic.get_weights(), strict=True)
        copied.append(all((ours == theirs).all() for ours, theirs in pairs))
        agent.update(DISCRETE_BATCH, SEED)
    assert copied == [True, False, True, False, True]


def test_dqn_can_take_the_papers_optimiser():
    agent = make("dqn", DISCRETE, optimizer="centered_rmsprop", learning_rate=0.1)
    before = agent.critic.get_weights()[0]
    agent.optimizer.descend([tf.ones(weight.shape) for weight in agent.critic.weights])
    step = 0.1 / (np.sqrt(0.05 - 0.05**2) + 0.01)
    np.testing.assert_allclose(before - agent.critic.get_weights()[0], step, rtol=1e-5)
    with pytest.raises(UsageError, match="adam_betas needs optimizer=adam"):
        make("c51", DISCRETE, optimizer="centered_rmsprop", adam_betas=(0.5, 0.9))


def test_epsilon_falls_with_the_steps_of_training_only():
    agent = make("dqn", DISCRETE, initial_epsilon=1.0, final_epsilon=0.2, epsilon_timesteps=12)
    epsilons = []
    for explore in (False, True, True, True):
        agent.act(DISCRETE_BATCH.observation, tf.zeros([6, 0]), SEED, explore)
        epsilons.append(float(agent.choose.epsilon()))
    assert epsilons == pytest.approx([1, 0.6, 0.2, 0.2])


def test_the_table_learns_from_each_environment_in_turn():
    agent = make("tabular_q", Spec(4, discrete(2), observation_choices=(2,)))
    agent.table.assign([[0, 0], [10, 100]])
    here, there = np.float32([[[1, 0, 1, 1]] * 2, [[0, 1, 1, 0]] * 2])  # 100 is illegal
    never = np.zeros(2, bool)
    rows = Transition(here, np.int32([1, 1]), np.float32([1, 1]), there, never, never)
    agent.update(rows.map(tf.constant)[None], SEED)
    np.testing.assert_allclose(agent.table, [[0, 7.5], [10, 100]])  # twice halfway to 10


@pytest.mark.long
def test_the_table_finds_the_path_along_the_cliff(train):
    settings = {"max_timesteps": 10_000, "rollout_length": 1, "log_interval": 0}
    run = train("CliffWalking-v1", "tabular_q", eval_interval=0, checkpoint_interval=0, **settings)
    assert run.summary["last_score"] == -13
