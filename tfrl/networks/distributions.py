"""Action distributions. Sampling is stateless: the same seed always gives the same sample."""

import math
from typing import TypeAlias

import tensorflow as tf

from tfrl.runtime.devices import HOST
from tfrl.types import Spec

_ILLEGAL = -1e30  # finite, so that multiplying it by 0 gives 0


def split_seed(seed: tf.Tensor, count: int) -> list[tf.Tensor]:
    """`count` independent seeds from one."""
    with tf.device(HOST):  # where a GPU's random ops read their seeds
        return tf.unstack(tf.random.split(seed, count))


def perturb(action: tf.Tensor, deviation: float, seed: tf.Tensor, limit: float = 2.0) -> tf.Tensor:
    """Adds Gaussian noise of this standard deviation, clipped to `limit`, within [-1, 1]."""
    noise = deviation * tf.random.stateless_normal(tf.shape(action), seed)
    return tf.clip_by_value(action + tf.clip_by_value(noise, -limit, limit), -1.0, 1.0)


def sample_tanh_gaussian(
    mean: tf.Tensor, log_std: tf.Tensor, seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """A reparameterised draw of tanh(N(mean, std)) (arXiv:1812.05905, appendix C).

    Args:
        mean: Shape [B, A].
        log_std: Shape [B, A].
        seed: Shape [2].

    Returns:
        The action, shape [B, A], and its log-density, shape [B].
    """
    return tanh_gaussian(mean, log_std, tf.random.stateless_normal(tf.shape(mean), seed))


def tanh_gaussian(
    mean: tf.Tensor, log_std: tf.Tensor, noise: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """What `sample_tanh_gaussian` makes of this standard normal noise."""
    unsquashed = mean + tf.exp(log_std) * noise
    gaussian = -0.5 * (tf.square(noise) + math.log(2 * math.pi)) - log_std
    # log(1 - tanh(u)^2), in a form that stays finite where tanh rounds to +-1.
    log_slope = 2 * (math.log(2) - unsquashed - tf.nn.softplus(-2 * unsquashed))
    return tf.tanh(unsquashed), tf.reduce_sum(gaussian - log_slope, axis=-1)


def clipped_gaussian(outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """SAC's mean and log standard deviation, each [B, A], from an actor's outputs [B, 2 * A]."""
    mean, log_std = tf.split(outputs, 2, axis=-1)
    return mean, tf.clip_by_value(log_std, -20.0, 2.0)


def tanh_gaussian_action(
    mean: tf.Tensor, log_std: tf.Tensor, seed: tf.Tensor, explore: bool
) -> tf.Tensor:
    """A sample of tanh(N(mean, std)) if exploring, and otherwise the squashed mean."""
    return sample_tanh_gaussian(mean, log_std, seed)[0] if explore else tf.tanh(mean)


def mask_illegal(scores: tf.Tensor, observation: tf.Tensor) -> tf.Tensor:
    """Sets scores [..., actions] to -1e30 where the observation's action mask is 0."""
    return tf.where(observation[..., -scores.shape[-1] :] > 0, scores, _ILLEGAL)


def greedy(q: tf.Tensor, observation: tf.Tensor) -> tf.Tensor:
    """The best legal action, shape [B], from values of shape [B, actions]."""
    return tf.argmax(mask_illegal(q, observation), axis=-1, output_type=tf.int32)


def epsilon_greedy_probabilities(
    q: tf.Tensor, observation: tf.Tensor, epsilon: float | tf.Tensor
) -> tf.Tensor:
    """Probabilities [B, actions] of an epsilon-greedy choice among the legal actions."""
    uniform = tf.nn.softmax(mask_illegal(tf.zeros_like(q), observation))
    return epsilon * uniform + (1 - epsilon) * tf.one_hot(greedy(q, observation), q.shape[-1])


def gumbel_noise(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Noise after whose addition the largest logit is a draw from their softmax."""
    return -tf.math.log(-tf.math.log(tf.random.stateless_uniform(shape, seed, 1e-20, 1.0)))


def softmax_action(
    logits: tf.Tensor, observation: tf.Tensor, seed: tf.Tensor, explore: bool
) -> tf.Tensor:
    """A legal action [B]: a sample of the logits' softmax if exploring, and otherwise its mode."""
    if explore:
        logits += gumbel_noise(tf.shape(logits), seed)
    return greedy(logits, observation)


class Gaussian:
    """Independent Gaussians over continuous actions [..., A]. Samples are not clipped."""

    def __init__(self, mean: tf.Tensor, log_std: tf.Tensor) -> None:
        self._mean, self._log_std = mean, log_std

    def mode(self) -> tf.Tensor:
        """The likeliest action."""
        return self._mean

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        """A random action."""
        noise = tf.random.stateless_normal(tf.shape(self._mean), seed)
        return self._mean + tf.exp(self._log_std) * noise

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        """The log-probability of each action, shape [...]."""
        squares = tf.square((action - self._mean) * tf.exp(-self._log_std))
        return tf.reduce_sum(-0.5 * (squares + math.log(2 * math.pi)) - self._log_std, axis=-1)

    def entropy(self) -> tf.Tensor:
        """The entropy of each distribution, shape [...]."""
        each = self._log_std + 0.5 * math.log(2 * math.pi * math.e)
        return tf.reduce_sum(tf.zeros_like(self._mean) + each, axis=-1)


class Categorical:
    """Independent softmaxes over the legal actions of each discrete branch."""

    def __init__(self, logits: tf.Tensor, observation: tf.Tensor, spec: Spec) -> None:
        parts = tf.split(mask_illegal(logits, observation), spec.action_choices, axis=-1)
        self._log_probs = [tf.nn.log_softmax(part) for part in parts]
        self._spec = spec

    def mode(self) -> tf.Tensor:
        """The likeliest action."""
        return self._best(self._log_probs)

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        """A random action."""
        joined = tf.concat(self._log_probs, axis=-1)
        noisy = joined + gumbel_noise(tf.shape(joined), seed)
        return self._best(tf.split(noisy, self._spec.action_choices, axis=-1))

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        """The log-probability of each action, shape [...]."""
        chosen = tf.unstack(action, axis=-1) if self._spec.action_shape else [action]
        return tf.add_n([pick(*pair) for pair in zip(self._log_probs, chosen, strict=True)])

    def probabilities(self) -> tf.Tensor:
        """The probabilities of the actions of all branches, joined: shape [..., actions]."""
        return tf.exp(tf.concat(self._log_probs, axis=-1))

    def entropy(self) -> tf.Tensor:
        """The entropy of each distribution, shape [...]."""
        joined = tf.concat(self._log_probs, axis=-1)
        probabilities = tf.exp(joined)
        return -tf.reduce_sum(probabilities * tf.where(probabilities > 0, joined, 0.0), axis=-1)

    def _best(self, scores: list[tf.Tensor]) -> tf.Tensor:
        best = [tf.argmax(part, axis=-1, output_type=tf.int32) for part in scores]
        return tf.stack(best, axis=-1) if self._spec.action_shape else best[0]


class Mixed:
    """The product of a `Categorical` over the branches and a `Gaussian` over the other entries."""

    def __init__(self, discrete: Categorical, continuous: Gaussian, spec: Spec) -> None:
        self.discrete, self.continuous = discrete, continuous
        self._branches = len(spec.action_choices)

    def mode(self) -> tf.Tensor:
        """The likeliest action."""
        return self._join(self.discrete.mode(), self.continuous.mode())

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        """A random action."""
        first, second = split_seed(seed, 2)
        return self._join(self.discrete.sample(first), self.continuous.sample(second))

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        """The log-probability of each action, shape [...]."""
        indices, entries = self.split(action)
        return self.discrete.log_prob(indices) + self.continuous.log_prob(entries)

    def probabilities(self) -> tf.Tensor:
        """The probabilities of the actions of all branches, joined: shape [..., actions]."""
        return self.discrete.probabilities()

    def entropy(self) -> tf.Tensor:
        """The entropy of each distribution, shape [...]."""
        return self.discrete.entropy() + self.continuous.entropy()

    def split(self, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An action's index in each branch, and its continuous entries."""
        return tf.cast(action[..., : self._branches], tf.int32), action[..., self._branches :]

    def _join(self, indices: tf.Tensor, entries: tf.Tensor) -> tf.Tensor:
        return tf.concat([tf.cast(indices, tf.float32), entries], axis=-1)


Distribution: TypeAlias = Gaussian | Categorical | Mixed


def uniform_actions(observation: tf.Tensor, spec: Spec, seed: tf.Tensor) -> tf.Tensor:
    """Uniform legal actions; where an entry has no bounds, from [-1, 1]."""
    count = tf.shape(observation)[0]
    if not spec.action_choices:
        return tf.random.stateless_uniform([count, spec.action_size], seed, -1.0, 1.0)
    choice = Categorical(tf.zeros([count, spec.action_size]), observation, spec).sample(seed)
    if "discrete" in spec.action_kind:
        return choice
    [seed] = split_seed(seed, 1)
    continuous = tf.random.stateless_uniform([count, len(spec.actions.bounds)], seed, -1.0, 1.0)
    indices = tf.reshape(tf.cast(choice, tf.float32), [count, len(spec.action_choices)])
    return tf.concat([indices, continuous], axis=-1)


def pick(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Gathers from values [..., N] at indices [...], with a faster gradient than `tf.gather`."""
    return tf.reduce_sum(values * tf.one_hot(index, values.shape[-1]), axis=-1)
