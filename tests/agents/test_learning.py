"""Every agent solves small problems whose optimum is known."""

import numpy as np
import pytest

from tests.agents.cases import OFFLINE, ONLINE, TASKS, quick_settings, taking
from tests.toys import Corridor, corridor_log, follow_log
from tfrl.agents.catalogue import find_agent


def learned(train, *arguments, **settings):
    """The policy of a run without a folder. The contract tests that a saved one acts the same."""
    with train(*arguments, live=True, save_dir=None, **settings) as trainer:
        trainer.learn()
    return trainer.policy


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "discrete") for name in taking("discrete")),
        ("a2c", "multi_discrete"),
        ("lenient_dqn", "multi_discrete"),
    ],
)
def test_finds_the_best_choice_and_takes_no_illegal_one(train, name, kind):
    with train(agent=name, live=True, save_dir=None, **TASKS[kind], **quick_settings(name)) as run:
        run.learn()
        assert run.evaluate()["mean_return"] == 10
    if kind == "discrete":
        policy = run.policy
        assert [policy(shown, action_mask=np.ones(3)) for shown in range(3)] == [-1, 0, 1]
        assert policy(0, action_mask=[False, False, True]) == 1


@pytest.mark.long
@pytest.mark.parametrize("name", taking("bounded"))
def test_finds_a_known_optimum(train, name):
    entropy = {"temperature": 0.01} if name in ("sac", "sac_v") else {}
    policy = learned(
        train,
        agent=name,
        **quick_settings(name),
        **(entropy | ({"temperature_lr": 0.05} if name == "algae" else {})),
    )
    observations = np.float32([[-0.8], [0.0], [0.8]])
    np.testing.assert_allclose([policy(o) for o in observations], observations / 2, atol=0.15)


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in OFFLINE if "discrete" not in name])
def test_offline_agents_improve_on_a_biased_log_and_cloning_copies_it(train_offline, name):
    rates = {"actor_lr": 3e-3} | ({} if name == "bc" else {"critic_lr": 1e-2})
    own = {
        "iql": {"advantage_scale": 30},
        "cql": {"conservative_weight": 0.01, "temperature_lr": 0.05, "num_action_samples": 2},
        "algae": {"temperature_lr": 0.05, "bc_weight": 0.4},
        "td7": {"embedding_size": 32},
    }
    policy = learned(
        train_offline,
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
    observations = np.float32([[-0.8], [0.0], [0.8]])
    expected = observations / 2 + (0.3 if name == "bc" else 0)
    np.testing.assert_allclose([policy(o) for o in observations], expected, atol=0.15)


def corridor_settings(name):
    """Targets that move quickly, so that a few hundred updates reach the first room."""
    common = {"hidden_sizes": "32", "discount": 0.9, "eval_interval": 0, "checkpoint_interval": 0}
    common |= {"log_interval": 0}
    if name == "tabular_q":
        return common | {"max_timesteps": 400, "initial_epsilon": 1.0}
    if find_agent(name).on_policy:
        common |= {"num_envs": 16, "rollout_length": 6, "max_timesteps": 8_000}
        return (
            common
            | {"learning_rate": 0.01, "entropy_weight": 0.05}
            | {
                "ppo": {"num_epochs": 1, "minibatch_size": 96},
                "a2c": {"optimizer": "adam"},
                "prolonet": {"max_splits": 0, "minibatch_size": 96, "learning_rate": 0.03},
            }.get(name, {})
        )
    common |= {"sample_batch_size": 64, "max_timesteps": 400, "tau": 0.2}
    if name in ("dqn", "c51", "lenient_dqn"):
        return common | {"learning_rate": 0.01, "target_update_freq": 1, "n_step": 1}
    if name == "discrete_cql":
        return common | {"critic_lr": 1e-2}
    own = {
        "discrete_iql": {"actor_lr": 1e-2},
        "sac": {"temperature": 0.01},
        "sac_v": {"temperature": 0.01},
        "algae": {"temperature_lr": 0.05},
        "iql": {"advantage_scale": 10},
        "td7": {
            "embedding_size": 16,
            "target_update_freq": 10,
            "tau": 1,
            "policy_checkpoints": False,
        },
        "cql": {"conservative_weight": 0.01, "temperature_lr": 0.05, "num_action_samples": 2},
    }
    return common | {"actor_lr": 1e-3, "critic_lr": 1e-2} | own.get(name, {})


@pytest.mark.long
@pytest.mark.parametrize("name", ONLINE)
def test_forgoes_a_reward_now_for_more_beyond_the_time_limit(train, name):
    kind, settings = find_agent(name).action_kinds[0], corridor_settings(name)
    if not find_agent(name).on_policy:
        settings |= {"num_envs": 4, "num_updates_per_env_step": 0.25, "update_interval": 4}
        settings |= {"max_timesteps": 1_600, "num_random_actions": 1_000, "replay_capacity": 1_600}
    policy = learned(train, "Corridor-v0", name, env_kwargs={"kind": kind}, **settings)
    chances = [Corridor(kind).chance(policy(room)) for room in range(3)]
    assert min(chances) > 0.65


@pytest.mark.parametrize("name", [name for name in OFFLINE if name != "bc"])
@pytest.mark.long
def test_learns_the_same_from_a_random_log(train_offline, name):
    settings = corridor_settings(name)
    if name == "algae":
        # No step leads to the first room, so its gradient is tiny, and any cloning outweighs it.
        settings |= {"bc_weight": 0, "max_timesteps": 1_000}
    kind = find_agent(name).action_kinds[0]
    policy = learned(train_offline, corridor_log(2_000, kind), name, **settings)
    chances = [Corridor(kind).chance(policy(room)) for room in np.eye(3)]
    assert min(chances) > 0.65


@pytest.mark.parametrize("terminates", [True, False])
def test_the_corridor_exposes_an_agent_that_confuses_the_two_ends(train, terminates):
    class Confused(Corridor):
        def step(self, action):
            room, reward, *ends, info = super().step(action)
            return room, reward, any(ends) and terminates, any(ends) and not terminates, info

    policy = learned(train, Confused, "tabular_q", **corridor_settings("tabular_q"))
    assert policy(2) == 0
