"""Keeping transitions in step, where a simulator spends a step on each reset.

Replay and rollouts take a row for each sub-environment at a time. So each has a queue, and a step
leaves once every queue has a row. A sub-environment with short episodes would hold up the others
for ever. It therefore takes over some of their rows, as a truncated episode of its own.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.types import Transition, combine_leaves

LONGEST_WAIT = 32  # the rows in a queue at which it hands half of them over
# The extras of waiting rows: whether each began its episode, and whether a handover has cut that.
BEGAN, CUT = "tfrl_began", "tfrl_cut"


class Backlog:
    """A queue of transitions for each sub-environment. It loses none, and keeps their order."""

    def __init__(self, count: int) -> None:
        self._columns = np.arange(count)
        self._ring: Any = None  # a Transition of shape [rows, count, ...]
        self.clear()

    def clear(self) -> None:
        """Drops all rows that wait."""
        self._head, self._waiting = 0, np.zeros(len(self._columns), int)

    def is_empty(self) -> bool:
        """Tells whether no row waits."""
        return not self._waiting.any()

    def pass_on(self, rows: Transition, real: np.ndarray) -> Transition | None:
        """Takes in the `real` rows of a step, and returns each queue's oldest if all have one."""
        self._make_room(rows)
        # The other rows land past the end of their queue, where they do not count.
        _write(self._ring, (self._times(self._waiting), self._columns), rows)
        self._waiting += real
        if not self._waiting.all():
            self._hand_over()
            return None
        oldest = self._ring[self._head].map(np.copy)
        self._head, self._waiting = self._times(1), self._waiting - 1
        return oldest

    def state(self) -> dict[str, Any] | None:
        """Returns the waiting rows in arrays, for `restore`."""
        if self.is_empty():
            return None
        rows = self._ring[self._times(np.arange(self._waiting.max()))]
        return {"rows": vars(rows), "waiting": self._waiting.copy()}

    def restore(self, state: dict[str, Any] | None) -> None:
        """Has the rows wait again that `state` has returned."""
        self.clear()
        if state:
            rows = Transition(**state["rows"])
            self._ring = _empty_ring(rows[0], len(rows) + LONGEST_WAIT)
            _write(self._ring, slice(len(rows)), rows)
            self._waiting = np.array(state["waiting"])

    def _times(self, offsets: Any) -> Any:
        return (self._head + offsets) % len(self._ring)

    def _make_room(self, rows: Transition) -> None:
        if self._ring is None or self._ring.extras.keys() != rows.extras.keys():
            self.clear()  # another policy acts, whose rows would not fit with those that wait
            self._ring = _empty_ring(rows, 2 * LONGEST_WAIT)
        elif self._waiting.max() == len(self._ring):  # many queues fill, and few can take over
            self.restore(self.state())

    def _hand_over(self) -> None:
        """An empty queue's sub-environment has just been reset, so it lies between two episodes."""
        ring, waiting = self._ring, self._waiting
        for taker in np.flatnonzero(waiting == 0) if waiting.max() >= LONGEST_WAIT else ():
            if waiting[giver := waiting.argmax()] < LONGEST_WAIT:
                return
            # The oldest row stays, to mark the cut after the rows that have left already.
            count, times = waiting[giver] // 2, self._times(np.arange(waiting[giver]))
            for last, following in times[:2], times[count : count + 2]:
                ring.extras[CUT][[last, following], giver] |= ~ring.ended[last, giver]
                ring.ended[last, giver] = True
            moved, kept = ring[times[1 : count + 1], giver], ring[times[count + 1 :], giver]
            _write(ring, (times[:count], taker), moved)
            _write(ring, (times[1 : len(kept) + 1], giver), kept)
            waiting[taker], waiting[giver] = count, waiting[giver] - count


def _empty_ring(step: Transition, length: int) -> Transition:
    return step.map(lambda each: np.zeros((length, *each.shape), each.dtype))


def _write(ring: Transition, index: Any, rows: Transition) -> None:
    def assign(pair: Sequence[np.ndarray]) -> None:
        pair[0][index] = pair[1]

    combine_leaves(assign, [vars(ring), vars(rows)])
