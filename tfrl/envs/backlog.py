"""Keeping worlds abreast, where each loses a step whenever it resets."""

from typing import Any

import numpy as np

from tfrl.types import Transition, combine_leaves

LONGEST_WAIT = 32  # rows of one world


class Backlog:
    """A queue of rows for each world. A step leaves it once every world has a row to give."""

    def __init__(self, count: int) -> None:
        self._worlds = np.arange(count)
        self._ring: Transition | None = None  # [LONGEST_WAIT, count, ...]
        self.clear()

    def clear(self) -> None:
        """Drops all rows that wait."""
        self._head, self._waiting = 0, np.zeros(len(self._worlds), int)

    def pass_on(self, rows: Transition, real: np.ndarray) -> Transition | None:
        """Takes in the `real` rows of a step. Gives each world's oldest, if each has one."""
        if real.all() and not self._waiting.any():
            return rows
        ring = self._ring_for(rows)
        # A world that is too far ahead loses all but its oldest row, which then ends an episode.
        if (full := self._waiting == LONGEST_WAIT).any():
            ring.ended[self._head, full] = True
            self._waiting[full] = 1
        # The other rows land past the end of their queue, where they do not count.
        _write(ring, ((self._head + self._waiting) % LONGEST_WAIT, self._worlds), rows)
        self._waiting += real
        if not self._waiting.all():
            return None
        oldest = ring[self._head].map(np.copy)
        self._head, self._waiting = (self._head + 1) % LONGEST_WAIT, self._waiting - 1
        return oldest

    def state(self) -> dict[str, Any] | None:
        """For `restore`, in arrays."""
        if self._ring is None or not self._waiting.any():
            return None
        times = (self._head + np.arange(self._waiting.max())) % LONGEST_WAIT
        return {"rows": vars(self._ring[times]), "waiting": self._waiting.copy()}

    def restore(self, state: dict[str, Any] | None) -> None:
        """The inverse of `state`."""
        self.clear()
        if state:
            rows = Transition(**state["rows"])
            _write(self._ring_for(rows[0]), slice(len(rows)), rows)
            self._waiting = np.array(state["waiting"])

    def _ring_for(self, rows: Transition) -> Transition:
        if self._ring is None or self._ring.extras.keys() != rows.extras.keys():
            self.clear()  # another policy, whose rows would not fit with those that wait
            self._ring = rows.map(lambda each: np.zeros((LONGEST_WAIT, *each.shape), each.dtype))
        return self._ring


def _write(ring: Transition, index: Any, rows: Transition) -> None:
    combine_leaves(lambda pair: pair[0].__setitem__(index, pair[1]), [vars(ring), vars(rows)])
