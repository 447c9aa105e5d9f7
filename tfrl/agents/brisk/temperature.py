"""Tuning the actor's temperature for a target entropy that starts high and decays."""

from __future__ import annotations

from tfrl.agents.lazy import tf

FIRST = 0.01
_RATE = 0.01
_FIRST_ENTROPY = 0.3  # for each entry of an action


def target_entropy(entries: int, age: tf.Tensor, first: tf.Tensor | None, near: bool) -> tf.Tensor:
    """The target, which decays by a factor of e with each unit of `age`, from any `first` one.

    A set-point or two must be precise, as must an action `near` a controller's or a log's. With
    more entries, noise is worth more: the policy finds better gaits, and keeps a margin from falls.
    """
    last = -2 - entries / 2
    target = last + tf.exp(-age) * ((_FIRST_ENTROPY * entries if first is None else first) - last)
    return target if near or entries <= 2 else tf.maximum(target, -entries / 2)


def step(excess: tf.Tensor, entries: int) -> tf.Tensor:
    """What the temperature's logarithm falls by, for an entropy so far above its target."""
    # Not by Adam, which is too slow where the right temperature is orders of magnitude away.
    return _RATE * tf.clip_by_value(excess / entries, -1.0, 1.0)
