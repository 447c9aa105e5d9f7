"""Writing a saved policy in a form that runs without tfrl."""

import contextlib
import importlib.util
import io
import logging
import os
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError, needs_extra
from tfrl.policies.saving import load_graph
from tfrl.policies.standalone import StandalonePolicy
from tfrl.runs.choices import ExportConfig

_TRIALS = 64


def export_policy(config: ExportConfig) -> dict[str, dict[str, tf.TensorSpec]]:
    """Writes the policy. Gives the "inputs" and "outputs" of its signature, by name."""
    graph, adapter, _ = load_graph(config.directory, config.best, config.step)
    path = Path(config.output).expanduser()
    if not config.output or path.exists():
        raise UsageError("Name a path where nothing is yet, as in --output=policy.")
    policy = StandalonePolicy(graph, adapter)
    module, signature = _module(policy, graph)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as scratch:
            result = Path(scratch) / "policy"
            if config.format == "tflite":
                result.write_bytes(_checked_tflite(module, signature, policy))
            else:
                tf.saved_model.save(module, os.fspath(result), {"serving_default": signature})
            result.rename(path)
    except (OSError, tf.errors.OpError) as error:
        raise UsageError(f"Cannot write {path}: {error}") from error
    if config.format == "saved_model" and re.search(r"[\[\\]", path.absolute().as_posix()):
        logging.getLogger(__name__).warning(
            "TensorFlow cannot load from a path with [ or a backslash in it. Move the folder first."
        )
    outputs = {k: tf.TensorSpec(v.shape, v.dtype) for k, v in signature.structured_outputs.items()}
    return {"inputs": {spec.name: spec for spec in policy.inputs}, "outputs": outputs}


def _module(policy: StandalonePolicy, graph: Any) -> tuple[tf.Module, Any]:
    """A module whose call gives the action alone where there is no more, and its signature."""
    specs = {spec.name: spec for spec in policy.inputs}

    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return policy(**inputs)

    def call(
        observations: tf.Tensor, action_mask: tf.Tensor = None, state: tf.Tensor = None
    ) -> tf.Tensor | dict[str, tf.Tensor]:
        if state is None and "state" in specs:
            state = tf.zeros([tf.shape(observations)[0], specs["state"].shape[1]])
        outputs = policy(observations, action_mask, state)
        return outputs["action"] if list(outputs) == ["action"] else outputs

    module = tf.Module()
    module.act, module.weights = graph.act, dict(graph.weights)
    module.__call__ = tf.function(call, autograph=False)
    for mask in {None, specs.get("action_mask")}:
        for state in {None, specs.get("state")}:
            module.__call__.get_concrete_function(specs["observations"], mask, state)
    return module, tf.function(serve, autograph=False).get_concrete_function(**specs)


def _checked_tflite(module: tf.Module, signature: Any, policy: StandalonePolicy) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:  # whose path, unlike a user's, is no pattern
        tf.saved_model.save(module, scratch, {"serving_default": signature})
        content = _to_tflite(Path(scratch))
    _check_tflite(content, policy)
    return content


def _to_tflite(saved_model: Path) -> bytes:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return tf.lite.TFLiteConverter.from_saved_model(os.fspath(saved_model)).convert()
    except Exception as error:  # the converter's own type is not public
        ops = sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))
        cause = f"it lacks the ops {', '.join(ops)}" if ops else str(error)[:500]
        raise UsageError(
            f"TFLite cannot hold this policy: {cause}. Use --format=saved_model."
        ) from error


def _check_tflite(content: bytes, policy: StandalonePolicy) -> None:
    """A few ops mean something else in TFLite, and the converter does not say so."""
    generator = np.random.default_rng(0)
    inputs = {
        spec.name: generator.integers(1, 4, [_TRIALS, *spec.shape[1:]]).astype(np.float32)
        for spec in policy.inputs
    }
    played = _interpreter(content).get_signature_runner()(**inputs)
    for name, expected in policy(**tf.nest.map_structure(tf.constant, inputs)).items():
        # Not all, as rounding may decide a near tie between two choices.
        if np.isclose(played[name], expected, rtol=1e-3, atol=1e-3).mean() < 0.95:
            raise UsageError(
                f"TFLite cannot hold this policy: it computes another {name}. Use "
                "--format=saved_model."
            )


def _interpreter(content: bytes) -> Any:
    """LiteRT's. Without that extra, TensorFlow's own, which is marked for deletion."""
    if hasattr(tf.lite, "Interpreter") and not importlib.util.find_spec("ai_edge_litert"):
        with warnings.catch_warnings(action="ignore"):
            return tf.lite.Interpreter(model_content=content)
    with needs_extra("litert", "Checking a TFLite export"):
        from ai_edge_litert.interpreter import Interpreter

    return Interpreter(model_content=content)
