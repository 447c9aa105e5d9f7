"""From a policy's TensorFlow function to a TFLite or an ONNX file that is checked against it."""

import contextlib
import importlib.util
import io
import json
import logging
import math
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.errors import UsageError, needs_extra
from tfrl.wrappers.rows import Column
from tfrl.wrappers.spaces import leaves

_TRIALS = 64
# The newest that tf2onnx writes, and the first that compares text. No op of a policy differs.
_WRITTEN_OPSET, _TEXT_OPSET = 18, 19


def to_tflite(module: tf.Module, signature: Any, trials: Mapping[str, np.ndarray]) -> bytes:
    """Converts to TFLite, and refuses a file that acts otherwise on the `trials`."""
    with tempfile.TemporaryDirectory() as scratch:  # whose path, unlike a user's, is no pattern
        tf.saved_model.save(module, scratch, {"serving_default": signature})
        content = _convert_to_tflite(scratch)
    runner = _interpreter(content).get_signature_runner()
    _check("TFLite", lambda inputs: runner(**_as_bytes(inputs)), signature, trials, 1e-3)
    return content


def onnx_names(signature: Any, columns: Mapping[str, Column]) -> list[dict[str, str]]:
    """Names the inputs and the outputs for ONNX, where no two tensors can share a name."""
    # Of a policy from a table, "action" stays ahead of the outputs by column.
    ordered = sorted(
        signature.structured_outputs, key=lambda n: (bool(columns) and n != "action", n)
    )
    outputs = {name: "next_state" if name == "state" else name for name in ordered}
    inputs = {name: name for name in signature.structured_input_signature[1]}
    taken = {*outputs.values(), *inputs}
    return [inputs | {n: c.name for n, c in columns.items() if c.name not in taken}, outputs]


def to_onnx(
    signature: Any,
    columns: Mapping[str, Column],
    description: Mapping[str, Any],
    trials: Mapping[str, np.ndarray],
) -> bytes:
    """Converts to ONNX, with inputs named as their columns, and the description as metadata."""
    # ONNX Runtime reads this as it is imported. On Windows it also needs the call below.
    private = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "1"
    with needs_extra("onnx", "An ONNX export"), _quietly():
        import onnx
        import onnxruntime
        import tf2onnx
    if private:
        onnxruntime.disable_telemetry_events()

    specs = signature.structured_input_signature[1]
    names, outputs = onnx_names(signature, columns)
    unnamed = [tf.TensorSpec(spec.shape, spec.dtype) for spec in specs.values()]

    @tf.function(autograph=False)
    def function(*given: tf.Tensor) -> list[tf.Tensor]:
        answers = signature(**dict(zip(specs, given, strict=True)))
        return [answers[name] for name in outputs]

    # tf2onnx would cast text to numbers to compare it, and choose by a product, which spreads NaN.
    kept = {"Equal": "Equal", "SelectV2": "Where"}
    as_it_is = {ours: (lambda *_: None, [theirs]) for ours, theirs in kept.items()}
    try:
        with _quietly():
            model, _ = tf2onnx.convert.from_function(
                function, unnamed, _WRITTEN_OPSET, custom_op_handlers=as_it_is
            )
        # The constants that the function captures come out as further inputs.
        captured = function.get_concrete_function(*unnamed).captured_inputs
        constants = [each.numpy() for each in captured if each.dtype != tf.resource]
        for extra, value in zip(model.graph.input[len(specs) :], constants, strict=True):
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(np.array(value), extra.name)
            )
        del model.graph.input[len(specs) :]
        _name_tensors(model.graph, [*names.values(), *outputs.values()])
        if any(spec.dtype == tf.string for spec in specs.values()):
            next(each for each in model.opset_import if not each.domain).version = _TEXT_OPSET
            model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
        onnx.helper.set_model_props(model, {k: json.dumps(v) for k, v in description.items()})
        content, options = model.SerializeToString(), onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # of many types, from either library
        raise UsageError(
            f"ONNX cannot hold this policy: {str(error)[:500]} Use --format=saved_model."
        ) from error

    def play(inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        played = session.run(None, {names[name]: value for name, value in inputs.items()})
        return dict(zip(outputs, played, strict=True))

    _check("ONNX", play, signature, trials, 1e-4)
    return content


def _name_tensors(graph: Any, names: list[str]) -> None:
    """Renames the inputs and then the outputs."""
    ends = [*graph.input, *graph.output]
    new = dict(zip([each.name for each in ends], names, strict=True))
    for node in graph.node:
        node.input[:] = [new.get(name, name) for name in node.input]
        node.output[:] = [new.get(name, name) for name in node.output]
    for each in ends:
        each.name = new[each.name]
        for dimension in each.type.tensor_type.shape.dim[:1]:
            dimension.dim_param = "batch"


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _convert_to_tflite(saved_model: str) -> bytes:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return tf.lite.TFLiteConverter.from_saved_model(os.fspath(saved_model)).convert()
    except Exception as error:  # the converter's own type is not public
        ops = sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))
        cause = f"it lacks the ops {', '.join(ops)}" if ops else str(error)[:500]
        raise UsageError(
            f"TFLite cannot hold this policy: {cause}. Use --format=saved_model."
        ) from error


