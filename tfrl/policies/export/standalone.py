"""A policy with its adapter as TensorFlow ops: what `Policy` does in NumPy, for a batch."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.wrappers.actions import Range
from tfrl.wrappers.adapter import Adapter
from tfrl.wrappers.frames import leaves
from tfrl.wrappers.spaces import Combinations


class StandalonePolicy:
    """Raw observations in, the environment's own actions out.

    Not every format can raise an error. So a row that `Policy` would refuse gets an invalid action:
    NaN, or one less than the first discrete action. Its state stays as it was.

    Attributes:
        inputs: The tensors that a call takes, in order. "state" holds the steps so far, the earlier
            frames of a stack, and the agent's own memory; it is zero at an episode's start.
    """

    def __init__(self, graph: Any, adapter: Adapter) -> None:
        self._graph, self._adapter = graph, adapter
        space, stack = adapter.observation_space, adapter.num_stack_frames
        self._leaves = [leaf for _, leaf in leaves(space)]
        self._sizes = [int(np.prod(leaf.shape)) for leaf in self._leaves]
        counts = stack > 1 or adapter.time_feature_limit is not None
        remembered = graph.state_size * graph.remembers
        self._state_sizes = [int(counts), (stack - 1) * adapter.frame_size, remembered]
        shapes = {"observations": [sum(self._sizes)] if space.shape is None else space.shape}
        if adapter.masks_in_info:
            shapes["action_mask"] = [adapter.spec.action_size]
        if any(self._state_sizes):
            shapes["state"] = [sum(self._state_sizes)]
        self.inputs = [tf.TensorSpec([None, *shape], name=name) for name, shape in shapes.items()]

    def __call__(
        self,
        observations: tf.Tensor,
        action_mask: tf.Tensor | None = None,
        state: tf.Tensor | None = None,
    ) -> dict[str, tf.Tensor]:
        """The action's parts by name and, for a policy with memory, the next "state"."""
        adapter, graph = self._adapter, self._graph
        frame, valid = self._flatten(observations)
        for each in frame, action_mask, state:
            valid &= True if each is None else _all(tf.abs(each) < np.inf)
        count, kept = tf.shape(frame)[0], state
        # The networks get zeros instead, as the arg max of NaN may be no index at all.
        frame = tf.where(valid[:, None], frame, 0.0)
        state = None if state is None else tf.where(valid[:, None], state, 0.0)
        steps, earlier, memory = self._split_state(state)
        if earlier is None or steps is None:
            frames = frame
        else:
            first = tf.tile(frame, [1, adapter.num_stack_frames - 1])
            frames = tf.concat([tf.where(steps > 0, earlier, first), frame], axis=1)
        given = tf.zeros([count, graph.state_size]) if memory is None else memory
        encoded = self._assemble(frames, steps, action_mask)
        action, next_memory = graph.act(encoded, given)
        valid &= self._has_legal_action(encoded) if adapter.has_masks else True
        outputs = self._to_env(action, valid)
        if state is not None:
            parts = [] if steps is None else [steps + 1]
            parts += [] if earlier is None else [frames[:, adapter.frame_size :]]
            parts += [] if memory is None else [next_memory]
            outputs["state"] = tf.where(valid[:, None], tf.concat(parts, axis=1), kept)
        return outputs

    def _split_state(self, state: tf.Tensor | None) -> list[tf.Tensor | None]:
        ends = np.cumsum(self._state_sizes).tolist()
        spans = zip(self._state_sizes, ends, strict=True)
        return [state[:, end - n : end] if n and state is not None else None for n, end in spans]

    def _flatten(self, observations: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """As `gymnasium.spaces.flatten`, and whether each row's whole numbers fit their spaces."""
        rows, parts = tf.reshape(observations, [-1, sum(self._sizes)]), []
        fits = [tf.ones_like(rows[:, :1]) > 0]
        for leaf, part in zip(self._leaves, tf.split(rows, self._sizes, axis=1), strict=True):
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                counts = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)
                values = [
                    a + np.arange(n) for a, n in zip(np.ravel(leaf.start), counts, strict=True)
                ]
                repeated = tf.gather(part, np.arange(len(counts)).repeat(counts), axis=1)
                part = tf.cast(tf.equal(repeated, np.float32(np.concatenate(values))), tf.float32)
                fits.append(tf.reduce_sum(part, axis=1, keepdims=True) > len(counts) - 0.5)
            elif leaf.dtype.kind != "f":
                binary = isinstance(leaf, spaces.MultiBinary) or leaf.dtype == bool
                low, high = (
                    (0, 1) if binary else (np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max)
                )
                nearest = tf.clip_by_value(tf.floor(part), float(low), float(high))
                fits.append(tf.equal(part, nearest))
            parts.append(part)
        return tf.concat(parts, axis=1), functools.reduce(tf.logical_and, map(_all, fits))

    def _has_legal_action(self, encoded: tf.Tensor) -> tf.Tensor:
        """The opposite of `Adapter.lacks_legal_action`."""
        adapter = self._adapter
        mask = encoded[:, adapter.spec.numbers.stop :]
        is_team = isinstance(adapter.action_space, spaces.Dict)
        parts = [mask] if is_team else tf.split(mask, adapter.actions.choices, 1)
        return _all(tf.stack([tf.reduce_max(part, axis=1) for part in parts], axis=1) > 0)

    def _assemble(self, frames: tf.Tensor, steps: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """As `Adapter.assemble`, from the stack's frames side by side."""
        adapter, layout = self._adapter, self._adapter.layout
        places = np.arange(frames.shape[1]).reshape(adapter.num_stack_frames, -1)
        order = np.r_[places[:, layout.pixels].T.ravel(), places[:, layout.others].ravel()]
        parts = [
            frames if np.array_equal(order, places.ravel()) else tf.gather(frames, order, axis=1)
        ]
        if adapter.time_feature_limit is not None:
            parts.append(steps / adapter.time_feature_limit)
        if mask is None and layout.mask is not None:
            mask = tf.gather(frames, places[-1, layout.mask], axis=1)
        if mask is not None:
            parts.append(tf.cast(mask != 0, tf.float32))
        elif adapter.actions.choices:
            parts.append(tf.ones([tf.shape(frames)[0], adapter.actions.size]))
        return tf.concat(parts, axis=1)

    def _to_env(self, action: tf.Tensor, valid: tf.Tensor) -> dict[str, tf.Tensor]:
        """As `ActionCoder.to_env`, with an invalid action in the rows that are not `valid`."""
        coder, space = self._adapter.actions, self._adapter.action_space

        def numbers(values: tf.Tensor) -> tf.Tensor:
            return _or_else(valid, values, np.float32(np.nan))

        def choices(indices: tf.Tensor, space: Any) -> tf.Tensor:
            start = np.asarray(space.start, np.int32)
            indices = tf.reshape(tf.cast(indices, tf.int32), [-1, *np.shape(start)])
            return _or_else(valid, indices, -1) + start

        match space:
            case spaces.Box() if coder.choices:
                grid = [coder.to_env(np.array(index)) for index in range(coder.size)]
                return {"action": numbers(tf.gather(np.array(grid, np.float32), action))}
            case spaces.Box():
                return {"action": numbers(_in_range(action, space))}
            case Combinations():
                return {
                    "action": choices(tf.gather(np.int32(space.rows - space.start), action), space)
                }
            case spaces.Discrete() | spaces.MultiDiscrete():
                return {"action": choices(action, space)}
            case spaces.Dict():
                players = enumerate(leaves(space))
                return {f"action_{i}": choices(action[:, i], own) for i, (_, own) in players}
        (_, choice), *boxes = leaves(space)
        outputs = {"action": choices(action[:, 0], choice)}
        parameters = tf.split(action[:, 1:], self._adapter.spec.parameter_sizes, axis=1)
        for index, ((_, box), part) in enumerate(zip(boxes, parameters, strict=True)):
            if part.shape[1]:
                outputs[f"parameters_{index}"] = numbers(_in_range(part, box))
        return outputs


def _all(conditions: tf.Tensor) -> tf.Tensor:
    """For each row, in ops that every format has."""
    return tf.reduce_sum(1 - tf.cast(conditions, tf.float32), axis=1) < 0.5


def _or_else(valid: tf.Tensor, rows: tf.Tensor, other: Any) -> tf.Tensor:
    return tf.where(tf.reshape(valid, [-1] + [1] * (len(rows.shape) - 1)), rows, other)


def _in_range(action: tf.Tensor, space: spaces.Box) -> tf.Tensor:
    coder, largest = Range(space), np.finfo(np.float32).max
    low, high = (np.float32(bound.clip(-largest, largest)) for bound in (coder.low, coder.high))
    scaled = np.float32(coder.centre) + action * np.float32(coder.radius)
    return tf.reshape(tf.clip_by_value(scaled, low, high), [-1, *space.shape])
