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
_OVERRULED, _OVERRULED_EACH = 0.1, 0.02  # the branches that exploration sets at random in a step
_SWAPPED = 0.1  # the share of steps in which it swaps two


class Chooser:
    """An autoregressive policy over branches, which imitates the best of a few proposed choices.

    Twenty switches have too many choices for the critics to value each. A choice is held as a code,
    which joins a one-hot vector for each branch. A branch's logits are the network's, plus a linear
    term in the earlier branches' code. So it can keep to a rule such as "exactly one is on".
    """

    def __init__(
        self,
        spec: Spec,
        network: keras.Model,
        adam: Callable[..., optimizers.Adam],
        prefer: Callable,
    ) -> None:
        """`prefer` may add to the network's logits, in view of the observation."""
        self._prefer = prefer
        # Like branches go together, or twenty switches would take twenty times the ops.
        self._groups = [(len([*run]), size) for size, run in itertools.groupby(spec.action_choices)]
        branch = np.repeat(range(len(spec.action_choices)), spec.action_choices)
        # A first choice adds nothing, so the plain logits are those for all earlier switches off.
        later_choice = np.diff(branch, prepend=-1)[:, None] == 0
        self._earlier = np.float32(_COUPLING_GAIN * later_choice * (branch[:, None] < branch))
        self._passes = min(len(spec.action_choices), _PASSES)
        self.network, self.coupling = network, tf.Variable(tf.zeros_like(self._earlier))
        self.optimizer = adam([network, self.coupling])

    def mode(self, observation: tf.Tensor, network: keras.Model) -> tf.Tensor:
        """The likeliest indices under this network, or under an average of it."""
        return self.choose(self._prefer(network(observation), observation), observation)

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

    def explore(self, observation: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """The code of a draw from the policy, with a few random changes. It may be illegal."""
        one, two = nets.split_seed(seed, 2)
        overruled = max(_OVERRULED, _OVERRULED_EACH * sum(count for count, _ in self._groups))
        scores = self._perturb(self._prefer(self.network(observation), observation), one, overruled)
        return self._swap(self.code(self.choose(scores, observation)), two, _SWAPPED)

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
            logits = self._prefer(self.network(observation), observation)
            with tape.stop_recording():
                codes = self._propose(observation, logits, taken, seed)
                tiled = [tf.tile(x, [len(codes), 1]) for x in (observation, hint)]
                values = tf.stack(tf.split(value(*tiled, tf.concat(codes, 0)), len(codes)), 1)
                best = tf.gather(tf.stack(codes, 1), tf.argmax(values, 1), batch_dims=1)
            legal = self._grouped(nets.mask_illegal(self._coupled(logits, best), observation))
            loss = sum(
                tf.reduce_mean(tf.reduce_sum(tf.nn.softmax_cross_entropy_with_logits(*pair), 1))
                for pair in zip(self._grouped(best), legal, strict=True)
            )
        self.optimizer.minimize(loss, tape)
        *_, borrowed, swapped = codes
        quarter, half = observation.shape[0] // 4, observation.shape[0] // 2
        return tf.concat([borrowed[:quarter], swapped[quarter:half], best[half:]], 0)

    def _propose(
        self, observation: tf.Tensor, logits: tf.Tensor, taken: tf.Tensor, seed: tf.Tensor
    ) -> list[tf.Tensor]:
        """Legal codes: the mode, two draws, another row's, and the mode with a swap."""
        one, two, three = nets.split_seed(seed, 3)
        # A plain draw lets a better choice, once it has been found, crowd out the mode.
        scores = [logits, self._perturb(logits, one, 0), self._perturb(logits, two, 1)]
        # What was taken in another state can differ in many branches and still make sense.
        scores.append(logits + _OVERRULING * tf.roll(taken, 1, 0))
        indices = self.choose(tf.concat(scores, 0), tf.tile(observation, [len(scores), 1]))
        mode, *others = tf.split(self.code(indices), len(scores))
        swapped = self.best(self._swap(mode, three, 1), observation)
        return [mode, *others, self.code(swapped)]

    def _perturb(self, logits: tf.Tensor, seed: tf.Tensor, overruled: float) -> tf.Tensor:
        """Scores for a draw from the policy, in which about so many branches are set at random."""
        draws = tf.random.stateless_uniform([tf.shape(logits)[0], 2 * logits.shape[1]], seed, 1e-20)
        noise, chance = tf.split(draws, 2, axis=1)
        forced = tf.cast(chance < overruled / logits.shape[1], tf.float32)
        return logits - tf.math.log(-tf.math.log(noise)) + _OVERRULING * forced

    def _swap(self, code: tf.Tensor, seed: tf.Tensor, share: float) -> tf.Tensor:
        """In a `share` of the rows, two like branches exchange their unlike choices.

        That keeps the number of switches that are on, which no change of one branch does.
        """
        draws = tf.random.stateless_uniform([tf.shape(code)[0], code.shape[1] + 1], seed)
        swaps, groups = tf.cast(draws[:, :1, None] < share, tf.float32), []
        for group, draw in zip(self._grouped(code), self._grouped(draws[:, 1:]), strict=True):
            count, size = group.shape[1:]
            one = tf.one_hot(tf.argmax(draw[..., 0], 1), count)[..., None]
            its = tf.reduce_sum(one * group, 1, keepdims=True)
            alike = tf.reduce_sum(its * group, 2)
            other = tf.one_hot(tf.argmax(draw[..., -1] - alike, 1), count)[..., None]
            group += swaps * (one - other) * (tf.reduce_sum(other * group, 1, keepdims=True) - its)
            groups.append(tf.reshape(group, [-1, count * size]))
        return tf.concat(groups, 1)

    def _coupled(self, scores: tf.Tensor, code: tf.Tensor) -> tf.Tensor:
        return scores + code @ (self._earlier * self.coupling)

    def _grouped(self, scores: tf.Tensor) -> list[tf.Tensor]:
        parts = tf.split(scores, [count * size for count, size in self._groups], 1)
        return [tf.reshape(x, [-1, *shape]) for x, shape in zip(parts, self._groups, strict=True)]
