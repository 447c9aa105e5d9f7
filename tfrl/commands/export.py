"""Writing a saved policy in a form that runs without tfrl."""

import json
import logging
import math
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from gymnasium import spaces

from tfrl.commands.policy_flags import ExportConfig
from tfrl.errors import UsageError
from tfrl.policies.export import converters
from tfrl.policies.export.by_columns import ColumnPolicy
from tfrl.policies.export.standalone import StandalonePolicy, output_names
from tfrl.policies.loading import load_default
from tfrl.policies.saving import read_verdict
from tfrl.runtime.notices import hidden_notices
from tfrl.wrappers.action_columns import action_labels
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.rows import Column, list_labels
from tfrl.wrappers.spaces import is_nested, leaves, path_name

_DESCRIPTION = "description.json"


def export_policy(config: ExportConfig) -> dict[str, Any]:
    """Writes the policy.

    Returns:
        The "inputs" and "outputs" of its signature, and the description that the export also holds:
        the "labels" of categories and actions, the "columns" of a table's inputs, the places of the
        "parts" of a Dict or Tuple in `observations`, and the "players" or the parts of an action
        that outputs stand for, where their names do not say so. Any "verdict" is the run's.
    """
    verdict = read_verdict(config.directory)
    if verdict and not verdict["kept"] and config.step is None:
        raise UsageError(f"{verdict['sentence']} Train for longer, or with a higher cost_limit.")
    graph, pipeline, _ = load_default(config.directory, config.best, config.step)
    path = Path(config.output).expanduser()
    if not config.output or path.exists():
        raise UsageError("Name a path where nothing is yet, as in --output=policy.")
    policy, module = StandalonePolicy(graph, pipeline), tf.Module()
    module.act, module.weights = graph.act, dict(graph.weights)
    answers: dict[str, str] = {}
    if pipeline.table:
        by_columns = ColumnPolicy(policy, pipeline)
        signature, columns, answers = _signature(by_columns), by_columns.columns, by_columns.outputs
        module.__call__ = _column_call(signature)
    else:
        signature, columns, module.__call__ = _signature(policy), {}, _call(policy, pipeline)
    inputs, outputs = signature.structured_input_signature[1], signature.structured_outputs
    names, renamed = ({name: name for name in side} for side in (inputs, outputs))
    if config.format == "onnx":
        names, renamed = converters.onnx_names(signature, columns)
    description = _describe(
        pipeline, {names[name]: column for name, column in columns.items()}, answers
    )
    trials = converters.trial_inputs(signature, columns, graph.weights, pipeline.observation_space)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            hidden_notices(),
            tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as scratch,
        ):
            result = Path(scratch) / "policy"
            if config.format == "tflite":
                result.write_bytes(converters.to_tflite(module, signature, trials))
                # TFLite's own tools also attach files by appending a zip archive.
                with zipfile.ZipFile(result, "a") as archive:
                    archive.writestr(zipfile.ZipInfo(_DESCRIPTION), json.dumps(description))
            elif config.format == "onnx":
                result.write_bytes(converters.to_onnx(signature, columns, description, trials))
            else:
                tf.saved_model.save(module, os.fspath(result), {"serving_default": signature})
                (result / "assets.extra").mkdir()
                (result / "assets.extra" / _DESCRIPTION).write_text(json.dumps(description))
            result.rename(path)
    except (OSError, tf.errors.OpError) as error:
        raise UsageError(f"Cannot write {path}: {error}") from error
    if config.format == "saved_model" and re.search(r"[\[\\]", path.absolute().as_posix()):
        logging.getLogger(__name__).warning(
            "TensorFlow cannot load from a path with [ or a backslash in it. Move the folder first."
        )
    return description | {
        "verdict": verdict if config.step is None and not config.best else None,
        "inputs": {names[name]: spec for name, spec in inputs.items()},
        "outputs": {renamed[n]: tf.TensorSpec(x.shape, x.dtype) for n, x in outputs.items()},
    }


