"""From an observation with images, or with legal options, to what a perceptron should see."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras

from tfrl.types import Spec

# Filters, size and stride of each layer.
_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
_SMALL = ((32, 4, 2), (64, 2, 1))  # Palmer et al. 2018, arXiv:1707.04402
_SMALLEST_NATURE_SIDE = 36


def convolutions(shape: tuple[int, int, int], size: int, kernel: Callable[[], Any]) -> keras.Model:
    """An encoder from images to `size` features. `kernel` makes each layer's initialiser."""
    layers = [
        keras.layers.Conv2D(*layer, activation="relu", kernel_initializer=kernel())
        for layer in (_NATURE if min(shape[:2]) >= _SMALLEST_NATURE_SIDE else _SMALL)
    ]
    features = keras.layers.Dense(size, "relu", kernel_initializer=kernel())
    return keras.Sequential([keras.Input(shape), *layers, keras.layers.Flatten(), features])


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
