"""A policy from a table as TensorFlow ops: what `Table.encode` does in NumPy, for a batch."""

import keyword
import re
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.policies.export.standalone import StandalonePolicy
from tfrl.wrappers.rows import Column, Table

UNKNOWN = "unknown_category"
_RESERVED = ("action", "action_mask", "next_state", "self", "state", UNKNOWN)


class ColumnPolicy:
    """Takes a tensor for each column, and gives the log's own label.

    A row with an unknown category gets the invalid action of `StandalonePolicy`, or empty text for
    a label, and the output "unknown_category" has the name of its column.

    Attributes:
        inputs: The tensors that a call takes, in order.
        columns: The column of each input that has one, by the tensor's name.
    """

    def __init__(self, policy: StandalonePolicy, table: Table) -> None:
        self._policy, self._table = policy, table
        names = input_names([column.name for column in table.columns])
        self.columns: dict[str, Column] = dict(zip(names, table.columns, strict=True))
        self.inputs = [*map(_input_spec, self.columns, table.columns), *policy.inputs[1:]]

    def __call__(self, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the outputs of `StandalonePolicy`, with labels."""
        parts, unknown, names = [], None, [""]
        for name, column in self.columns.items():
            given = inputs.pop(name)
            if not column.labels:
                parts.append(tf.reshape(given, [-1, column.size]))
                continue
            given = tf.reshape(given, [-1, 1])
            part = tf.cast(tf.equal(given, [list(column.labels)]), tf.float32)
            known = tf.reduce_sum(part, axis=1)
            if self._table.fill_missing:
                is_gap = tf.equal(given, [[""]])
                part = tf.where(is_gap, np.float32(np.nan), part)
                known += tf.cast(is_gap[:, 0], tf.float32)
            fault = len(names) * (1 - known)
            unknown = fault if unknown is None else tf.maximum(unknown, fault)
            names.append(column.name)
            parts.append(part)
        frames, outputs = tf.concat(parts, axis=1), {}
        if unknown is not None:
            outputs[UNKNOWN] = tf.gather(names, tf.cast(unknown, tf.int32))
            frames = tf.where(unknown[:, None] < 1, frames, np.float32(np.inf))
        outputs |= self._policy(frames, **inputs)
        if labels := self._table.action_labels:
            outputs["action"] = tf.gather(["", *labels], outputs["action"] + 1)
        return outputs


def input_names(columns: Sequence[str]) -> list[str]:
    """Gives each column a distinct name that TensorFlow allows: its own, if that is one."""

    def plain(column: str) -> str:
        name = re.sub(r"[^a-z0-9]+", "_", column.lower()).strip("_")
        name = name if name[:1].isalpha() else f"column_{name}"
        return column if re.fullmatch(r"[a-z][a-z0-9_]*", column) else name

    def is_reserved(name: str) -> bool:
        return name in _RESERVED or keyword.iskeyword(name)

    def claim(column: str) -> tuple[bool, ...]:
        """Columns choose in this order, so that none takes the name that is another's by right."""
        return is_reserved(name := plain(column)), name != column, name != column.lower()

    names: dict[str, str] = {}
    for column in sorted(columns, key=claim):
        name = plain(column)
        while name in names.values() or is_reserved(name):
            name += "_"
        names[column] = name
    return [names[column] for column in columns]


def _input_spec(name: str, column: Column) -> tf.TensorSpec:
    if column.labels:
        return tf.TensorSpec([None], tf.string, name)
    return tf.TensorSpec([None] if column.size == 1 else [None, column.size], name=name)
