"""What a step's graph would do on a GPU, read from TensorFlow's registry of kernels.

The second logical CPU stands in for the GPU.
"""

import contextlib
import functools

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import kernels, op_def_registry

DEVICE = "CPU:1"


@contextlib.contextmanager
def collected_steps():
    """Yields a list that receives the graph of each compiled step that is run in the block."""
    graphs = []
    context.enable_graph_collection()
    try:
        yield graphs
        metadata = context.export_run_metadata()
    finally:
        context.disable_graph_collection()
    for function in metadata.function_graphs:
        if any(node.name == "packed" for node in function.pre_optimization_graph.node):
            graphs.append(function.post_optimization_graph)


def gpu_kernel(node):
    def allows(constraint):
        value = node.attr[constraint.name]
        return set(value.list.type or [value.type]) <= set(constraint.allowed_values.list.type)

    # Only for a CPU does TensorFlow fuse ops such as these, each of which needs a kernel.
    fused = [name.decode() for name in node.attr["op_names"].list.s]
    found = [_kernel(op, allows) for op in fused or [node.op]]
    return found[0] if all(found) else None


@functools.cache
def _registered_kernels(op):
    found = kernels.get_registered_kernels_for_op(op).kernel
    return [each for each in found if each.device_type in ("GPU", "DEFAULT") and not each.label]


def _kernel(op, allows):
    for kernel in _registered_kernels(op):
        if all(map(allows, kernel.constraint)):
            return kernel
    return None


def without_gpu_kernel(graph):
    """The ops that TensorFlow would move to the host, copying their inputs and results."""
    return {
        f"{node.op} {node.name}"
        for node in graph.node
        if node.device.endswith(DEVICE) and not gpu_kernel(node)
    }


def _is_in_device_memory(node, side, index):
    """A GPU's kernel takes or gives some small tensors, such as shapes, in the host's memory."""
    kernel = node.device.endswith(DEVICE) and gpu_kernel(node)
    if not kernel:
        return False
    names = []
    for argument in getattr(op_def_registry.get(node.op), side):
        count = node.attr[argument.number_attr].i if argument.number_attr else 1
        count = (
            len(node.attr[argument.type_list_attr].list.type) if argument.type_list_attr else count
        )
        names += [argument.name] * count
    return names[index] not in kernel.host_memory_arg


def crossings(graph):
    """The tensors that would be copied between host and GPU. Constants are copied only once."""
    nodes, found = {node.name: node for node in graph.node}, set()
    for node in graph.node:
        for index, tensor in enumerate(name for name in node.input if name[0] != "^"):
            name, _, output = tensor.partition(":")
            source = nodes[name]
            given = _is_in_device_memory(source, "output_arg", int(output or 0))
            taken = _is_in_device_memory(node, "input_arg", index)
            is_handle = source.attr["T"].type == tf.resource.as_datatype_enum
            if given != taken and source.op != "Const" and not is_handle:
                found.add(tensor)
    return found


def replay_on_device(graph):
    """The ops by which replay draws and stores rows, where they have left the host."""
    ops = "IteratorGetNext", "ResourceScatterUpdate", "UnsortedSegmentMax"
    return {node.name for node in graph.node if node.op in ops and node.device.endswith(DEVICE)}
