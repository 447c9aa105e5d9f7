"""A policy with its pipeline as TensorFlow ops, for the exports."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.policies.graph import PolicyGraph
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.spaces import discrete_ranges, is_nested, leaf_at, leaves, path_name
from tfrl.wrappers.stage import PipelineState

VALID = "valid"
_RESERVED = ("action_mask", "controller_action", "next_state", "observations", "state", VALID)


class TensorOps:
    """NumPy's functions for the stages, as `tf.experimental.numpy` has them.

    Those below use only ops that TFLite and ONNX have, and only float32 and int32.
    """

    where, equal, shape = staticmethod(tf.where), staticmethod(tf.equal), staticmethod(tf.shape)
    reshape, stack, tile = staticmethod(tf.reshape), staticmethod(tf.stack), staticmethod(tf.tile)
    min, max = staticmethod(tf.reduce_min), staticmethod(tf.reduce_max)
    sum = staticmethod(tf.reduce_sum)
    floor, clip = staticmethod(tf.floor), staticmethod(tf.clip_by_value)

    def __getattr__(self, name: str) -> Any:
        return getattr(tf.experimental.numpy, name)

    def asarray(self, values: Any, dtype: Any) -> tf.Tensor:
        """Casts to int32 for a signed integer, and otherwise to float32."""
        return tf.cast(values, tf.int32 if np.dtype(dtype).kind == "i" else tf.float32)

    def minimum(self, values: tf.Tensor, high: Any) -> tf.Tensor:
        """Stays within a constant bound, even one that float32 would round up."""
        return tf.minimum(values, _rounded_down(high) if isinstance(high, np.ndarray) else high)

    def maximum(self, values: tf.Tensor, low: Any) -> tf.Tensor:
        """Stays within a constant bound, even one that float32 would round down."""
        return tf.maximum(values, -_rounded_down(-low) if isinstance(low, np.ndarray) else low)

    def ones(self, shape: Sequence[Any], dtype: Any = None) -> tf.Tensor:
        """Makes ones in float32."""
        return tf.ones(shape)

    def concatenate(self, parts: Sequence[tf.Tensor], axis: int) -> tf.Tensor:
        """Leaves empty parts out, as TFLite takes the slice [:0] for the whole."""
        return tf.concat([tf.cast(x, tf.float32) for x in parts if x.shape[axis] != 0], axis)

    def take(self, values: Any, indices: Any, axis: int) -> tf.Tensor:
        """Gathers along an axis."""
        if isinstance(values, np.ndarray):
            values = values.astype(np.int32 if values.dtype.kind == "i" else np.float32)
        return tf.gather(values, tf.cast(indices, tf.int32), axis=axis)


class StandalonePolicy:
    """Does what `Policy` does, for a batch of tensors.

    Not every format can raise an error. So a row that `Policy` would refuse gets an invalid action:
    NaN, or one less than the lowest integer, which wraps around where its type ends. If that is an
    action too, there is an output "valid". The row's state stays as it was.

    Attributes:
        inputs: The tensors that a call takes, in order. "state" holds the steps so far, the states
            of the stages, and the agent's own memory. It is zero at an episode's start.
    """

    def __init__(self, graph: PolicyGraph, pipeline: Pipeline) -> None:
        table, space = pipeline.table, pipeline.observation_space
        self._fills_gaps = bool(table and table.fill_missing)
        if table and self._fills_gaps:  # An export's caller carries earlier values forward itself.
            pipeline = pipeline.with_table(dataclasses.replace(table, fill_missing="mean"))
        self._graph, self._pipeline = graph, pipeline
        self._leaves = [leaf for _, leaf in leaves(space)]
        self._sizes = [math.prod(leaf.shape) for leaf in self._leaves]
        stages = [stage.state_size for stage in pipeline.stages]
        memory = graph.state_size if graph.remembers else 0
        self._state_sizes = [int(pipeline.remembers), *stages, memory]
        shapes = {"observations": [sum(self._sizes)] if space.shape is None else space.shape}
        if pipeline.config.controller:
            flat = [sum(math.prod(leaf.shape) for _, leaf in leaves(pipeline.action_space))]
            shape = pipeline.action_space.shape
            shapes["controller_action"] = flat if shape is None else shape
        if pipeline.masks_in_info:
            shapes["action_mask"] = [pipeline.spec.actions.mask_size]
        if any(self._state_sizes):
            shapes["state"] = [sum(self._state_sizes)]
        self.inputs = [tf.TensorSpec([None, *shape], name=name) for name, shape in shapes.items()]

    def __call__(
        self,
        observations: tf.Tensor,
        action_mask: tf.Tensor | None = None,
        state: tf.Tensor | None = None,
        controller_action: tf.Tensor | None = None,
    ) -> dict[str, tf.Tensor]:
        """Returns the action's parts by name and, for a policy with memory, the next "state"."""
        pipeline, xp = self._pipeline, TensorOps()
        numbers = tf.reshape(observations, [-1, sum(self._sizes)])
        valid = self._fits_space(numbers)
        proposed = controller_action
        if proposed is not None:
            proposed = tf.reshape(proposed, [-1, math.prod(proposed.shape[1:])])
            valid &= self._fits_actions(proposed)
        for each in action_mask, state:
            valid &= True if each is None else _all(tf.abs(each) < np.inf)
        # The networks get zeros instead, as the arg max of NaN may be no index at all.
        numbers = _or_else(valid, numbers, 0.0)
        steps, *stages, memory = self._split(None if state is None else _or_else(valid, state, 0.0))
        count = tf.shape(numbers)[0]
        before = PipelineState(tf.zeros([count, 1]) if steps is None else steps, stages)
        mask = None if action_mask is None else action_mask != 0

        proposed = None if proposed is None else _or_else(valid, proposed, 0.0)
        encoded, after = pipeline.run(xp, numbers, mask, before, False, proposed)
        if pipeline.has_masks:
            valid &= pipeline.allows_action(encoded, xp)
        memory = tf.zeros([count, self._graph.state_size]) if memory is None else memory
        action, memory = self._graph.act(encoded, memory)
        action, after = pipeline.act(action, after, xp)

        outputs = self._outputs(action, valid)
        if state is not None:
            parts = zip([after.steps, *after.stages, memory], self._state_sizes, strict=True)
            next_state = tf.concat([part for part, size in parts if size], axis=1)
            outputs["state"] = _or_else(valid, next_state, state)
        return outputs

    def _split(self, state: Any) -> list[Any]:
        spans = zip(self._state_sizes, np.cumsum(self._state_sizes).tolist(), strict=True)
        return [state[:, end - size : end] if size else None for size, end in spans]

    def _fits_space(self, numbers: tf.Tensor) -> tf.Tensor:
        """Tells for each row whether it would pass the checks that `Policy` makes."""
        fits = []
        for leaf, part in zip(self._leaves, tf.split(numbers, self._sizes, axis=1), strict=True):
            if self._fills_gaps:
                part = tf.where((part > 0) | (part <= 0), part, 0.0)
            if leaf.dtype.kind == "f":
                fits.append(tf.abs(part) < np.inf)
                continue
            if not isinstance(leaf, spaces.Box):
                low, count = discrete_ranges(leaf)
                high = low + count - 1
            elif leaf.dtype == bool:
                low, high = np.array([0, 1])
            else:
                low, high = np.array([np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max], float)
            nearest = tf.minimum(tf.maximum(tf.floor(part), np.float32(low)), np.float32(high))
            fits.append(tf.equal(part, nearest))
        return functools.reduce(tf.logical_and, map(_all, fits))

    def _fits_actions(self, proposed: tf.Tensor) -> tf.Tensor:
        """Tells for each row whether the controller's action is finite, and has valid choices."""
        codec = self._pipeline.actions
        places, offsets, _ = (each[: len(codec.spec.branches)] for each in codec.raw_columns())
        fits = _all(tf.abs(proposed) < np.inf)
        if not len(places):
            return fits
        indices = tf.gather(proposed, places.astype(np.int32), axis=1) - np.float32(offsets)
        highest = np.array(codec.spec.branches, np.float32) - 1
        return fits & _all(tf.equal(indices, tf.minimum(tf.maximum(tf.floor(indices), 0), highest)))

    def _outputs(self, action: Any, valid: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs, space = {}, self._pipeline.action_space
        for name, (path, leaf) in zip(output_names(self._pipeline), leaves(space), strict=True):
            if math.prod(leaf.shape):
                invalid, dtype = _invalid_action(leaf), _output_dtype(leaf)
                # Not every format can choose between numbers of a narrow type.
                values = _or_else(valid, tf.cast(leaf_at(action, path), invalid.dtype), invalid)
                outputs[name] = tf.cast(values, dtype)
                if leaf.contains(invalid.astype(dtype)):
                    outputs[VALID] = valid
        return outputs


def output_names(pipeline: Pipeline) -> list[str]:
    """Names the output for each leaf of the action space."""
    space, spec = pipeline.action_space, pipeline.spec
    if not is_nested(space):
        return ["action"]
    if sizes := spec.parameter_sizes:
        return ["action", *(f"parameters_{index}" for index in range(len(sizes)))]
    if spec.players:
        return [f"action_{index}" for index in range(len(spec.players))]
    names: list[str] = []
    for path, _ in leaves(space):
        name = path_name(path) if isinstance(space, spaces.Dict) else f"action_{path_name(path)}"
        while name in names or name in _RESERVED:
            name += "_"
        names.append(name)
    return names


def _output_dtype(leaf: Any) -> np.dtype:
    """float32 or int32, where the space holds that. A Box of integers always gets its own type."""
    usual = np.dtype(np.float32 if isinstance(leaf, spaces.Box) else np.int32)
    counts = isinstance(leaf, spaces.Box) and leaf.dtype.kind != "f"
    return usual if np.can_cast(usual, leaf.dtype) and not counts else leaf.dtype


def _invalid_action(leaf: Any) -> np.ndarray:
    if leaf.dtype.kind == "f":
        return np.array(np.nan, np.float32)
    lowest = leaf.low if isinstance(leaf, spaces.Box) else discrete_ranges(leaf)[0]
    wide = np.int32 if np.can_cast(_output_dtype(leaf), np.int32) else np.int64
    return (np.ravel(lowest).astype(wide) - 1).reshape(leaf.shape)


def _rounded_down(bound: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        near = bound.astype(np.float32)
        return np.where(near > bound, np.nextafter(near, np.float32(-np.inf)), near)


def _all(conditions: tf.Tensor) -> tf.Tensor:
    """Tells for each row whether all hold, in ops that every format has."""
    return tf.reduce_sum(1 - tf.cast(conditions, tf.float32), axis=1) < 0.5


def _or_else(valid: tf.Tensor, rows: tf.Tensor, other: Any) -> tf.Tensor:
    return tf.where(tf.reshape(valid, [-1] + [1] * (len(rows.shape) - 1)), rows, other)
