"""The discrete part of a mixed action, by amortised Q-learning (arXiv:2001.08116)."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from tfrl.agents.lazy import keras, nets, optimizers, tf
from tfrl.types import Spec

_OVERRULING = 1e3  # more than any difference of logits
_COUPLING_GAIN = 10.0  # so that one switch learns to shut off another within a few hundred steps
_PASSES = 3


class Chooser:
    """An autoregressive policy over branches, which imitates the best of a few proposed choices.

    Twenty switches have too many choices for the critics to value each. A choice is held as a code,
    which joins a one-hot vector for each branch. A branch's logits are the network's, plus a linear
    term in the earlier branches' code. So it can keep to a rule such as "exactly one is on".
    """

    def __init__(
        self, spec: Spec, network: keras.Model, adam: Callable[..., optimizers.Adam]
    ) -> None:
        # Like branches go together, or twenty switches would take twenty times the ops.
        self._groups = [(len([*run]), size) for size, run in itertools.groupby(spec.action_choices)]
        branch = np.repeat(range(len(spec.action_choices)), spec.action_choices)
        self._earlier = np.float32(_COUPLING_GAIN * (branch[:, None] < branch))
        self._passes = min(len(spec.action_choices), _PASSES)
        self.network, self.coupling = network, tf.Variable(tf.zeros_like(self._earlier))
        self.optimizer = adam([network, self.coupling])

    def choose(self, scores: tf.Tensor, observation: tf.Tensor) -> tf.Tensor:
        """The indices [B, branches] that follow from the network's logits, with any noise.

        All branches choose at once, and then again in view of the earlier ones. That takes a few
        passes, where one branch after another would take twenty.
        """
        indices = self.best(scores, observation)
        for _ in range(self._passes - 1):
            indices = self.best(self._coupled(scores, self.code(indices)), observation)
        return indices

    def best(self, scores: tf.Tensor, observation: tf.Tensor) -> tf.Tensor:
        """The legal index with the highest score in each branch, as floats."""
        groups = self._grouped(nets.mask_illegal(scores, observation))
        return tf.cast(tf.concat([tf.argmax(x, -1, tf.int32) for x in groups], 1), tf.float32)

    def code(self, indices: tf.Tensor) -> tf.Tensor:
        """The code of those indices."""
        parts = tf.split(tf.cast(indices, tf.int32), [count for count, _ in self._groups], 1)
        pairs = zip(parts, self._groups, strict=True)
        return tf.concat([tf.reshape(tf.one_hot(x, n), [-1, k * n]) for x, (k, n) in pairs], 1)

    def perturb(self, logits: tf.Tensor, seed: tf.Tensor, overruled: float) -> tf.Tensor:
        """Scores for a draw from the policy, in which about so many branches are set at random."""
        draws = tf.random.stateless_uniform([tf.shape(logits)[0], 2 * logits.shape[1]], seed, 1e-20)
        noise, chance = tf.split(draws, 2, axis=1)
        forced = tf.cast(chance < overruled / logits.shape[1], tf.float32)
        return logits - tf.math.log(-tf.math.log(noise)) + _OVERRULING * forced

    def update(
        self,
        observation: tf.Tensor,
        hint: tf.Tensor,
        taken: tf.Tensor,
        value: Callable,
        seed: tf.Tensor,
    ) -> tf.Tensor:
        """Moves toward the proposal with the highest `value`, and returns codes for the actor.

        Half of those are the best proposals. The rest are others, so that a choice is not passed
        over only because the actor has never learned its set-points.
        """
        with tf.GradientTape() as tape:
            logits = self.network(observation)
            with tape.stop_recording():
                one, two = nets.split_seed(seed, 2)
                # What was taken in another state can differ in many branches and still make sense.
                borrowed = logits + _OVERRULING * tf.roll(taken, 1, 0)
                scores = [
                    logits,
                    self.perturb(logits, one, 0.7),
                    self.perturb(logits, two, 2),
                    borrowed,
                ]
                seen, hint = (tf.tile(x, [len(scores), 1]) for x in (observation, hint))
                codes = self.code(self.choose(tf.concat(scores, 0), seen))
                values = tf.stack(tf.split(value(seen, hint, codes), len(scores)), 1)
                proposals = tf.stack(tf.split(codes, len(scores)), 1)
                best = tf.gather(proposals, tf.argmax(values, 1), batch_dims=1)
            legal = self._grouped(nets.mask_illegal(self._coupled(logits, best), observation))
            loss = sum(
                tf.reduce_mean(tf.reduce_sum(tf.nn.softmax_cross_entropy_with_logits(*pair), 1))
                for pair in zip(self._grouped(best), legal, strict=True)
            )
        self.optimizer.minimize(loss, tape)
        half = observation.shape[0] // 2
        return tf.concat([proposals[:half, -1], best[half:]], 0)

    def _coupled(self, scores: tf.Tensor, code: tf.Tensor) -> tf.Tensor:
        return scores + code @ (self._earlier * self.coupling)

    def _grouped(self, scores: tf.Tensor) -> list[tf.Tensor]:
        parts = tf.split(scores, [count * size for count, size in self._groups], 1)
        return [tf.reshape(x, [-1, *shape]) for x, shape in zip(parts, self._groups, strict=True)]
