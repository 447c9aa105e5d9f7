"""How workers add up their arrays: over inherited sockets on one machine, or over the network."""

import logging
import socket
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tfrl.errors import TfrlError, UsageError
from tfrl.runtime.devices import HOST

LOST_WORKER = (
    "Another worker has stopped, so this one stops too. The same command resumes the run from its "
    "last checkpoint."
)
_ALIGNMENT = 64  # in bytes, of the chunks of TensorFlow's ring all-reduce


class Exchange(Protocol):
    """One worker's link to the others. All must make the same calls, with equal shapes."""

    rank: int
    count: int

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The sum over the workers of a vector of int64."""

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        """The mean over the workers, also inside a traced function."""


class SocketExchange:
    """The chief has a socket to each other worker. None listens, and they carry only numbers."""

    def __init__(self, rank: int, count: int, sockets: list[socket.socket]) -> None:
        self.rank, self.count, self._sockets = rank, count, sockets
        with tf.device(HOST):
            self._turn = tf.Variable(0.0)

    def sum(self, values: np.ndarray) -> np.ndarray:
        flat = np.ravel(values)
        try:
            if self.rank:
                self._sockets[0].sendall(flat.tobytes())
                total = _receive(self._sockets[0], flat)
            else:
                total = _ring_sum([flat, *(_receive(each, flat) for each in self._sockets)])
                for each in self._sockets:
                    each.sendall(total.tobytes())
        except OSError:
            # The chief has said why it stopped, or else the launcher will.
            raise (SystemExit(1) if self.rank else TfrlError(LOST_WORKER)) from None
        return total.reshape(np.shape(values))

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        # Each worker's graph must make its exchanges in one order, and TensorFlow orders only the
        # uses of a variable. The raw op keeps that variable out of those that a checkpoint needs.
        def take_turn() -> Any:
            return tf.raw_ops.AssignVariableOp(resource=self._turn.handle, value=0.0)

        share = 1 / self.count  # TensorFlow's all-reduce too multiplies, and does not divide
        with tf.device(HOST):
            with tf.control_dependencies([take_turn()]):
                mean = tf.numpy_function(lambda x: self.sum(x) * share, [values], values.dtype)
            with tf.control_dependencies([mean]):
                take_turn()
        return tf.ensure_shape(mean, values.shape)


class NetworkExchange:
    """The workers that `TF_CONFIG` lists, on `tf.distribute`. Making it waits for all."""

    def __init__(self) -> None:
        try:
            cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec()
            if cluster:
                logging.getLogger(__name__).warning(
                    f"With TF_CONFIG, this worker opens its port in {cluster.as_dict()} "
                    "on every network interface, without authentication. Whoever reaches it can "
                    "run code as you, so keep it behind a firewall. On one machine, unset "
                    "TF_CONFIG and give --num_workers, which opens no port."
                )
            strategy = tf.distribute.MultiWorkerMirroredStrategy()
        except (RuntimeError, ValueError, KeyError, tf.errors.OpError) as error:
            raise UsageError(
                f"Cannot join the workers of TF_CONFIG: {error}. A process joins once, before it "
                "runs anything else in TensorFlow."
            ) from error
        self._strategy, self.count = strategy, strategy.num_replicas_in_sync
        resolver = strategy.cluster_resolver
        after_chief = resolver.task_type == "worker" and "chief" in cluster.jobs
        self.rank = (resolver.task_id or 0) + after_chief
        self._sum = tf.function(
            lambda numbers: strategy.reduce("SUM", numbers, axis=None),
            input_signature=[tf.TensorSpec([None], tf.int64)],
        )

    def sum(self, values: np.ndarray) -> np.ndarray:
        return self._sum(values).numpy()

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        return self._strategy.reduce("MEAN", values, axis=None)


def _receive(link: socket.socket, like: np.ndarray) -> np.ndarray:
    left = memoryview(content := bytearray(like.nbytes))
    while left:
        if not (size := link.recv_into(left)):
            raise ConnectionResetError
        left = left[size:]
    return np.frombuffer(content, like.dtype)


def _ring_sum(arrays: list[np.ndarray]) -> np.ndarray:
    """Adds in the order of TensorFlow's ring all-reduce, so that both exchanges round alike."""
    count, unit = len(arrays), _ALIGNMENT // arrays[0].itemsize
    size = -(-arrays[0].size // (count * unit)) * unit
    chunks = []
    for first in range(count):
        parts = [each[first * size :][:size] for each in arrays[first:] + arrays[:first]]
        chunks.append(sum(parts[1:], parts[0]))
    return np.concatenate(chunks)
