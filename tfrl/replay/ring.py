"""The ring buffer that stores replay's rows, however they are drawn."""

from typing import Any

import tensorflow as tf

from tfrl.runtime.memory import check_memory

BLOCK_BYTES = 16 * 2**20  # how much of a buffer is saved at a time


def row_bytes(data_spec: Any) -> int:
    """Returns the bytes that one item takes."""
    return sum(spec.shape.num_elements() * spec.dtype.size for spec in tf.nest.flatten(data_spec))


def check_fits_in_memory(data_spec: Any, rows: int) -> None:
    """Refuses a buffer at once that would get the process killed once it has filled."""
    needed = rows * row_bytes(data_spec)
    check_memory(needed, f"A replay buffer of {rows:,} rows", "Lower replay_capacity.")


class Ring(tf.Module):
    """The latest `length` time steps of `width` parallel streams, one variable a field.

    Time steps are numbered from 0 as they arrive, and keep their number when the ring wraps.
    """

    def __init__(self, data_spec: Any, width: int, length: int) -> None:
        super().__init__()
        check_fits_in_memory(data_spec, width * length)
        self._width = width
        self._length = length
        self._specs = tuple(tf.nest.flatten(data_spec))
        self.start = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.end = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.fields = [
            tf.Variable(tf.zeros([length * width, *spec.shape], spec.dtype), trainable=False)
            for spec in self._specs
        ]

    def span(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The number of the oldest time step held, and one past the newest."""
        end = self.end.value()
        return tf.maximum(end - self._length, self.start), end

    def write(self, fields: list[tf.Tensor]) -> tf.Tensor:
        """Appends fields of shape [T, width, ...]. The result is ready once all are written."""
        blocks = [
            tf.ensure_shape(field, [None, self._width, *spec.shape])
            for field, spec in zip(fields, self._specs, strict=True)
        ]
        count = tf.shape(blocks[0], tf.int64)[0]
        if blocks[0].shape[0] != 1:
            # Of a block longer than the ring only the tail survives; no row may be written twice.
            blocks = [block[-self._length :] for block in blocks]
        end = self.end.value() + count
        times = end + tf.range(-tf.shape(blocks[0], tf.int64)[0], 0)
        rows = self.rows(times[:, None], tf.range(self._width, dtype=tf.int64))
        writes = [
            tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=rows, updates=block)
            for variable, block in zip(self.fields, blocks, strict=True)
        ]
        with tf.control_dependencies([write for write in writes if write is not None]):
            return self.end.assign(end).value()

    def read(self, times: tf.Tensor, streams: tf.Tensor) -> list[tf.Tensor]:
        """Each field at the given time steps and streams, which broadcast against each other."""
        rows = self.rows(times, streams)
        return [variable.sparse_read(rows) for variable in self.fields]

    def rows(self, times: tf.Tensor, streams: tf.Tensor) -> tf.Tensor:
        """Returns the rows of each variable that hold those time steps and streams."""
        return times % self._length * self._width + streams
