"""TF-Agents' own buffer, given the few methods of tfrl's that it lacks."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.replay.ring import check_fits_in_memory
from tfrl.replay.uniform import on_demand


class TFAgentsBuffer:
    """Stands in for `TFUniformReplayBuffer` in a loop. No checkpoint holds its generator."""

    def __init__(self, data_spec: Any, batch_size: int, max_length: int) -> None:
        try:
            from tf_agents.replay_buffers import tf_uniform_replay_buffer
        except (ImportError, AttributeError) as error:
            raise UsageError(
                "replay=tf_agents needs Python 3.11, tfrl's extra `tf-agents`, and "
                f"TF_USE_LEGACY_KERAS=1 set before TensorFlow is imported ({error})."
            ) from error
        check_fits_in_memory(data_spec, batch_size * max_length)
        self.data_spec = data_spec
        self._buffer = tf_uniform_replay_buffer.TFUniformReplayBuffer(
            data_spec, batch_size, max_length
        )
        block_spec = tf.nest.map_structure(
            lambda spec: tf.TensorSpec([None, batch_size, *spec.shape], spec.dtype), data_spec
        )
        self.add_block = tf.function(self._add_one_by_one, input_signature=[block_spec])

    def as_dataset(self, sample_batch_size: int, num_steps: int | None = None) -> tf.data.Dataset:
        """An endless dataset of (items, BufferInfo)."""
        return on_demand(self._buffer.as_dataset(sample_batch_size, num_steps))

    def blocks(self) -> Iterator[Any]:
        """Every item, oldest first, as one piece that `add_block` takes."""
        yield tf.nest.map_structure(
            lambda field: field.numpy().swapaxes(0, 1), self._buffer.gather_all()
        )

    def _add_one_by_one(self, items: Any) -> tf.Tensor:
        fields = tf.nest.flatten(items)
        for index in tf.range(tf.shape(fields[0])[0]):
            row = [field[index] for field in fields]
            self._buffer.add_batch(tf.nest.pack_sequence_as(self.data_spec, row))
        return self._buffer.num_frames()
