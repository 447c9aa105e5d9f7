"""Running a small traced function in NumPy, where a call of TensorFlow costs more than the work.

It agrees with TensorFlow within rounding. What it cannot run, it leaves to TensorFlow.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.runtime.devices import HOST
from tfrl.runtime.numpy_ops import Kernel, kernel_of

_MOST_PRODUCTS = 2_500_000  # of a weight and a row, in a call; beyond, TensorFlow is as quick
_DRAWS_AT_ONCE = 256
_TYPES = tf.float32, tf.float64, tf.int32, tf.int64, tf.bool
# What a tensor depends on, as bits.
_ROWS, _WEIGHTS, _COUNTER = 1, 2, 4
_WRITES: dict[str, Kernel] = {
    "AssignVariableOp": lambda old, new: np.array(new),
    "AssignAddVariableOp": np.add,
    "AssignSubVariableOp": np.subtract,
}
_Steps = list[tuple[Kernel, Any, int]]  # each with what picks its inputs, and its output's slot


class Counter(NamedTuple):
    """A function's first argument, which seeds its noise and grows by `stride` with each call."""

    stride: int
    xla: bool  # whose generator gives other numbers


class _UnknownOpError(Exception):
    pass


class _Copy:
    """The NumPy copy of a variable that the graph changes."""

    value: Any

    def __init__(self, handle: tf.Tensor, dtype: tf.DType) -> None:
        self.handle, self.dtype = handle, dtype

    def kernel(self, op: tf.Operation) -> Kernel:
        if change := _WRITES.get(op.type):
            return lambda given: setattr(self, "value", change(self.value, given))
        return lambda: self.value


