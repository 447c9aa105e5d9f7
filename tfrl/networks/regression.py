"""Gaussian regression on a log: least squares, and a small network for what that leaves."""

import itertools

import numpy as np
import tensorflow as tf

from tfrl.optimizers.first_order import Adam, cosine_decay
from tfrl.runtime.executor import trace

_BATCH, _RATE = 128, 5e-3
_RIDGE = 1e-5  # for each row
_DECAY = 2.0  # the L2 penalty, which is divided by the number of rows
_CLIP = 5.0
_BLOCK_ROWS = 8_192


class Regression:
    """Predicts the mean and the standard deviation of some targets, in any units.

    The linear part makes a linear law exact, and extrapolates it. The network's part counts only as
    far as held-out rows bear it out. With several `members`, every result has them as a first axis.
    """

    def __init__(
        self, inputs: int, outputs: int, linear: slice, width: int = 64, members: int = 1
    ) -> None:
        """The network sees the `linear` inputs only through the prediction of least squares."""
        self._members, self._direct = members, np.delete(np.arange(inputs), linear)
        lead = (members,) if members > 1 else ()

        def zeros(rows: int, columns: int) -> tf.Variable:
            return tf.Variable(tf.zeros([*lead, rows, columns]), trainable=False)

        self.mean, self.inverse_std = (tf.Variable(tf.zeros([inputs]), False) for _ in range(2))
        self.slopes, self.intercept = zeros(inputs, outputs), zeros(1, outputs)
        seen = len(self._direct) + outputs
        self.projection = tf.Variable(tf.zeros([inputs, seen]), trainable=False)
        sizes = list(itertools.pairwise([seen, width, width, 2 * outputs]))
        self.kernels = [zeros(*size) for size in sizes]
        self.biases = [zeros(1, size) for _, size in sizes]
        self.mean_gain, self.std_gain = zeros(1, outputs), zeros(1, outputs)

    def __call__(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns means and standard deviations for inputs [B, size] or [members, B, size]."""
        inputs = (inputs - self.mean) * self.inverse_std
        mean, log_std = self._network(inputs)
        linear = inputs @ self.slopes + self.intercept
        return linear + self.mean_gain * mean, self.std_gain * tf.exp(log_std)

    def fit(
        self, inputs: np.ndarray, targets: np.ndarray, held: np.ndarray, steps: int, seed: int
    ) -> None:
        """Fits each member afresh to the rows that `held` [members, rows] leaves it."""
        generator = np.random.default_rng(seed)
        _assign(self.mean, inputs.mean(0, np.float64))
        _assign(self.inverse_std, _inverse(inputs.std(0, np.float64)))
        inputs = (np.float32(inputs) - self.mean.numpy()) * self.inverse_std.numpy()
        basis, origin = np.c_[np.ones(len(inputs)), inputs], targets.mean(0, np.float64)
        least_squares = _LeastSquares(basis, held)
        weights = least_squares(np.broadcast_to(targets - origin, (len(held), *targets.shape)))
        residuals = targets - origin - basis @ weights
        units = residuals.std(1, keepdims=True)
        residuals *= _inverse(units)

        slopes = weights.mean(0)[1:]
        slopes *= _inverse((inputs @ slopes).std(0))
        _assign(self.projection, np.c_[np.eye(len(slopes))[:, self._direct], slopes])
        self._fit_network(inputs, residuals.astype(np.float32), held, steps, generator)
        blocks = np.array_split(inputs, len(inputs) // _BLOCK_ROWS + 1)
        outputs = np.concatenate([self._network(tf.constant(each[None])) for each in blocks], 2)

        # The linear part takes back what it can express of the network's.
        shared = least_squares(outputs[0])
        curved, out = outputs[0] - basis @ shared, held[..., None]
        trust = (out * curved * residuals).sum(1) / ((out * curved**2).sum(1) + 1e-9)
        trust = trust.clip(0, 1)[:, None]
        weights -= units * trust * shared
        _assign(self.intercept, weights[:, :1] + origin)
        _assign(self.slopes, weights[:, 1:])
        _assign(self.mean_gain, units * trust)
        # By the mean error, as a rare jump would swell the mean square.
        errors = abs(residuals - trust * curved) / np.exp(outputs[1])
        _assign(
            self.std_gain, units * np.sqrt(np.pi / 2) * errors.mean(1, keepdims=True, where=out)
        )

    def _fit_network(
        self,
        inputs: np.ndarray,
        residuals: np.ndarray,
        held: np.ndarray,
        steps: int,
        generator: np.random.Generator,
    ) -> None:
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            spread = (kernel is not self.kernels[-1]) / kernel.shape[-2] ** 0.5
            _assign(kernel, generator.normal(0, spread, kernel.shape))
            bias.assign(tf.zeros_like(bias))
        # Only so that the network need not undo the linear part, which is fitted again afterwards.
        skip = tf.Variable(tf.zeros_like(self.slopes), trainable=False)
        weights = [*self.kernels, *self.biases, skip]
        optimizer = Adam(weights, cosine_decay(_RATE, steps))
        decay = _DECAY / len(inputs)

        def train(inputs: tf.Tensor, residuals: tf.Tensor, batches: tf.Tensor) -> tf.Tensor:
            def step(index: tf.Tensor) -> list[tf.Tensor]:
                rows = batches[:, index]
                with tf.GradientTape() as tape:
                    tape.watch(weights)
                    mean, log_std = self._network(batch := tf.gather(inputs, rows))
                    mean += batch @ skip
                    errors = (tf.gather(residuals, rows, batch_dims=1) - mean) * tf.exp(-log_std)
                    # Beta-NLL (arXiv:2203.09168), or noisy regions would hardly be fitted.
                    std = tf.stop_gradient(tf.exp(log_std))
                    loss = tf.reduce_sum(std * (errors**2 / 2 + log_std)) / _BATCH
                    loss += decay * tf.reduce_mean(std) * sum(map(tf.nn.l2_loss, self.kernels))
                optimizer.minimize(loss, tape)
                return [index + 1]

            return tf.while_loop(lambda index: index < steps, step, [tf.constant(0)])[0]

        batches = _draw(~held, steps * _BATCH, generator).reshape(self._members, steps, _BATCH)
        tensors = [*map(tf.constant, [inputs, residuals, batches.astype(np.int32)])]
        trace(train, jit_compile=True).get_concrete_function(*tensors)(*tensors)

    def _network(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        hidden = tf.clip_by_value(inputs @ self.projection, -_CLIP, _CLIP)
        for kernel, bias in zip(self.kernels[:-1], self.biases[:-1], strict=True):
            # A smooth activation would round the kink of an absolute error, where a policy aims.
            hidden = tf.nn.relu(hidden @ kernel + bias)
        mean, spread = tf.split(hidden @ self.kernels[-1] + self.biases[-1], 2, axis=-1)
        return mean, 4 * tf.tanh(spread / 4)


class _LeastSquares:
    """Ridge regressions on one basis, each without the rows that are `held` out of it."""

    def __init__(self, basis: np.ndarray, held: np.ndarray) -> None:
        self._basis, self._kept = basis, ~held[..., None]
        whole = basis.T @ basis + _RIDGE * len(basis) * np.eye(basis.shape[1])
        self._grams = np.array([whole - basis[out].T @ basis[out] for out in held])

    def __call__(self, targets: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self._grams, self._basis.T @ (self._kept * targets))


def _inverse(std: np.ndarray) -> np.ndarray:
    return 1 / np.where(std > 0, std, np.inf)


def _draw(among: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Draws row numbers [members, count] from those that are marked, each about equally often."""
    return np.array([np.resize(generator.permutation(np.flatnonzero(x)), count) for x in among])


def _assign(variable: tf.Variable, values: np.ndarray) -> None:
    variable.assign(np.float32(values).reshape(variable.shape))
