"""TensorFlow's ops in NumPy: those of perceptrons, recurrent cells and sampling."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

Kernel: TypeAlias = Callable[..., Any]

# For more products OpenBLAS wakes its threads, which then spin on the cores that TensorFlow needs.
_ONE_THREAD = 2**18

_PLAIN: dict[str, Kernel] = {
    "Abs": np.abs,
    "AddN": lambda first, *rest: sum(rest, first),
    "AddV2": np.add,
    "ConcatV2": lambda *parts: np.concatenate(parts[:-1], parts[-1].item()),
    "DivNoNan": lambda x, y: np.where(y == 0, y, x / y),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Equal": np.equal,
    "Exp": np.exp,
    "ExpandDims": lambda x, axis: np.expand_dims(x, axis.item()),
    "Fill": np.full,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Log": np.log,
    "LogicalAnd": np.logical_and,
    "LogicalNot": np.logical_not,
    "LogSoftmax": lambda x: _log_softmax(x),
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "RealDiv": np.divide,
    "Reshape": lambda x, shape: x.reshape(shape),
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "SelectV2": np.where,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softmax": lambda x: np.exp(_log_softmax(x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Square": np.square,
    "SquaredDifference": lambda x, y: np.square(x - y),
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "ZerosLike": np.zeros_like,
}
_REDUCTIONS: dict[str, Kernel] = {
    "Max": functools.partial(np.maximum.reduce, initial=-np.inf),  # also of no numbers
    "Sum": np.add.reduce,
}


def kernel_of(op: tf.Operation) -> Kernel | None:
    """Returns an op's NumPy function, which gives a list if the op splits, or None if unknown."""
    dtype, of = op.outputs[0].dtype.as_numpy_dtype, op.get_attr
    match op.type:
        case "ArgMax" | "Max" if op.inputs[0].op.type in ("Log", "Rsqrt", "Sqrt"):
            return None  # TensorFlow's optimiser swaps the two ops, which changes what NaN does
        case "ArgMax" if op.inputs[0].dtype.is_floating:
            lowest = op.inputs[0].dtype.min  # TensorFlow passes over a NaN, and NumPy picks it
            return lambda x, axis: np.fmax(x, lowest).argmax(axis.item()).astype(dtype)
        case "ArgMax":
            return lambda x, axis: x.argmax(axis.item()).astype(dtype)
        case "BiasAdd" if of("data_format") == b"NHWC":
            return np.add
        case "Cast":
            return lambda x: x.astype(dtype)
        case "MatMul" if not (of("transpose_a") or of("transpose_b")):
            rows = op.inputs[0].shape[0] if op.inputs[0].shape.rank else None
            size = op.inputs[1].shape.num_elements()
            return np.dot if rows and size and rows * size <= _ONE_THREAD else _product
        case "Max" | "Mean" | "Sum":
            return _reduction(op) if op.outputs[0].dtype.is_floating else None
        case "OneHot" if of("axis") == -1:
            return lambda x, depth, on, off: np.where(x[..., None] == np.arange(depth), on, off)
        case "Pack":
            axis = of("axis")
            return lambda *parts: np.stack(parts, axis)
        case "Relu":
            zero = np.zeros((), dtype)  # NumPy would take longer to convert a 0 than to compare
            return lambda x: np.maximum(x, zero)
        case "Shape":
            return lambda x: np.array(x.shape, dtype)
        case "Split" | "SplitV":
            return _split(op)
        case "StridedSlice":
            return _slice(op)
        case "Unpack":
            axis = of("axis")
            return lambda x: list(np.moveaxis(x, axis, 0))
    return _PLAIN.get(op.type)


def _product(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    rows = max(_ONE_THREAD // max(weights.size, 1), 1)
    if len(x) <= rows:
        return np.dot(x, weights)
    return np.concatenate([np.dot(x[at : at + rows], weights) for at in range(0, len(x), rows)])


def _log_softmax(x: np.ndarray) -> np.ndarray:
    x = x - np.maximum.reduce(x, -1, keepdims=True)
    return x - np.log(np.add.reduce(np.exp(x), -1, keepdims=True))


def _reduction(op: tf.Operation) -> Kernel | None:
    if (axes := tf.get_static_value(op.inputs[1])) is None:
        return None
    axes, keep = tuple(np.ravel(axes).tolist()), op.get_attr("keep_dims")
    reduce = _REDUCTIONS.get(op.type, np.mean)
    return lambda x, _: reduce(x, axes, keepdims=keep)


def _split(op: tf.Operation) -> Kernel | None:
    place = int(op.type == "Split")
    axis = tf.get_static_value(op.inputs[0 if place else 2])
    if axis is None or op.outputs[0].shape.rank is None:
        return None
    if None in (sizes := [part.shape[int(axis)] for part in op.outputs]):
        return None
    before = (slice(None),) * (int(axis) % op.outputs[0].shape.rank)
    ends = np.cumsum(sizes).tolist()
    parts = [(*before, slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)]
    return lambda *inputs: [inputs[place][part] for part in parts]


def _slice(op: tf.Operation) -> Kernel | None:
    bounds = [tf.get_static_value(each) for each in op.inputs[1:]]
    if any(each is None for each in bounds):
        return None
    parts: list[Any] = []
    for place, (begin, end, stride) in enumerate(np.transpose(bounds).tolist()):
        kinds = "ellipsis", "new_axis", "shrink_axis", "begin", "end"
        dots, new, single, no_begin, no_end = (op.get_attr(f"{k}_mask") >> place & 1 for k in kinds)
        span = slice(None if no_begin else begin, None if no_end else end, stride)
        parts.append(... if dots else None if new else begin if single else span)
    index = tuple(parts)
    return lambda x, *_: x[index]
