"""Acting on NumPy arrays. This is the one place that chooses between NumPy and TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.runtime.devices import HOST
from tfrl.runtime.executor import Step, compile_step
from tfrl.runtime.numpy_graph import Counter, translate

_BLOCK = 64  # the steps that go into replay at once


class Actor:
    """Runs a policy in NumPy, where that has all its ops and is quicker, and else in TensorFlow."""

    def __init__(
        self,
        in_tensorflow: Step,
        traced: Any,
        counter: Counter | None = None,
        store: "BlockStore | None" = None,
        detached: bool = False,
    ) -> None:
        """Both forms take the same arrays, of which the second has a row for each observation.

        Args:
            in_tensorflow: The compiled function.
            traced: A concrete function for NumPy to run in its place. None rules NumPy out.
            counter: How the first argument grows, if it seeds the policy's noise.
            store: What `in_tensorflow` does beyond `traced`, which then may also write variables.
            detached: Whether NumPy may change its copies of variables, and never hands them back.
        """
        self._in_tensorflow, self._store = in_tensorflow, store
        self._in_numpy: Any = traced and translate(traced, counter, writes=bool(store) or detached)
        self._has_weights = False

    def __call__(self, *arrays: Any) -> Sequence[np.ndarray]:
        graph = self._in_numpy
        if not graph or len(arrays[1]) > graph.most_rows:
            return self._in_tensorflow(*arrays)
        if not self._has_weights:
            graph.read_weights()
            self._has_weights = True
        if self._store:
            self._store.add(arrays)
        return graph(*arrays)

    def refresh(self, count: int) -> None:
        """Copies the weights and draws noise from that count on, while another thread may act."""
        if self._in_numpy:
            self._in_numpy.read_weights()
            self._in_numpy.draw_ahead(count)

    def sync(self) -> None:
        """Hands the variables back to TensorFlow. Call it before they are read or changed."""
        if self._has_weights and self._store:
            self._in_numpy.write_variables()
            self._store.flush()
        self._has_weights = False

    def state(self) -> dict[str, Any] | None:
        """Returns what a checkpoint must hold beside the variables, once `sync` has been called."""
        return None

    def restore(self, state: dict[str, Any] | None) -> None:
        """Takes up what any actor's `state` has returned, once the variables are restored."""


class BlockStore:
    """Gathers the last arguments of an actor's calls, and stores them with one call for many."""

    def __init__(
        self,
        store: Callable[..., Any],
        signature: Sequence[tf.TensorSpec],
        saved: Sequence[tf.Variable],
    ) -> None:
        """`store` takes a block [T, ...] of each of those arguments, as in `signature`."""

        def store_first(count: tf.Tensor, *blocks: tf.Tensor) -> list[tf.Tensor]:
            with tf.device(HOST):
                store(*(block[:count] for block in blocks))
            return [count]

        self._signature, self._waiting = signature, 0
        specs = [tf.TensorSpec([_BLOCK, *spec.shape], spec.dtype) for spec in signature]
        self._compile = lambda: compile_step(
            store_first, [tf.TensorSpec([], tf.int32), *specs], saved, "threads"
        )
        self._blocks: list[np.ndarray] = []

    def add(self, arrays: Sequence[Any]) -> None:
        """Takes in the last arguments of one call."""
        if not self._blocks:  # only now, as an actor in TensorFlow never needs them
            self._store = self._compile()
            self._blocks = [
                np.zeros([_BLOCK, *spec.shape], spec.dtype.as_numpy_dtype)
                for spec in self._signature
            ]
        for block, rows in zip(self._blocks, arrays[-len(self._blocks) :], strict=True):
            block[self._waiting] = rows
        self._waiting += 1
        if self._waiting == _BLOCK:
            self.flush()

    def flush(self) -> None:
        """Stores the rows that wait."""
        if self._waiting:
            count, self._waiting = self._waiting, 0
            self._store(count, *self._blocks)
