"""What holds for every agent."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.helpers import curves, weights
from tests.toys import follow_log
from tfrl.agents import Spec, Transition
from tfrl.agents.registry import AGENTS, build_agent, find_agent
from tfrl.runs.scoring import ScoringConfig, score_policy
from tfrl.runs.variables import named_variables

SEED = tf.constant([1, 2], tf.int64)
VARIANTS = [
    *((name, {}) for name in AGENTS),
    ("algae", {"discount": 1.0, "use_dqn": False}),
    ("algae", {"bc_weight": 1.0}),
    ("iql", {"deterministic_actor": True, "schedule_timesteps": 90}),
    ("ddpg", {"noise_type": "ou", "layer_norm": True}),
]
ONLINE = [name for name in AGENTS if "online" in find_agent(name).modes]
OFFLINE = [*(name for name in AGENTS if name not in ONLINE), "algae"]
every_variant = pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)


def make(name, settings, seed=0):
    agent_class = find_agent(name)
    return build_agent(
        agent_class, Spec(3, 2), agent_class.Config(hidden_sizes=(8,), **settings), seed
    )


def batch(size=16, scale=1.0):
    generator = np.random.default_rng(0)
    s, s2, s0 = np.float32(scale * generator.normal(size=(3, size, 3)))
    action = np.float32(generator.choice([-1, 1], (size, 2)))  # exactly on the bounds
    reward, over = np.float32(generator.normal(size=size)), generator.random(size) < 0.2
    extras = {"initial_observation": s0, "next_action": -action}
    rows = Transition(s, action, reward, s2, over, over, extras)
    return tf.nest.map_structure(tf.constant, rows)


def values(agent):
    return {name: variable.numpy() for name, variable in named_variables(agent).items()}


@every_variant
def test_compiled_equals_eager_and_every_trainable_variable_moves(name, settings):
    eager, compiled = make(name, settings), make(name, settings)
    before, update = values(eager), tf.function(compiled.update)
    for _ in range(4):
        expected, metrics = eager.update(batch(), SEED), update(batch(), SEED)
    np.testing.assert_allclose([metrics[k] for k in expected], list(expected.values()), atol=1e-4)
    for path, variable in named_variables(eager).items():
        np.testing.assert_allclose(values(compiled)[path], variable, atol=1e-4, err_msg=path)
        if variable.trainable:
            assert (before[path] != variable.numpy()).any(), path


@every_variant
def test_extreme_batches_leave_everything_finite(name, settings):
    agent = make(name, settings)
    for rows in [
        batch(scale=1e6),
        batch(scale=1e6),
        batch(1),
        batch()._replace(reward=tf.zeros(16)),
    ]:
        assert np.isfinite(list(agent.update(rows, SEED).values())).all()
    assert all(np.isfinite(value).all() for value in values(agent).values())


@every_variant
def test_only_exploration_depends_on_the_seed(name, settings):
    agent = make(name, settings)
    inputs = batch(scale=3.0).observation, tf.zeros([16, agent.state_size])
    for explore in (True, False):
        first, second = (agent.act(*inputs, SEED + i, explore).action.numpy() for i in range(2))
        assert (first != second).any() == (explore and name in ONLINE)
        assert abs(first).max() <= 1


@pytest.mark.parametrize("name", AGENTS)
def test_the_seed_decides_the_initial_weights(name):
    first, again, other = (values(make(name, {}, seed))["actor/0"] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


@every_variant
def test_resume_is_exact_and_the_saved_policy_scores_the_same(train, train_offline, name, settings):
    if name not in ONLINE or "bc_weight" in settings:
        train = functools.partial(train_offline, env_name="Follow-v0")
    if name == "iql":
        settings = settings | {"schedule_timesteps": 90}
    whole = train(agent=name, run_name="whole", **settings)
    train(agent=name, run_name="broken", max_timesteps=67, **settings)
    broken = train(agent=name, run_name="broken", **settings)
    assert weights(broken.directory) == weights(whole.directory)
    assert curves(broken.directory) == curves(whole.directory)
    scores = score_policy(ScoringConfig(run_dir=str(whole.directory)))
    assert scores["mean_return"] == pytest.approx(whole.summary["last_score"], rel=1e-6)


@pytest.mark.parametrize("name", ONLINE)
def test_finds_a_known_optimum(train, name):
    entropy = {"temperature": 0.01} if name in ("sac", "sac_v") else {}
    run = train(
        agent=name,
        hidden_sizes="32",
        sample_batch_size=64,
        replay_capacity=2_000,
        num_random_actions=500,
        max_timesteps=1_500,
        eval_interval=0,
        checkpoint_interval=0,
        discount=0.5,
        actor_lr=3e-3,
        critic_lr=1e-2,
        **(entropy | ({"temperature_lr": 0.05} if name == "algae" else {})),
    )
    policy = tfrl.load_policy(run.directory)
    observations = np.float32([[-0.8], [0.0], [0.8]])
    np.testing.assert_allclose([policy(o) for o in observations], observations / 2, atol=0.15)


@pytest.mark.parametrize("name", OFFLINE)
def test_offline_agents_improve_on_a_biased_log_and_cloning_copies_it(train_offline, name):
    rates = {"actor_lr": 3e-3} | ({} if name == "bc" else {"critic_lr": 1e-2})
    own = {
        "iql": {"advantage_scale": 30},
        "cql": {"conservative_weight": 0.01, "temperature_lr": 0.05, "num_action_samples": 2},
        "algae": {"temperature_lr": 0.05, "bc_weight": 0.4},
    }
    run = train_offline(
        follow_log(2_000, bias=0.3, noise=0.3),
        name,
        hidden_sizes="32",
        sample_batch_size=64,
        max_timesteps=1_000,
        eval_interval=0,
        checkpoint_interval=0,
        discount=0.5,
        **rates,
        **own.get(name, {}),
    )
    policy = tfrl.load_policy(run.directory)
    observations = np.float32([[-0.8], [0.0], [0.8]])
    expected = observations / 2 + (0.3 if name == "bc" else 0)
    np.testing.assert_allclose([policy(o) for o in observations], expected, atol=0.15)


@pytest.mark.parametrize("name", ONLINE)
def test_discrete_actions_are_refused_before_the_first_step(train, tmp_path, name):
    with pytest.raises(tfrl.UsageError, match=r"Discrete\(2\).*Agents that fit"):
        train("CartPole-v1", name)
    assert not (tmp_path / "runs").exists()
