import numpy as np
import pytest
import tensorflow as tf

from tests.agents.oracle import BATCH, NOISE, S2, SEED, A, M, R, S, make
from tfrl.agents import Transition
from tfrl.training.resolution import ONLINE, resolve


def perceptron(model, inputs, activation):
    kernel, bias, last_kernel, last_bias = model.get_weights()
    return activation(inputs @ kernel + bias) @ last_kernel + last_bias


def elu(x):
    return np.where(x > 0, x, np.expm1(x))


def norm(x):
    return x / abs(x).mean(axis=1, keepdims=True)


def head(model, inputs, embeddings, activation):
    kernel, bias = model.linear.get_weights()
    return perceptron(model.network, np.c_[norm(inputs @ kernel + bias), *embeddings], activation)


def policy(generation, s):
    zs = norm(perceptron(generation.policy.encoder, s, elu))
    return np.tanh(head(generation.policy.actor, s, [zs], lambda x: x.clip(0)))


def values(generation, s, a):
    zs = norm(perceptron(generation.policy.encoder, s, elu))
    zsa = perceptron(generation.pair_encoder, np.c_[zs, a], elu)
    return np.hstack([head(critic, np.c_[s, a], [zsa, zs], elu) for critic in generation.critics])


def scrambled(**settings):
    agent, generator = make("td7", embedding_size=4, **settings), np.random.default_rng(1)
    generations = [g.encoders + g.learners for g in (agent.current, agent.target)]
    for model in [*agent.encoders, *generations[0], *generations[1]]:
        model.set_weights([generator.normal(0, 0.5, w.shape) for w in model.get_weights()])
    return agent


def test_the_three_losses_and_the_priorities(monkeypatch):
    monkeypatch.setattr(tf.random, "stateless_normal", lambda shape, _: tf.fill(shape, NOISE))
    monkeypatch.setattr("tfrl.networks.Adam.minimize", lambda *_: None)
    agent = scrambled(actor_update_freq=1, bc_weight=0.1)
    next_q = values(agent.target, S2, (policy(agent.target, S2) + 0.2 * NOISE).clip(-1, 1)).min(1)
    allowed = np.float32(np.quantile(next_q, [0.3, 0.7]))
    agent.allowed_range.assign(allowed)
    metrics = {name: value.numpy() for name, value in agent.update(BATCH, SEED).items()}

    zs, next_zs = (norm(perceptron(agent.encoders[0], s, elu)) for s in (S, S2))
    prediction = perceptron(agent.encoders[1], np.c_[zs, A], elu)
    assert metrics["encoder_loss"] == pytest.approx(((prediction - next_zs) ** 2).mean(), rel=1e-4)
    target = R + 0.9 * M * next_q.clip(*allowed)
    np.testing.assert_allclose(agent.seen_range, [target.min(), target.max()], rtol=1e-4)
    error = abs(values(agent.current, S, A) - target[:, None])
    huber = np.where(error < 1, error**2 / 2, error - 0.5).sum(axis=1).mean()
    assert metrics["critic_loss"] == pytest.approx(huber, rel=1e-4)
    np.testing.assert_allclose(metrics["priority"], error.max(axis=1).clip(1) ** 0.4, rtol=1e-4)
    action = policy(agent.current, S)
    q = values(agent.current, S, action)
    loss = 0.1 * abs(q).mean() * ((action - A) ** 2).mean() - q.mean()
    assert metrics["actor_loss"] == pytest.approx(loss, rel=1e-4)


def test_encoders_move_along_one_generation_at_each_renewal():
    agent = scrambled(target_update_freq=2)
    fixed = agent.current.pair_encoder.get_weights()[0]
    agent.update(BATCH, SEED)
    assert (agent.current.pair_encoder.get_weights()[0] == fixed).all()
    assert agent.allowed_range.numpy().tolist() == [0, 0]
    agent.update(BATCH, SEED)
    assert (agent.target.pair_encoder.get_weights()[0] == fixed).all()
    assert (agent.current.pair_encoder.get_weights()[0] == agent.encoders[1].get_weights()[0]).all()
    assert (agent.allowed_range.numpy() == agent.seen_range.numpy()).all()


def test_the_policy_whose_worst_trial_was_best_is_kept():
    agent = make("td7", embedding_size=4, single_trial_updates=4, trial_episodes=2)
    kept = []
    # Each episode is one step, and policy i is the current one during episode i.
    for index, paid in enumerate([5.0, 10.0, 99.0, 7.0, 9.5, 8.0, 9.2, 9.1], start=1):
        agent.critic_optimizer.steps.assign(index)
        agent.current.policy.actor.linear.bias.assign(tf.fill([4], float(index)))
        over, extras = tf.constant([True]), {"disturbed": tf.constant([paid == 99])}
        agent.observe(Transition(None, None, tf.constant([paid]), None, over, over, extras))
        kept.append(int(agent.trials.kept.actor.linear.bias[0]))
    # From the fifth the record is 9, and two trials must reach it.
    assert kept == [0, 1, 1, 1, 1, 1, 1, 6]


def test_the_default_run_reaches_the_phase_of_long_trials():
    values = resolve(ONLINE, {"agent": "td7", "env_name": "HalfCheetah-v4"}, None).values
    learning = values["max_timesteps"] - values["start_training_timesteps"]
    assert learning * values["num_updates_per_env_step"] > 1.2 * values["single_trial_updates"]
