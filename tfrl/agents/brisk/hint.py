"""The last reward, as a hint for the critics where the observation hides part of the state.

A robot that cannot see its speed is paid for it. Without the hint, that pay is noise which drowns
an action's effect. The policy never sees it, as a deployed one gets no rewards: this is an
asymmetric actor-critic (arXiv:2105.11674).
"""

from __future__ import annotations

from tfrl.agents.lazy import replay, tf
from tfrl.types import Transition

_LARGEST = 5.0  # standard deviations


def with_last_rewards(fold: replay.NStep, window: Transition) -> Transition:
    """Folds all steps but the first, and adds the rewards [B, 2] before and at their end."""
    rows, before = window[:, 1:], window.reward[:, 0]
    before = tf.where(window.ended[:, 0], tf.roll(before, 1, 0), before)  # none, so any will do
    at_end = fold(rows.replace(next_observation=rows.reward)).next_observation
    batch = fold(rows)
    return batch.replace(extras={**batch.extras, "last_rewards": tf.stack([before, at_end], 1)})


def hints(last_rewards: tf.Tensor) -> list[tf.Tensor]:
    """Returns standard scores [B, 1] for the observations, and for the next observations."""
    before = last_rewards[:, 0]
    scores = tf.math.divide_no_nan(
        last_rewards - tf.reduce_mean(before), tf.math.reduce_std(before)
    )
    return tf.split(tf.clip_by_value(scores, -_LARGEST, _LARGEST), 2, axis=1)
