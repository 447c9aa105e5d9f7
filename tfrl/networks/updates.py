"""How weights move: gradient steps, target networks, and steps taken only now and then."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf


class Adam:
    """Adam with Keras' formula and defaults, in one op a variable where Keras runs a dozen."""

    def __init__(
        self,
        parts: Sequence[keras.Layer | tf.Variable],
        learning_rate: float | Callable[[tf.Tensor], tf.Tensor],
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-7,
    ) -> None:
        """Creates the moments for `parts`: networks, and variables of their own.

        `learning_rate` may be a function of the steps taken so far, such as a Keras schedule.
        """
        self._learning_rate = learning_rate
        self._betas = betas
        self._epsilon = epsilon
        self._variables: list[tf.Variable] = []
        for part in parts:
            is_network = isinstance(part, keras.Layer)
            self._variables += [w.value for w in part.trainable_weights] if is_network else [part]
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.means = [tf.Variable(tf.zeros_like(v), trainable=False) for v in self._variables]
        self.squares = [tf.Variable(tf.zeros_like(v), trainable=False) for v in self._variables]

    def minimize(self, loss: tf.Tensor, tape: tf.GradientTape) -> None:
        """Takes one step down a loss that was computed under `tape`."""
        gradients = tape.gradient(loss, self._variables, unconnected_gradients="zero")
        step = tf.cast(self.steps.assign_add(1), tf.float32)
        rate = (
            self._learning_rate(step - 1) if callable(self._learning_rate) else self._learning_rate
        )
        beta1, beta2 = self._betas
        beta1_power, beta2_power = beta1**step, beta2**step
        for variable, mean, square, gradient in zip(
            self._variables, self.means, self.squares, gradients, strict=True
        ):
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=mean.handle,
                v=square.handle,
                beta1_power=beta1_power,
                beta2_power=beta2_power,
                lr=rate,
                beta1=beta1,
                beta2=beta2,
                epsilon=self._epsilon,
                grad=tf.convert_to_tensor(gradient),
            )


def move_targets(
    targets: Sequence[keras.Model], networks: Sequence[keras.Model], tau: float
) -> None:
    """Polyak averaging: target <- tau * network + (1 - tau) * target."""
    for target, network in zip(targets, networks, strict=True):
        for old, new in zip(target.trainable_weights, network.trainable_weights, strict=True):
            old.value.assign_sub(tau * (old.value - new.value))


class Every:
    """Runs part of an update on each `period`-th call, as with a delayed actor."""

    def __init__(self, period: int, metric_names: Sequence[str]) -> None:
        self._period = period
        self._names = list(metric_names)
        self.calls = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.latest = tf.Variable(tf.zeros(len(self._names)), trainable=False)

    def __call__(self, step: Callable[[], dict[str, tf.Tensor]]) -> dict[str, tf.Tensor]:
        """Runs `step` if it is due. Returns the metrics of its latest run, zeros before any."""

        def run() -> tf.Tensor:
            metrics = step()
            return self.latest.assign(tf.stack([metrics[name] for name in self._names])).value()

        due = self.calls.assign_add(1) % self._period == 0
        values = tf.cond(due, run, self.latest.value)
        return dict(zip(self._names, tf.unstack(values), strict=True))
