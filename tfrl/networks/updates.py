"""Parts of an update that agents share: Polyak averaging, delayed steps and the temperature."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.optimizers import ADAM_BETAS
from tfrl.optimizers.first_order import Adam
from tfrl.optimizers.keras_training import follows_keras

_ONCE = "Each update must call the agent's `delayed` once. Give any other Every another name."


def move_targets(
    targets: Sequence[keras.Model], networks: Sequence[keras.Model], tau: float
) -> None:
    """Polyak update, of batch statistics too: target <- tau * network + (1 - tau) * target."""
    for target, network in zip(targets, networks, strict=True):
        for old, new in zip(_moving(target), _moving(network), strict=True):
            if old is new:  # of a shared encoder
                continue
            if tau == 1 or not old.value.dtype.is_floating:  # the formula would round
                old.value.assign(new.value)
            else:
                old.value.assign_sub(tau * (old.value - new.value))


def _moving(network: keras.Model) -> list[keras.Variable]:
    return network.weights if follows_keras() else network.trainable_weights


class Every:
    """Runs part of an update on each `period`-th call, as with a delayed actor."""

    def __init__(self, period: int, metric_names: Sequence[str]) -> None:
        self.period = period
        self._foreseen: list[bool] | None = None
        self._names = list(metric_names)
        self.calls = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.latest = tf.Variable(tf.zeros(len(self._names)), trainable=False)

    def __call__(self, step: Callable[[], Any]) -> dict[str, tf.Tensor]:
        """Runs `step` if it is due. Returns the metrics of its latest run, zeros before any."""

        def run() -> tf.Tensor:
            metrics = step()
            return self.latest.assign(tf.stack([metrics[name] for name in self._names])).value()

        due = self.calls.assign_add(1) % self.period == 0
        if self._foreseen is None:
            values = tf.cond(due, run, self.latest.value)
        elif not self._foreseen:
            raise UsageError(_ONCE)
        else:
            values = run() if self._foreseen.pop() else self.latest.value()
        return dict(zip(self._names, tf.unstack(values), strict=True))

    @contextlib.contextmanager
    def foreseen(self, due: bool) -> Iterator[None]:
        """Traces the next call without a `tf.cond`, for a caller that knows whether it is due."""
        self._foreseen = [due]
        try:
            yield
            if self._foreseen:
                raise UsageError(_ONCE)
        finally:
            self._foreseen = None


class Temperature:
    """The learned weight of a policy's entropy (arXiv:1812.05905, eq. 18).

    It rises while the entropy is below its target, and falls while it is above.
    """

    def __init__(
        self,
        initial: float,
        target_entropy: float,
        learning_rate: float,
        *,
        betas: Sequence[float] = ADAM_BETAS,
    ) -> None:
        self._target_entropy = target_entropy
        self.log_value = tf.Variable(math.log(initial))
        self.optimizer = Adam([self.log_value], learning_rate, betas=betas)

    def __call__(self) -> tf.Tensor:
        """The current temperature, a scalar."""
        return tf.exp(self.log_value)

    def update(self, entropy: tf.Tensor) -> tf.Tensor:
        """Takes one step, given the policy's mean entropy, and returns the loss."""
        with tf.GradientTape() as tape:
            loss = self() * (entropy - self._target_entropy)
        self.optimizer.minimize(loss, tape)
        return loss
