"""The layers of a multilayer perceptron."""

import dataclasses
from typing import Any, Literal

import keras
import numpy as np

from tfrl.networks.layer_norm import LayerNorm, RMSNorm


class UnitLength(keras.constraints.UnitNorm):
    """The constraint of a spherical layer, which holds whatever `keras_training` says."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Style:
    """How a perceptron is normalised and initialised.

    Attributes:
        initializer: Of the kernels: a Keras name, or "fan_in_uniform" for PyTorch's default.
        activation: Of the hidden layers: a Keras name.
        output_gains: If given, kernels are orthogonal: the hidden ones with a gain of sqrt(2), and
            the last with these, one for all outputs or one for each.
        bias: The first value of hidden biases.
        output_range: If given, the last layer starts uniform within plus and minus this.
        output_initializer: Otherwise, that of the last kernel if it differs from the others'.
        layer_norm: Whether it comes "before" or "after" each activation, if at all.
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
        dense = self._dense(size, self.kernel(), keras.initializers.Constant(self.bias), dtype)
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
            return self._dense(size, keras.initializers.Orthogonal(gains), "zeros")
        if (limit := self.output_range) is None:
            kernel = self._named(self.output_initializer or self.initializer)
            return self._dense(size, kernel, "zeros")
        return self._dense(
            size, *(keras.initializers.RandomUniform(-limit, limit) for _ in range(2))
        )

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

    @staticmethod
    def _dense(size: int, kernel: object, bias: object, dtype: str | None = None) -> keras.Layer:
        return keras.layers.Dense(
            size, kernel_initializer=kernel, bias_initializer=bias, dtype=dtype
        )
