"""Writing a saved policy in a form that runs without tfrl."""

import logging
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.policies.by_columns import ColumnPolicy
from tfrl.policies.saving import load_graph
from tfrl.policies.standalone import StandalonePolicy
from tfrl.runs import converting
from tfrl.runs.choices import ExportConfig


def export_policy(config: ExportConfig) -> dict[str, dict[str, Any]]:
    """Writes the policy. Gives the "inputs" and "outputs" of its signature, and their "labels"."""
    graph, adapter, _ = load_graph(config.directory, config.best, config.step)
    path = Path(config.output).expanduser()
    if not config.output or path.exists():
        raise UsageError("Name a path where nothing is yet, as in --output=policy.")
    policy, table = StandalonePolicy(graph, adapter), adapter.table
    module, signatures = tf.Module(), {"serving_default": _signature(policy)}
    module.act, module.weights = graph.act, dict(graph.weights)
    columns, labels = {}, list(table.action_labels) if table else []
    if table:
        by_columns = ColumnPolicy(policy, table, adapter.action_space)
        signatures["columns"] = _signature(by_columns)
        # A table of plain numbers is served by position, as it was before columns had names.
        if table.has_labels or table.fill_missing or config.format == "onnx":
            signatures["serving_default"], columns = signatures["columns"], by_columns.columns
    signature = signatures["serving_default"]
    module.__call__ = _column_call(signature) if columns else _call(policy)
    trials = converting.trial_inputs(signature, columns, graph.weights)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as scratch:
            result = Path(scratch) / "policy"
            if config.format == "tflite":
                result.write_bytes(converting.to_tflite(module, signature, trials))
            elif config.format == "onnx":
                result.write_bytes(converting.to_onnx(signature, columns, labels, trials))
            else:
                tf.saved_model.save(module, os.fspath(result), signatures)
            result.rename(path)
    except (OSError, tf.errors.OpError) as error:
        raise UsageError(f"Cannot write {path}: {error}") from error
    if config.format == "saved_model" and re.search(r"[\[\\]", path.absolute().as_posix()):
        logging.getLogger(__name__).warning(
            "TensorFlow cannot load from a path with [ or a backslash in it. Move the folder first."
        )
    inputs, outputs = signature.structured_input_signature[1], signature.structured_outputs
    known = {name: column.labels for name, column in columns.items()}
    if config.format == "onnx":
        new, new_outputs = converting.onnx_names(signature, columns)
        inputs, known = ({new[name]: each[name] for name in each} for each in (inputs, known))
        outputs = {new_outputs[name]: each for name, each in outputs.items()}
    outputs = {name: tf.TensorSpec(each.shape, each.dtype) for name, each in outputs.items()}
    known |= {"action": labels, "action_mask": labels}
    return {"inputs": inputs, "outputs": outputs, "labels": known}


def _signature(policy: StandalonePolicy | ColumnPolicy) -> Any:
    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return policy(**inputs)

    specs = {spec.name: spec for spec in policy.inputs}
    return tf.function(serve, autograph=False).get_concrete_function(**specs)


def _column_call(signature: Any) -> Any:
    """It takes a dict of columns, and gives a dict."""
    specs = signature.structured_input_signature[1]
    return tf.function(lambda row: signature(**row), input_signature=[specs], autograph=False)


def _call(policy: StandalonePolicy) -> Any:
    """It gives the action alone where there is no more."""
    specs = {spec.name: spec for spec in policy.inputs}

    def call(
        observations: tf.Tensor, action_mask: tf.Tensor = None, state: tf.Tensor = None
    ) -> tf.Tensor | dict[str, tf.Tensor]:
        if state is None and "state" in specs:
            state = tf.zeros([tf.shape(observations)[0], specs["state"].shape[1]])
        outputs = policy(observations, action_mask, state)
        return outputs["action"] if list(outputs) == ["action"] else outputs

    function = tf.function(call, autograph=False)
    for mask in {None, specs.get("action_mask")}:
        for state in {None, specs.get("state")}:
            function.get_concrete_function(specs["observations"], mask, state)
    return function
