"""Running a small traced function in NumPy, where a call of TensorFlow costs more than the work.

It agrees with TensorFlow within rounding. What it cannot run, it leaves to TensorFlow.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.devices import HOST
from tfrl.numpy_ops import Kernel, kernel_of

_MOST_PRODUCTS = 1_000_000  # of a weight and a row, in a call; beyond, TensorFlow is as quick
_DRAWS_AT_ONCE = 256
_TYPES = tf.float32, tf.float64, tf.int32, tf.int64, tf.bool
# What a tensor depends on, as bits.
_ROWS, _WEIGHTS, _COUNTER = 1, 2, 4
_Steps = list[tuple[Kernel, list[int], int]]  # each with the places of its inputs and its output


class Counter(NamedTuple):
    """A function's first argument, which seeds its noise and grows by `stride` with each call."""

    stride: int
    xla: bool  # whose generator gives other numbers


class _Unknown(Exception):
    pass


class NumPyGraph:
    """Use `translate` to make one. It computes with the weights that `read_weights` last saw.

    Attributes:
        most_rows: The largest batch for which it is quicker than TensorFlow.
    """

    def __init__(self, traced: Any, counter: Counter | None) -> None:
        count = len(traced.inputs) - len(traced.captured_inputs)
        arguments, captures = traced.inputs[:count], traced.inputs[count:]
        self._traced, self._counter = traced, counter
        self._depends = {each.op: _ROWS for each in arguments} | {c.op: _WEIGHTS for c in captures}
        if counter:
            self._depends[arguments[0].op] = _COUNTER
        for op in traced.graph.get_operations():  # in which each comes after its inputs
            if op.op_def.is_stateful and op.type != "ReadVariableOp":
                raise _Unknown
            sources = (self._depends[each.op] for each in op.inputs)
            self._depends.setdefault(op, functools.reduce(operator.or_, sources, 0))

        if any(each.dtype not in (*_TYPES, tf.resource) for each in captures):
            raise _Unknown
        self._values: list[Any] = [None] * count
        self._values += [x if x.dtype == tf.resource else x.numpy() for x in traced.captured_inputs]
        self._places = {each.ref(): place for place, each in enumerate(traced.inputs)}
        self._once: _Steps = []  # for each reading of the weights
        self._each_call: _Steps = []
        self._noise: dict[int, tf.Tensor] = {}
        self._drawn: dict[int, tuple[np.ndarray, ...]] = {}
        self._types = [each.dtype.as_numpy_dtype for each in arguments]
        self._results = [self._place_of(each) for each in traced.outputs]
        products = (op for op in self._depends if op.type == "MatMul")
        weights = sum(math.prod(size or 1 for size in op.inputs[1].shape) for op in products)
        self.most_rows = _MOST_PRODUCTS // max(weights, 1)

    def read_weights(self) -> None:
        """Call before the first use, and whenever the variables have changed."""
        self._values = _run(self._once, self._values.copy())

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        values = self._values.copy()  # so that threads may share a policy
        values[: len(self._types)] = map(np.asarray, arrays, self._types)
        if self._noise:
            for place, noise in zip(self._noise, self._noise_at(int(arrays[0])), strict=True):
                values[place] = noise
        _run(self._each_call, values)
        return [np.array(values[place]) for place in self._results]

    def _place_of(self, tensor: tf.Tensor) -> int:
        """Where its value will be in `_values`. Plans all that leads to it."""
        if tensor.ref() in self._places:
            return self._places[tensor.ref()]
        op = tensor.op
        if op.type in ("Identity", "StopGradient"):
            return self._place_of(op.inputs[0])
        if tensor.dtype not in _TYPES:
            raise _Unknown
        if op.type == "Const":
            place = self._new_place(np.asarray(tf.get_static_value(tensor)))
        elif self._depends[op] == _COUNTER:
            place = self._new_place()
            self._noise[place] = tensor
        else:
            kernel = _reader(tensor) if op.type == "ReadVariableOp" else kernel_of(op)
            if kernel is None:
                raise _Unknown
            place = self._plan(op, kernel, [self._place_of(each) for each in op.inputs])
            if op.type in ("Split", "SplitV", "Unpack"):
                for index, part in enumerate(op.outputs):
                    self._places[part.ref()] = self._plan(op, operator.itemgetter(index), [place])
        return self._places.setdefault(tensor.ref(), place)

    def _plan(self, op: tf.Operation, kernel: Kernel, inputs: list[int]) -> int:
        steps = self._each_call if self._depends[op] & (_ROWS | _COUNTER) else self._once
        steps.append((kernel, inputs, self._new_place()))
        return steps[-1][-1]

    def _new_place(self, value: Any = None) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _noise_at(self, count: int) -> tuple[np.ndarray, ...]:
        if count not in self._drawn:
            assert self._counter
            counts = count + self._counter.stride * np.arange(_DRAWS_AT_ONCE)
            with tf.device(HOST):
                draws = zip(
                    *(each.numpy() for each in self._draw(tf.constant(counts))), strict=True
                )
            self._drawn = dict(zip(counts.tolist(), draws, strict=True))
        return self._drawn[count]

    @functools.cached_property
    def _draw(self) -> Callable[[tf.Tensor], list[tf.Tensor]]:
        """The part of the graph that depends on the counter alone, for many counts."""
        noise, name = list(self._noise.values()), self._traced.inputs[0].name
        whole = self._traced.graph.as_graph_def()
        part = tf.compat.v1.GraphDef(versions=whole.versions, library=whole.library)
        kept = {op.name for op, depends in self._depends.items() if not depends & ~_COUNTER}
        part.node.extend(node for node in whole.node if node.name in kept and node.op != "NoOp")

        def draw(count: tf.Tensor) -> list[tf.Tensor]:
            return tf.import_graph_def(part, {name: count}, [each.name for each in noise])

        types = [each.dtype for each in noise]
        draws = tf.function(
            lambda counts: tf.map_fn(draw, counts, fn_output_signature=types),
            autograph=False,
            jit_compile=bool(self._counter and self._counter.xla),
        )
        return draws.get_concrete_function(tf.TensorSpec([_DRAWS_AT_ONCE], tf.int64))


def translate(traced: Any, counter: Counter | None = None) -> NumPyGraph | None:
    """A concrete function in NumPy, unless it changes a variable or has an op that is unknown."""
    try:
        return NumPyGraph(traced, counter)
    except (_Unknown, RecursionError):
        return None


def _run(steps: _Steps, values: list[Any]) -> list[Any]:
    read = values.__getitem__
    with np.errstate(all="ignore"):  # as in TensorFlow; callers look for NaN
        for kernel, inputs, output in steps:
            values[output] = kernel(*map(read, inputs))
    return values


def _reader(value: tf.Tensor) -> Kernel:
    return lambda handle: np.asarray(tf.raw_ops.ReadVariableOp(resource=handle, dtype=value.dtype))
