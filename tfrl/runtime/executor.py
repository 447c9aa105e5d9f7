"""Running a loop's step: a function from tensors to tensors, called with NumPy arrays.

`PlainStep` is a `tf.function` and nothing more. `PackedStep` gives the same bits sooner.
"""

import contextlib
import functools
import importlib
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.runtime.devices import HOST, default_device

Function: TypeAlias = Callable[..., Sequence[tf.Tensor]]
Step: TypeAlias = Callable[..., list[np.ndarray]]
# "threads" runs ops side by side. Where all are tiny, it is faster to run them "inline", in the
# caller's thread, or to fuse them with "xla". "eager" compiles nothing, for debugging.
Engine: TypeAlias = Literal["threads", "inline", "xla", "eager"]

_CONTROL_FLOW = {"If", "StatelessIf", "While", "StatelessWhile", "Case", "StatelessCase"}


def trace(function: Callable[..., Any], **options: Any) -> Any:
    """Makes a `tf.function` without AutoGraph, which takes seconds to convert tfrl's code."""
    return tf.function(function, autograph=False, **options)


def call_with_autograph(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Calls an agent's or a user's function, in which Python's `if` and `for` may take tensors."""
    call = _call if tf.executing_eagerly() else _converted_call()
    return call(function, arguments, keywords)


def _call(function: Callable[..., Any], arguments: tuple, keywords: dict[str, Any]) -> Any:
    return function(*arguments, **keywords)


@functools.cache
def _converted_call() -> Callable[..., Any]:
    return tf.autograph.to_graph(_call)


def compile_step(
    function: Function,
    signature: Sequence[tf.TensorSpec],
    saved: Iterable[tf.Variable],
    engine: Engine,
) -> Step:
    """Traces a function whose arguments and results all have fixed shapes.

    `saved` are the variables that checkpoints hold. A step that uses another could not resume.
    """
    if engine == "eager":
        return PlainStep(function, signature, engine)
    kind: Any = PackedStep if can_pack() else PlainStep
    # Inline, a step that spans two devices hangs, and one with control flow can.
    engine = "threads" if engine == "inline" and default_device() != HOST else engine
    step = kind(function, signature, engine)
    if engine == "inline" and _op_types(step.traced) & _CONTROL_FLOW:
        step = kind(function, signature, "threads")
    known = {variable.ref() for variable in saved}
    if missed := [v for v in step.traced.variables if v.ref() not in known]:
        raise UsageError(
            f"The agent uses a variable that no checkpoint would hold ({missed[0].name}, of "
            f"shape {missed[0].shape}). Build it in the constructor, as an attribute."
        )
    unseeded = "Random", "TruncatedNormal", "Multinomial"
    if any(op.startswith(unseeded) for op in _op_types(step.traced)):
        logging.getLogger(__name__).warning(
            "The agent draws from TensorFlow's global generator, so runs will not repeat and "
            "resume will not be exact. Give the seed that it gets to tf.random.stateless_* ops."
        )
    return step


class PlainStep:
    """The reference, which uses only TensorFlow's public functions."""

    def __init__(
        self, function: Function, signature: Sequence[tf.TensorSpec], engine: Engine
    ) -> None:
        self._signature = signature
        self.traced: Any = function
        if engine != "eager":
            compiled = trace(function, jit_compile=engine == "xla")
            self.traced = compiled.get_concrete_function(*signature)

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        pairs = zip(arrays, self._signature, strict=True)
        tensors = [tf.constant(np.array(x, spec.dtype.as_numpy_dtype)) for x, spec in pairs]
        return [np.asarray(result) for result in self.traced(*tensors)]


class PackedStep:
    """A step whose arguments and results each travel as one array of bytes.

    TensorFlow spends about 0.1 ms in Python on each tensor that enters or leaves a function, which
    for a dozen is a good part of an update. The function is then run by the private call with which
    TensorFlow runs any single op, and that saves another 0.1 ms.
    """

    def __init__(
        self, function: Function, signature: Sequence[tf.TensorSpec], engine: Engine
    ) -> None:
        self._context, self._execute = _private_calls()
        # The bytes are taken apart and joined on the host. XLA, though, spans only one device.
        device = default_device()
        spans = device != HOST and engine != "xla"
        self._outside: Any = functools.partial(tf.device, HOST) if spans else contextlib.nullcontext
        self._inside: Any = (
            functools.partial(tf.device, device) if spans else contextlib.nullcontext
        )
        self._function = function
        self._inputs = _record_type(signature)
        self._bytes = _aligned_bytes(self._inputs.itemsize)
        self._record = np.ndarray(1, self._inputs, self._bytes)
        # Another device would keep its first copy of a tensor, so it needs a new one in each call.
        self._packed = self._as_tensor() if device == HOST else None
        self._copies_input = engine != "xla"  # XLA never hands an input on
        executor = "SINGLE_THREADED_EXECUTOR" if engine == "inline" else ""
        with tf.experimental.function_executor_type(executor):
            compiled = trace(self._on_bytes, jit_compile=engine == "xla")
            self.traced = compiled.get_concrete_function(tf.TensorSpec(self._bytes.shape, tf.uint8))
            options = self._context.function_call_options.as_attrs()
        self._attributes = None if engine == "xla" else sum(options.items(), ())
        self._name, self._captures = self.traced.name, self.traced.captured_inputs

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        self._record[0] = arrays
        packed = self._as_tensor() if self._packed is None else self._packed
        with self._outside():
            inputs = [packed, *self._captures]
            [result] = self._execute(self._name, 1, inputs, self._attributes, self._context)
        return list(np.frombuffer(result.numpy(), self._outputs)[0])

    def _as_tensor(self) -> tf.Tensor:
        return tf.experimental.dlpack.from_dlpack(self._bytes.__dlpack__())  # copies nothing

    def _on_bytes(self, packed: tf.Tensor) -> tf.Tensor:
        if self._copies_input:  # or a variable could keep memory that the next call overwrites
            packed = tf.raw_ops.DeepCopy(x=packed)
        fields = [self._inputs[name] for name in self._inputs.names or ()]
        pieces = tf.split(packed, [field.itemsize for field in fields])
        arguments = list(map(_from_bytes, pieces, fields))
        with self._inside():
            results = self._function(*arguments)
        self._outputs = _record_type(results)
        return tf.concat([_to_bytes(result) for result in results], axis=0)


@functools.cache
def can_pack() -> bool:
    """Whether this TensorFlow still has what `PackedStep` needs."""
    try:
        [doubled] = PackedStep(lambda x: [2 * x], [tf.TensorSpec([])], "threads")(3.0)
        if doubled == 6:
            return True
        cause = "it gives a wrong result"
    except Exception as error:  # of any type, as nothing was promised
        cause = f"{type(error).__name__}: {error}"
    logging.getLogger(__name__).warning(
        f"TensorFlow {tf.__version__} lacks a private call that tfrl uses for speed ({cause}). "
        "Training gives the same results without it, but more slowly."
    )
    return False


def _private_calls() -> tuple[Any, Callable[..., Any]]:
    context, execute = (
        importlib.import_module(f"tensorflow.python.eager.{name}")
        for name in ("context", "execute")
    )
    return context.context(), execute.execute


def _op_types(traced: Any) -> set[str]:
    definition = traced.graph.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    return {node.op for node in nodes}


def _aligned_bytes(count: int) -> np.ndarray:
    """TensorFlow's kernels need memory that begins at a multiple of 64."""
    room = np.zeros(count + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:count]


def _record_type(specs: Sequence[tf.TensorSpec | tf.Tensor]) -> np.dtype:
    return np.dtype([("", spec.dtype.as_numpy_dtype, tuple(spec.shape)) for spec in specs])


def _from_bytes(piece: tf.Tensor, field: np.dtype) -> tf.Tensor:
    if field.base.itemsize == 1:
        return tf.cast(tf.reshape(piece, field.shape), field.base)
    return tf.bitcast(tf.reshape(piece, [*field.shape, field.base.itemsize]), field.base)


def _to_bytes(tensor: tf.Tensor) -> tf.Tensor:
    convert = tf.cast if tensor.dtype.size == 1 else tf.bitcast
    return tf.reshape(convert(tensor, tf.uint8), [-1])
