"""The normalisers of observations."""

import numpy as np
import tensorflow as tf

from tfrl.normalization.moments import RunningMoments
from tfrl.normalization.outliers import ObservationGate
from tfrl.runtime.replicas import Replicas
from tfrl.types import Spec

_CLIP = 5.0


class ObservationNormalizer:
    """The last stage before any agent. It scales pixels to [0, 1], and may standardise the rest.

    Attributes:
        moments: The statistics of the numbers, or None if they stay as they are.
    """

    def __init__(self, spec: Spec, standardize: bool) -> None:
        self._numbers = span = spec.numbers
        size = span.stop - span.start if standardize else 0
        self.moments = RunningMoments([size]) if size else None

    def update(self, observation: tf.Tensor, replicas: Replicas) -> None:
        """Adds observations with any leading axes to the statistics, unless those are fixed."""
        if self.moments and not self.moments.fixed:
            numbers = observation[..., self._numbers]
            self.moments.update(tf.reshape(numbers, [-1, numbers.shape[-1]]), replicas)

    def __call__(self, observation: tf.Tensor) -> tf.Tensor:
        """Returns the observations as the agent gets them."""
        observation, span = tf.cast(observation, tf.float32), self._numbers
        if span.start:
            is_pixel = np.arange(observation.shape[-1]) < span.start
            observation *= np.float32(np.where(is_pixel, 1 / 255, 1))
        if not self.moments:
            return observation
        numbers = self.moments.normalize(observation[..., span])
        parts = observation[..., : span.start], numbers, observation[..., span.stop :]
        # Empty ones are left out, as TFLite takes the slice [:0] for the whole.
        return tf.concat([part for part in parts if part.shape[-1]], -1)


class ObservationStandardizer:
    """The observation normaliser that an agent such as `brisk` holds for itself.

    It puts no floor under a standard deviation, so the result does not depend on a feature's scale.
    """

    def __init__(self, spec: Spec, ignore_outliers: bool = False) -> None:
        self._numbers = span = spec.numbers
        self.gate = ObservationGate(span.stop - span.start) if ignore_outliers else None
        self._padding = [[span.start, spec.observation_size - span.stop]]  # pixels, action mask
        self.moments = RunningMoments([span.stop - span.start], prior=0.0)
        self.centre = tf.Variable(tf.zeros([spec.observation_size]), trainable=False)
        self.scale = tf.Variable(tf.ones([spec.observation_size]), trainable=False)

    def update(self, observation: tf.Tensor) -> None:
        """Adds observations of shape [N, observation_size] to the statistics."""
        if self._numbers.start == self._numbers.stop:
            return
        numbers = observation[:, self._numbers]
        self.moments.update(self.gate(numbers, self.moments) if self.gate else numbers)
        std = tf.sqrt(tf.maximum(self.moments.variance, 0))
        scale = tf.math.divide_no_nan(tf.ones_like(std), std)  # a constant reads as 0
        scale = tf.minimum(scale, np.float64(1e30))
        self.centre.assign(tf.pad(tf.cast(self.moments.mean, tf.float32), self._padding))
        self.scale.assign(tf.pad(tf.cast(scale, tf.float32), self._padding, constant_values=1))

    def begin_again(self, observation: tf.Tensor) -> None:
        """Takes the statistics of these observations alone."""
        self.moments.count.assign(0)
        self.moments.mean.assign(tf.cast(observation[0, self._numbers], tf.float64))
        self.update(observation)

    def __call__(self, observation: tf.Tensor) -> tf.Tensor:
        """Standardises each feature, and clips it to plus and minus 5."""
        return tf.clip_by_value((observation - self.centre) * self.scale, -_CLIP, _CLIP)
