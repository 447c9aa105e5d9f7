"""Users' code that runs in the course of training."""

import collections
import copy
import functools
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tfrl.packing import pack, unpack
from tfrl.types import SCORE, Record

if TYPE_CHECKING:
    from tfrl.training.trainer import Trainer
    from tfrl.wrappers.episodes import Episode


class Callback:
    """Override any of the methods. Each gets the trainer, and a true result stops `learn`."""

    @functools.cached_property
    def state(self) -> dict[str, Any]:
        """Plain values and NumPy arrays, which checkpoints hold. A subclass may set first ones."""
        return {}

    def on_episode_end(self, trainer: "Trainer", episode: "Episode") -> object:
        """Gets a training episode's `total_reward`, `length` and last `info`.

        The environment has been reset for its next episode already.
        """

    def on_log(self, trainer: "Trainer", metrics: dict[str, float]) -> object:
        """Gets each line that training writes to `metrics.jsonl`."""

    def on_evaluation(self, trainer: "Trainer", metrics: dict[str, float]) -> object:
        """Gets those of the lines that have "eval/average returns"."""


class Callbacks:
    """All of a run's, in order. A plain function counts as `on_log` without the trainer.

    Attributes:
        running: Whether one is being called.
        want_episodes: Whether any has to be called in the very step that ends an episode.
    """

    def __init__(
        self, given: Sequence[Callback | Callable[[Record], object]], trainer: Any
    ) -> None:
        self._given, self._trainer = given, trainer
        self.running = False
        self._named: dict[str, Callback] = {}
        self._absent: dict[str, Any] = {}  # the states of those that a resume has left out
        counts: collections.Counter[str] = collections.Counter()
        for callback in (each for each in given if isinstance(each, Callback)):
            if "state" not in vars(callback):  # one on the class would be shared between runs
                vars(callback)["state"] = copy.deepcopy(callback.state)
            counts[name := type(callback).__name__] += 1
            self._named[f"{name} {counts[name]}"] = callback
        self.want_episodes = any(
            getattr(callback.on_episode_end, "__func__", None) is not Callback.on_episode_end
            for callback in self._named.values()
        )
        self.state()

    def episodes_ended(self, episodes: Sequence["Episode"]) -> bool:
        """Tells whether any says stop."""
        named = self._named.values()
        return self._call([(c.on_episode_end, self._trainer, e) for e in episodes for c in named])

    def logged(self, record: Record) -> bool:
        """Tells whether any says stop."""
        calls: list[tuple] = []
        for each in self._given:
            if not isinstance(each, Callback):
                calls.append((each, dict(record)))
                continue
            methods = [each.on_log, *([each.on_evaluation] if SCORE in record else [])]
            calls += [(method, self._trainer, dict(record)) for method in methods]
        stop = self._call(calls)
        self.state()  # so that a state which cannot be saved shows before much is at stake
        return stop

    def state(self) -> dict[str, Any]:
        """For a checkpoint."""
        return self._absent | {
            name: pack(callback.state, f"The state of {type(callback).__name__} holds")
            for name, callback in self._named.items()
        }

    def restore(self, states: dict[str, Any]) -> None:
        """The inverse of `state`."""
        for name, state in states.items():
            if name in self._named:
                self._named[name].state = unpack(state)
            elif state:
                self._absent[name] = state
                logging.getLogger(__name__).warning(
                    f"This run had a callback of the class {name.split()[0]}, and now has none. "
                    "Its state is kept. Pass it again for training to go on as it began."
                )

    def _call(self, calls: Sequence[tuple]) -> bool:
        """One that raises keeps none of the others from its turn, which would not come again."""
        self.running, stop, errors = True, False, []
        try:
            for function, *arguments in calls:
                try:
                    stop = bool(function(*arguments)) or stop
                except Exception as error:
                    errors.append(error)
        finally:
            self.running = False
        for later in errors[1:]:
            errors[0].add_note(f"A later callback raised {later!r}.")
        if errors:
            raise errors[0]
        return stop
