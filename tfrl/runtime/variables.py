"""Finding variables by attribute path, and restoring them strictly.

`tf.Module.variables` misses the weights of Keras 3, and `tf.train.Checkpoint` names them after
Keras' private attributes, which a stored run cannot rely on.
"""

import inspect
import zlib
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import NumericalError, RunFolderError


def named_variables(root: object) -> dict[str, tf.Variable]:
    """Every variable reachable through attributes, lists and dicts, as in "agent/critics/0/2"."""
    return reachable(root, tf.Variable)


def reachable(root: object, kind: type) -> dict[str, Any]:
    """Every instance of a class that is reachable in that way, by its first path."""
    found: dict[str, Any] = {}
    seen: dict[int, object] = {}  # holds on to the objects, so that no id is used twice

    def visit(node: Any, path: tuple[str, ...]) -> None:
        if isinstance(node, keras.Variable):
            node = node.value
        if id(node) in seen or inspect.ismodule(node) or inspect.isclass(node):
            return
        seen[id(node)] = node
        if isinstance(node, kind):
            found["/".join(path)] = node
        elif not isinstance(node, tf.Variable):
            for name, child in _children(node):
                visit(child, (*path, str(name)))

    visit(root, ())
    return found


def read_all(variables: Mapping[str, tf.Variable]) -> dict[str, np.ndarray]:
    """A copy of each variable's value."""
    return {name: np.asarray(variable.numpy()) for name, variable in variables.items()}


def assign_all(variables: Mapping[str, tf.Variable], values: Mapping[str, np.ndarray]) -> None:
    """Gives each variable its stored value. Any that is missing, extra or reshaped is an error."""
    shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
    stored = {name: value.shape for name, value in values.items()}
    if different := sorted({name for name, _ in shapes.items() ^ stored.items()}):
        name = different[0]
        raise RunFolderError(
            f"The stored weights do not fit this agent and its networks: {name} is stored as "
            f"{stored.get(name, 'nothing')} and built as {shapes.get(name, 'nothing')}. "
            "Use the code that began the run, or choose another run_name."
        )
    for name, variable in variables.items():
        variable.assign(np.asarray(values[name], variable.dtype.as_numpy_dtype))


def _children(node: Any) -> Any:
    if isinstance(node, keras.Layer | keras.Optimizer):
        return enumerate(node.variables)
    if isinstance(node, list | tuple):
        return enumerate(node)
    if isinstance(node, Mapping):
        return node.items()
    # Where tfrl's own objects merely list networks, which must keep the names that an agent gives.
    skipped = getattr(type(node), "_not_saved", ())
    return [item for item in getattr(node, "__dict__", {}).items() if item[0] not in skipped]


def checksum(variables: Mapping[str, tf.Variable]) -> int:
    """Refuses weights that are not finite, and returns a checksum of them all."""
    total = 0
    for name, variable in variables.items():
        value = np.asarray(variable.numpy())
        if not np.isfinite(value).all():
            raise NumericalError(f"The weights {name} are NaN or infinite.")
        total = zlib.crc32(value.tobytes(), total)
    return total
