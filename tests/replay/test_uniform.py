"""What tfrl's buffer does beyond TF-Agents' interface."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfrl import UsageError
from tfrl.replay import TFUniformReplayBuffer, uniform

NUMBER = tf.TensorSpec([], tf.int64)


def draws(buffer, count=3):
    iterator = iter(buffer.as_dataset(sample_batch_size=8))
    return [next(iterator)[0].numpy().tolist() for _ in range(count)]


def filled(seed=0):
    buffer = TFUniformReplayBuffer(NUMBER, 2, 20, seed=seed)
    buffer.add_block(np.arange(70).reshape(35, 2))
    return buffer


@given(st.lists(st.integers(0, 12), max_size=5), st.integers(1, 3), st.integers(1, 7))
def test_blocks_of_any_size_leave_the_latest_rows(sizes, width, length):
    buffer = TFUniformReplayBuffer(NUMBER, width, length)
    rows = np.arange(sum(sizes) * width).reshape(-1, width)
    for block in np.split(rows, np.cumsum(sizes)[:-1].astype(int)):
        buffer.add_block(block)
    np.testing.assert_array_equal(buffer.gather_all(), rows[-length:].T)


def test_the_seed_decides_the_draws():
    assert draws(filled(1)) == draws(filled(1))
    assert draws(filled(1)) != draws(filled(2))


@pytest.mark.parametrize("steps", [None, 3])
def test_quick_draws_are_the_datasets_own_also_between_writes(steps):
    buffers = filled(), filled()
    iterators = iter(buffers[0].as_dataset(8, steps)), buffers[1].quick_draws(8, steps)
    for first in range(100, 160, 20):
        for buffer in buffers:
            buffer.add_block(first + np.arange(20).reshape(10, 2))
        plain, quick = map(next, iterators)
        tf.nest.map_structure(np.testing.assert_array_equal, plain, quick)


def test_a_checkpoint_continues_the_sequence_of_draws(tmp_path):
    buffer, restored = filled(), TFUniformReplayBuffer(NUMBER, 2, 20)
    first = draws(buffer)
    path = tf.train.Checkpoint(buffer=buffer).write(str(tmp_path / "buffer"))
    tf.train.Checkpoint(buffer=restored).read(path).assert_consumed()
    assert draws(restored) == draws(buffer) != first


def test_a_buffer_refilled_from_blocks_draws_the_same(monkeypatch):
    monkeypatch.setattr(uniform, "BLOCK_BYTES", 48)
    buffer, refilled = filled(), TFUniformReplayBuffer(NUMBER, 2, 20)
    blocks = list(buffer.blocks())
    assert len(blocks) == 7
    for block in blocks:
        refilled.add_block(block)
    assert draws(refilled) == draws(buffer)


def test_a_draw_in_the_same_function_sees_the_write():
    buffer = TFUniformReplayBuffer(NUMBER, 1, 1)
    iterator = iter(buffer.as_dataset())

    @tf.function
    def step(number):
        with tf.control_dependencies([buffer.add_batch(number[None])]):
            return next(iterator)[0]

    assert [int(step(tf.constant(n, tf.int64))) for n in range(200)] == list(range(200))


def test_its_variables_are_also_those_of_a_module():
    owner = tf.Module()
    owner.buffer = buffer = filled()
    assert isinstance(buffer.variables, tuple)
    assert [*map(id, buffer.variables)] == [*map(id, owner.variables)] != []


def test_a_batch_size_in_a_variable_is_read_at_each_draw():
    size = tf.Variable(3)
    iterator = iter(filled().as_dataset(size, num_steps=2))
    assert next(iterator)[0].shape == (3, 2)
    size.assign(5)
    assert next(iterator)[0].shape == (5, 2)


def test_items_of_another_shape_are_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
        filled().add_batch(np.arange(3))


def test_a_buffer_larger_than_the_memory_is_refused():
    with pytest.raises(UsageError, match="GB of memory"):
        TFUniformReplayBuffer(NUMBER, 1, 10**15)
