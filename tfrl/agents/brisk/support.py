"""Acting within what a log supports: its practice takes the place of a controller."""

from __future__ import annotations

import numpy as np

from tfrl.agents.brisk.correction import Correction
from tfrl.agents.exploration import Bursts
from tfrl.agents.lazy import nets, tf
from tfrl.types import Spec, Transition

_RARE, _RARE_AMONG = 0.1, 5  # among more actions, each may be rarer
_EDGE, _FADE = 0.002, 0.5  # a quantile of each observed number, and standard deviations beyond it
_WIDENING_STEPS = 50_000  # online, in which the room grows by half of an action's range
_FARTHEST = 3.0
_MEMORISED_ROWS = 1_000
_STANDARD_ERRORS, _IF_FATAL, _ERROR_RATE = 2.0, 1.5, 0.02


class Support(Correction):
    """Keeps actions near those that the log took in such a state, like SPIBB (arXiv:1712.06924).

    A continuous entry stays within `deviations` of the practice's mean, and a discrete action must
    not be rare. At the edge of the logged states, the policy fades into the practice. Each step of
    online training widens all these limits, until none is left.
    """

    _not_saved = ("_bursts",)

    def __init__(self, spec: Spec, deviations: float, bursts: Bursts) -> None:
        super().__init__(spec)
        self._spec, self._bursts = spec, bursts
        self._deviations = deviations
        self._has_frame = bool(self._entries)
        self.behavior = nets.BehaviorModel(spec)
        self.middle, self.radius, self.steepness = (
            tf.Variable(tf.zeros([spec.present.stop]), trainable=False) for _ in range(3)
        )
        self.has_noise = tf.Variable(tf.zeros([self._entries]), trainable=False)
        self.rows = tf.Variable(1.0, trainable=False)
        self.can_fail = tf.Variable(0.0, trainable=False)
        self.error, self.largest_error = (tf.Variable(0.0, trainable=False) for _ in range(2))

    def fit(self, sample: Transition, rows: int, seed: int) -> None:
        """Learns the practice and the range of states from a sample. Batches come from `rows`."""
        self.behavior.fit(sample.observation, sample.action, seed)
        residuals = self.behavior.residuals(sample.observation, sample.action)
        entries = sample.action.reshape(len(sample), -1)[:, len(self._spec.action_choices) :]
        self.has_noise.assign(np.float32(~nets.is_fixed(sample.observation, entries, residuals)))
        numbers = sample.observation[:, self._spec.present]
        low, high = np.quantile(numbers, [_EDGE, 1 - _EDGE], axis=0)
        std = numbers.std(0, np.float64)
        self.middle.assign(np.float32(low + high) / 2)
        self.radius.assign(np.float32(high - low) / 2)
        self.steepness.assign(np.float32(1 / np.where(std > 0, _FADE * std, np.inf)))
        self.rows.assign(rows)
        lengths = np.diff(np.flatnonzero(sample.ended), prepend=-1)
        self.can_fail.assign(float(len(np.unique(lengths[sample.terminated[sample.ended]])) > 1))

    def restrict(self, raw: tf.Tensor, standardized: tf.Tensor) -> tf.Tensor:
        """Masks out the discrete actions that are rare here, except for each branch's likeliest."""
        if not self._choices:
            return standardized
        legal = raw[:, -self._choices :]
        probabilities = nets.mask_illegal(self.behavior.probabilities(raw), raw)
        allowed = []
        for each in tf.split(probabilities, list(self._spec.action_choices), 1):
            least = _RARE * min(_RARE_AMONG / each.shape[1], 1) + 1 - self._familiarity(raw)
            least = tf.minimum(least - 4 * self._widening(), tf.reduce_max(each, 1, keepdims=True))
            allowed.append(tf.cast(each >= least, tf.float32))
        return tf.concat([standardized[:, : -self._choices], legal * tf.concat(allowed, 1)], 1)

    def from_action(self, raw: tf.Tensor, code: tf.Tensor, entries: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(super().from_action(raw, code, entries), -_FARTHEST, _FARTHEST)

    def note_errors(self, errors: tf.Tensor) -> None:
        """Tracks the size of the TD errors, and its peak, as it falls once rows are memorised."""
        error = self.error.assign_add(_ERROR_RATE * (tf.math.reduce_std(errors) - self.error))
        self.largest_error.assign(tf.maximum(self.largest_error, error))

    def age(self, steps: tf.Tensor, gradient_steps: tf.Tensor) -> tf.Tensor:
        """Online, exploration begins anew. A gradient step usually comes after four steps."""
        return tf.where(steps > 0, steps // 4, gradient_steps)

    def shrink(self, outputs: tf.Tensor, steps: tf.Tensor, gradient_steps: tf.Tensor) -> tf.Tensor:
        """A departure costs a few standard errors of the advantage that the log can show.

        It costs more where the critics can learn the rows by heart, and far more where one wrong
        step can end an episode.
        """
        rows = self.rows + tf.cast(steps, tf.float32)
        weight = self.largest_error * (_STANDARD_ERRORS / tf.sqrt(rows) + _MEMORISED_ROWS / rows)
        weight += _IF_FATAL * self.error * self.can_fail * tf.nn.relu(1 - self._widening())
        return weight * tf.reduce_sum(tf.square(outputs), 1)

    def _frame(self, raw: tf.Tensor, code: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, std = self.behavior.gaussian(raw, code)
        radius = tf.minimum(self._deviations * self.has_noise * std + self._widening(), 2.0)
        return tf.clip_by_value(mean, -1.0, 1.0), radius * self._familiarity(raw)

    def _familiarity(self, raw: tf.Tensor) -> tf.Tensor:
        """1 among the logged states, and 0 well outside them, shape [B, 1]."""
        beyond = (abs(raw[:, self._spec.present] - self.middle) - self.radius) * self.steepness
        inside = 1 - tf.reduce_max(beyond, 1, keepdims=True)
        return tf.minimum(tf.clip_by_value(inside, 0.0, 1.0) + 10 * self._widening(), 1.0)

    def _widening(self) -> tf.Tensor:
        return tf.cast(self._bursts.steps, tf.float32) / _WIDENING_STEPS
