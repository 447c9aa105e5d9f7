"""What a policy answers beside its action."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.helpers import ROOT
from tests.toys import Match, Probe, Recall

MASKED = {"env_kwargs": {"mask": "info", "start": -1}}


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("dqn", {"epsilon_timesteps": 60}),
        ("ppo", {"learning_rate": 0.03}),
        pytest.param("ddpg", {}, marks=pytest.mark.long),
        pytest.param("brisk", {"burst_timesteps": 30}, marks=pytest.mark.long),
    ],
)
def test_samples_come_with_the_stated_probabilities(trainer, agent, settings):
    run = trainer("Match-v0", agent, save_dir=None, **MASKED, **settings)
    run.learn(40)
    chances = run.policy.probabilities(0, [1, 0, 1])
    drawn = [run.policy.sample(0, seed=seed, action_mask=[1, 0, 1]) for seed in range(300)]
    assert chances[1] == 0 < min(chances[[0, 2]])
    np.testing.assert_allclose(np.bincount(np.add(drawn, 1)) / 300, chances, atol=0.08)
    assert run.policy.sample(0, seed=7, action_mask=[1, 0, 1]) == drawn[7]


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("td3", {"reward_scale": 0.002, "critic_lr": 0.01, "tau": 0.2, "sample_batch_size": 32}),
        ("a2c", {"normalize_rewards": True, "learning_rate": 0.01, "lr_schedule": "linear"}),
        pytest.param("brisk", {"sample_batch_size": 64}, marks=pytest.mark.long),
    ],
)
def test_values_are_in_the_rewards_own_units(trainer, agent, settings):
    task = {"env_kwargs": {"length": 2, "reward": 500.0}, "discount": 0.5, "hidden_sizes": "32"}
    quiet = {"eval_interval": 0, "log_interval": 0, "normalize_observations": True}
    steps = 4_000 if agent == "a2c" else 600
    run = trainer(
        "Counter-v0", agent, save_dir=None, max_timesteps=steps, **task | quiet | settings
    )
    run.learn(steps)
    values = [run.policy.values([count, 7]) for count in (0, 1)]
    assert values == pytest.approx([750, 500], rel=0.08)


def test_each_options_value_and_an_actions(trainer):
    run = trainer("Match-v0", "tabular_q", save_dir=None, **MASKED)
    run.agent.table.assign(np.arange(9.0).reshape(3, 3))
    assert run.policy.values(1, action_mask=[1, 0, 1]).tolist() == [3, -np.inf, 5]
    assert run.policy.values(2, -1) == 6
    for action in (2, -2, 0.5, "a", [0, 1]):
        with pytest.raises(tfrl.UsageError, match="is not an action of Discrete"):
            run.policy.values(2, action)
    masks = [[1, 1, 0], [1, 0, 0], [1, 1, 1]]
    assert run.policy.batch([0, 1, 2], masks).tolist() == [0, -1, 1]


def test_a_batch_gives_what_single_calls_do(trainer):
    policy = trainer("Pendulum-v1", save_dir=None).policy
    rows = np.random.default_rng(0).normal(size=(5, 3))
    np.testing.assert_allclose(policy.batch(rows), [*map(policy, rows)], atol=1e-6)
    assert policy.batch([]).shape == (0, 1)
    for bad, message in [
        (rows[0], "batch of observations"),
        (rows * np.inf, "0 holds a NaN"),
        (3, "batch"),
    ]:
        with pytest.raises(tfrl.UsageError, match=message):
            policy.batch(bad)
    with pytest.raises(tfrl.UsageError, match="not discrete"):
        policy.probabilities(rows[0])

    env = Match(choices=2, mask="dict")
    policy, seen = (
        trainer(env, "a2c", save_dir=None).policy,
        [env.reset(seed=s)[0] for s in range(4)],
    )
    columns = {key: np.array([each[key] for each in seen]) for key in seen[0]}
    for given in (seen, columns):
        np.testing.assert_array_equal(policy.batch(given), [*map(policy, seen)])
    assert [each.sum() for each in policy.probabilities(seen[0])] == pytest.approx([1, 1])
    with pytest.raises(tfrl.UsageError, match="values only states"):
        policy.values(seen[0], [0, 0])


def test_a_question_takes_no_step_of_an_episode(trainer):
    memory = {"recurrent": True, "sequence_length": 4, "num_stack_frames": 2}
    policy = trainer(Recall, "ppo", save_dir=None, **memory).policy
    story = [[1.0], [0.5], [-1.0]]
    before_acting, after_acting = [], []
    for seen in story:
        before_acting.append(policy.values(seen))
        policy(seen)
        after_acting.append(policy.values(seen))
    policy.reset()
    for seen in story[:2]:
        policy(seen)
    assert before_acting == after_acting
    assert policy.values(story[2]) == after_acting[2]
    policy.reset()
    assert policy.values(story[2]) != after_acting[2]
    with pytest.raises(tfrl.UsageError, match="takes no batch"):
        policy.batch(story)


def test_an_earlier_releases_policy_says_how_to_ask_it_and_that_works(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/v1", tmp_path / "copy"))
    old, seen = tfrl.load_policy("off_policy"), [0.6, 0.8, -1.0]
    assert old.batch([seen])[0] == pytest.approx(old(seen))
    with pytest.raises(tfrl.UsageError, match=r"earlier release.*config="):
        old.values(seen)
    with tfrl.Trainer.online(config="off_policy/config.toml") as run:
        value = run.policy.values(seen)
        run.save()
    assert tfrl.load_policy("off_policy").values(seen) == pytest.approx(value)
    assert tfrl.load_policy("off_policy", best=True)(seen).shape == (1,)


def test_an_agent_whose_answers_fail_still_trains_and_acts(train, caplog):
    class Failing(Probe):
        def answer_queries(self, observation, state, action):
            return {"state_value": tf.reshape(observation, [5])}

    policy = tfrl.load_policy(train(agent=Failing, max_timesteps=12).directory)
    assert "The saved policy will only act" in caplog.text
    assert policy([0.0]) == 0
    with pytest.raises(tfrl.UsageError, match="can only act"):
        policy.sample([0.0])
