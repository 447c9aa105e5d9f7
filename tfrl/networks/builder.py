"""Where agents get their networks: a multilayer perceptron, or a custom Keras model."""

import collections
import contextlib
import copy
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.networks.inputs import convolutions, encode_observation, feed_by_keys, takes_keys
from tfrl.networks.layers import Style
from tfrl.optimizers.keras_training import (
    follow_training_mode,
    mark_as_target,
    mark_shared_encoders,
)
from tfrl.runtime.memory import check_memory
from tfrl.types import Spec

# (input size, output size) -> a new model that maps [B, input size] to [B, output size].
# The role "encoder" gets an image's shape in place of the input size.
NetworkFactory: TypeAlias = Callable[[Any, int], keras.Model]

_PLAIN = Style()
_WIDE = 128  # inputs from which a layer may compute in bfloat16
_MOST_WEIGHTS = 250_000_000
_BYTES_A_WEIGHT = 16  # itself, its gradient, and Adam's two averages


@contextlib.contextmanager
def seeded_initializers(seed: int) -> Iterator[None]:
    """Seeds Python's generator for a while, as unseeded Keras initialisers draw from it."""
    callers_state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(callers_state)


class Networks:
    """Builds an agent's networks by role ("actor", "critic", ...), so that users can swap any.

    Attributes:
        built: The role and the model of each network so far.
        pairs: Each network that has a target, and the target.
    """

    _not_saved = ("built", "pairs", "_shared", "_to_reuse")

    def __init__(
        self,
        hidden_sizes: Sequence[int],
        factories: Mapping[str, NetworkFactory] | None = None,
        spec: Spec | None = None,
        image_features: int = 256,
        bfloat16: bool = False,
        encoder_trained_by: Sequence[str] = (),
    ) -> None:
        """`spec` says where an observation has images and an action mask.

        With roles in `encoder_trained_by`, all networks share an encoder, which only those train.
        """
        self._encoder_trained_by = encoder_trained_by
        self._shared: list[keras.Model] = []
        self._to_reuse: collections.deque[keras.Model] = collections.deque()
        self.built: list[tuple[str, keras.Model]] = []
        self.pairs: list[tuple[keras.Model, keras.Model]] = []
        self._spec = spec
        self._wide_dtype = "mixed_bfloat16" if bfloat16 else None
        self._image_features = image_features
        self._hidden_sizes = hidden_sizes
        self._factories = factories or {}
        self._weights: list[keras.Variable] = []
        self._weight_counts: list[int] = []
        self.roles: set[str] = set()

    def build(
        self,
        role: str,
        input_size: int,
        output_size: int,
        style: Style = _PLAIN,
        *,
        observes: bool | None = None,
    ) -> keras.Model:
        """A new network with a linear output.

        Args:
            role: The name under which a user can swap it.
            input_size: The length of an input.
            output_size: The length of an output.
            style: How the layers are normalised and initialised, unless the network is custom.
            observes: True if an input begins with a whole observation. Its images then pass
                through an encoder of the network's own, its action mask is dropped, and what
                follows it is read as it is. False reads every column as it is. It may be left
                out only where that makes no difference: on tasks without images or masks.
        """
        return self._build(role, input_size, output_size, style, observes, is_target=False)

    def build_with_targets(
        self,
        role: str,
        input_size: int,
        output_size: int,
        style: Style = _PLAIN,
        *,
        count: int = 1,
        observes: bool | None = None,
    ) -> tuple[list[keras.Model], list[keras.Model]]:
        """`count` independent networks, and an exact copy of each."""
        built = [
            self._build(role, input_size, output_size, style, observes, is_target=index >= count)
            for index in range(2 * count)
        ]
        networks, targets = built[:count], built[count:]
        for network, target in zip(networks, targets, strict=True):
            target.set_weights(network.get_weights())
            mark_as_target(target)
            self.pairs.append((network, target))
        return networks, targets

    def of_player(self, spec: Spec) -> Self:
        """The same builder, for the observations of one player of a team."""
        builder = copy.copy(self)
        builder._spec = spec
        return builder

    def rewind(self) -> None:
        """Makes `build` return the same networks again, in order, for an agent that is rebuilt."""
        self._to_reuse.clear()
        self._to_reuse.extend(network for _, network in self.built)
        self._weight_counts.clear()
        self.pairs.clear()

    def unused_factories(self) -> set[str]:
        """The roles of custom networks that the agent has not asked for."""
        return self._factories.keys() - self.roles

    def check_size(self, weights: int, setting: str) -> None:
        """Refuses a network that is too large, before minutes go into drawing its weights."""
        if weights > _MOST_WEIGHTS:
            raise UsageError(
                f"A network would have {weights:,} weights, and the most are {_MOST_WEIGHTS:,}. "
                f"Lower {setting}."
            )
        self._weight_counts.append(weights)
        needed = _BYTES_A_WEIGHT * sum(self._weight_counts)
        check_memory(needed, "Training these networks", f"Lower {setting}.")

    def _build(
        self,
        role: str,
        input_size: int,
        output_size: int,
        style: Style,
        observes: bool | None,
        is_target: bool,
    ) -> keras.Model:
        if self._to_reuse:
            return self._to_reuse.popleft()
        spec = self._spec if observes is not False else None
        if spec and input_size < spec.observation_size:
            if observes:
                raise UsageError(
                    f"The {input_size} inputs of the network {role!r} cannot begin with an "
                    f"observation of {spec.observation_size} numbers. Build it with observes=False."
                )
            spec = None
        has_parts = spec and (spec.images or spec.action_choices or self._encoder_trained_by)
        if has_parts and observes is None:
            raise UsageError(
                f"If the input of the network {role!r} begins with an observation, build it with "
                "observes=True, which encodes images and hides the action mask. If it does not, "
                "build it with observes=False."
            )
        if spec and has_parts:
            network = self._encoding(spec, role, input_size, output_size, style, is_target)
        else:
            network = self._body(role, input_size, output_size, style)
            if takes_keys(network):
                network = feed_by_keys(role, network, spec, input_size)
        self.built.append((role, network))
        return network

    def _encoding(
        self, spec: Spec, role: str, input_size: int, output_size: int, style: Style, target: bool
    ) -> keras.Model:
        """A network that sees features in place of pixels, and no action mask."""
        inputs = keras.Input((input_size,))
        borrows = bool(self._encoder_trained_by) and (
            target or role not in self._encoder_trained_by
        )
        features = encode_observation(inputs, spec, self._encoders(spec, style), borrows)
        body = self._body(role, features.shape[-1], output_size, style)
        if takes_keys(body):
            if "encoder" in self._factories or self._shared:
                raise UsageError(
                    f"networks[{role!r}] takes the observation by its keys, and so reads no "
                    'encoder. Leave out share_encoder and networks["encoder"].'
                )
            return feed_by_keys(role, body, spec, input_size)
        network = keras.Model(inputs, body(features))
        if self._shared:
            mark_shared_encoders(network, self._shared, borrows)
        return network

    def _body(self, role: str, input_size: int, output_size: int, style: Style) -> keras.Model:
        self.roles.add(role)
        if role in self._factories:
            return self._custom(role, input_size, output_size)
        sizes = itertools.pairwise([input_size, *self._hidden_sizes, output_size])
        self.check_size(sum(before * after for before, after in sizes), "hidden_sizes")
        layers = [keras.Input((input_size,))]
        for before, size in itertools.pairwise([input_size, *self._hidden_sizes]):
            # A narrow input is cheap, and would lose most by rounding. So would the output.
            layers += style.hidden_layers(size, self._wide_dtype if before >= _WIDE else None)
        return keras.Sequential([*layers, style.output_layer(output_size)])

    def _encoders(self, spec: Spec, style: Style) -> list[keras.Model]:
        """An encoder for each image. A shared custom one also serves a task without images."""
        if not self._encoder_trained_by:
            return [self._encoder(shape, style) for shape in spec.images]
        if not (spec.images or "encoder" in self._factories):
            raise UsageError(
                'share_encoder needs images in the observation, or networks["encoder"].'
            )
        if not self._shared:
            shapes = spec.images or [spec.numbers.stop]
            self._shared += [self._encoder(shape, style) for shape in shapes]
        return self._shared

    def _encoder(self, shape: Any, style: Style) -> keras.Model:
        self.roles.add("encoder")
        if "encoder" in self._factories:
            return self._custom("encoder", shape, self._image_features)
        # The convolutions give about one number for each pixel, and the last layer weighs them all.
        self.check_size(shape[0] * shape[1] * self._image_features, "image_features")
        return convolutions(shape, self._image_features, style.kernel)

    def _custom(self, role: str, input_size: Any, output_size: int) -> keras.Model:
        """Calls the user's function for a role, and checks the model that it returns."""
        factory = self._factories[role]
        input_shape = np.ravel(input_size).tolist()
        wanted = (
            f"networks[{role!r}] must be a function (input_size, output_size) that returns a new "
            f"Keras model from shape [B, {str(input_shape)[1:]} to [B, {output_size}]"
        )
        if isinstance(factory, keras.Layer):
            raise UsageError(f"{wanted}, not a model itself: twin critics and targets need copies.")
        try:
            network = factory(input_size, output_size)
            if takes_keys(network) and role != "encoder":
                shape = (2, *network.output_shape[1:])
            else:
                shape = network(tf.zeros([2, *input_shape])).shape
        except (TypeError, ValueError) as error:
            raise UsageError(f"{wanted}. Building it failed: {error}") from error
        if shape != (2, output_size):
            raise UsageError(f"{wanted}. For B = 2 it gave {shape}.")
        if any(new is old for new in network.weights for old in self._weights):
            raise UsageError(
                f"networks[{role!r}] shares weights with an earlier network. It must return a new "
                'model each time. To share layers, give them as networks["encoder"], with '
                "share_encoder=True."
            )
        self._weights += network.weights
        follow_training_mode(network)
        return network
