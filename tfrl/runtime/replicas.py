"""What an agent knows of data-parallel training."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Replicas:
    """The workers that train copies of one agent. By default there is only this one.

    Attributes:
        mean: A tensor's mean over the workers, all of which must call it in the same order.
    """

    count: int = 1
    mean: Callable[[tf.Tensor], tf.Tensor] = lambda values: values

    def average(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        """The workers' means of several tensors of one type, in a single exchange."""
        if self.count == 1:
            return tensors
        joined = self.mean(tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0))
        pieces = tf.split(joined, [tensor.shape.num_elements() for tensor in tensors])
        return [tf.reshape(piece, t.shape) for piece, t in zip(pieces, tensors, strict=True)]

    def standardize(self, rows: tf.Tensor) -> tf.Tensor:
        """`losses.standardize` of each of rows [N, ...], joined with its fellows on all workers."""
        axes, count = list(range(1, rows.shape.rank)), rows.shape[1:].num_elements() * self.count
        if count == 1:
            return rows
        centred = rows - self.mean(tf.reduce_mean(rows, axes, keepdims=True))
        variance = self.mean(tf.reduce_mean(tf.square(centred), axes, keepdims=True))
        return centred / (tf.sqrt(variance * count / (count - 1)) + 1e-8)


ALONE = Replicas()