def print_signature(signature: dict[str, Any]) -> None:
    """Prints the inputs and outputs that `export_policy` returns, with what each stands for."""
    for side in ("input", "output"):
        for name, spec in signature[f"{side}s"].items():
            shape = ", ".join(map(str, ["batch", *spec.shape[1:]]))
            line = f"  {side:6}  {name}: {spec.dtype.name} [{shape}]"
            if name in signature["columns"]:
                line += f"  column {signature['columns'][name]!r}"
            if name in signature["players"]:
                line += f"  for {signature['players'][name]!r}"
            labels = signature["labels"].get("action" if name == "action_mask" else name, ())
            print(f"{line}  {list_labels(labels)}".rstrip())
            key = {"observations": "parts", "controller_action": "controller_parts"}.get(name, "")
            for part, (start, end) in signature.get(key, {}).items():
                print(f"            {name}[:, {start}:{end}] is {part!r}")
    if signature["verdict"]:
        print(signature["verdict"]["sentence"])


def _describe(
    pipeline: Pipeline, columns: dict[str, Column], answers: dict[str, str]
) -> dict[str, dict[str, Any]]:
    """Says what a caller cannot tell from the tensors' names, by which `columns` go."""
    labels = {name: list(column.labels) for name, column in columns.items() if column.labels}
    labels["action"] = list(pipeline.table.action_labels) if pipeline.table else []
    actions = zip(output_names(pipeline), leaves(pipeline.action_space), strict=True)
    paths = {name: path_name(path) for name, (path, _) in actions if path}
    paths = {name: column for column, name in answers.items()} or paths
    players = {name: path for name, path in paths.items() if name != path}
    labels |= {answers[k]: x for k, x in action_labels(pipeline.action_space).items() if answers}
    return {
        "labels": labels,
        "columns": {name: column.name for name, column in columns.items()},
        "parts": {} if columns else _parts(pipeline.observation_space),
        **(
            {"controller_parts": _parts(pipeline.action_space)}
            if pipeline.config.controller
            else {}
        ),
        "players": {} if pipeline.spec.parameter_sizes else players,
    }


def _parts(space: spaces.Space) -> dict[str, list[int]]:
    """Says where each part of a Dict or Tuple lies among its joined numbers."""
    parts, start = {}, 0
    for path, leaf in leaves(space) if is_nested(space) else ():
        parts[path_name(path)] = [start, start := start + math.prod(leaf.shape)]
    return parts


def _signature(policy: StandalonePolicy | ColumnPolicy) -> Any:
    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return policy(**inputs)

    specs = {spec.name: spec for spec in policy.inputs}
    return tf.function(serve, autograph=False).get_concrete_function(**specs)


def _column_call(signature: Any) -> Any:
    """Makes the SavedModel's own call, which takes a dict of columns and gives a dict."""
    specs = signature.structured_input_signature[1]
    return tf.function(lambda row: signature(**row), input_signature=[specs], autograph=False)


def _call(policy: StandalonePolicy, pipeline: Pipeline) -> Any:
    """Makes the SavedModel's own call, which gives the action alone where there is no more."""
    specs = {spec.name: spec for spec in policy.inputs}
    space, names = pipeline.action_space, output_names(pipeline)
    nests = not (pipeline.spec.players or pipeline.spec.parameter_sizes)

    def call(
        observations: tf.Tensor,
        action_mask: tf.Tensor = None,
        state: tf.Tensor = None,
        controller_action: tf.Tensor = None,
    ) -> Any:
        outputs = policy(observations, action_mask, state, controller_action)
        if nests:
            outputs["action"] = _nested(space, (outputs.pop(name, None) for name in names))
        return outputs["action"] if list(outputs) == ["action"] else outputs

    function = tf.function(call, autograph=False)
    function.get_concrete_function(**specs)
    return function


def _nested(space: spaces.Space, parts: Iterator[Any]) -> Any:
    """Does what `nest_like` does, with keys as text, since a SavedModel can hold no others."""
    if isinstance(space, spaces.Dict):
        return {str(key): _nested(part, parts) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(part, parts) for part in space)
    return next(parts)
