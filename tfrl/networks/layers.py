"""The layers of a multilayer perceptron."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from tfrl.optimizers.keras_training import UnitLength


@dataclasses.dataclass(frozen=True, kw_only=True)
class Style:
    """How a perceptron is normalised and initialised.

    Attributes:
        initializer: A Keras name for the kernels' initialiser, or "fan_in_uniform" for PyTorch's.
        activation: The Keras name of the hidden layers' activation.
        output_gains: If given, kernels are orthogonal: the hidden ones with a gain of sqrt(2), and
            the last with these, one for all outputs or one for each.
        bias: The initial value of the hidden biases.
        output_range: If given, the last layer starts uniform within plus and minus this.
        output_initializer: The last kernel's initialiser, if it differs from the others'.
        layer_norm: Whether to normalise each layer "before" or "after" its activation.
        spherical: Hidden layers scale their outputs to one length before the activation, and
            each gradient step scales each of their units' weights to a length of 1.
    """

    initializer: str = "glorot_uniform"
    activation: str = "relu"
    output_gains: tuple[float, ...] = ()
    bias: float = 0.0
    output_range: float | None = None
    output_initializer: Any = None
    layer_norm: Literal["before", "after"] | None = None
    spherical: bool = False

    def hidden_layers(self, size: int, dtype: str | None = None) -> list[keras.Layer]:
        """One hidden layer, with its activation. `dtype` names a Keras policy."""
        bias = keras.initializers.Constant(self.bias)
        dense = keras.layers.Dense(
            size, kernel_initializer=self.kernel(), bias_initializer=bias, dtype=dtype
        )
        layers = [dense, keras.layers.Activation(self.activation, dtype=dtype)]
        if self.layer_norm:
            place = 1 if self.layer_norm == "before" else 2
            layers.insert(place, LayerNorm())
        if self.spherical:
            dense.kernel_constraint = UnitLength()
            layers.insert(1, RMSNorm(dtype="float32"))
        return layers

    def output_layer(self, size: int) -> keras.Layer:
        """The last, linear layer."""
        if self.output_gains:
            gains = np.array(self.output_gains, np.float32)
            kernel, bias = keras.initializers.Orthogonal(gains), "zeros"
        elif (limit := self.output_range) is not None:
            kernel, bias = (keras.initializers.RandomUniform(-limit, limit) for _ in range(2))
        else:
            kernel, bias = self._named(self.output_initializer or self.initializer), "zeros"
        return keras.layers.Dense(size, kernel_initializer=kernel, bias_initializer=bias)

    def kernel(self) -> keras.Initializer | str:
        """A new initialiser for a hidden layer."""
        if self.output_gains:
            return keras.initializers.Orthogonal(2**0.5)
        return self._named(self.initializer)

    @staticmethod
    def _named(initializer: Any) -> keras.Initializer | str:
        if initializer == "fan_in_uniform":
            return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
        return initializer


class LayerNorm(keras.Layer):
    """Layer normalisation (arXiv:1607.06450) with epsilon 1e-5, in fewer passes than Keras'."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.scale = self.add_weight(shape=input_shape[-1:], initializer="ones")
        self.offset = self.add_weight(shape=input_shape[-1:], initializer="zeros")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(_standardize(inputs) * self.scale, self.offset)


class RMSNorm(keras.Layer):
    """Scales each row to a root mean square of 1 (arXiv:1910.07467), with no gain to learn."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs * tf.math.rsqrt(_row_mean(inputs * inputs) + 1e-6)


@tf.custom_gradient
def _standardize(inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    centred = inputs - _row_mean(inputs)
    inverse_std = tf.math.rsqrt(_row_mean(centred * centred) + 1e-5)
    outputs = centred * inverse_std

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        along = outputs * _row_mean(upstream * outputs)
        return (upstream - _row_mean(upstream) - along) * inverse_std

    return outputs, gradient


def _row_mean(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(values, axis=-1, keepdims=True)
