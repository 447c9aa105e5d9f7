import numpy as np
import pettingzoo
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.agents.oracle import SEED, make
from tests.helpers import (
    curves,
    discrete,
    running,
    weights,
)
from tfrl.agents import Spec, Transition
from tfrl.agents.lenient_dqn import LenientDQNConfig, Temperatures
from tfrl.types import ActionSpec

ONE = Spec(3, ActionSpec((2,)))


def test_an_episode_cools_backwards_under_a_falling_ceiling_in_its_own_table():
    config = LenientDQNConfig(table_size=200, ceiling_decay=0.5)
    temperatures = Temperatures(Spec(3, discrete(2)), 2, config)

    def play(states):
        for index, state in enumerate(states, start=1):
            ended = tf.constant([index == len(states), False])
            temperatures.visit(tf.constant([state, 200 + state]), tf.constant([1, 1]), ended)
        return temperatures.table.numpy()

    table = play(range(100, -1, -1))
    beta = [0.990050, 0.990545, 0.994031, 0.999941]
    np.testing.assert_allclose(table[[0, 1, 10, 100], 1], beta, atol=1e-6)
    assert (table[:, 0] == 1).all()
    assert (table[200:] == 1).all()
    assert play([150, 150])[150, 1] == pytest.approx(0.5 * 0.990545)
    assert temperatures.ceilings.numpy().tolist() == [0.25, 1]


@pytest.mark.parametrize("key", [{}, {"simhash_bits": 8}])
def test_near_states_share_a_temperature_and_far_ones_do_not(key):
    temperatures = Temperatures(Spec(4, discrete(2)), 1, LenientDQNConfig(**key))
    rows = temperatures.rows(tf.constant([[1, 2, 1, 1], [1.001, 2, 1, 0], [-2, 1, 1, 1.0]]))
    assert rows[0] == rows[1] != rows[2]


def test_a_hot_state_is_explored_and_lenient_and_a_cold_one_neither():
    agent, inputs = make("lenient_dqn", ONE), (tf.ones([400, 3]), tf.zeros([400, 0]), SEED, True)
    action, _, extras = agent.act(*inputs)
    np.testing.assert_allclose(extras["leniency"], 0.864665, atol=1e-6)
    assert np.mean(action) == pytest.approx(0.5, abs=0.1)
    table = agent.learners[0].temperatures.table
    table.assign(0 * table)
    action, _, extras = agent.act(*inputs)
    assert (np.ptp(action), np.max(extras["leniency"])) == (0, 0)


@pytest.mark.parametrize(
    ("rule", "share"), [("lenient", 0.25), ("hysteretic", 0.5**2), ("plain", 1)]
)
def test_only_negative_errors_are_forgiven(rule, share):
    for error, expected in [(0.5, 0.125), (-0.5, 0.125 * share)]:
        agent, ones = make("lenient_dqn", ONE, negative_errors=rule), tf.ones([4000, 3])
        reward = agent.learners[0].critic(ones)[:, :1] + error
        extras = {"leniency": 0.75 * ones[:, :1], "discount": ones[:, 0]}
        over = ones[:, 0] > 0
        batch = Transition(ones, tf.zeros([4000, 1], tf.int32), reward, ones, over, over, extras)
        assert float(agent.update(batch, SEED)["critic_loss"]) == pytest.approx(expected, rel=0.1)


@pytest.mark.long
@pytest.mark.parametrize(("rule", "scores"), [("lenient", [11]), ("plain", [5, 6, 7])])
def test_only_lenient_players_climb_to_the_best_joint_action(train, rule, scores):
    run = train(
        "benchmarks.tasks:ClimbingGame",
        "lenient_dqn",
        negative_errors=rule,
        max_timesteps=5_000,
        replay_capacity=500,
        sample_batch_size=50,
        log_interval=0,
        eval_interval=0,
        checkpoint_interval=0,
    )
    assert run.summary["last_score"] in scores


class Relay(pettingzoo.ParallelEnv):
    """Unlike players. Each is paid for its own action, and the first leaves after one step."""

    possible_agents = ["z", "a"]

    def observation_space(self, agent):
        if agent == "z":
            return spaces.Dict(image=spaces.Box(0, 255, (8, 8), np.uint8), n=spaces.Discrete(2))
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2) if agent == "z" else spaces.Discrete(3, start=5)

    def reset(self, seed=None, options=None):
        self.agents, self.count = ["z", "a"], np.random.default_rng(seed).integers(2)
        return self.observe(), {"a": {"action_mask": np.int8([1, 1, 0])}}

    def observe(self):
        both = {
            "z": {"image": np.full((8, 8), 200, np.uint8), "n": 1},
            "a": np.float32([7, self.count]),
        }
        return {name: both[name] for name in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert actions["a"] != 7
        self.count += 1
        # The team's reward would teach z the opposite.
        rewards = {"z": 1 - actions.get("z", 1), "a": actions["a"] - 5 + 3 * actions.get("z", 0)}
        observations, over = self.observe(), {"z": True, "a": self.count == 3}
        self.agents = [name for name in self.agents if not over[name]]
        return observations, rewards, over, {}, {"a": {"action_mask": np.int8([1, 1, 0])}}


def test_each_player_sees_only_its_own_part():
    with running(
        Relay, seed=1, num_stack_frames=2, time_feature=True, max_episode_steps=4
    ) as runner:
        env, [observation] = runner.envs.example, runner.observation
    first, second = runner.pipeline.spec.players
    assert observation[list(first.columns)].tolist() == [200] * 128 + [0, 1] * 2 + [0, 1, 1]
    count = env.unwrapped.parallel_env.count
    assert observation[list(second.columns)].tolist() == [7, count] * 2 + [0, 1, 1, 0]
    assert (first.spec.images, second.spec.observation_size) == (((8, 8, 2),), 8)


@pytest.mark.long
def test_players_learn_from_their_own_rewards_and_resume_exactly(train):
    settings = {"learning_rate": 1e-2, "image_features": 4, "table_size": 16, "discount": 0.0}
    settings |= {"negative_errors": "plain", "num_updates_per_env_step": 0.2, "max_timesteps": 600}
    settings |= {"eval_interval": 0, "checkpoint_interval": 0, "sample_batch_size": 32, "n_step": 2}
    whole = train(Relay, "lenient_dqn", run_name="whole", **settings)
    train(Relay, "lenient_dqn", run_name="broken", **settings | {"max_timesteps": 330})
    broken = train(Relay, "lenient_dqn", run_name="broken", **settings)
    assert weights(broken.directory) == weights(whole.directory)
    assert curves(broken.directory) == curves(whole.directory)
    observations, infos = Relay().reset()
    masks = {"z": [1, 1], "a": infos["a"]["action_mask"]}
    assert tfrl.load_policy(whole.directory)(observations, masks) == {"z": 0, "a": 6}
