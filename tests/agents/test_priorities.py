"""Replay by priority changes how fast an agent learns, and not what."""

import numpy as np
import pytest
import tensorflow as tf

from tests.agents.oracle import BATCH, SEED, make
from tests.helpers import records
from tests.toys import Lottery
from tfrl.losses import lap_priority, prioritized_huber_loss
from tfrl.replay.prioritized import PrioritizedReplayBuffer


def test_importance_is_the_mean_priority_over_the_rows_own():
    buffer = PrioritizedReplayBuffer(tf.TensorSpec([]), 2, 50, num_steps=2, seed=0)
    buffer.add_block(np.zeros((3, 2), np.float32))  # the last step begins no window
    rows = tf.range(4, dtype=tf.int64)
    buffer.set_priorities(rows, tf.constant([1.0, 1.0, 2.0, 8.0]))
    np.testing.assert_allclose(buffer.importance(rows), [3, 3, 1.5, 0.375])


@pytest.mark.parametrize("min_priority", [0.01, 0.5, 1.0, 4.0])
def test_the_expected_gradient_vanishes_at_the_mean_of_rare_rewards(min_priority):
    """No error exceeds the threshold, so uniform draws would find the mean too."""
    prize = max(min_priority, 1)
    target, value = tf.constant([prize, *[0.0] * 9]), tf.Variable(prize / 10)
    priorities = lap_priority(target - value, min_priority, exponent=0.4)
    chances = priorities / sum(priorities)
    with tf.GradientTape() as tape:
        expected = 0
        for chance, own in zip(chances, target[:, None], strict=True):
            importance = 0.1 / chance[None]
            expected += chance * prioritized_huber_loss(value[None], own, importance, min_priority)
    assert float(tape.gradient(expected, value)) == pytest.approx(0, abs=1e-6)


def test_td7_weighs_its_critics_losses_where_min_priority_is_low():
    def loss(min_priority, importance):
        batch = BATCH.replace(extras={"importance": tf.fill([6], importance)})
        agent = make("td7", embedding_size=4, min_priority=min_priority)
        return float(agent.update(batch, SEED)["critic_loss"])

    assert loss(0.01, 3.0) == pytest.approx(3 * loss(1.0, 5.0))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "settings"),
    [("dqn", {}), ("c51", {"num_atoms": 2, "min_return": 0, "max_return": 1})],
)
def test_a_rare_reward_is_valued_at_its_mean_also_beside_logged_rows(train, name, settings):
    """Half of each batch is paid one time in ten, and half three times. Unweighted, Q is 0.28."""
    log = {"observations": np.zeros((100, 1)), "actions": np.zeros(100, int)}
    log |= {"rewards": np.arange(100) % 10 < 3, "terminals": np.ones(100, bool)}
    run = train(
        Lottery,
        name,
        dataset=log,
        prioritized=True,
        min_priority=0.01,
        sample_batch_size=256,
        replay_capacity=100,
        learning_rate=0.01,
        max_timesteps=600,
        log_interval=300,
        eval_interval=0,
        checkpoint_interval=0,
        **settings,
    )
    *_, last = (record["train/Q"] for record in records(run.directory) if "train/Q" in record)
    assert last == pytest.approx(0.2, abs=0.02)
