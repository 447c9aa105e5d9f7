"""Replay in proportion to priorities, as in LAP (Fujimoto et al. 2020, arXiv:2007.06049)."""

from typing import Any

import tensorflow as tf

from tfrl.replay.uniform import TFUniformReplayBuffer

_FANOUT = 32  # wide, as each level costs a few ops however little they do
_UPDATES_BETWEEN_MAXIMA = 250


class SumTree(tf.Module):
    """A tree of weights and their partial sums. Setting or drawing one takes logarithmic time."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.levels: list[tf.Variable] = []  # from the weights up, each a row for each parent
        while not self.levels or size > 1:
            size = -(-size // _FANOUT)
            self.levels.append(tf.Variable(tf.zeros([size, _FANOUT]), trainable=False))

    def set(self, indices: tf.Tensor, weights: tf.Tensor) -> None:
        """Sets weights. Their sums are computed anew, so that no rounding error builds up."""
        for level in self.levels:
            parents = indices // _FANOUT
            level.scatter_nd_update(tf.stack([parents, indices % _FANOUT], axis=-1), weights)
            indices, weights = parents, tf.reduce_sum(level.sparse_read(parents), axis=-1)

    def find(self, quantiles: tf.Tensor) -> tf.Tensor:
        """Returns the indices at which the cumulative weight passes quantiles [B] in [0, 1)."""
        indices = tf.zeros_like(quantiles, tf.int64)
        left = quantiles[:, None] * tf.reduce_sum(self.levels[-1])
        for level in reversed(self.levels):
            weights = level.sparse_read(indices)
            before = tf.cumsum(weights, axis=-1, exclusive=True)
            # The last that begins early enough and has a weight, which rounding cannot get past.
            possible = (before <= left) & (weights > 0)
            child = tf.reduce_max(tf.where(possible, tf.range(_FANOUT, dtype=tf.int64), 0), -1)
            left -= tf.reduce_max(tf.where(possible, before, 0.0), axis=-1, keepdims=True)
            indices = indices * _FANOUT + child
        return indices


class PrioritizedReplayBuffer(TFUniformReplayBuffer):
    """Draws items in proportion to their priorities. New items get the highest priority."""

    def __init__(
        self, data_spec: Any, batch_size: int, max_length: int, num_steps: int | None, *, seed: int
    ) -> None:
        """With `num_steps`, each draw is so many items in a row, under the first one's priority."""
        super().__init__(data_spec, batch_size, max_length, seed=seed)
        self._num_steps = num_steps
        self._lag = (num_steps or 1) - 1  # so many of the newest steps cannot begin a sequence
        self.tree = SumTree(self.capacity)
        self.highest = tf.Variable(1.0, trainable=False)

    def add_block(self, items: Any) -> tf.Tensor:
        before = self._ring.end.value()
        written = super().add_block(items)
        oldest, end = self._ring.span()
        times = tf.range(tf.maximum(before - self._lag, oldest), end)
        self._set_steps(times, tf.where(times < end - self._lag, self.highest, 0.0))
        return written

    def keep_latest(self, count: int | tf.Tensor) -> tf.Tensor:
        oldest, _ = self._ring.span()
        kept = super().keep_latest(count)
        times = tf.range(oldest, kept)
        self._set_steps(times, tf.zeros_like(times, tf.float32))
        return kept

    def begin_at(self, time: int) -> None:
        """Sets an empty buffer's first time step, so that saved priorities fit its rows."""
        self._ring.start.assign(time)
        self._ring.end.assign(time)

    def oldest(self) -> int:
        """The time step to give `begin_at` before adding `blocks`."""
        return int(self._ring.span()[0])

    def sample(self, size: int) -> tuple[Any, tf.Tensor]:
        """Draws items, and gives their rows too. A dataset would not wait for `set_priorities`."""
        seed = tf.stack([tf.constant(self._seed, tf.int64), self.draws.assign_add(1)])
        rows = self.tree.find(tf.random.stateless_uniform([size], seed))
        times, streams = rows // self._batch_size, rows % self._batch_size
        if self._num_steps is not None:
            times = times[:, None] + tf.range(self._num_steps, dtype=tf.int64)
            streams = streams[:, None]
        return self._read(times, streams), rows

    def times(self, rows: tf.Tensor) -> tf.Tensor:
        """Returns the time step of each row, up to a multiple of the buffer's length."""
        return rows // self._batch_size

    def importance(self, rows: tf.Tensor) -> tf.Tensor:
        """Returns each row's importance weight: its uniform probability over its actual one."""
        oldest, end = self._ring.span()
        count = tf.cast((end - oldest - self._lag) * self._batch_size, tf.float32)
        priority = self.tree.levels[0].gather_nd(
            tf.stack([rows // _FANOUT, rows % _FANOUT], axis=-1)
        )
        return tf.reduce_sum(self.tree.levels[-1]) / (count * priority)

    def set_priorities(self, rows: tf.Tensor, priorities: tf.Tensor) -> None:
        """Sets the rows' priorities. A row that was drawn twice gets the higher of its two."""
        rows, which = tf.unique(rows)
        priorities = tf.math.unsorted_segment_max(priorities, which, tf.size(rows))
        self.tree.set(rows, priorities)
        self.highest.assign(
            tf.cond(
                self.draws % _UPDATES_BETWEEN_MAXIMA == 0,
                lambda: tf.reduce_max(self.tree.levels[0]),
                lambda: tf.maximum(self.highest, tf.reduce_max(priorities)),
            )
        )

    def _set_steps(self, times: tf.Tensor, priorities: tf.Tensor) -> None:
        rows = self._ring.rows(times[:, None], tf.range(self._batch_size, dtype=tf.int64))
        weights = tf.broadcast_to(priorities[:, None], tf.shape(rows))
        self.tree.set(tf.reshape(rows, [-1]), tf.reshape(weights, [-1]))
