"""Acting near a controller's action, or within a rate limit (residual RL, arXiv:1812.06298)."""

from __future__ import annotations

import numpy as np

from tfrl.agents.lazy import nets, tf
from tfrl.types import PROPOSAL, REACH, Spec

FIRST_WIDTH = 0.1
BEST_ACTION = "best_action"  # the extra with which a trial can test the policy without its noise
WIDTH = "agent/correction/width"  # its name among a policy's weights
_PREFERENCE = 3.0  # of the chooser's logits for the controller's choice
_NOISIEST_WIDTH = 0.4
_NOISE = 0.5  # of a normalised advantage, after one step; it falls with the root of their number
_UNTRAINED_STEPS = 400  # gradient steps, before which the critics are no guide at all
_MARGIN_RATE = 0.1
_NEVER = 1e9  # more than any advantage


class Correction:
    """Maps the actor's outputs onto the actions that it may take, and gates discrete departures.

    Replay holds whole actions, from before any clipping. So the width can change at any time, and
    the critics learn that nothing is gained beyond a bound.

    Attributes:
        width: How far the policy may depart from the controller: in continuous entries, where 2 is
            their whole range, and as a share of the steps in discrete ones. The loop sets it. At 0,
            the policy is the controller itself.
        margin: The advantage that a discrete departure needs, so that it is made in that share.
        gates: Whether there is a controller's discrete choice to depart from.
    """

    def __init__(self, spec: Spec) -> None:
        self._proposal, self._reach = (
            spec.fields[name].spans[0] if name in spec.fields else None
            for name in (PROPOSAL, REACH)
        )
        self._choices, self._entries = spec.actions.mask_size, len(spec.actions.bounds)
        self._size, self.gates = spec.observation_size, bool(self._proposal and self._choices)
        self._has_frame = bool(self._entries and (self._proposal or self._reach))
        if self._proposal:
            self.width = tf.Variable(FIRST_WIDTH, trainable=False)
            self._code = slice(self._proposal.start, self._proposal.start + self._choices)
        if self.gates:
            self.margin = tf.Variable(1.0, trainable=False)

    def to_action(self, raw: tf.Tensor, code: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        """Turns the actor's outputs in [-1, 1] into the entries that go with a choice's code."""
        if not self._has_frame:
            return values
        centre, radius = self._frame(raw, code)
        return centre + radius * values

    def from_action(self, raw: tf.Tensor, code: tf.Tensor, entries: tf.Tensor) -> tf.Tensor:
        """Turns the continuous entries of actions back into the actor's outputs."""
        if not self._has_frame:
            return entries
        centre, radius = self._frame(raw, code)
        return tf.math.divide_no_nan(entries - centre, radius)

    def restrict(self, raw: tf.Tensor, standardized: tf.Tensor) -> tf.Tensor:
        """Leaves the one-hot code of the controller's choice as it is, for `code` to read."""
        if not self.gates:
            return standardized
        return tf.where(np.isin(range(self._size), np.r_[self._code]), raw, standardized)

    def code(self, observation: tf.Tensor) -> tf.Tensor:
        """The one-hot code of the controller's choice in each branch."""
        return observation[:, self._code]

    def prefer(self, logits: tf.Tensor, observation: tf.Tensor) -> tf.Tensor:
        """Has a chooser begin as the controller."""
        return logits + _PREFERENCE * self.code(observation) if self.gates else logits

    def epsilon(self, usual: float) -> tf.Tensor | float:
        """The share of random discrete actions, which falls once they are found to cost much."""
        return usual * tf.minimum(self.width / FIRST_WIDTH, 2.0) if self.gates else usual

    def first_entropy(self) -> tf.Tensor | None:
        """The first target entropy by a controller. Noise grows with the width up to a point."""
        if not self._proposal:
            return None
        return self._entries * tf.minimum(tf.math.log(_NOISIEST_WIDTH / self.width), 0.0)

    def age(self, steps: tf.Tensor, gradient_steps: tf.Tensor) -> tf.Tensor:
        """The gradient steps over which the target entropy has decayed."""
        return gradient_steps

    def shrink(
        self, outputs: tf.Tensor, steps: tf.Tensor, gradient_steps: tf.Tensor
    ) -> tf.Tensor | float:
        """What the actor pays for its outputs' size, or it would follow the critics' errors too."""
        if not self._proposal:
            return 0.0
        noise = _NOISE * tf.math.rsqrt(tf.cast(steps, tf.float32) + 1)
        untrained = tf.square(_UNTRAINED_STEPS / (tf.cast(gradient_steps, tf.float32) + 50))
        return (noise + untrained) * tf.reduce_sum(tf.square(outputs), 1)

    def threshold(self) -> tf.Tensor:
        """The advantage above which the policy departs from the controller's discrete choice."""
        return tf.where(self.width > 0, self.margin, _NEVER)

    def scores(self, values: list[tf.Tensor], observation: tf.Tensor) -> tf.Tensor:
        """Scores for an argmax over one branch, from each critic's values [B, actions]."""
        if not self.gates:
            return tf.add_n(values)
        code = self.code(observation)
        advantages = [q - tf.reduce_sum(code * q, 1, keepdims=True) for q in values]
        return tf.where(code > 0, self.threshold(), evidence(advantages))

    def best_evidence(self, values: list[tf.Tensor], observation: tf.Tensor) -> tf.Tensor:
        """The highest of those scores [B] among the legal departures, and at least 0."""
        scores = self.scores(values, observation) * (1 - self.code(observation))
        return tf.reduce_max(nets.mask_illegal(scores, observation), 1)

    def update_margin(self, best: tf.Tensor) -> None:
        """Moves the margin to where a share `width` of the best departures [B] exceed it."""
        rank = tf.cast(self.width * best.shape[0], tf.int32)
        quantile = tf.gather(
            tf.sort(best, direction="DESCENDING"), tf.minimum(rank, best.shape[0] - 1)
        )
        self.margin.assign_add(_MARGIN_RATE * (tf.maximum(quantile, 0.0) - self.margin))

    def _frame(self, raw: tf.Tensor, code: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The centre and the radius of the continuous entries that the actor may choose."""
        if self._proposal:
            return raw[:, self._code.stop : self._proposal.stop], self.width
        low, high = tf.split(raw[:, self._reach], 2, 1)
        return (low + high) / 2, (high - low) / 2


def evidence(advantages: list[tf.Tensor]) -> tf.Tensor:
    """The lower of two critics' advantages, less their disagreement."""
    return tf.minimum(*advantages) - abs(advantages[0] - advantages[1])
