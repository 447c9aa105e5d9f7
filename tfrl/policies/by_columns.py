"""A policy from a table as TensorFlow ops: what `Table.encode` does in NumPy, for a batch."""

import keyword
import re
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.policies.standalone import StandalonePolicy
from tfrl.wrappers.rows import Column, Table

UNKNOWN = "unknown_category"
_TAKEN = ("action", "action_mask", "self", "state", UNKNOWN)


class ColumnPolicy:
    """A tensor for each column in, and the log's own label out.

    Not every format can raise an error. So a row with an unknown category gets no valid action, and
    the output "unknown_category" has the name of its column.

    Attributes:
        inputs: The tensors that a call takes, in order.
        columns: The column of each of those that has one, by the tensor's name.
    """

    def __init__(self, policy: StandalonePolicy, table: Table, action_space: Any) -> None:
        self._policy, self._table, self._action_space = policy, table, action_space
        self.columns: dict[str, Column] = {}
        for column in table.columns:
            name = re.sub(r"[^a-z0-9]+", "_", column.name.lower()).strip("_")
            name = name if name[:1].isalpha() else f"column_{name}"
            while name in self.columns or name in _TAKEN or keyword.iskeyword(name):
                name += "_"
            self.columns[name] = column
        self.inputs = [*map(_input_spec, self.columns, table.columns), *policy.inputs[1:]]

    def __call__(self, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """The outputs of `StandalonePolicy`, with labels."""
        parts, unknown, names = [], None, [""]
        for name, column in self.columns.items():
            given, usual = inputs.pop(name), np.array(column.usual, np.float32)
            if column.labels:
                given = tf.reshape(given, [-1, 1])
                part = tf.cast(tf.equal(given, [list(column.labels)]), tf.float32)
                if self._table.fill_missing:
                    part += tf.cast(tf.equal(given, [[""]]), tf.float32) * usual
                fault = len(names) * (1 - tf.reduce_sum(part, axis=1))
                unknown = fault if unknown is None else tf.maximum(unknown, fault)
                names.append(column.name)
            else:
                part = tf.reshape(given, [-1, column.size])
                if self._table.fill_missing:  # a NaN is neither, and TFLite has no test for one
                    part = tf.where((part > 0) | (part <= 0), part, usual)
            parts.append(part)
        outputs = self._policy(tf.concat(parts, axis=1), **inputs)
        action, labels = outputs["action"], self._table.action_labels
        if unknown is not None:
            outputs[UNKNOWN] = tf.gather(names, tf.cast(unknown, tf.int32))
            if action.dtype == tf.float32:
                known = tf.reshape(unknown < 1, [-1] + [1] * (len(action.shape) - 1))
                action = tf.where(known, action, np.float32(np.nan))
            else:
                action = tf.where(unknown < 1, action, int(self._action_space.start) - 1)
        return outputs | {"action": tf.gather(["", *labels], action + 1) if labels else action}


def _input_spec(name: str, column: Column) -> tf.TensorSpec:
    if column.labels:
        return tf.TensorSpec([None], tf.string, name)
    return tf.TensorSpec([None] if column.size == 1 else [None, column.size], name=name)
