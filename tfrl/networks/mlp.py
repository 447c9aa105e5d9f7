"""Where agents get their networks: a multilayer perceptron, or the user's own Keras model."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import keras
import tensorflow as tf

from tfrl.errors import UsageError

# (input size, output size) -> a new model that maps [B, input size] to [B, output size].
NetworkFactory: TypeAlias = Callable[[int, int], keras.Model]


class Networks:
    """Builds an agent's networks by role ("actor", "critic", ...), so that users can swap any."""

    def __init__(
        self, hidden_sizes: Sequence[int], factories: Mapping[str, NetworkFactory] | None = None
    ) -> None:
        self._hidden_sizes = hidden_sizes
        self._factories = factories or {}
        self._weights: list[keras.Variable] = []
        self.roles: set[str] = set()

    def build(
        self,
        role: str,
        input_size: int,
        output_size: int,
        *,
        initializer: str = "glorot_uniform",
        layer_norm: bool = False,
    ) -> keras.Model:
        """A new network with a linear output. The keyword arguments shape the default one only."""
        self.roles.add(role)
        if role in self._factories:
            return self._build_own(role, input_size, output_size)
        layers = [keras.Input((input_size,))]
        for size in self._hidden_sizes:
            layers.append(keras.layers.Dense(size, kernel_initializer=initializer))
            if layer_norm:
                layers.append(keras.layers.LayerNormalization(epsilon=1e-5))
            layers.append(keras.layers.Activation("relu"))
        layers.append(keras.layers.Dense(output_size, kernel_initializer=initializer))
        return keras.Sequential(layers)

    def build_with_targets(
        self,
        role: str,
        input_size: int,
        output_size: int,
        *,
        count: int = 1,
        initializer: str = "glorot_uniform",
        layer_norm: bool = False,
    ) -> tuple[list[keras.Model], list[keras.Model]]:
        """`count` independent networks, and an exact copy of each."""
        built = [
            self.build(
                role, input_size, output_size, initializer=initializer, layer_norm=layer_norm
            )
            for _ in range(2 * count)
        ]
        networks, targets = built[:count], built[count:]
        for network, target in zip(networks, targets, strict=True):
            target.set_weights(network.get_weights())
        return networks, targets

    def _build_own(self, role: str, input_size: int, output_size: int) -> keras.Model:
        factory = self._factories[role]
        wanted = (
            f"networks[{role!r}] must be a function (input_size, output_size) that returns a new "
            f"Keras model from shape [B, {input_size}] to [B, {output_size}]"
        )
        if isinstance(factory, keras.Layer):
            raise UsageError(f"{wanted}, not a model itself: twins and targets need their own.")
        try:
            network = factory(input_size, output_size)
            shape = network(tf.zeros([2, input_size])).shape
        except (TypeError, ValueError) as error:
            raise UsageError(f"{wanted}. Building it failed: {error}") from error
        if shape != (2, output_size):
            raise UsageError(f"{wanted}. For B = 2 it gave {shape}.")
        if any(new is old for new in network.weights for old in self._weights):
            raise UsageError(f"{wanted}. It shares weights with an earlier network.")
        self._weights += network.weights
        moded = (keras.layers.Dropout, keras.layers.BatchNormalization)
        if network.losses or any(isinstance(layer, moded) for layer in network._flatten_layers()):
            logging.getLogger(__name__).warning(
                f"networks[{role!r}] runs in inference mode and adds no loss of its own: dropout "
                "and regularisers do nothing, and batch normalisation keeps its statistics."
            )
        return network


def q_values(
    critics: Sequence[keras.Model], observation: tf.Tensor, action: tf.Tensor
) -> list[tf.Tensor]:
    """Each critic's value of the observation and action, shape [B] each."""
    inputs = tf.concat([observation, action], axis=-1)
    return [tf.squeeze(critic(inputs), axis=-1) for critic in critics]
