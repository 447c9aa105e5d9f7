"""The steps between two bursts of updates, with no call of TensorFlow for each."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.runtime.devices import HOST
from tfrl.runtime.executor import compile_step
from tfrl.runtime.numpy_graph import NumPyGraph

_BLOCK = 64  # steps that go into replay at once


class ActingInNumPy:
    """The agent observes and acts in NumPy, while the transitions wait to be stored together."""

    def __init__(
        self,
        graph: NumPyGraph,
        store: Callable[..., Any],
        signature: Sequence[tf.TensorSpec],
        saved: Sequence[tf.Variable],
    ) -> None:
        """`store` takes a block [T, ...] of each of the graph's last arguments, `signature`."""

        def store_first(count: tf.Tensor, *blocks: tf.Tensor) -> list[tf.Tensor]:
            with tf.device(HOST):
                store(*(block[:count] for block in blocks))
            return [count]

        self._graph, self._waiting = graph, 0
        self._blocks = [np.zeros([_BLOCK, *s.shape], s.dtype.as_numpy_dtype) for s in signature]
        specs = [tf.TensorSpec(block.shape, block.dtype) for block in self._blocks]
        self._store = compile_step(
            store_first, [tf.TensorSpec([], tf.int32), *specs], saved, "threads"
        )

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        if self._waiting == _BLOCK:
            self._store_waiting()
        elif not self._waiting:
            self._graph.read_weights()
        for block, rows in zip(self._blocks, inputs[-len(self._blocks) :], strict=True):
            block[self._waiting] = rows
        self._waiting += 1
        return self._graph(*inputs)

    def hand_back(self) -> None:
        """Brings the variables and the buffer up to date. Call it before any use of those."""
        if self._waiting:
            self._graph.write_variables()
            self._store_waiting()

    def _store_waiting(self) -> None:
        count, self._waiting = self._waiting, 0
        self._store(count, *self._blocks)
