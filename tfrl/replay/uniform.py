"""Uniform replay: a buffer with the interface of TF-Agents' one, and a pipeline for that one."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.replay.ring import BLOCK_BYTES, Ring, check_fits_in_memory, row_bytes


class BufferInfo(NamedTuple):
    """The time step of each drawn item, and the probability of the draw."""

    ids: tf.Tensor
    probabilities: tf.Tensor


class _Variables(tuple):
    """`variables` is a property in `tf.Module` and a method in TF-Agents. This serves as both."""

    def __call__(self) -> list[tf.Variable]:
        return list(self)


class TFUniformReplayBuffer(tf.Module):
    """Holds the latest items of `batch_size` parallel streams and draws from them uniformly.

    All state is in variables, so a `tf.train.Checkpoint` restores the items and the sequence of
    draws. Inside one `tf.function`, TensorFlow cannot see that a dataset reads what `add_batch`
    writes: draw under `tf.control_dependencies([buffer.add_batch(items)])`.
    """

    def __init__(
        self,
        data_spec: Any,
        batch_size: int,
        max_length: int = 1000,
        scope: str = "TFUniformReplayBuffer",
        device: str = "cpu:*",
        *,
        seed: int = 0,
    ) -> None:
        """Allocates the buffer.

        Args:
            data_spec: A nest of `tf.TensorSpec` that describes one item.
            batch_size: Number of streams, usually of environments.
            max_length: Items kept of each stream.
            scope: Name scope of the variables.
            device: Where the items are kept.
            seed: Decides the sequence of draws.
        """
        super().__init__()
        if batch_size < 1 or max_length < 1:
            raise UsageError("A buffer's batch_size and max_length must be at least 1.")
        # Behind a function, as tf.Module would swap the nest's lists and dicts for its own types.
        self._data_spec = lambda: data_spec
        self._batch_size = batch_size
        self._max_length = max_length
        self._seed = seed
        self._scope = scope
        self._device = device
        with tf.device(device), tf.name_scope(scope):
            self._ring = Ring(data_spec, batch_size, max_length)
            self.draws = tf.Variable(0, dtype=tf.int64, trainable=False)

    @property
    def data_spec(self) -> Any:
        """The nest of specs of one item."""
        return self._data_spec()

    @property
    def capacity(self) -> int:
        """The most items that the buffer holds, over all streams."""
        return self._batch_size * self._max_length

    @property
    def device(self) -> str:
        """Where the items are kept, as it was given."""
        return self._device

    @property
    def scope(self) -> str:
        """The name scope of the variables."""
        return self._scope

    @property
    def variables(self) -> _Variables:
        """All of the buffer's state. Both `buffer.variables` and `buffer.variables()` give it."""
        return _Variables(super().variables)

    def add_batch(self, items: Any) -> tf.Tensor:
        """Appends one item to each stream: a nest of shape [batch_size, ...]."""
        return self.add_block(tf.nest.map_structure(lambda field: field[None], self._cast(items)))

    def add_block(self, items: Any) -> tf.Tensor:
        """Appends T items to each stream at once: a nest of shape [T, batch_size, ...]."""
        return self._ring.write(tf.nest.flatten(self._cast(items)))

    def num_frames(self) -> tf.Tensor:
        """The number of items held, over all streams."""
        oldest, end = self._ring.span()
        return (end - oldest) * self._batch_size

    def gather_all(self) -> Any:
        """Every item, oldest first: a nest of shape [batch_size, T, ...]."""
        times = tf.range(*self._ring.span())
        return self._read(times, tf.range(self._batch_size, dtype=tf.int64)[:, None])

    def blocks(self) -> Iterator[Any]:
        """Every item, oldest first, in pieces that `add_block` takes; for saving without a copy."""
        oldest, end = map(int, self._ring.span())
        length = max(BLOCK_BYTES // (row_bytes(self.data_spec) * self._batch_size), 1)
        for start in range(oldest, end, length):
            times = tf.range(start, min(start + length, end), dtype=tf.int64)
            yield self._read(times[:, None], tf.range(self._batch_size, dtype=tf.int64))

    def read(self, pick: Callable[[Any], Any], times: tf.Tensor, streams: tf.Tensor) -> tf.Tensor:
        """Reads the one field that `pick` takes from an item, at those time steps and streams."""
        field = pick(tf.nest.pack_sequence_as(self.data_spec, list(self._ring.fields)))
        return field.sparse_read(self._ring.rows(times, streams))

    def steps_after(self, times: tf.Tensor) -> tf.Tensor:
        """Returns, for each of those time steps, how many newer ones the buffer holds."""
        return (self._ring.end - 1 - times) % self._max_length

    def clear(self) -> tf.Tensor:
        """Forgets every item."""
        return self.keep_latest(0)

    def keep_latest(self, count: int | tf.Tensor) -> tf.Tensor:
        """Forgets all but so many items of each stream."""
        oldest, end = self._ring.span()
        return self._ring.start.assign(tf.maximum(oldest, end - count)).value()

    def as_dataset(
        self,
        sample_batch_size: int | tf.Tensor | None = None,
        num_steps: int | None = None,
        num_parallel_calls: int | None = None,
    ) -> tf.data.Dataset:
        """An endless dataset of (items, BufferInfo), drawn with replacement from the live buffer.

        Args:
            sample_batch_size: If given, items get a leading axis of this size.
            num_steps: If given, each draw is this many consecutive items of one stream, on an axis
                after the batch's. They may cross an episode's end, but never the ring's.
            num_parallel_calls: Accepted for TF-Agents' callers. Draws are always made in turn,
                which keeps them reproducible.
        """
        ticks = tf.data.Dataset.from_tensors(0).repeat()
        return _on_demand(ticks.map(lambda _: self._draw(sample_batch_size, num_steps)))

    def quick_draws(self, sample_batch_size: int, num_steps: int | None = None) -> Iterator[Any]:
        """Gives what an iterator over `as_dataset` gives, in less time. It needs a CPU buffer."""
        return _inline_iterator(lambda: self._draw(sample_batch_size, num_steps))

    def _draw(self, size: int | tf.Tensor | None, num_steps: int | None) -> tuple[Any, BufferInfo]:
        shape = tf.constant([], tf.int32) if size is None else tf.stack([size])
        oldest, end = self._ring.span()
        choices = (end - oldest - (num_steps or 1) + 1) * self._batch_size
        enough = tf.Assert(choices > 0, ["The buffer is empty, or shorter than num_steps."])
        seed = tf.stack([tf.constant(self._seed, tf.int64), self.draws.assign_add(1)])
        with tf.control_dependencies([enough]):
            choice = tf.random.stateless_uniform(shape, seed, 0, choices, tf.int64)
        times, streams = oldest + choice // self._batch_size, choice % self._batch_size
        if num_steps is not None:
            times = times[..., None] + tf.range(num_steps, dtype=tf.int64)
            streams = streams[..., None]
        probabilities = tf.fill(shape, 1 / tf.cast(choices, tf.float32))
        return self._read(times, streams), BufferInfo(times, probabilities)

    def _read(self, times: tf.Tensor, streams: tf.Tensor) -> Any:
        return tf.nest.pack_sequence_as(self.data_spec, self._ring.read(times, streams))

    def _cast(self, items: Any) -> Any:
        return tf.nest.map_structure(
            lambda spec, field: tf.convert_to_tensor(field, spec.dtype), self.data_spec, items
        )


class TFAgentsBuffer:
    """TF-Agents' own buffer, with the methods that a loop needs. No checkpoint holds its draws."""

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
        return _on_demand(self._buffer.as_dataset(sample_batch_size, num_steps))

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


def _on_demand(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Makes a dataset compute each element when it is asked for, and never ahead.

    An element drawn ahead would race with the writes to the buffer, and equal seeds would differ.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)


def _inline_iterator(draw: Callable[[], Any]) -> Iterator[Any]:
    """Iterates over an endless dataset of `draw`'s results, computing each in the calling thread.

    An ordinary iterator hands each element between threads four times, which takes longer than
    gathering a small batch. `draw` must have no control flow.
    """
    function = tf.function(lambda tick: draw(), autograph=False)
    traced = function.get_concrete_function(tf.TensorSpec([], tf.int32))
    results = traced.structured_outputs
    specs = tuple(tf.TensorSpec(each.shape, each.dtype) for each in tf.nest.flatten(results))
    outputs = {"output_types": [s.dtype for s in specs], "output_shapes": [s.shape for s in specs]}
    mapped = tf.raw_ops.MapDataset(
        input_dataset=tf.data.experimental.to_variant(tf.data.Dataset.from_tensors(0).repeat()),
        other_arguments=traced.captured_inputs,
        f=traced,
        use_inter_op_parallelism=False,
        **outputs,
    )
    iterator = iter(_on_demand(tf.data.experimental.from_variant(mapped, specs)))
    [handle] = tf.nest.flatten(iterator, expand_composites=True)

    def take() -> Any:
        fields = tf.raw_ops.IteratorGetNextSync(iterator=handle, **outputs)
        return tf.nest.pack_sequence_as(results, fields)

    return iter(take, None)
