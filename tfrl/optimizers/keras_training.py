"""What makes custom Keras models train as they would under `fit`, and which weights are trained.

Agents call networks without a `training` argument. So a custom model finds out for itself: it is in
training mode during an update, unless it is a target or only scores another network's output.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

_training: contextvars.ContextVar[bool | None] = contextvars.ContextVar("training", default=None)


@contextlib.contextmanager
def training_mode(on: bool) -> Iterator[None]:
    """Sets the mode of custom models. Off, it also stops their regularisers and constraints."""
    token = _training.set(on)
    try:
        yield
    finally:
        _training.reset(token)


def follows_keras() -> bool:
    """Whether regularisers, constraints and batch statistics apply: unless the mode is off."""
    return _training.get() is not False


class UnitLength(keras.constraints.UnitNorm):
    """The constraint of a spherical layer, which holds whatever `keras_training` says."""


class _CustomModel:
    """Mixed into the class of a custom model. A wrapper would hide its layers and methods."""

    _tfrl_target = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _training.get() and kwargs.get("training") is None:
            kwargs["training"] = not self._tfrl_target
        return super().__call__(*args, **kwargs)  # type: ignore[misc]


@functools.cache
def _custom_class(model_class: type) -> type:
    return type(
        model_class.__name__, (_CustomModel, model_class), {"__module__": model_class.__module__}
    )


def follow_training_mode(network: keras.Model) -> None:
    """Marks a model as a custom one, whose calls then read `training_mode`."""
    if not isinstance(network, _CustomModel):
        object.__setattr__(network, "__class__", _custom_class(network.__class__))


def mark_shared_encoders(
    network: keras.Model, encoders: Sequence[keras.Model], borrowed: bool
) -> None:
    """Notes a network's shared encoders. It does not train those that are `borrowed`."""
    object.__setattr__(network, "_tfrl_shared", lambda: (encoders, borrowed))


def mark_as_target(network: keras.Layer) -> None:
    """Keeps a network in inference mode, except for any shared encoder."""
    for model in _custom_models(network):
        model._tfrl_target = model not in _shared(network)[0]


def trained_parts(parts: Sequence[keras.Layer | tf.Variable]) -> tuple[list[Any], list[Any]]:
    """The weights that an optimiser of `parts` moves, and the custom models among the parts."""
    weights: list[Any] = []
    networks: list[Any] = []
    for part in parts:
        if not isinstance(part, keras.Layer):
            weights.append(part)
            continue
        encoders, borrowed = _shared(part)
        left_out = {id(w) for encoder in encoders for w in encoder.weights}
        if not borrowed:  # then only the first part that has an encoder adds its weights
            left_out &= set(map(id, weights))
        weights += [w for w in part.trainable_weights if id(w) not in left_out]
        known = [*networks, *(encoders if borrowed else ())]
        networks += [model for model in _custom_models(part) if model not in known]
    return weights, networks


def unshared_weights(network: keras.Layer) -> list[keras.Variable]:
    """A network's trainable weights, without those of a shared encoder."""
    shared = {id(weight) for encoder in _shared(network)[0] for weight in encoder.weights}
    return [weight for weight in network.trainable_weights if id(weight) not in shared]


def depends_on_training(network: keras.Layer) -> bool:
    """Whether a network has a layer, regulariser or constraint that `training_mode` affects."""
    mode_dependent = keras.layers.Dropout, keras.layers.BatchNormalization
    return any(
        any(isinstance(layer, mode_dependent) for layer in model._flatten_layers())
        or any(weight.regularizer or weight.constraint for weight in model.weights)
        for model in _custom_models(network)
    )


def _shared(network: keras.Layer) -> tuple[Sequence[keras.Model], bool]:
    return getattr(network, "_tfrl_shared", lambda: ((), False))()


def _custom_models(network: keras.Layer) -> list[Any]:
    layers = network._flatten_layers() if isinstance(network, keras.Layer) else ()
    return [layer for layer in layers if isinstance(layer, _CustomModel)]
