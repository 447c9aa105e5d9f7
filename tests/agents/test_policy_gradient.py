"""The on-policy agents' losses, written out in NumPy, and their memory."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.agents.oracle import BATCH, ENDED, SEED, A, M, R, S, make
from tests.toys import Recall
from tfrl.agents.policy_gradient import run_epochs
from tfrl.agents.ppo import PPO
from tfrl.types import Transition

OLD_LOG_PROB, VALUE, NEXT_VALUE = np.float32(np.random.default_rng(2).normal(size=(3, 6)))
OLD_LOG_PROB = OLD_LOG_PROB / 3 - 2.2
EXTRAS = {"log_prob": OLD_LOG_PROB, "value": VALUE, "next_value": NEXT_VALUE}
ROLLOUT = BATCH.replace(extras=EXTRAS | {"state": tf.zeros([6, 0])}).map(tf.constant)[:, None]


def backward_sums(terms, factor):
    sums = np.array(terms)
    for t in reversed(range(5)):
        sums[t] += factor * (not ENDED[t]) * sums[t + 1]
    return sums


def standardized(x):
    return (x - x.mean()) / x.std(ddof=1)


@pytest.mark.parametrize("name", ["ppo", "a2c", "reinforce"])
def test_losses(name):
    own = {"ppo": {"num_epochs": 1, "gae_lambda": 0.5}, "a2c": {"gae_lambda": 0.5}}
    agent = make(name, **own.get(name, {}))
    mean, value = (tower.layers[0](S).numpy() for tower in agent.model.towers)
    log_prob = (-((A - mean) ** 2) / 2 - np.log(2 * np.pi) / 2).sum(1)
    if name == "reinforce":
        cut = ENDED | (np.arange(6) == 5)
        advantage = backward_sums(R + 0.9 * M * cut * NEXT_VALUE, 0.9) - VALUE
    else:
        advantage = backward_sums(R + 0.9 * M * NEXT_VALUE - VALUE, 0.45)
    ratio, scaled = np.exp(log_prob - OLD_LOG_PROB), standardized(advantage)
    gains = {
        "ppo": np.minimum(ratio * scaled, ratio.clip(0.8, 1.2) * scaled),
        "a2c": log_prob * advantage,
        "reinforce": log_prob * scaled,
    }
    metrics = agent.update(ROLLOUT, SEED)
    assert float(metrics["actor_loss"]) == pytest.approx(-gains[name].mean(), abs=1e-5)
    # The value's target comes from the advantages before they are standardised.
    expected = np.mean((value[:, 0] - VALUE - advantage) ** 2)
    assert float(metrics["critic_loss"]) == pytest.approx(expected, rel=1e-5)
    assert float(metrics["actor entropy"]) == pytest.approx(np.log(2 * np.pi * np.e))


@pytest.mark.parametrize("name", ["ppo", "a2c", "reinforce"])
def test_only_while_imitating_is_the_actors_loss_the_distance_from_the_teacher(name):
    for imitating in (True, False):
        agent = make(name, **{"num_epochs": 1} if name == "ppo" else {})
        distance = np.mean((agent.model.towers[0].layers[0](S).numpy() + A) ** 2)
        taught = {"teacher_action": -ROLLOUT.action, "imitating": tf.fill([6, 1], imitating)}
        loss = agent.update(ROLLOUT.replace(extras=ROLLOUT.extras | taught), SEED)["actor_loss"]
        assert (float(loss) == pytest.approx(distance, rel=1e-5)) == imitating


def test_the_entropy_bonus_widens_the_policy():
    agent = make("a2c", entropy_weight=100.0)
    agent.update(ROLLOUT, SEED)
    assert (agent.model.log_std.numpy() > 0).all()


def test_each_epoch_deals_every_row_once_and_in_other_company():
    seen, numbers = [], tf.range(64.0)
    rows = Transition(*[numbers] * 6, {"advantage": numbers})

    def learn(batch):
        seen.append(frozenset(batch.reward.numpy()))
        return {"loss": tf.zeros([])}

    run_epochs(learn, ["loss"], rows, 16, 5, SEED)
    assert len(set(seen)) == 20
    assert all(len(frozenset().union(*seen[at : at + 4])) == 64 for at in range(0, 20, 4))


def test_ppo_steps_once_for_each_minibatch_the_last_one_included():
    agent = make("ppo", num_epochs=3, minibatch_size=4)
    agent.update(ROLLOUT, SEED)
    assert int(agent.optimizer.steps) == 6


@pytest.mark.parametrize(
    "memory", [{}, {"recurrent": True}, {"recurrent": True, "recurrent_cell": "gru"}], ids=str
)
def test_ppos_first_ratio_is_one(trainer, memory):
    """With clipped actions, moving statistics, and episodes that end inside sequences."""
    settings = {"num_envs": 3, "num_epochs": 1, "sequence_length": 4, "learning_rate": 0.01}
    lines = []
    run = trainer(
        agent="ppo",
        save_dir=None,
        callbacks=[lines.append],
        eval_interval=0,
        normalize_observations=True,
        initial_log_std=1,
        max_episode_steps=5,
        clip_range=1e-5,
        **settings,
        **memory,
    )
    run.learn(90)
    logged = [r["train/clipped share"] for r in lines if "train/actor_loss" in r]
    assert logged == [0, 0, 0]


@pytest.mark.long
def test_a_recurrent_policy_remembers_within_an_episode_only(train):
    run = train(
        Recall,
        "ppo",
        recurrent=True,
        recurrent_size=8,
        sequence_length=6,
        rollout_length=12,
        minibatch_size=96,
        num_envs=8,
        num_epochs=4,
        learning_rate=0.01,
        max_timesteps=4_000,
        eval_interval=0,
        eval_episodes=20,
        checkpoint_interval=0,
        xla=True,
    )
    assert run.summary["last_score"] == 1
    policy = tfrl.load_policy(run.directory)
    for cue in (1, 0, 0, 1):
        policy.reset()
        assert [policy([shown]) for shown in (2 * cue - 1, 0, 0)][-1] == cue


def test_sequences_that_do_not_divide_the_rollout_are_refused(train, tmp_path):
    with pytest.raises(tfrl.UsageError, match=r"^rollout_length and minibatch_size must be"):
        train(agent="ppo", recurrent=True, sequence_length=3)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("settings", [{}, {"recurrent": True, "sequence_length": 4}], ids=str)
def test_values_found_for_a_whole_rollout_train_as_those_stored_in_each_step(trainer, settings):
    class Storing(PPO):
        needs = (*PPO.needs, "next_value")

    found = []
    for agent in PPO, Storing:
        run = trainer(agent=agent, num_envs=2, num_epochs=1, eager=True, **settings)
        run.learn(32)
        found.append(np.concatenate([w.numpy().ravel() for w in run.agent.optimizer.means]))
    np.testing.assert_allclose(*found, atol=1e-6)
