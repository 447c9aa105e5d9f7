"""Users' own Keras models, which train as they would under `fit`.

Agents call networks without a `training` argument. So a user's model finds out for itself: it is in
training mode during an update, unless it is a target or only judges another network's output.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.networks.fields import takes_keys

# (input size, output size) -> a new model that maps [B, input size] to [B, output size].
# The role "encoder" gets an image's shape in place of the input size.
NetworkFactory: TypeAlias = Callable[[Any, int], keras.Model]

_training: contextvars.ContextVar[bool | None] = contextvars.ContextVar("training", default=None)


@contextlib.contextmanager
def training_mode(on: bool) -> Iterator[None]:
    """If not `on`, regularisers, constraints and the targets' batch statistics rest too."""
    token = _training.set(on)
    try:
        yield
    finally:
        _training.reset(token)


def follows_keras() -> bool:
    """False only where `training_mode` is off."""
    return _training.get() is not False


class _Own:
    """Mixed into the class of a user's model. A wrapper would hide its layers and methods."""

    _tfrl_target = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _training.get() and kwargs.get("training") is None:
            kwargs["training"] = not self._tfrl_target
        return super().__call__(*args, **kwargs)  # type: ignore[misc]


@functools.cache
def _own_class(model_class: type) -> type:
    return type(model_class.__name__, (_Own, model_class), {"__module__": model_class.__module__})


def build_own(role: str, factory: NetworkFactory, input_size: Any, output_size: int) -> keras.Model:
    """Calls a user's function, and checks what it gives."""
    inputs = np.ravel(input_size).tolist()
    wanted = (
        f"networks[{role!r}] must be a function (input_size, output_size) that returns a new "
        f"Keras model from shape [B, {str(inputs)[1:]} to [B, {output_size}]"
    )
    if isinstance(factory, keras.Layer):
        raise UsageError(f"{wanted}, not a model itself: twins and targets need their own.")
    try:
        network = factory(input_size, output_size)
        if takes_keys(network) and role != "encoder":
            shape = (2, *network.output_shape[1:])
        else:
            shape = network(tf.zeros([2, *inputs])).shape
    except (TypeError, ValueError) as error:
        raise UsageError(f"{wanted}. Building it failed: {error}") from error
    if shape != (2, output_size):
        raise UsageError(f"{wanted}. For B = 2 it gave {shape}.")
    if not isinstance(network, _Own):
        object.__setattr__(network, "__class__", _own_class(network.__class__))
    return network


def share(network: keras.Model, encoders: Sequence[keras.Model], borrowed: bool) -> None:
    """Notes that other networks have these encoders too, and whether this one trains them."""
    object.__setattr__(network, "_tfrl_shared", lambda: (encoders, borrowed))


def mark_as_target(network: keras.Layer) -> None:
    """Keeps it in inference mode, but for any shared encoder."""
    for own in _own_networks(network):
        own._tfrl_target = own not in _shared(network)[0]


def trained_parts(parts: Sequence[keras.Layer | tf.Variable]) -> tuple[list[Any], list[Any]]:
    """The weights that an optimiser of `parts` moves, and the user's models among them."""
    weights: list[Any] = []
    networks: list[Any] = []
    for part in parts:
        if not isinstance(part, keras.Layer):
            weights.append(part)
            continue
        encoders, borrowed = _shared(part)
        left_out = {id(w) for encoder in encoders for w in encoder.weights}
        left_out &= left_out if borrowed else set(map(id, weights))
        weights += [w for w in part.trainable_weights if id(w) not in left_out]
        known = [*networks, *(encoders if borrowed else ())]
        networks += [own for own in _own_networks(part) if own not in known]
    return weights, networks


def unshared_weights(network: keras.Layer) -> list[keras.Variable]:
    """The trainable ones that belong to it alone."""
    shared = {id(weight) for encoder in _shared(network)[0] for weight in encoder.weights}
    return [weight for weight in network.trainable_weights if id(weight) not in shared]


def depends_on_training(network: keras.Layer) -> bool:
    """Whether it has a layer, a regulariser or a constraint that rests without `training_mode`."""
    moded = keras.layers.Dropout, keras.layers.BatchNormalization
    return any(
        any(isinstance(layer, moded) for layer in own._flatten_layers())
        or any(weight.regularizer or weight.constraint for weight in own.weights)
        for own in _own_networks(network)
    )


def _shared(network: keras.Layer) -> tuple[Sequence[keras.Model], bool]:
    return getattr(network, "_tfrl_shared", lambda: ((), False))()


def _own_networks(network: keras.Layer) -> list[Any]:
    layers = network._flatten_layers() if isinstance(network, keras.Layer) else ()
    return [layer for layer in layers if isinstance(layer, _Own)]
