"""A stochastic policy and a value function, on one network or two, with or without memory."""

import keras
import tensorflow as tf

from tfrl.networks.builder import Networks
from tfrl.networks.distributions import Categorical, Distribution, Gaussian, Mixed
from tfrl.networks.layers import Style
from tfrl.types import Spec

# A nearly uniform first policy explores best (Andrychowicz et al. 2020, arXiv:2006.05990).
_POLICY_GAIN, _VALUE_GAIN = 0.01, 1.0


class ActorCritic:
    """The networks of the policy-gradient agents.

    Attributes:
        parts: What an optimiser trains.
        state_size: Length of the memory, over both networks.
    """

    def __init__(
        self,
        spec: Spec,
        networks: Networks,
        *,
        shared: bool,
        activation: str,
        initial_log_std: float,
        memory: tuple[str, int] | None = None,
    ) -> None:
        """`memory` is the kind, "lstm" or "gru", and the size of a recurrent cell."""
        self._spec = spec
        entries = len(spec.actions.bounds)
        policy, value = (_POLICY_GAIN,) * (spec.actions.mask_size + entries), (_VALUE_GAIN,)
        gains = {"actor": policy + value} if shared else {"actor": policy, "critic": value}
        self.towers = [
            _Tower(spec, networks, role, Style(activation=activation, output_gains=each), memory)
            for role, each in gains.items()
        ]
        self.state_size = sum(tower.state_size for tower in self.towers)
        self.parts = [layer for tower in self.towers for layer in tower.layers]
        if "discrete" not in spec.action_kind:
            self.log_std = tf.Variable(tf.fill([entries], initial_log_std))
            self.parts.append(self.log_std)

    def __call__(
        self, observation: tf.Tensor, state: tf.Tensor, ended: tf.Tensor | None = None
    ) -> tuple[Distribution, tf.Tensor, tf.Tensor]:
        """The policy, the values [N] and the memory afterwards.

        Args:
            observation: Shape [N, observation_size]: one step of each sequence or, with `ended`,
                the L steps of one sequence after those of another.
            state: The memory before each sequence, shape [B, state_size].
            ended: Shape [B, L]. The memory is cleared after each step where this is true.
        """
        states = tf.split(state, [tower.state_size for tower in self.towers], axis=-1)
        results = [t(observation, s, ended) for t, s in zip(self.towers, states, strict=True)]
        outputs, states = zip(*results, strict=True)
        scores = outputs[0] if len(outputs) > 1 else outputs[0][:, :-1]
        return self._policy(scores, observation), outputs[-1][:, -1], tf.concat(states, -1)

    def _policy(self, scores: tf.Tensor, observation: tf.Tensor) -> Distribution:
        spec, logits = self._spec, self._spec.actions.mask_size
        if not logits:
            return Gaussian(scores, self.log_std)
        if "discrete" in spec.action_kind:
            return Categorical(scores, observation, spec)
        discrete = Categorical(scores[:, :logits], observation, spec)
        return Mixed(discrete, Gaussian(scores[:, logits:], self.log_std), spec)


class _Tower:
    """A network and, with memory, a recurrent cell and a linear layer after it."""

    def __init__(
        self,
        spec: Spec,
        networks: Networks,
        role: str,
        style: Style,
        memory: tuple[str, int] | None,
    ) -> None:
        size = len(style.output_gains)
        if memory is None:
            self.state_size = 0
            self.layers = [networks.build(role, spec.observation_size, size, style, observes=True)]
            return
        kind, units = memory
        networks.check_size(8 * units**2, "recurrent_size")
        body_style = Style(activation=style.activation, output_gains=(1.0,))
        body = networks.build(role, spec.observation_size, units, body_style, observes=True)
        cell = (keras.layers.LSTMCell if kind == "lstm" else keras.layers.GRUCell)(units)
        head = style.output_layer(size)
        for layer in (cell, head):
            layer.build((None, units))
        self._state_parts = 2 if kind == "lstm" else 1
        self.state_size = self._state_parts * units
        self.layers = [body, cell, head]

    def __call__(
        self, observation: tf.Tensor, state: tf.Tensor, ended: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        if not self.state_size:
            return self.layers[0](observation), state
        body, cell, head = self.layers

        def step(features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            output, parts = cell(features, tf.split(state, self._state_parts, axis=-1))
            return output, tf.concat(parts, axis=-1)

        features = body(observation)
        if ended is None:
            output, state = step(features, state)
            return head(output), state

        def step_and_clear(carried: tuple, inputs: tuple) -> tuple[tf.Tensor, tf.Tensor]:
            _, state = carried
            features, ended = inputs
            output, state = step(features, state)
            return output, tf.where(ended[:, None], 0.0, state)

        sequences = tf.transpose(tf.reshape(features, [*ended.shape, -1]), [1, 0, 2])
        initial = tf.zeros_like(sequences[0]), state
        outputs, states = tf.scan(step_and_clear, (sequences, tf.transpose(ended)), initial)
        return head(tf.reshape(tf.transpose(outputs, [1, 0, 2]), features.shape)), states[-1]
