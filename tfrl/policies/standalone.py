"""A policy with its adapter as TensorFlow ops: what `Policy` does in NumPy, for a batch."""

from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.wrappers.actions import Range
from tfrl.wrappers.adapter import Adapter
from tfrl.wrappers.frames import leaves


class StandalonePolicy:
    """Raw observations in, the environment's own actions out.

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
        frame = self._flatten(observations)
        count = tf.shape(frame)[0]
        steps, earlier, memory = self._split_state(state)
        if earlier is None or steps is None:
            frames = frame
        else:
            first = tf.tile(frame, [1, adapter.num_stack_frames - 1])
            frames = tf.concat([tf.where(steps > 0, earlier, first), frame], axis=1)
        given = tf.zeros([count, graph.state_size]) if memory is None else memory
        action, next_memory = graph.act(self._assemble(frames, steps, action_mask), given)
        outputs = self._to_env(action)
        if state is not None:
            parts = [] if steps is None else [steps + 1]
            parts += [] if earlier is None else [frames[:, adapter.frame_size :]]
            parts += [] if memory is None else [next_memory]
            outputs["state"] = tf.concat(parts, axis=1)
        return outputs

    def _split_state(self, state: tf.Tensor | None) -> list[tf.Tensor | None]:
        ends = np.cumsum(self._state_sizes).tolist()
        spans = zip(self._state_sizes, ends, strict=True)
        return [state[:, end - n : end] if n and state is not None else None for n, end in spans]

    def _flatten(self, observations: tf.Tensor) -> tf.Tensor:
        """As `gymnasium.spaces.flatten`, which makes each discrete number a one-hot code."""
        rows, parts = tf.reshape(observations, [-1, sum(self._sizes)]), []
        for leaf, part in zip(self._leaves, tf.split(rows, self._sizes, axis=1), strict=True):
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                counts = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)
                values = [
                    a + np.arange(n) for a, n in zip(np.ravel(leaf.start), counts, strict=True)
                ]
                repeated = tf.gather(part, np.arange(len(counts)).repeat(counts), axis=1)
                part = tf.cast(tf.equal(repeated, np.float32(np.concatenate(values))), tf.float32)
            parts.append(part)
        return tf.concat(parts, axis=1)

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

    def _to_env(self, action: tf.Tensor) -> dict[str, tf.Tensor]:
        """As `ActionCoder.to_env`."""
        coder, space = self._adapter.actions, self._adapter.action_space
        match space:
            case spaces.Box() if coder.choices:
                grid = [coder.to_env(np.array(index)) for index in range(coder.size)]
                return {"action": tf.gather(np.array(grid, np.float32), action)}
            case spaces.Box():
                return {"action": _in_range(action, space)}
            case spaces.Discrete() | spaces.MultiDiscrete():
                start = np.asarray(space.start, np.int32)
                return {"action": tf.reshape(action, [-1, *np.shape(start)]) + start}
            case spaces.Dict():
                players = enumerate(leaves(space))
                return {f"action_{i}": action[:, i] + int(own.start) for i, (_, own) in players}
        (_, choice), *boxes = leaves(space)
        outputs = {"action": tf.cast(action[:, 0], tf.int32) + int(choice.start)}
        parameters = tf.split(action[:, 1:], self._adapter.spec.parameter_sizes, axis=1)
        for index, ((_, box), part) in enumerate(zip(boxes, parameters, strict=True)):
            if part.shape[1]:
                outputs[f"parameters_{index}"] = _in_range(part, box)
        return outputs


def _in_range(action: tf.Tensor, space: spaces.Box) -> tf.Tensor:
    coder, largest = Range(space), np.finfo(np.float32).max
    low, high = (np.float32(bound.clip(-largest, largest)) for bound in (coder.low, coder.high))
    scaled = np.float32(coder.centre) + action * np.float32(coder.radius)
    return tf.reshape(tf.clip_by_value(scaled, low, high), [-1, *space.shape])
