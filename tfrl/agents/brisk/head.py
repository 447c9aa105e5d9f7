"""What the networks of `brisk` output: logits over returns with a prediction, or a Gaussian."""

from __future__ import annotations

import math

from tfrl.agents.lazy import keras, losses, tf

ATOMS = 51
_SPAN = 3.0  # the atoms are sinh(x) for evenly spaced x within plus and minus this
UNIT = math.sinh(_SPAN)  # the largest atom, which stands for a normalised value of 1


class ReturnHead:
    """Reads a critic's outputs. With `choices`, it values that many discrete actions at once."""

    def __init__(self, choices: int, action_gain: float = 1.0) -> None:
        self._action_gain = action_gain
        self._choices, self._support = choices, tf.linspace(-_SPAN, _SPAN, ATOMS)
        # Spreading a point of the support by a Gaussian raises the mean of its sinh by this factor.
        std = losses.HISTOGRAM_STD * 2 * _SPAN / (ATOMS - 1)
        self._atoms = tf.sinh(self._support) / math.exp(std**2 / 2)

    def labels(self, target: tf.Tensor) -> tf.Tensor:
        """The histograms [..., atoms] that stand for these values."""
        return losses.gaussian_histogram(tf.asinh(target), self._support)

    def logits(
        self, critic: keras.Model, observation: tf.Tensor, action: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Logits [B, atoms] or, without an action, [B, actions, atoms], and any prediction."""
        if action is not None and not self._choices:
            outputs = critic(tf.concat([observation, self._action_gain * action], axis=-1))
            return tuple(tf.split(outputs, [ATOMS, -1], axis=-1))
        outputs = tf.reshape(critic(observation), [-1, 1 + self._choices, ATOMS])
        value, advantages = tf.split(outputs, [1, -1], axis=1)  # dueling
        if action is None:
            return value + advantages, None
        chosen = tf.one_hot(action, self._choices)[..., None]
        return value[:, 0] + tf.reduce_sum(advantages * chosen, axis=1), None

    def values(
        self, critics: list[keras.Model], observation: tf.Tensor, action: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        """Each critic's Q-values."""
        logits = [self.logits(critic, observation, action)[0] for critic in critics]
        return [tf.reduce_sum(tf.nn.softmax(each) * self._atoms, axis=-1) for each in logits]


def gaussian(
    actor: keras.Model, observation: tf.Tensor, code: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """An actor's mean and log standard deviation, within -6 and 1, given any discrete choice."""
    inputs = (
        tf.concat([observation, code], 1) if code is not None and code.shape[1] else observation
    )
    mean, spread = tf.split(actor(inputs), 2, axis=-1)
    return mean, -2.5 + 3.5 * tf.tanh(spread + 0.6)
