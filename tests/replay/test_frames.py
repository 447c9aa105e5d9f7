"""Frames kept once and n-step folding give what plain rows would."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.wrappers import TimeLimit

from tests.helpers import play, running
from tests.toys import Spot
from tfrl.agents import Transition
from tfrl.replay import NStep, TFUniformReplayBuffer
from tfrl.replay.frames import FrameStore


@pytest.mark.parametrize(("state", "stack"), [(False, 3), (True, 1)])
def test_every_row_held_unpacks_to_what_was_stored_also_after_wrapping(state, stack):
    limits = itertools.cycle([1, 2, 7])

    def make():
        return TimeLimit(Spot(state=state, shape=(8, 8, 2)), next(limits))

    with running(make, 3, num_stack_frames=stack) as runner:
        spec, played = runner.pipeline.spec, play(runner, lambda _: np.zeros(3, np.int32), 40)
    frames = FrameStore(spec, stack, width=3, capacity=30)
    row = played[0, 0].map(lambda field: tf.TensorSpec(field.shape, field.dtype))
    buffer = TFUniformReplayBuffer(frames.packed_spec(row), 3, 10)
    assert frames.frames.dtype == tf.uint8
    for time in range(40):
        buffer.add_batch(frames.pack(played[time].map(tf.constant)))
        buffer.keep_latest(frames.whole_steps())
        count = int(buffer.num_frames()) // 3
        assert count >= min(time + 1, 5)
        held = frames.unpack(buffer.gather_all()[time % 3])
        expected = played[time + 1 - count : time + 1, time % 3]
        np.testing.assert_array_equal(held.observation, expected.observation)
        np.testing.assert_array_equal(held.next_observation, expected.next_observation)


def test_n_steps_stop_at_the_first_end():
    steps = np.tile(np.float32([0, 1, 2]), (4, 1))
    terminated = np.array([[0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]], bool)
    ended = np.array([[0, 0, 0], [0, 1, 0], [1, 0, 1], [0, 0, 0]], bool)  # the last is a lost life
    window = Transition(steps, steps, 10**steps, steps + 1, terminated, ended).map(tf.constant)
    folded = NStep(0.5)(window).map(lambda field: field.numpy().tolist())
    assert folded.reward == [31, 6, 1, 1]
    assert folded.extras["discount"] == [0.125, 0.25, 0.5, 0.5]
    assert (folded.observation, folded.next_observation) == ([0] * 4, [3, 2, 1, 1])
    assert folded.terminated == [False, True, False, True]
