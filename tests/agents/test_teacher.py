"""Policy-gradient agents that begin by imitating a function."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.agents.cases import TASKS, quick_settings
from tests.agents.oracle import DISCRETE
from tests.helpers import weights
from tests.toys import Counter
from tfrl.agents.policy_gradient import imitation_loss
from tfrl.networks import Categorical, Gaussian, Mixed
from tfrl.types import ActionSpec, Spec


def contrary(observation):
    """On `Follow`, the opposite of the best action."""
    return -observation / 2


class Counting:
    """On `Counter`, it knows the observation from the number of its calls."""

    def __init__(self):
        self.calls = 0

    def __call__(self, observation, action_mask):
        assert observation.flat[0] == self.calls
        self.calls += 1
        return np.float32([0.0])


def test_a_class_gets_an_instance_for_each_episode_of_each_environment(train):
    train(Counter, "a2c", teacher=Counting, num_envs=2, max_timesteps=40, run_name="run")
    # After a resume too, each instance has seen its episode from the start.
    train(Counter, "a2c", teacher=Counting, num_envs=2, max_timesteps=70, run_name="run")
    for wrong, cure in [(Counter, "__call__"), (lambda: 0, "one observation")]:
        with pytest.raises(tfrl.UsageError, match=cure):
            train(agent="a2c", teacher=wrong)


def test_choices_are_learned_by_cross_entropy_and_illegal_ones_skipped():
    observation = tf.constant([[0.0, 0, 0, 1, 1, 0, 0]] * 2)
    policy = Categorical(tf.zeros([2, 4]), observation, DISCRETE)
    assert float(imitation_loss(policy, tf.constant([1, 3]))) == pytest.approx(np.log(2) / 2)


def test_continuous_actions_are_learned_whatever_the_deviation():
    policy = Gaussian(tf.constant([[0.0, 1.0]]), tf.constant([-3.0, 2.0]))
    assert imitation_loss(policy, tf.constant([[-1.0, -1.0]])) == (1 + 4) / 2


@pytest.mark.long
def test_the_teacher_is_followed_against_the_rewards_until_its_time_is_up(train):
    settings = quick_settings("a2c") | {"lr_schedule": "constant", "learning_rate": 0.01}
    settings |= {"teacher": f"{__name__}:contrary", "imitation_timesteps": 3_200}
    observations = np.float32([[-0.8], [0.8]])

    def actions_after(steps):
        run = train(agent="a2c", **settings | {"max_timesteps": steps})
        return np.array([tfrl.load_policy(run.directory)(o) for o in observations])

    np.testing.assert_allclose(actions_after(3_200), contrary(observations), atol=0.1)
    assert (actions_after(9_600) * observations > 0).all()


@pytest.mark.long
def test_a_recurrent_agent_learns_several_choices_from_a_teacher(trainer):
    settings = quick_settings("ppo") | {"max_timesteps": 1_600, "learning_rate": 0.01}
    memory = {"recurrent": True, "recurrent_size": 16, "sequence_length": 4}
    task = TASKS["multi_discrete"]
    run = trainer(
        agent="ppo", teacher=lambda seen: seen["shown"], save_dir=None, **task, **settings, **memory
    )
    run.learn(1_600)
    assert run.evaluate()["mean_return"] == 10


def test_a_run_that_is_resumed_in_the_midst_of_imitating_is_exact(train):
    settings = {"agent": "a2c", "teacher": contrary, "imitation_timesteps": 50}
    whole = train(run_name="whole", **settings)
    train(run_name="parts", max_timesteps=30, **settings)
    assert weights(train(run_name="parts", **settings).directory) == weights(whole.directory)


def test_a_mixed_action_is_learned_by_both_losses():
    spec, observation = Spec(2, ActionSpec((2,), ((0, 1),))), tf.ones([1, 2])
    discrete = Categorical(tf.zeros([1, 2]), observation, spec)
    policy = Mixed(discrete, Gaussian(tf.zeros([1, 1]), tf.zeros([1])), spec)
    loss = imitation_loss(policy, tf.constant([[1.0, -0.5]]))
    assert float(loss) == pytest.approx(np.log(2) + 0.25)


def test_a_rollout_is_learned_from_once_its_teacher_no_longer_raises(trainer):
    faults = []

    def teacher(observation):
        if faults:
            raise faults.pop()
        return 0

    run = trainer("CartPole-v1", "ppo", teacher=teacher, imitation_timesteps=100, num_epochs=1)
    faults.append(OSError("no answer"))
    with pytest.raises(Exception, match="no answer"):
        run.learn(8)
    run.learn(16)
    assert int(run.agent.learned_steps) == run.step == 24
