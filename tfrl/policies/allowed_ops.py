"""Checking that a saved graph only computes, before TensorFlow loads it.

A SavedModel is a program: its ops can write files, reach the network and call Python.
"""

import fnmatch
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

# Harmless ops that `_only_computes` cannot recognise by their declaration, as shell patterns.
_ALLOWED = """
    VarHandleOp VarIsInitializedOp VariableShape ReadVariableOp DisableCopyOnRead
    AssignVariableOp AssignAddVariableOp AssignSubVariableOp ResourceGather* ResourceScatter*
    ResourceStridedSliceAssign
    PartitionedCall StatefulPartitionedCall If StatelessIf While StatelessWhile Case StatelessCase
    TensorList* EmptyTensorList Optional*Value OptionalNone
    RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal RandomGamma RandomPoissonV2
    RandomShuffle Multinomial RngReadAndSkip
    Einsum GatherNd ScatterNd TensorScatter* PreventGradient RaggedTensorToTensor CudnnRNN*
    DataFormat* ExtractGlimpse* ImageProjectiveTransform* ScaleAndTranslate*
    Assert CheckNumerics* AsString StringFormat StringJoin
    Fingerprint StringToHashBucket* SparseCrossV2
""".split()  # noqa: SIM905
# Every SavedModel has two functions that save and restore it in a TensorFlow 1 session.
_OF_THE_SAVER = [
    "SaveV2",
    "RestoreV2",
    "MergeV2Checkpoints",
    "ShardedFilename",
    "StaticRegexFullMatch",
]
_OBJECTS = [
    "user_object",
    "variable",
    "constant",
    "function",
    "bare_concrete_function",
    "captured_tensor",
]
_NOT_NUMBERS = {each.as_datatype_enum for each in (tf.string, tf.resource, tf.variant)}


def forbidden_parts(content: bytes) -> list[str]:
    """The ops and objects in a `saved_model.pb` that a policy may not have."""
    [graph] = SavedModel.FromString(content).meta_graphs
    objects = graph.object_graph_def
    if not objects.nodes:  # loading such a model runs its graph
        return ["a TensorFlow 1 graph"]
    found = {f"an object of the kind {node.WhichOneof('kind')}" for node in objects.nodes}
    found -= {f"an object of the kind {kind}" for kind in _OBJECTS}
    found |= {"an asset file" for _ in graph.asset_file_def}

    functions = graph.graph_def.library.function
    names = {function.signature.name for function in functions}
    # Loading never runs the outer graph, so a function that only it calls is never run either.
    used = {name for f in functions for node in f.node_def for name in (node.op, *_callees(node))}
    for node in objects.nodes:
        used |= {*node.function.concrete_functions}
        used.add(node.bare_concrete_function.concrete_function_name)
    used |= objects.concrete_functions.keys()
    # TensorFlow's optimiser may run such a function in the place of another.
    used |= {f.signature.name for f in functions if "api_implements" in f.attr}
    bodies: list[tuple[Any, list[str]]] = [(graph.graph_def.node, [])]
    bodies += [(f.node_def, [] if f.signature.name in used else _OF_THE_SAVER) for f in functions]
    for nodes, exempt in bodies:
        for node in nodes:
            found |= {f"a call of {name}" for name in _callees(node) if name not in names}
            if not (node.op in exempt or _is_allowed(node, names)):
                found.add(f"the op {node.op}")
    return sorted(found | {f"a function called {n}" for n in names if op_def_registry.get(n)})


def _callees(node: Any) -> Iterator[str]:
    for value in node.attr.values():
        for function in [value.func] if value.HasField("func") else value.list.func:
            yield function.name
            yield from _callees(function)


def _is_allowed(node: Any, functions: set[str]) -> bool:
    if (declared := op_def_registry.get(node.op)) is None:
        return node.op in functions
    if node.op == "PrintV2":  # `tf.print` can also append to a file
        stream = node.attr.get("output_stream")
        return stream is None or not stream.s.startswith(b"file:")
    return _only_computes(declared) or any(fnmatch.fnmatchcase(node.op, x) for x in _ALLOWED)


def _only_computes(op: Any) -> bool:
    """Whether an op has no state, and takes neither text nor a handle that could name a file."""
    tensors = [*op.input_arg, *op.output_arg]
    if op.is_stateful or any(each.type in _NOT_NUMBERS or each.is_ref for each in tensors):
        return False
    free = (each for each in op.attr if not each.allowed_values.list.s)
    return not any("string" in each.type or "func" in each.type for each in free)