class NumPyGraph:
    """A function that `translate` has made. It uses the weights that `read_weights` last saw.

    Attributes:
        most_rows: The largest batch for which it is quicker than TensorFlow.
    """

    def __init__(self, traced: Any, counter: Counter | None, writes: bool) -> None:
        count = len(traced.inputs) - len(traced.captured_inputs)
        arguments, captures = traced.inputs[:count], traced.inputs[count:]
        self._traced, self._counter = traced, counter
        self._depends = {each.op: _ROWS for each in arguments} | {c.op: _WEIGHTS for c in captures}
        if counter:
            self._depends[arguments[0].op] = _COUNTER
        ops = traced.graph.get_operations()  # in the order of the program
        effects = [op for op in ops if op.op_def.is_stateful]
        if {op.type for op in effects} - {"ReadVariableOp", *(_WRITES if writes else ())}:
            raise _UnknownOpError
        handles = dict(zip((each.op for each in captures), traced.captured_inputs, strict=True))
        if any(op.inputs[0].op not in handles for op in effects):
            raise _UnknownOpError
        written = {op.inputs[0].op: op.inputs[1].dtype for op in effects if op.type in _WRITES}
        self._copies = {op: _Copy(handles[op], dtype) for op, dtype in written.items()}
        self._depends |= dict.fromkeys(written, _ROWS)
        for op in ops:
            sources = (self._depends[each.op] for each in op.inputs)
            self._depends.setdefault(op, functools.reduce(operator.or_, sources, 0))

        if any(each.dtype not in (*_TYPES, tf.resource) for each in captures):
            raise _UnknownOpError
        self._values: list[Any] = [None] * count
        self._values += [x if x.dtype == tf.resource else x.numpy() for x in traced.captured_inputs]
        self._slots = {each.ref(): slot for slot, each in enumerate(traced.inputs)}
        places = {id(each): slot for slot, each in enumerate(self._values)}
        self._variable_slots = [places[id(each.handle)] for each in traced.variables]
        self._once: _Steps = []  # for each reading of the weights
        self._each_call: _Steps = []
        self._noise: dict[int, tf.Tensor] = {}
        self._drawn: list[tuple[int, np.ndarray]] = []  # by slot, for each of `_counts`
        self._counts = range(0)
        self._ahead = self._drawn, self._counts
        self._types = [each.dtype.as_numpy_dtype for each in arguments]
        for op in effects:  # before all else, so that they keep their order
            if copy := self._copies.get(op.inputs[0].op):
                slot = self._plan(op, copy.kernel(op), [*map(self._slot_of, op.inputs[1:])])
                self._slots |= {each.ref(): slot for each in op.outputs}
        self._results = [self._slot_of(each) for each in traced.outputs]
        products = (op for op in self._depends if op.type == "MatMul")
        weights = sum(math.prod(size or 1 for size in op.inputs[1].shape) for op in products)
        self.most_rows = _MOST_PRODUCTS // max(weights, 1)

    def read_weights(self, given: Sequence[np.ndarray] | None = None) -> None:
        """Copies the weights. Call it before the first use, and whenever they have changed.

        The arrays that are `given` stand in for the values of the traced function's `variables`.
        """
        values = self._values.copy()
        for slot, value in zip(self._variable_slots, given, strict=True) if given else ():
            values[slot] = value
        self._values = _run(self._once, values)
        for copy in self._copies.values():
            copy.value = _read(copy.handle, copy.dtype)

    def draw_ahead(self, count: int) -> None:
        """Draws the noise that follows the present draws, or begins at a `count` beyond them."""
        count = max(count, self._counts.stop)
        if self._noise and count not in self._ahead[1]:
            self._ahead = self._draws_from(count)

    def write_variables(self) -> None:
        """Gives TensorFlow's variables the changes that the calls since `read_weights` made."""
        for copy in self._copies.values():
            value = tf.constant(copy.value, copy.dtype)
            tf.raw_ops.AssignVariableOp(resource=copy.handle, value=value)

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        values = self._values.copy()  # so that threads may share a policy
        values[: len(self._types)] = map(np.asarray, arrays, self._types)
        if self._noise:
            turn = self._turn_of(int(arrays[0]))
            for slot, draws in self._drawn:
                values[slot] = draws[turn]
        _run(self._each_call, values)
        return [np.asarray(values[slot]) for slot in self._results]

    def _slot_of(self, tensor: tf.Tensor) -> int:
        """Returns the index of a tensor's value in `_values`, and plans all that leads to it."""
        if tensor.ref() in self._slots:
            return self._slots[tensor.ref()]
        op = tensor.op
        if op.type in ("Identity", "StopGradient"):
            return self._slot_of(op.inputs[0])
        if tensor.dtype not in _TYPES:
            raise _UnknownOpError
        if op.type == "Const":
            slot = self._new_slot(np.asarray(tf.get_static_value(tensor)))
        elif tensor.shape.num_elements() == 0:  # such as the memory of a policy that has none
            slot = self._new_slot(np.zeros(tensor.shape, tensor.dtype.as_numpy_dtype))
        elif self._depends[op] == _COUNTER:
            slot = self._new_slot()
            self._noise[slot] = tensor
        else:
            reader = functools.partial(_read, dtype=tensor.dtype)
            kernel = reader if op.type == "ReadVariableOp" else kernel_of(op)
            if kernel is None:
                raise _UnknownOpError
            slot = self._plan(op, kernel, [self._operand(kernel, op, x) for x in op.inputs])
            if op.type in ("Split", "SplitV", "Unpack"):
                for index, part in enumerate(op.outputs):
                    self._slots[part.ref()] = self._plan(op, operator.itemgetter(index), [slot])
        return self._slots.setdefault(tensor.ref(), slot)

    def _operand(self, kernel: Kernel, op: tf.Operation, given: tf.Tensor) -> int:
        """Broadcasting triples the time of a small sum, so a bias gets the rows' shape once."""
        slot, shape = self._slot_of(given), op.outputs[0].shape
        is_bias = given.shape.rank == 1 and not self._depends[given.op] & (_ROWS | _COUNTER)
        if not (isinstance(kernel, np.ufunc) and is_bias and shape.is_fully_defined()):
            return slot
        return self._plan(given.op, functools.partial(np.full, tuple(shape)), [slot])

    def _plan(self, op: tf.Operation, kernel: Kernel, inputs: list[int]) -> int:
        steps = self._each_call if self._depends[op] & (_ROWS | _COUNTER) else self._once
        # Only for two slots or more does itemgetter give a sequence, so fewer become a slice.
        slots = inputs if len(inputs) > 1 else [slice(sum(inputs), sum(inputs) + len(inputs))]
        steps.append((kernel, operator.itemgetter(*slots), self._new_slot()))
        return steps[-1][-1]

    def _new_slot(self, value: Any = None) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _turn_of(self, count: int) -> int:
        """Returns the index in `_drawn` of the noise for that count."""
        if count not in self._counts:
            ahead = self._ahead
            self._drawn, self._counts = ahead if count in ahead[1] else self._draws_from(count)
        return self._counts.index(count)

    def _draws_from(self, count: int) -> tuple[list[tuple[int, np.ndarray]], range]:
        assert self._counter
        counts = range(count, count + self._counter.stride * _DRAWS_AT_ONCE, self._counter.stride)
        with tf.device(HOST):
            draws = [each.numpy() for each in self._draw(tf.constant(np.array(counts)))]
        return list(zip(self._noise, draws, strict=True)), counts

    @functools.cached_property
    def _draw(self) -> Callable[[tf.Tensor], list[tf.Tensor]]:
        """The part of the graph that depends on the counter alone, for many counts."""
        noise, name = list(self._noise.values()), self._traced.inputs[0].name
        whole = self._traced.graph.as_graph_def()
        part = tf.compat.v1.GraphDef(versions=whole.versions, library=whole.library)
        kept = {op.name for op, depends in self._depends.items() if not depends & ~_COUNTER}
        part.node.extend(node for node in whole.node if node.name in kept and node.op != "NoOp")
        for node in part.node:  # which need not wait for anything
            node.input[:] = [each for each in node.input if not each.startswith("^")]

        def draw(count: tf.Tensor) -> list[tf.Tensor]:
            return tf.import_graph_def(part, {name: count}, [each.name for each in noise])

        types = [each.dtype for each in noise]
        draws = tf.function(
            lambda counts: tf.map_fn(draw, counts, fn_output_signature=types),
            autograph=False,
            jit_compile=bool(self._counter and self._counter.xla),
        )
        return draws.get_concrete_function(tf.TensorSpec([_DRAWS_AT_ONCE], tf.int64))


def translate(
    traced: Any, counter: Counter | None = None, writes: bool = False
) -> NumPyGraph | None:
    """Translates a concrete function to NumPy, or returns None if it has an unknown op.

    It may change variables only with `writes`, for a caller that then uses `write_variables`.
    """
    try:
        return NumPyGraph(traced, counter, writes)
    except (_UnknownOpError, RecursionError):
        return None


@np.errstate(all="ignore")  # as in TensorFlow; callers look for NaN
def _run(steps: _Steps, values: list[Any]) -> list[Any]:
    for kernel, inputs_among, output in steps:
        values[output] = kernel(*inputs_among(values))
    return values


def _read(handle: tf.Tensor | np.ndarray, dtype: tf.DType) -> np.ndarray:
    if isinstance(handle, np.ndarray):
        return handle
    return np.asarray(tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype))