def trial_inputs(
    signature: Any,
    columns: Mapping[str, Column],
    weights: Mapping[str, tf.Variable],
    space: spaces.Space,
) -> dict[str, np.ndarray]:
    """Draws random rows of the observation space, around their mean where the weights tell it."""
    generator, inputs, start = np.random.default_rng(0), {}, 0
    mean, std = _moments(weights)
    specs = signature.structured_input_signature[1]
    for name in [*columns, *sorted(specs.keys() - columns.keys())]:
        shape, column = [_TRIALS, *specs[name].shape[1:]], columns.get(name, Column(name, 0))
        values = generator.integers(name != "action_mask", 4, shape).astype(np.float32)
        span = slice(start, start + (values[0].size if name == "observations" else column.size))
        start = span.stop
        if column.labels:
            values = generator.choice(np.array(column.labels, object), _TRIALS)
        elif name == "action_mask":
            values[np.arange(_TRIALS), generator.integers(shape[1], size=_TRIALS)] = 1
        elif span.start < span.stop <= len(mean):
            noise = generator.normal(size=(_TRIALS, span.stop - span.start))
            values[::2] = (mean[span] + std[span] * noise).reshape(shape)[::2]
        if name == "observations":
            values = _with_whole_numbers(values, space, generator)
        if column.usual and not column.labels:
            values[generator.random(_TRIALS) < 0.2] = np.nan
        inputs[name] = values
    return inputs


def _with_whole_numbers(
    values: np.ndarray, space: spaces.Space, generator: np.random.Generator
) -> np.ndarray:
    """Draws the parts that are no Box of floats, as a row outside them would test no network."""
    rows, start = values.reshape(_TRIALS, -1), 0
    for _, leaf in leaves(space):
        span = slice(start, start := start + math.prod(leaf.shape))
        if leaf.dtype.kind != "f":
            leaf.seed(int(generator.integers(2**31)))
            rows[:, span] = [np.ravel(leaf.sample()) for _ in range(_TRIALS)]
    return rows.reshape(values.shape)


def _moments(weights: Mapping[str, tf.Variable]) -> tuple[np.ndarray, np.ndarray]:
    """Finds the mean and the standard deviation that the policy's normaliser holds."""
    for name, mean in weights.items():
        if name == "observation_moments/mean":
            return mean.numpy(), abs(weights["observation_moments/variance"].numpy()) ** 0.5
        if name.endswith("/centre") and (scale := name.removesuffix("centre") + "scale") in weights:
            return np.ravel(mean), np.ravel(tf.math.reciprocal_no_nan(weights[scale]))
    return np.zeros(0), np.zeros(0)


def _check(
    form: str,
    play: Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]],
    signature: Any,
    inputs: Mapping[str, np.ndarray],
    tolerance: float,
) -> None:
    """Compares the results, as a few ops mean something else in another format."""
    played = _as_bytes(play(inputs))
    for name, expected in signature(**tf.nest.map_structure(tf.constant, inputs)).items():
        found, expected = played[name], expected.numpy()
        if expected.dtype == object:
            same = found == expected.astype(bytes)
        else:
            scale = np.nanmax(abs(expected), initial=1)
            same = np.isclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
        if same.mean() < 0.95:  # not all, as rounding may decide a near tie between two choices
            raise UsageError(
                f"{form} cannot hold this policy: it computes another {name}. Use "
                "--format=saved_model."
            )


def _as_bytes(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    def encoded(texts: np.ndarray) -> np.ndarray:
        return np.array([text.encode() if isinstance(text, str) else text for text in texts])

    return {k: encoded(each) if each.dtype == object else each for k, each in arrays.items()}


def _interpreter(content: bytes) -> Any:
    """LiteRT's. Without that extra, TensorFlow's own, which is marked for deletion."""
    if hasattr(tf.lite, "Interpreter") and not importlib.util.find_spec("ai_edge_litert"):
        with warnings.catch_warnings(action="ignore"):
            return tf.lite.Interpreter(model_content=content)
    with needs_extra("litert", "Checking a TFLite export"):
        from ai_edge_litert.interpreter import Interpreter

    return Interpreter(model_content=content)
