"""From a flat observation to a network's inputs: encoded images, or the observation's keys."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.runtime.devices import default_device
from tfrl.types import Field, Spec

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
    """Convolves a batch in pieces that run side by side, as each op has only one thread."""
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


def split_fields(observation: Any, spec: Spec) -> dict[str, Any]:
    """Each of the spec's `fields`, of shape [B, ...], from observations [B, observation_size]."""
    return {name: _read(observation, field, field.shape) for name, field in spec.fields.items()}


def takes_keys(network: keras.Layer) -> bool:
    """Whether a network is a functional model whose inputs are a dict."""
    return isinstance(network, keras.Function) and isinstance(network.input, dict)


def feed_by_keys(role: str, body: keras.Model, spec: Spec | None, input_size: int) -> keras.Model:
    """Wraps a model with dict inputs for flat ones. What follows the observation is "action"."""
    if spec is None:
        raise UsageError(
            f"networks[{role!r}] gets no observation, so it must take one tensor, not a dict."
        )
    inputs = keras.Input((input_size,))
    fields = dict(spec.fields)
    if rest := input_size - spec.observation_size:
        if "action" in fields:
            raise UsageError(
                f'networks[{role!r}] gets the action under the key "action", which the '
                "observation has too. Rename the observation's."
            )
        if "action" not in body.input:
            raise UsageError(f'networks[{role!r}] needs an input "action" of shape ({rest},).')
        fields["action"] = Field((rest,), (slice(spec.observation_size, input_size),))

    def feed(wanted: Any, path: str) -> Any:
        if isinstance(wanted, dict):
            return {key: feed(part, f"{path}/{key}") for key, part in wanted.items()}
        field, shape = fields.get(path[1:]), tuple(wanted.shape[1:])
        if not field or shape not in (field.shape, (math.prod(field.shape),)):
            offered = ", ".join(f"{name!r} of shape {f.shape}" for name, f in fields.items())
            raise UsageError(
                f"networks[{role!r}] has an input {path[1:]!r} of shape {shape}, but can have "
                f"only {offered}."
            )
        return _read(inputs, field, shape)

    return keras.Model(inputs, body(feed(body.input, "")))


def _read(observation: Any, field: Field, shape: tuple[int, ...]) -> Any:
    columns = keras.ops.concatenate([observation[:, span] for span in field.spans], axis=-1)
    return keras.ops.reshape(columns, (-1, *shape))
