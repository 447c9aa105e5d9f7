"""Images for a replay buffer, each frame kept once."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfrl.replay.ring import BLOCK_BYTES
from tfrl.runtime.memory import check_memory
from tfrl.types import Spec, Transition


class FrameStore:
    """A ring of frames, to which the buffer's rows refer by number.

    A frame is in `stack` observations and as many next observations, so rows with their own pixels
    would take 2 x `stack` times the memory. An episode has one frame more than it has steps, which
    makes this ring wrap a little sooner than the buffer: see `whole_steps`.
    """

    def __init__(self, spec: Spec, stack: int, width: int, capacity: int) -> None:
        self._spec, self._stack, self._width = spec, stack, width
        self._frame_size = spec.numbers.start // stack
        self._capacity = capacity + 2 * width * (stack + 2)  # the oldest rows' older frames
        needed = self._capacity * self._frame_size
        check_memory(needed, f"A replay buffer of {capacity:,} frames", "Lower replay_capacity.")

        def variable(value: tf.Tensor) -> tf.Variable:
            return tf.Variable(value, trainable=False)

        self.frames = variable(tf.zeros([self._capacity, self._frame_size], tf.uint8))
        self.metadata = {
            "frames": variable(tf.zeros([], tf.int64)),
            "steps": variable(tf.zeros([], tf.int64)),
            "step of each frame": variable(
                tf.fill([self._capacity], tf.cast(-stack - 1, tf.int64))
            ),
            "stacks": variable(tf.zeros([width, stack], tf.int64)),
            "starting": variable(tf.ones([width], tf.bool)),
        }

    def packed_spec(self, row: Transition) -> Transition:
        """The spec of a row whose observations are the numbers of its frames, and the rest."""
        rest = row.observation.shape[0] - self._spec.numbers.start
        packed = (
            tf.TensorSpec([self._stack], tf.int64),
            tf.TensorSpec([rest], row.observation.dtype),
        )
        return row.replace(observation=packed, next_observation=packed)

    def pack(self, rows: Transition) -> Transition:
        """Stores the new frames of one step [width, ...], and returns rows that refer to them."""
        metadata, pixels = self.metadata, self._spec.numbers.start
        starting = metadata["starting"].value()
        first = self._append(tf.boolean_mask(self._newest(rows.observation), starting))
        first += tf.cumsum(tf.cast(starting, tf.int64), exclusive=True)
        stacks = tf.where(starting[:, None], first[:, None], metadata["stacks"])
        newest = self._append(self._newest(rows.next_observation))
        newest += tf.range(self._width, dtype=tf.int64)
        next_stacks = tf.concat([stacks[:, 1:], newest[:, None]], axis=1)
        metadata["stacks"].assign(next_stacks)
        metadata["starting"].assign(rows.ended)
        metadata["steps"].assign_add(1)
        return rows.replace(
            observation=(stacks, rows.observation[:, pixels:]),
            next_observation=(next_stacks, rows.next_observation[:, pixels:]),
        )

    def unpack(self, batch: Transition) -> Transition:
        """Puts the pixels back into a batch of rows that `pack` has made."""

        def restore(stacks: tf.Tensor, rest: tf.Tensor) -> tf.Tensor:
            frames = tf.linalg.matrix_transpose(self.frames.sparse_read(stacks % self._capacity))
            pixels = tf.reshape(frames, [-1, *stacks.shape[1:-1], self._spec.numbers.start])
            return tf.concat([tf.cast(pixels, rest.dtype), rest], axis=-1)

        return batch.replace(
            observation=restore(*batch.observation),
            next_observation=restore(*batch.next_observation),
        )

    def whole_steps(self) -> tf.Tensor:
        """How many of the latest steps still have all their frames."""
        oldest = self.metadata["step of each frame"].sparse_read(
            self.metadata["frames"] % self._capacity
        )
        return self.metadata["steps"] - (oldest + self._stack + 1)

    def blocks(self) -> Iterator[dict[str, Any]]:
        """The frames, in pieces that `write` takes as keyword arguments."""
        used = min(int(self.metadata["frames"]), self._capacity)
        length = max(BLOCK_BYTES // self._frame_size, 1)
        for start in range(0, used, length):
            slots = tf.range(start, min(start + length, used), dtype=tf.int64)
            yield {"slots": slots, "frames": self.frames.sparse_read(slots)}

    def write(self, slots: tf.Tensor, frames: tf.Tensor) -> None:
        """Puts frames into the ring."""
        tf.raw_ops.ResourceScatterUpdate(resource=self.frames.handle, indices=slots, updates=frames)

    def _newest(self, observation: tf.Tensor) -> tf.Tensor:
        newest = observation[:, self._stack - 1 : self._spec.numbers.start : self._stack]
        return tf.cast(newest, tf.uint8)

    def _append(self, frames: tf.Tensor) -> tf.Tensor:
        """Stores frames, and returns the number that the first one gets."""
        first, count = self.metadata["frames"].value(), tf.shape(frames, tf.int64)[0]
        slots = (first + tf.range(count)) % self._capacity
        self.write(slots, frames)
        tf.raw_ops.ResourceScatterUpdate(
            resource=self.metadata["step of each frame"].handle,
            indices=slots,
            updates=self.metadata["steps"].value(),
        )
        self.metadata["frames"].assign(first + count)
        return first
