"""Updates on batches from replay, for the off-policy and the offline loop."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.networks import Every
from tfrl.replay.experience import Experience
from tfrl.runtime.executor import Engine, Step, compile_step
from tfrl.training.learner import Learner

# Enough to hide the cost of a call, and few enough that Ctrl-C is answered soon.
MOST_A_CALL = 32


class Updater:
    """Counts a learner's updates on batches from `sources`, and makes several in one call.

    Where the agent's delayed step is due on each second update, the two kinds of update are traced
    apart. With no condition in the graph, that step's first half runs beside the rest.

    Attributes:
        kinds: The values that `due` takes.
        saved: The variables that its steps may use.
    """

    def __init__(self, learner: Learner, sources: Sequence[Experience], engine: Engine) -> None:
        self._learner, self.sources, self._engine = learner, sources, engine
        for source in sources:
            source.follow(learner.replay)
        self.saved = [*learner.variables.values(), *(v for s in sources for v in s.variables)]
        delayed = getattr(learner.agent, "delayed", None)
        self._alternates = isinstance(delayed, Every) and delayed.period == 2 and not learner.xla
        self.kinds: list[bool | None] = [False, True] if self._alternates else [None]
        self._steps: dict[Callable[..., tf.Tensor], Step] = {}
        self.read_count()

    def read_count(self) -> None:
        """Reads the count of updates anew. Call it once the agent's variables are assigned."""
        self._made = int(self._learner.agent.delayed.calls) if self._alternates else 0

    @property
    def due(self) -> bool | None:
        """Whether the next update makes the delayed step, or None if the graph finds that out."""
        return self.kinds[self._made % len(self.kinds)]

    def count(self, metrics: np.ndarray) -> dict[str, float]:
        """Notes that an update was made, and names its metrics."""
        self._made += 1
        return self._learner.name_metrics(metrics)

    def repeat(self, most: int) -> Sequence[np.ndarray]:
        """Makes up to `most` updates in one call, and returns each one's metrics for `count`."""
        updates, count = self.singly, min(most, MOST_A_CALL)
        if self.due:
            count = 1
        elif self._alternates and self._made and count > 1:  # not at first, for a quick start
            updates, count = self._in_pairs, count - count % 2
        return self.trace(updates)(count)[0][:count]

    def trace(self, updates: Callable[..., tf.Tensor] | None = None) -> Any:
        """Compiles the step that `repeat` calls. Done early, it shows an agent's mistakes early."""
        updates = updates or self.singly
        if updates not in self._steps:
            self._steps[updates] = compile_step(
                lambda count: [updates(count)],
                [tf.TensorSpec([], tf.int32)],
                self.saved,
                self._engine,
            )
        return self._steps[updates]

    def trace_all(self) -> None:
        """Compiles every step that `repeat` may call."""
        for updates in [self.singly, self._in_pairs][: 1 + self._alternates]:
            self.trace(updates)

    def singly(self, count: tf.Tensor) -> tf.Tensor:
        """Makes so many updates within a compiled step. Their metrics are the first rows."""
        return self._loop(count, [None])

    def _in_pairs(self, count: tf.Tensor) -> tf.Tensor:
        """Makes updates in pairs, so that one's targets are computed beside the other's step."""
        return self._loop(count, [False, True])

    def _loop(self, count: tf.Tensor, kinds: Sequence[bool | None]) -> tf.Tensor:
        def body(index: tf.Tensor, rows: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            for offset, due in enumerate(kinds):
                rows = rows.write(index + offset, self._learner.update_from(self.sources, due=due))
            return index + len(kinds), rows

        first = 0, tf.TensorArray(tf.float32, MOST_A_CALL)
        return tf.while_loop(lambda index, _: index < count, body, first)[1].stack()
