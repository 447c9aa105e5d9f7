"""The policy-gradient agents on actions with discrete and continuous parts."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.agents.cases import SEED, quick_settings
from tests.helpers import weights
from tfrl.networks import Categorical, Gaussian, Mixed
from tfrl.types import ActionSpec, Spec


class Panel(gymnasium.Env):
    """The sign shows the best set-point and twenty switches. A higher gear pays, if it is legal."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=1), heat=spaces.Box(0, 10, ()), on=spaces.MultiBinary(20)
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.top = self.np_random.choice([-1, 1]), self.np_random.integers(2, 4)
        return np.float32([self.sign]), {"action_mask": {"gear": np.arange(1, 4) <= self.top}}

    def step(self, action):
        assert action["gear"] <= self.top
        right = np.mean(action["on"] == (np.arange(20) + (self.sign > 0)) % 2)
        miss = (action["heat"] - 5 - 2 * self.sign) / 5
        return np.float32([0]), action["gear"] / 2 + 2 * right - miss**2, True, False, {}


def test_the_distribution_is_the_product_of_its_parts():
    spec, count = Spec(3, ActionSpec((3,), ((0, 1),))), 4_000
    discrete = Categorical(tf.zeros([count, 3]), tf.constant([[1.0, 0, 1]] * count), spec)
    policy = Mixed(discrete, Gaussian(tf.ones([count, 1]), tf.zeros([1])), spec)
    normal = np.log(2 * np.pi) / 2
    log_prob = policy.log_prob(tf.constant([[2.0, 3.0]] * count))
    np.testing.assert_allclose(log_prob, -np.log(2) - normal - 2, 1e-6)
    np.testing.assert_allclose(policy.entropy(), np.log(2) + normal + 0.5, 1e-6)
    index, entry = policy.sample(SEED).numpy().T
    assert set(index) == {0, 2}
    assert abs(np.corrcoef(index, abs(entry - 1))[0, 1]) < 0.05


@pytest.mark.long
@pytest.mark.parametrize("name", ["ppo", "a2c", "reinforce"])
def test_finds_the_best_legal_action(train, name):
    settings = quick_settings(name) | {"learning_rate": 0.01, "max_timesteps": 16_000}
    # A wide Gaussian does best with its mean towards the nearer bound, where its tail is clipped.
    settings |= {"rollout_length": 16, "initial_log_std": -1.0, "normalize_advantages": True}
    settings["entropy_weight"] = 0.03  # or it may settle on the gear that is always legal
    with train(Panel, name, live=True, save_dir=None, **settings) as run:
        run.learn()
    for sign, top in (-1, 2), (1, 3):
        action = run.policy([sign], {"gear": np.arange(1, 4) <= top})
        assert action["gear"] == top
        assert action["heat"] == pytest.approx(5 + 2 * sign, abs=0.75)
        assert action["on"].tolist() == [(index + (sign > 0)) % 2 for index in range(20)]


@pytest.mark.long
def test_finds_the_best_choice_and_its_parameters(train):
    with train("Aim-v0", "ppo", live=True, save_dir=None, xla=True, **quick_settings("ppo")) as run:
        run.learn()
        assert run.evaluate()["mean_return"] > 0.95


@pytest.mark.long
def test_a_recurrent_run_resumes_exactly(train):
    settings = {"recurrent": True, "recurrent_size": 4, "sequence_length": 4, "num_epochs": 1}
    whole = train("Aim-v0", "ppo", run_name="whole", max_timesteps=32, **settings)
    train("Aim-v0", "ppo", run_name="parts", max_timesteps=12, **settings)
    parts = train("Aim-v0", "ppo", run_name="parts", max_timesteps=32, **settings)
    assert weights(parts.directory) == weights(whole.directory)


class Relay(Panel):
    """Exactly one of four pumps should run. The sign shows which, and each has its best speed."""

    action_space = spaces.Tuple([spaces.MultiBinary(4), spaces.Box(0, 4, (1,))])

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {}

    def step(self, action):
        [first, *more], speed = np.r_[np.flatnonzero(action[0]), -1], action[1][0]
        reward = 1 + (first == 2 + self.sign) - abs(speed - first - 0.5) / 2
        return np.float32([0]), reward if len(more) == 1 else -1, True, False, {}


BRISK = {"hidden_sizes": "64", "sample_batch_size": 256, "replay_capacity": 20_000, "xla": True}
BRISK |= {"max_timesteps": 10_000, "burst_timesteps": 2_000, "save_dir": None}
BRISK |= {"log_interval": 10_000, "eval_interval": 10_000}


@pytest.mark.long
def test_brisk_sets_twenty_switches_and_the_best_legal_gear(trainer):
    (run := trainer(Panel, "brisk", **BRISK)).learn()
    for sign, top in (-1, 2), (1, 3):
        action = run.policy([sign], {"gear": np.arange(1, 4) <= top})
        assert action["gear"] == top
        assert action["heat"] == pytest.approx(5 + 2 * sign, abs=0.75)
        assert np.sum(action["on"] == (np.arange(20) + (sign > 0)) % 2) >= 17


@pytest.mark.long
def test_brisk_runs_exactly_one_pump_at_its_own_best_speed(trainer):
    (run := trainer(Relay, "brisk", **BRISK)).learn()
    for sign in -1, 1:
        pumps, [speed] = run.policy([sign])
        assert np.flatnonzero(pumps).tolist() == [2 + sign]
        assert speed == pytest.approx(2.5 + sign, abs=0.3)
