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
_CHECKED_ROWS = 20_000


class Regression:
    """Predicts the mean and the standard deviation of some targets, in any units.

    The linear part makes a linear law exact, and extrapolates it. The network's part counts only as
    far as held-out rows bear it out. With several `members`, every result has them as a first axis.
    """

    def __init__(self, inputs: int, outputs: int, width: int = 64, members: int = 1) -> None:
        self._members = members
        lead = (members,) if members > 1 else ()

        def zeros(rows: int, columns: int) -> tf.Variable:
            return tf.Variable(tf.zeros([*lead, rows, columns]), trainable=False)

        self.mean, self.inverse_std = (tf.Variable(tf.zeros([inputs]), False) for _ in range(2))
        self.slopes, self.intercept = zeros(inputs, outputs), zeros(1, outputs)
        sizes = list(itertools.pairwise([inputs, width, width, 2 * outputs]))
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
        std = inputs.std(0, np.float64)
        self.mean.assign(np.float32(inputs.mean(0, np.float64)))
        self.inverse_std.assign(np.float32(1 / np.where(std > 0, std, np.inf)))
        inputs = (np.float32(inputs) - self.mean.numpy()) * self.inverse_std.numpy()
        residuals = self._fit_linear(inputs, np.float64(targets), held)
        units = residuals.std(1, keepdims=True)
        residuals = np.float32(residuals / np.where(units > 0, units, 1))

        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            spread = (kernel is not self.kernels[-1]) / kernel.shape[-2] ** 0.5
            kernel.assign(np.float32(generator.normal(0, spread, kernel.shape)))
            bias.assign(tf.zeros_like(bias))
        self._fit_network(inputs, residuals, held, steps, generator)

        rows = _draw(held, min(held.sum(1).max(), _CHECKED_ROWS), generator)
        mean, log_std = (x.numpy() for x in self._network(tf.constant(inputs[rows])))
        seen = np.take_along_axis(residuals, rows[..., None], 1)
        trust = (np.sum(mean * seen, 1) / (np.sum(mean * mean, 1) + 1e-9)).clip(0, 1)[:, None]
        errors = abs(seen - trust * mean) / np.exp(log_std)
        # By the mean error, as a rare jump would swell the mean square.
        spread = np.sqrt(np.pi / 2) * errors.mean(1, keepdims=True)
        _assign(self.mean_gain, units * trust)
        _assign(self.std_gain, units * spread)

    def _fit_linear(self, inputs: np.ndarray, targets: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Returns each member's residuals, shape [members, rows, outputs]."""
        basis, origin = np.c_[np.ones(len(inputs)), inputs], targets.mean(0)
        ridge = _RIDGE * len(basis) * np.eye(basis.shape[1])
        weights = np.array(
            [
                np.linalg.solve(rows.T @ rows + ridge, rows.T @ (targets[~out] - origin))
                for rows, out in ((basis[~out], out) for out in held)
            ]
        )
        _assign(self.intercept, weights[:, :1] + origin)
        _assign(self.slopes, weights[:, 1:])
        return targets - origin - basis @ weights

    def _fit_network(
        self,
        inputs: np.ndarray,
        residuals: np.ndarray,
        held: np.ndarray,
        steps: int,
        generator: np.random.Generator,
    ) -> None:
        weights = [*self.kernels, *self.biases]
        optimizer = Adam(weights, cosine_decay(_RATE, steps))
        decay = _DECAY / len(inputs)

        def train(inputs: tf.Tensor, residuals: tf.Tensor, batches: tf.Tensor) -> tf.Tensor:
            def step(index: tf.Tensor) -> list[tf.Tensor]:
                rows = batches[:, index]
                with tf.GradientTape() as tape:
                    tape.watch(weights)
                    mean, log_std = self._network(tf.gather(inputs, rows))
                    errors = (tf.gather(residuals, rows, batch_dims=1) - mean) * tf.exp(-log_std)
                    # Beta-NLL (arXiv:2203.09168), or noisy regions would hardly be fitted.
                    losses = tf.stop_gradient(tf.exp(log_std)) * (errors**2 / 2 + log_std)
                    loss = tf.reduce_sum(losses) / _BATCH
                    loss += decay * sum(map(tf.nn.l2_loss, self.kernels))
                optimizer.minimize(loss, tape)
                return [index + 1]

            return tf.while_loop(lambda index: index < steps, step, [tf.constant(0)])[0]

        batches = _draw(~held, steps * _BATCH, generator).reshape(self._members, steps, _BATCH)
        trace(train, jit_compile=True)(inputs, residuals, np.int32(batches))

    def _network(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        hidden = tf.clip_by_value(inputs, -_CLIP, _CLIP)
        for kernel, bias in zip(self.kernels[:-1], self.biases[:-1], strict=True):
            hidden = hidden @ kernel + bias
            hidden *= tf.sigmoid(hidden)
        mean, spread = tf.split(hidden @ self.kernels[-1] + self.biases[-1], 2, axis=-1)
        return mean, 4 * tf.tanh(spread / 4)


def _draw(among: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Draws row numbers [members, count] from those that are marked, each about equally often."""
    return np.array([np.resize(generator.permutation(np.flatnonzero(x)), count) for x in among])


def _assign(variable: tf.Variable, values: np.ndarray) -> None:
    variable.assign(np.float32(values).reshape(variable.shape))
