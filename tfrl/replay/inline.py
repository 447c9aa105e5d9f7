"""Drawing from a dataset in the thread that asks.

A usual draw is handed between threads four times, which takes longer than a small batch's gathers.
"""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf


def inline_draws(draw: Callable[[], Any]) -> Iterator[Any]:
    """As an iterator over an endless dataset whose elements `draw` makes, without control flow."""
    traced = tf.function(lambda tick: draw()).get_concrete_function(tf.TensorSpec([], tf.int32))
    results = traced.structured_outputs
    specs = tuple(tf.TensorSpec(each.shape, each.dtype) for each in tf.nest.flatten(results))
    form = {"output_types": [s.dtype for s in specs], "output_shapes": [s.shape for s in specs]}
    mapped = tf.raw_ops.MapDataset(
        input_dataset=tf.data.experimental.to_variant(tf.data.Dataset.from_tensors(0).repeat()),
        other_arguments=traced.captured_inputs,
        f=traced,
        use_inter_op_parallelism=False,
        **form,
    )
    iterator = iter(on_demand(tf.data.experimental.from_variant(mapped, specs)))
    [handle] = tf.nest.flatten(iterator, expand_composites=True)

    def take() -> Any:
        fields = tf.raw_ops.IteratorGetNextSync(iterator=handle, **form)
        return tf.nest.pack_sequence_as(results, fields)

    return iter(take, None)


def on_demand(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The dataset, computing each element when it is asked for and never ahead.

    An element drawn ahead would race with the writes to the buffer, and equal seeds would differ.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)
