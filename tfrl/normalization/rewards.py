"""The normalisers of rewards and values."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.normalization.moments import RunningMoments
from tfrl.normalization.observations import ObservationStandardizer
from tfrl.runtime.replicas import Replicas
from tfrl.types import Spec, Transition

_WINDOW = 5_000  # steps, over which the statistics of returns are taken
_SETTLING_STEPS = 100_000  # after these, the window grows with the square of the step
_DEVIATIONS_A_UNIT = 16
_LONGEST_HORIZON = 1_000
_PLAYER_REWARDS = "player_rewards"


def stored_rewards(rows: Transition, shape: tuple[int, ...], clip: bool) -> Transition:
    """Gives a step the rewards that replay keeps: their signs, or one for each player.

    A reward of the given `shape` is each player's own in a team, and otherwise the same for all.
    """
    if not (shape or clip or _PLAYER_REWARDS in rows.extras):
        return rows
    extras, reward = dict(rows.extras), rows.reward
    each_player = extras.pop(_PLAYER_REWARDS, reward[..., None])
    reward = np.broadcast_to(each_player, reward.shape + shape) if shape else reward
    return rows.replace(reward=np.sign(reward) if clip else reward, extras=extras)


class RewardNormalizer:
    """Makes stored rewards into those that any agent learns from.

    It may divide them by the standard deviation of a running discounted sum, as Gymnasium's
    `NormalizeReward` does. It then multiplies them by `scale`, and adds `shift`.
    """

    def __init__(
        self, running: bool, scale: float, shift: float, num_envs: int, discount: float
    ) -> None:
        self.scale, self.shift, self._discount = scale, shift, discount
        self.moments = RunningMoments([]) if running else None
        if running:
            self.sums = tf.Variable(tf.zeros([num_envs], tf.float64), trainable=False)

    def update(self, rows: Transition, replicas: Replicas) -> None:
        """Adds consecutive steps, of shape [T, num_envs], to the statistics."""
        if not self.moments:
            return

        def step(carried: tuple, inputs: tuple) -> tuple[tf.Tensor, tf.Tensor]:
            sums = self._discount * carried[1] + inputs[0]
            return sums, tf.where(inputs[1], tf.zeros_like(sums), sums)

        reward = tf.reduce_mean(tf.reshape(rows.reward, [*rows.ended.shape, -1]), axis=-1)
        first = self.sums.value()
        sums, kept = tf.scan(step, (tf.cast(reward, tf.float64), rows.ended), (first, first))
        self.sums.assign(kept[-1])
        self.moments.update(tf.reshape(sums, [-1]), replicas)

    def __call__(self, reward: tf.Tensor) -> tf.Tensor:
        """Returns the normalised rewards. They are not centred, which would change the task."""
        reward = self.moments.normalize(reward, centre=False) if self.moments else reward
        reward *= self.scale
        return reward + self.shift if self.shift else reward

    def factor(self) -> Any:
        """Returns what a reward is multiplied by in all."""
        return self.scale * (self.moments.scale() if self.moments else 1)


class ValueNormalizer:
    """Maps the recent policy's mean value to 0, and 16 mean absolute deviations from it to 1.

    Running discounted sums of rewards stand in for values, as in SimbaV2. The scale shrinks as the
    policy settles, or the disasters of the first steps would leave no precision for the last.

    Each change of the statistics makes the critics wrong until they catch up. Late in a run, that
    would turn a dip in the returns into a collapse, so the statistics move ever more slowly.
    """

    def __init__(self, spec: Spec, discount: float, first_window: int = _WINDOW) -> None:
        """From `first_window` steps on, the window is a tenth of the run, until it is whole."""
        self._discount, self._first_window = min(discount, 1 - 1 / _LONGEST_HORIZON), first_window
        self.sums = tf.Variable(tf.zeros([spec.num_envs]), trainable=False)
        self.centre = tf.Variable(0.0, trainable=False)
        self.deviation = tf.Variable(0.0, trainable=False)
        self.largest_reward = tf.Variable(0.0, trainable=False)

    def update(self, step: Transition, steps: tf.Tensor, power: tf.Tensor | float = 1.0) -> None:
        """Adds a step of each sub-environment, under this `power` of the discount.

        `steps` counts the steps of all of them so far.
        """
        discount = self._discount**power
        # Like a value, a sum goes on past a time limit.
        carried = tf.where(steps > self.sums.shape[0], self.sums, self.centre)
        sums = discount * carried + step.reward
        if "at_goal" in step.extras:  # in hindsight, a value is that of some steps and then a goal
            staying = 1 if step.extras["goal_ends"] else 1 / (1 - discount)
            sums = tf.where(step.extras["at_goal"], staying * step.extras["goal_reward"], sums)
        self.sums.assign(tf.where(step.terminated, 0.0, sums))
        steps = tf.cast(steps, tf.float32)
        share = 1 - (1 - 1 / _WINDOW) ** sums.shape[0]
        share *= tf.square(_SETTLING_STEPS / tf.maximum(steps, _SETTLING_STEPS))
        window = tf.clip_by_value(steps / 10, self._first_window, _WINDOW)
        share = tf.minimum(share * (_WINDOW / window), 1.0)
        self.centre.assign_add(share * (tf.reduce_mean(sums) - self.centre))
        deviation = tf.reduce_mean(abs(sums - self.centre))
        self.deviation.assign_add(share * (deviation - self.deviation))

    def fit(self, rows: Transition) -> None:
        """Takes the statistics of a log's consecutive rows, in NumPy."""
        from scipy import signal  # slow to import

        lost = np.maximum(1 - self._discount, rows.terminated)
        centre = rows.reward.mean(dtype=np.float64) / lost.mean()
        sums = signal.lfilter([1], [1, -self._discount], rows.reward - lost * centre)
        self.centre.assign(centre)
        self.deviation.assign(abs(sums).mean())

    def normalize(self, reward: tf.Tensor, discount: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
        """Returns rewards [B] whose values are normalised. Even a rare one is at most 1.

        Args:
            reward: The task's rewards.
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
        largest = tf.maximum(tf.where(first, 0.0, self.largest_reward), tf.reduce_max(abs(reward)))
        self.largest_reward.assign(largest)
        return tf.math.divide_no_nan(reward, tf.maximum(_DEVIATIONS_A_UNIT * deviation, largest))

    def denormalize(self, value: tf.Tensor) -> tf.Tensor:
        """Returns a normalised value on the scale of the task's rewards."""
        scale = tf.maximum(_DEVIATIONS_A_UNIT * self.deviation, self.largest_reward)
        return self.centre + value * scale


class DatasetNormalizer:
    """Normalises observations and values by the statistics of a whole data set.

    Values are centred on the best constant value, and divided by the standard deviation of that
    constant's TD error.
    """

    def __init__(self, spec: Spec, discount: float) -> None:
        self._discount = discount
        self.observations = ObservationStandardizer(spec)
        self.moments = RunningMoments([3], prior=0.0)
        self.centre = tf.Variable(0.0, trainable=False)
        self.scale = tf.Variable(1.0, trainable=False)
        self.rows = tf.Variable(1.0, trainable=False)

    def update(self, rows: Transition) -> None:
        """Adds a block of the data set to the statistics."""
        self.observations.update(rows.observation)
        reward, ending = tf.cast(rows.reward, tf.float64), tf.cast(rows.terminated, tf.float64)
        self.moments.update(tf.stack([reward, ending, reward * ending], axis=1))
        reward, ending, both = self.moments.mean.numpy()
        spread, ending_spread, _ = self.moments.variance.numpy()
        centre = reward / max(1 - self._discount * (1 - ending), 1 / _LONGEST_HORIZON)
        lost = self._discount * centre  # by a row that ends its episode
        variance = spread - 2 * lost * (both - reward * ending) + lost**2 * ending_spread
        self.centre.assign(centre)
        self.scale.assign(np.sqrt(variance) if variance > 1e-12 * reward**2 else abs(reward) or 1.0)
        self.rows.assign(tf.cast(self.moments.count, tf.float32))

    def normalize(self, batch: Transition) -> Transition:
        """Normalises a batch's observations, and its rewards so that values are normalised."""
        kept = self._discount * tf.cast(~batch.terminated, tf.float32)
        return batch.replace(
            observation=self.observations(batch.observation),
            next_observation=self.observations(batch.next_observation),
            reward=(batch.reward - (1 - kept) * self.centre) / self.scale,
        )

    def denormalize(self, value: tf.Tensor) -> tf.Tensor:
        """Returns a normalised value on the scale of the task's rewards."""
        return self.centre + self.scale * value

    def l2_penalty(self, networks: Sequence[keras.Model]) -> tf.Tensor:
        """Returns the kernels' L2 loss over the data set's size, so a small set gets more."""
        weights = [w.value for each in networks for w in each.trainable_weights if len(w.shape) > 1]
        return sum(map(tf.nn.l2_loss, weights)) / self.rows
