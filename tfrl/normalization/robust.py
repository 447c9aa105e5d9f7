"""Statistics that make an agent's numbers the same whatever units its task is in."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfrl.normalization.moments import RunningMoments
from tfrl.types import Spec, Transition

_CLIP = 5.0
_FOLLOWING = 2e-4  # the share of the way to each new sum that the statistics move
_SETTLING = 100_000  # steps, after which that share falls with the square of their number
_DEVIATIONS = 16
_LONGEST_HORIZON = 1_000


class ObservationUnits:
    """Standardises each number of an observation. No floor under a deviation presumes a unit."""

    def __init__(self, spec: Spec) -> None:
        self._numbers = span = spec.numbers
        self._beside = [[span.start, spec.observation_size - span.stop]]  # pixels, legal options
        self.moments = RunningMoments([span.stop - span.start], prior=0.0)
        self.centre = tf.Variable(tf.zeros([spec.observation_size]), trainable=False)
        self.scale = tf.Variable(tf.ones([spec.observation_size]), trainable=False)

    def observe(self, observation: tf.Tensor) -> None:
        """Takes in rows [N, observation_size]."""
        if self._numbers.start == self._numbers.stop:
            return
        self.moments.update(observation[:, self._numbers])
        deviation = tf.sqrt(tf.maximum(self.moments.variance, 0))
        scale = tf.math.divide_no_nan(tf.ones_like(deviation), deviation)  # a constant reads as 0
        scale = tf.minimum(scale, np.float64(1e30))
        self.centre.assign(tf.pad(tf.cast(self.moments.mean, tf.float32), self._beside))
        self.scale.assign(tf.pad(tf.cast(scale, tf.float32), self._beside, constant_values=1))

    def __call__(self, observation: tf.Tensor) -> tf.Tensor:
        """In deviations from the mean, within plus and minus 5."""
        return tf.clip_by_value((observation - self.centre) * self.scale, -_CLIP, _CLIP)


class ValueUnits:
    """Puts the recent policy's typical value at 0, and 16 of its mean deviations at 1.

    Running discounted sums of rewards stand in for values, as in SimbaV2. The unit shrinks as the
    policy settles, or the disasters of the first steps would leave no precision for the last.

    Each move of the units makes the critics wrong until they catch up. Late in a run, units that
    followed a stumble would so turn it into a collapse, and they therefore move ever more slowly.
    """

    def __init__(self, spec: Spec, discount: float) -> None:
        self._discount = min(discount, 1 - 1 / _LONGEST_HORIZON)
        self.sums = tf.Variable(tf.zeros([spec.num_envs]), trainable=False)
        self.centre = tf.Variable(0.0, trainable=False)
        self.deviation = tf.Variable(0.0, trainable=False)
        self.largest_reward = tf.Variable(0.0, trainable=False)

    def observe(self, step: Transition, steps: tf.Tensor) -> None:
        """Takes in a step of each environment, after so many `steps` of them all."""
        # Like a value, a sum goes on past a time limit.
        sums = self._discount * self.sums + step.reward
        if "at_goal" in step.extras:  # in hindsight, a value is that of some steps and then a goal
            staying = 1 if step.extras["goal_ends"] else 1 / (1 - self._discount)
            sums = tf.where(step.extras["at_goal"], staying * step.extras["goal_reward"], sums)
        self.sums.assign(tf.where(step.terminated, 0.0, sums))
        share = 1 - (1 - _FOLLOWING) ** sums.shape[0]
        share *= tf.square(_SETTLING / tf.maximum(tf.cast(steps, tf.float32), _SETTLING))
        self.centre.assign_add(share * (tf.reduce_mean(sums) - self.centre))
        deviation = tf.reduce_mean(abs(sums - self.centre))
        self.deviation.assign_add(share * (deviation - self.deviation))

    def rescale(self, reward: tf.Tensor, discount: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
        """Rewards [B] whose values are in these units. None exceeds 1, however rare it is.

        Args:
            reward: In the task's own units.
            discount: The weight of each row's next value: 0 where it terminated.
            first: Whether this is the first batch. The sums then start from its mean value and not
                from 0, so that a large constant in the rewards costs no precision.
        """

        def begin(variable: tf.Variable, value: tf.Tensor) -> tf.Tensor:
            return variable.assign(tf.where(first, value, variable)).value()

        horizon = 1 / tf.maximum(tf.reduce_mean(1 - discount), 1 / _LONGEST_HORIZON)
        mean_value = tf.reduce_mean(reward) * horizon
        begin(self.sums, mean_value)
        reward -= (1 - discount) * begin(self.centre, mean_value)
        deviation = begin(self.deviation, tf.reduce_mean(abs(reward)) * tf.sqrt(horizon))
        largest = tf.maximum(self.largest_reward, tf.reduce_max(abs(reward)))
        self.largest_reward.assign(largest)
        return tf.math.divide_no_nan(reward, tf.maximum(_DEVIATIONS * deviation, largest))

    def in_rewards(self, value: tf.Tensor) -> tf.Tensor:
        """A value of rescaled rewards, in the task's own units."""
        return self.centre + value * tf.maximum(_DEVIATIONS * self.deviation, self.largest_reward)


class LoggedUnits:
    """The units of a data set, in which an agent's numbers are of order one.

    Values are counted from the best constant value, in deviations of that constant's TD error.
    """

    def __init__(self, spec: Spec, discount: float) -> None:
        self._discount = discount
        self.observations = ObservationUnits(spec)
        self.moments = RunningMoments([3], prior=0.0)
        self.centre = tf.Variable(0.0, trainable=False)
        self.scale = tf.Variable(1.0, trainable=False)
        self.rows = tf.Variable(1.0, trainable=False)

    def observe(self, rows: Transition) -> None:
        """Takes in more of the data set."""
        self.observations.observe(rows.observation)
        reward, ending = tf.cast(rows.reward, tf.float64), tf.cast(rows.terminated, tf.float64)
        self.moments.update(tf.stack([reward, ending, reward * ending], axis=1))
        (reward, ending, both), (spread, ending_spread, _) = (
            self.moments.mean.numpy(),
            self.moments.variance.numpy(),
        )
        centre = reward / max(1 - self._discount * (1 - ending), 1 / _LONGEST_HORIZON)
        lost = self._discount * centre  # by a row that ends its episode
        variance = spread - 2 * lost * (both - reward * ending) + lost**2 * ending_spread
        self.centre.assign(centre)
        self.scale.assign(np.sqrt(variance) if variance > 1e-12 * reward**2 else abs(reward) or 1.0)
        self.rows.assign(tf.cast(self.moments.count, tf.float32))

    def rescale(self, batch: Transition) -> Transition:
        """A batch whose observations and values are in these units."""
        kept = self._discount * tf.cast(~batch.terminated, tf.float32)
        return batch.replace(
            observation=self.observations(batch.observation),
            next_observation=self.observations(batch.next_observation),
            reward=(batch.reward - (1 - kept) * self.centre) / self.scale,
        )

    def in_rewards(self, value: tf.Tensor) -> tf.Tensor:
        """A value in the task's own units."""
        return self.centre + self.scale * value

    def prior(self, networks: Sequence[keras.Model]) -> tf.Tensor:
        """Half the squares of the kernels, for each row, so that it matters most in a small log."""
        weights = [w.value for each in networks for w in each.trainable_weights if len(w.shape) > 1]
        return sum(map(tf.nn.l2_loss, weights)) / self.rows
