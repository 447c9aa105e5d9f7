import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfrl.replay.prioritized import PrioritizedReplayBuffer, SumTree


@given(st.dictionaries(st.integers(0, 1_499), st.integers(1, 1_000), min_size=1, max_size=20))
def test_the_tree_finds_what_a_running_sum_does(weights):
    tree, flat = SumTree(1_500), np.zeros(1_500, np.float32)
    flat[list(weights)] = list(weights.values())
    tree.set(tf.constant(list(weights), tf.int64), flat[list(weights)])
    shares = np.float32([0, 0.25, 0.5, 1 - 2**-24, 1])  # rounding can make the last
    expected = np.searchsorted(flat.cumsum(), shares * flat.sum(), side="right")
    assert (
        tree.find(tf.constant(shares)).numpy().tolist() == expected.clip(max=max(weights)).tolist()
    )


def test_draws_follow_the_priorities_and_a_new_item_has_the_highest():
    buffer = PrioritizedReplayBuffer(tf.TensorSpec([], tf.int32), 1, 4, None, seed=0)
    buffer.add_block(np.int32([[0], [1], [2]]))
    buffer.set_priorities(tf.constant([1, 2, 1], tf.int64), tf.constant([4.0, 1.0, 2.0]))
    buffer.add_batch(np.int32([3]))
    items, _ = buffer.sample(20_000)
    np.testing.assert_allclose(np.bincount(items) / 20_000, [0.1, 0.4, 0.1, 0.4], atol=0.015)


def test_windows_never_cross_the_rings_end_or_reach_what_was_forgotten():
    buffer = PrioritizedReplayBuffer(tf.TensorSpec([], tf.int32), 2, 6, 3, seed=0)
    for time in range(15):
        buffer.add_batch(np.int32([time, 100 + time]))
    windows = buffer.sample(500)[0].numpy()
    assert (np.diff(windows) == 1).all()
    assert set(windows[:, 0]) == {9, 10, 11, 12, 109, 110, 111, 112}
    buffer.keep_latest(4)
    assert set(buffer.sample(500)[0].numpy()[:, 0]) == {11, 12, 111, 112}
