"""Adam and RMSprop, and schedules for their learning rates."""

import abc
import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import keras
import tensorflow as tf

from tfrl.optimizers import ADAM_BETAS, check_betas
from tfrl.optimizers.keras_training import (
    UnitLength,
    follows_keras,
    trained_parts,
    unshared_weights,
)
from tfrl.runtime.executor import call_with_autograph

# A number, or a function of the steps taken so far, such as a Keras schedule.
LearningRate: TypeAlias = float | Callable[[tf.Tensor], tf.Tensor]
Schedule = keras.optimizers.schedules.LearningRateSchedule


def cosine_decay(rate: float, length: int | None) -> LearningRate:
    """A learning rate that falls to 0 over `length` steps or, without a length, is constant."""
    return keras.optimizers.schedules.CosineDecay(rate, length) if length else rate


def linear_decay(steps: tf.Variable, length: int) -> tf.Tensor:
    """A factor that falls linearly from 1 to 0 over `length` steps, and then stays at 0."""
    return tf.maximum(1 - tf.cast(steps, tf.float32) / length, 0.0)


class Optimizer(abc.ABC):
    """Gradient steps on `parts`: Keras networks and plain variables.

    Attributes:
        keras_optimizer: The custom optimiser, if one takes the steps in this one's place.
    """

    keras_optimizer: keras.Optimizer | None = None
    _not_saved = ("_weights", "_custom_models")

    def __init__(
        self,
        parts: Sequence[keras.Layer | tf.Variable],
        learning_rate: LearningRate,
        max_gradient_norm: float | None,
    ) -> None:
        self._learning_rate = learning_rate
        self._max_gradient_norm = max_gradient_norm
        self._weights, self._custom_models = trained_parts(parts)
        self._variables = [w.value if isinstance(w, keras.Variable) else w for w in self._weights]
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)

    def minimize(self, loss: tf.Tensor, tape: tf.GradientTape) -> None:
        """Takes one step down a loss that was computed under `tape`."""
        self.descend(self.gradients(loss, tape))

    def gradients(self, loss: tf.Tensor, tape: tf.GradientTape) -> list[tf.Tensor]:
        """The gradients of a loss, with the regularisers of custom networks added to it."""
        regularised = [model for model in self._custom_models if follows_keras() and model.losses]
        if regularised:
            with contextlib.ExitStack() as recording:
                with contextlib.suppress(ValueError):  # the agent may not have left the tape yet
                    recording.enter_context(tape)
                loss += sum(tf.reduce_sum(each) for model in regularised for each in model.losses)
        gradients = tape.gradient(loss, self._variables, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients]

    def descend(self, gradients: list[tf.Tensor], step: tf.Tensor | None = None) -> None:
        """Clips the gradients, takes one step, and applies the weights' constraints.

        A caller that gives the number of the `step` keeps the count in `steps` itself.
        """
        if limit := self._max_gradient_norm:
            scale = limit / tf.maximum(tf.linalg.global_norm(gradients), limit)
            gradients = [scale * gradient for gradient in gradients]
        step = tf.cast(self.steps.assign_add(1) if step is None else step, tf.float32)
        if self.keras_optimizer:
            self.keras_optimizer.apply(gradients, self._weights)
            return
        self._apply(gradients, self._rate_after(step - 1), step)
        for weight, variable in zip(self._weights, self._variables, strict=True):
            if isinstance(weight.constraint, UnitLength):
                variable.assign(weight.constraint(variable))
            elif weight.constraint and follows_keras():
                variable.assign(call_with_autograph(weight.constraint, variable))

    def rate(self) -> tf.Tensor:
        """The learning rate of the next step."""
        if self.keras_optimizer:
            return tf.identity(self.keras_optimizer.learning_rate)
        return self._rate_after(tf.cast(self.steps, tf.float32))

    def trains(self, network: keras.Layer) -> bool:
        """Whether it moves any of the network's weights, other than a shared encoder's."""
        moved = {variable.ref() for variable in self._variables}
        return any(weight.value.ref() in moved for weight in unshared_weights(network))

    def follows_schedule(self) -> bool:
        """Whether its rate is a Keras schedule's, which counts its steps."""
        rate = self._learning_rate
        return bool(self.keras_optimizer) or isinstance(rate, Schedule)

    def replace_with(self, custom: Any) -> None:
        """Hands its steps to a new Keras optimiser, or its rate to a Keras schedule."""
        if isinstance(custom, Schedule):
            self._learning_rate = custom
            return
        custom.build(self._weights)
        self.keras_optimizer = custom
        for averages in self._averages():
            averages.clear()

    def restart(self) -> None:
        """Resets the moving averages of the gradients to zero."""
        for averages in self._averages():
            for average in averages:
                average.assign(tf.zeros_like(average))

    def _rate_after(self, steps: tf.Tensor) -> tf.Tensor:
        rate = self._learning_rate
        if isinstance(rate, Schedule):
            return call_with_autograph(rate, steps)
        return rate(steps) if callable(rate) else rate

    def _zeros(self) -> list[tf.Variable]:
        return [tf.Variable(tf.zeros_like(v), trainable=False) for v in self._variables]

    @abc.abstractmethod
    def _averages(self) -> list[list[tf.Variable]]: ...

    @abc.abstractmethod
    def _apply(self, gradients: list[tf.Tensor], rate: tf.Tensor, step: tf.Tensor) -> None: ...


