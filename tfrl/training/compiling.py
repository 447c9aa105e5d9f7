"""Compiling a loop's step, so that calling it costs as little as TensorFlow allows."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError


class CompiledStep:
    """A `tf.function` from and to NumPy arrays, traced once.

    TensorFlow spends about 0.1 ms in Python on each tensor that enters or leaves a function, which
    for a dozen is a good part of an update. So all of them travel as one array of bytes.
    """

    def __init__(
        self,
        step: Callable[..., Sequence[tf.Tensor]],
        signature: Sequence[tf.TensorSpec],
        saved: Iterable[tf.Variable],
        eager: bool,
    ) -> None:
        """Traces the step.

        Args:
            step: A function from tensors to a list of tensors, all of fixed shape.
            signature: The shape and type of each argument.
            saved: The variables that checkpoints hold. A step that uses another could not resume.
            eager: Leave the function uncompiled, for debugging.
        """
        self._step = step
        self._inputs = _record_type(signature)
        self._graph = None
        if eager:
            return
        packed = tf.TensorSpec([self._inputs.itemsize], tf.uint8)
        self._graph = tf.function(self._packed_step).get_concrete_function(packed)
        self._captures = self._graph.captured_inputs
        known = {variable.ref() for variable in saved}
        if missed := [v for v in self._graph.variables if v.ref() not in known]:
            raise UsageError(
                f"The agent uses a variable that no checkpoint would hold ({missed[0].name}, of "
                f"shape {missed[0].shape}). Build it in the constructor, as an attribute."
            )
        _warn_of_unseeded_randomness(self._graph.graph)

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        """Runs the step."""
        packed = tf.constant(np.array([arrays], self._inputs).view(np.uint8))
        if self._graph is None:
            result = self._packed_step(packed)
        else:
            [result] = self._graph.inference_fn.call_flat(packed, *self._captures)
        record = np.frombuffer(result.numpy(), self._outputs)[0]
        return list(record)

    def _packed_step(self, packed: tf.Tensor) -> tf.Tensor:
        fields = [self._inputs[name] for name in self._inputs.names or ()]
        pieces = tf.split(packed, [field.itemsize for field in fields]) if fields else []
        results = self._step(*map(_from_bytes, pieces, fields))
        self._outputs = _record_type(results)
        return tf.concat([_to_bytes(result) for result in results], axis=0)


def _warn_of_unseeded_randomness(graph: tf.Graph) -> None:
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    if any(node.op.startswith(("Random", "TruncatedNormal", "Multinomial")) for node in nodes):
        logging.getLogger(__name__).warning(
            "The agent draws from TensorFlow's global generator, so runs will not repeat and "
            "resume will not be exact. Give the seed that it gets to tf.random.stateless_* ops."
        )


def _record_type(specs: Sequence[tf.TensorSpec | tf.Tensor]) -> np.dtype:
    return np.dtype([("", spec.dtype.as_numpy_dtype, tuple(spec.shape)) for spec in specs])


def _from_bytes(piece: tf.Tensor, field: np.dtype) -> tf.Tensor:
    if field.base.itemsize == 1:
        return tf.cast(tf.reshape(piece, field.shape), field.base)
    return tf.bitcast(tf.reshape(piece, [*field.shape, field.base.itemsize]), field.base)


def _to_bytes(tensor: tf.Tensor) -> tf.Tensor:
    convert = tf.cast if tensor.dtype.size == 1 else tf.bitcast
    return tf.reshape(convert(tensor, tf.uint8), [-1])
