"""A policy from a table as TensorFlow ops: what `Table.encode` does in NumPy, for a batch."""

import keyword
import re
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.policies.export.standalone import VALID, StandalonePolicy, output_names
from tfrl.wrappers.action_columns import ActionColumns, action_labels
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.rows import Column

UNKNOWN = "unknown_category"
_RESERVED = ("action", "action_mask", "next_state", "self", "state", UNKNOWN)


class ColumnPolicy:
    """Takes a tensor for each column, and gives the log's own label.

    A row with an unknown category gets the invalid action of `StandalonePolicy`, or empty text for
    a label, and the output "unknown_category" has the name of its column.

    Attributes:
        inputs: The tensors that a call takes, in order.
        columns: The column of each input that has one, by the tensor's name.
        outputs: The tensor's name for each action column that has an output of its own.
    """

    def __init__(self, policy: StandalonePolicy, pipeline: Pipeline) -> None:
        assert pipeline.table
        self._policy, self._pipeline, self._table = policy, pipeline, pipeline.table
        table = pipeline.table
        self.outputs = _output_names(pipeline)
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
        columns = self._by_column(outputs)
        return outputs | columns

    def _by_column(self, outputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Takes any parts of the action out of the outputs, and returns one for each column."""
        if not self.outputs:
            return {}
        space, labels = self._pipeline.action_space, action_labels(self._pipeline.action_space)
        if isinstance(space, ActionColumns):
            parts = [tf.reshape(outputs.pop(name), [-1]) for name in output_names(self._pipeline)]
            if not labels:
                outputs["action"] = tf.stack([tf.cast(part, tf.float32) for part in parts], 1)
        else:
            parts = tf.unstack(outputs["action"], axis=1)
        return {
            name: tf.gather(["", *labels[column]], part + 1) if column in labels else part
            for (column, name), part in zip(self.outputs.items(), parts, strict=True)
        }


def _output_names(pipeline: Pipeline) -> dict[str, str]:
    """Names an output after each of several action columns, where no other tensor has that name."""
    table, space = pipeline.table, pipeline.action_space
    assert table
    columns = list(space) if isinstance(space, ActionColumns) else list(table.action_columns)
    if len(columns) < 2 or not (isinstance(space, ActionColumns) or space.shape == (len(columns),)):
        return {}
    inputs = [column.name for column in table.columns]
    taken, names = {*_RESERVED, VALID, *inputs, *input_names(inputs)}, {}
    for column in columns:
        name = column
        while name in taken:
            name += "_"
        taken.add(name)
        names[column] = name
    return names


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
