"""From an observation with images, or with legal options, to what a perceptron should see."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.runtime.devices import default_device
from tfrl.types import Spec

# Filters, size and stride of each layer.
_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
_SMALL = ((32, 4, 2), (64, 2, 1))  # Palmer et al. 2018, arXiv:1707.04402
_SMALLEST_NATURE_SIDE = 36


def convolutions(shape: tuple[int, int, int], size: int, kernel: Callable[[], Any]) -> keras.Model:
    """An encoder from images to `size` features. `kernel` makes each layer's initialiser."""
    large = min(shape[:2]) >= _SMALLEST_NATURE_SIDE
    layers = [
        keras.layers.Conv2D(*layer, activation="relu", kernel_initializer=kernel())
        for layer in (_NATURE if large else _SMALL)
    ]
    features = keras.layers.Dense(size, "relu", kernel_initializer=kernel())
    encoder = keras.Sequential([keras.Input(shape), *layers, keras.layers.Flatten(), features])
    if large and "GPU" not in default_device():
        # Not by a subclass, so that Keras can load a saved network without tfrl.
        encoder.call = functools.partial(_in_pieces, encoder.layers)
    return encoder


def _in_pieces(layers: Sequence[keras.Layer], images: Any, **_: Any) -> Any:
    """An op has one thread, so it takes several pieces of a batch to keep the cores busy."""
    *convolving, last = layers
    rows = images.shape[0] or 1
    count = 4 if rows % 16 == 0 else 2 if rows % 8 == 0 else 1
    pieces = tf.split(images, count) if count > 1 else [images]
    for layer in convolving:
        pieces = [layer(piece) for piece in pieces]
    return last(tf.concat(pieces, 0) if count > 1 else pieces[0])


def encode_observation(
    inputs: Any, spec: Spec, encoders: Sequence[keras.Model], borrowed: bool
) -> Any:
    """Each image's features, the other numbers, and what follows the observation in `inputs`.

    Without images, an encoder takes the numbers. `borrowed` encoders learn nothing from here.
    """

    def encode(encoder: keras.Model, part: Any) -> Any:
        return keras.ops.stop_gradient(encoder(part, training=False)) if borrowed else encoder(part)

    parts, start = [], 0
    for shape, encoder in zip(spec.images, encoders, strict=False):
        pixels = inputs[:, start : start + math.prod(shape)]
        parts.append(encode(encoder, keras.ops.reshape(pixels, (-1, *shape))))
        start += math.prod(shape)
    for span in (spec.numbers, slice(spec.observation_size, inputs.shape[-1])):
        if span.stop > span.start:
            parts.append(inputs[:, span])
    if encoders and not spec.images:
        parts[0] = encode(encoders[0], parts[0])
    return keras.ops.concatenate(parts, axis=-1)
