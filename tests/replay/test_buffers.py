"""One set of tests for tfrl's buffer and, where it is installed, for TF-Agents' own."""

import os

import numpy as np
import pytest
import tensorflow as tf

from tfrl import replay

SPEC = {"id": tf.TensorSpec([], tf.int32), "pair": (tf.TensorSpec([2]), tf.TensorSpec([], tf.bool))}


@pytest.fixture(params=["tfrl", "tf_agents"])
def buffer_class(request):
    if request.param == "tfrl":
        return replay.TFUniformReplayBuffer
    if "TFRL_TEST_LEGACY" not in os.environ:
        pytest.skip("runs under `make test-legacy`")
    from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

    return TFUniformReplayBuffer


def items(time):
    """For two streams; an id is 100 times the stream plus the time."""
    ids = tf.constant([time, 100 + time])
    return {"id": ids, "pair": (tf.cast(tf.stack([ids, -ids], 1), tf.float32), ids % 2 == 0)}


@pytest.fixture
def filled(buffer_class):
    def filled(steps):
        buffer = buffer_class(data_spec=SPEC, batch_size=2, max_length=5, device="cpu:*")
        for time in range(steps):
            buffer.add_batch(items(time))
        return buffer

    return filled


@pytest.mark.parametrize(("steps", "held"), [(0, []), (3, [0, 1, 2]), (8, [3, 4, 5, 6, 7])])
def test_holds_the_latest_items_in_order(filled, steps, held):
    buffer = filled(steps)
    assert buffer.num_frames() == 2 * len(held)
    assert buffer.capacity == 10
    assert buffer.data_spec == SPEC
    assert buffer.gather_all()["id"].numpy().tolist() == [held, [100 + time for time in held]]


def test_draws_whole_items_uniformly(filled):
    batch, info = next(iter(filled(8).as_dataset(sample_batch_size=20_000)))
    ids = batch["id"].numpy()
    np.testing.assert_array_equal(batch["pair"][0], np.stack([ids, -ids], 1))
    np.testing.assert_array_equal(batch["pair"][1], ids % 2 == 0)
    np.testing.assert_array_equal(info.ids, ids % 100)
    np.testing.assert_allclose(info.probabilities, 0.1)
    drawn, counts = np.unique(ids, return_counts=True)
    assert drawn.tolist() == [3, 4, 5, 6, 7, 103, 104, 105, 106, 107]
    np.testing.assert_allclose(counts, 2_000, atol=300)  # seven standard deviations


def test_windows_stay_in_one_stream_and_never_cross_the_rings_end(filled):
    batch, _ = next(iter(filled(8).as_dataset(sample_batch_size=500, num_steps=3)))
    assert batch["pair"][0].shape == (500, 3, 2)
    starts = [3, 4, 5, 103, 104, 105]
    assert np.unique(batch["id"], axis=0).tolist() == [[s, s + 1, s + 2] for s in starts]


@pytest.mark.parametrize(("num_steps", "shape"), [(None, ()), (2, (2,))])
def test_a_draw_without_a_batch_axis(filled, num_steps, shape):
    item, _ = next(iter(filled(3).as_dataset(num_steps=num_steps)))
    assert item["id"].shape == shape


def test_too_few_items_are_an_error(filled):
    with pytest.raises(tf.errors.InvalidArgumentError, match="empty"):
        next(iter(filled(2).as_dataset(sample_batch_size=1, num_steps=3)))


def test_clear_forgets_everything(filled):
    buffer = filled(8)
    buffer.clear()
    assert buffer.num_frames() == 0

    @tf.function
    def add():
        buffer.add_batch(items(50))

    add()
    assert buffer.gather_all()["id"].numpy().tolist() == [[50], [150]]


def test_a_checkpoint_holds_the_items(filled, tmp_path):
    path = tf.train.Checkpoint(buffer=filled(8)).write(str(tmp_path / "buffer"))
    restored = filled(0)
    tf.train.Checkpoint(buffer=restored).read(path).assert_consumed()
    assert restored.gather_all()["id"].numpy()[0].tolist() == [3, 4, 5, 6, 7]


def test_its_variables_hold_all_its_items(filled):
    source, copy = filled(8), filled(0)
    assert isinstance(source.variables(), list)
    for theirs, ours in zip(source.variables(), copy.variables(), strict=True):
        ours.assign(theirs)
    assert copy.gather_all()["id"].numpy()[0].tolist() == [3, 4, 5, 6, 7]


def test_it_tells_its_device_and_scope(buffer_class):
    buffer = buffer_class(SPEC, 2, scope="mine", device="cpu:0")
    assert (buffer.device, buffer.scope) == ("cpu:0", "mine")


@pytest.mark.parametrize("dtype", [tf.int32, tf.int64])
def test_the_batch_size_can_be_a_tensor(filled, dtype):
    batch, info = next(iter(filled(3).as_dataset(sample_batch_size=tf.constant(7, dtype))))
    assert (batch["pair"][0].shape, info.probabilities.shape) == ((7, 2), (7,))