class Adam(Optimizer):
    """Adam with Keras' formula and defaults, in one op a variable where Keras runs a dozen."""

    def __init__(
        self,
        parts: Sequence[keras.Layer | tf.Variable],
        learning_rate: LearningRate,
        *,
        betas: Sequence[float] = ADAM_BETAS,
        epsilon: float = 1e-7,
        max_gradient_norm: float | None = None,
    ) -> None:
        """`betas` are the shares that each step keeps of the mean gradient and the mean square."""
        check_betas(betas)
        super().__init__(parts, learning_rate, max_gradient_norm)
        self._betas, self._epsilon = tuple(map(float, betas)), epsilon
        self.means, self.squares = self._zeros(), self._zeros()

    def by_network(
        self, networks: Sequence[keras.Model]
    ) -> list[tuple[Sequence[keras.Model], Self]]:
        """Each of its networks with its share of this optimiser, so that they can step apart.

        They stay together if a shared encoder, a clipped norm or a custom optimiser couples them.
        """
        shares, start = [], 0
        for network in networks:
            share = copy.copy(self)
            share._weights, share._custom_models = trained_parts([network])
            span = slice(start, start + len(share._weights))
            start = span.stop
            share._variables = self._variables[span]
            share.means, share.squares = self.means[span], self.squares[span]
            shares.append(([network], share))
        if start != len(self._weights) or self._max_gradient_norm or self.keras_optimizer:
            return [(networks, self)]
        return [*shares]

    def _averages(self) -> list[list[tf.Variable]]:
        return [self.means, self.squares]

    def _apply(self, gradients: list[tf.Tensor], rate: tf.Tensor, step: tf.Tensor) -> None:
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
                grad=gradient,
            )


class RMSprop(Optimizer):
    """RMSprop with epsilon outside the root, as in PyTorch and the settings that come from it."""

    def __init__(
        self,
        parts: Sequence[keras.Layer | tf.Variable],
        learning_rate: LearningRate,
        *,
        decay: float = 0.99,
        centered: bool = False,
        epsilon: float = 1e-8,
        max_gradient_norm: float | None = None,
    ) -> None:
        """If `centered`, a gradient is divided by its standard deviation, and not its RMS."""
        super().__init__(parts, learning_rate, max_gradient_norm)
        self._decay, self._epsilon = decay, epsilon
        self.squares = self._zeros()
        self._means = self._zeros() if centered else []

    def _averages(self) -> list[list[tf.Variable]]:
        return [self.squares, self._means]

    def _apply(self, gradients: list[tf.Tensor], rate: tf.Tensor, step: tf.Tensor) -> None:
        for index, (variable, gradient) in enumerate(zip(self._variables, gradients, strict=True)):
            spread = self._track(self.squares[index], tf.square(gradient))
            if self._means:
                mean = self._track(self._means[index], gradient)
                spread = tf.maximum(spread - tf.square(mean), 0.0)  # it can round to below 0
            variable.assign_sub(rate * gradient / (tf.sqrt(spread) + self._epsilon))

    def _track(self, average: tf.Variable, latest: tf.Tensor) -> tf.Tensor:
        moved = self._decay * average + (1 - self._decay) * latest
        average.assign(moved)
        return moved
