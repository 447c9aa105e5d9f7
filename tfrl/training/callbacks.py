"""Users' code that runs in the course of training."""

import collections
import copy
import functools
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tfrl.packing import pack, unpack
from tfrl.types import SCORE, Record

if TYPE_CHECKING:  # so that defining a callback does not import Gymnasium
    from tfrl.envs.batch import Episode


class Callback:
    """Override any of the methods. Each gets the `Trainer`, and a true result stops `learn`."""

    @functools.cached_property
    def state(self) -> dict[str, Any]:
        """Plain values and NumPy arrays, which checkpoints hold. A subclass may set first ones."""
        return {}

    def on_episode_end(self, trainer: Any, episode: "Episode") -> object:
        """Gets a training episode's `total_reward`, `length` and last `info`.

        The environment has been reset for its next episode already.
        """

    def on_log(self, trainer: Any, metrics: dict[str, float]) -> object:
        """Gets each line that training writes to `metrics.jsonl`."""

    def on_evaluation(self, trainer: Any, metrics: dict[str, float]) -> object:
        """Gets each line of `metrics.jsonl` that has "eval/average returns"."""


class Callbacks:
    """Calls a run's callbacks in order. A plain function counts as `on_log` without the trainer.

    Attributes:
        running: Whether a callback is being called.
        want_episodes: Whether a callback must be called in the very step that ends an episode.
    """

    def __init__(
        self, given: Sequence[Callback | Callable[[Record], object]], trainer: Any
    ) -> None:
        self._given, self._trainer = given, trainer
        self.running = False
        self._named: dict[str, Callback] = {}
        self._absent: dict[str, Any] = {}  # the states of callbacks that a resume has left out
        counts: collections.Counter[str] = collections.Counter()
        for callback in (each for each in given if isinstance(each, Callback)):
            if "state" not in vars(callback):  # one on the class would be shared between runs
                vars(callback)["state"] = copy.deepcopy(callback.state)
            name = type(callback).__name__
            counts[name] += 1
            self._named[f"{name} {counts[name]}"] = callback
        self.want_episodes = any(
            getattr(callback.on_episode_end, "__func__", None) is not Callback.on_episode_end
            for callback in self._named.values()
        )
        self.state()  # refuses a state that cannot be saved

    def episodes_ended(self, episodes: Sequence["Episode"]) -> bool:
        """Calls `on_episode_end` for each episode. Returns whether any callback asks to stop."""
        calls = [
            functools.partial(callback.on_episode_end, self._trainer, episode)
            for episode in episodes
            for callback in self._named.values()
        ]
        return self._call(calls)

    def logged(self, record: Record) -> bool:
        """Calls `on_log` and `on_evaluation`. Returns whether any callback asks to stop."""
        calls = []
        for callback in self._given:
            if not isinstance(callback, Callback):
                calls.append(functools.partial(callback, dict(record)))
                continue
            calls.append(functools.partial(callback.on_log, self._trainer, dict(record)))
            if SCORE in record:
                calls.append(functools.partial(callback.on_evaluation, self._trainer, dict(record)))
        stop = self._call(calls)
        self.state()  # so that a state which cannot be saved shows before much is at stake
        return stop

    def state(self) -> dict[str, Any]:
        """Returns every callback's state, packed for a checkpoint."""
        return self._absent | {
            name: pack(callback.state, f"The state of {type(callback).__name__} holds")
            for name, callback in self._named.items()
        }

    def restore(self, states: dict[str, Any]) -> None:
        """Gives each callback the state that a checkpoint holds under its class's name."""
        for name, state in states.items():
            if name in self._named:
                self._named[name].state = unpack(state)
            elif state:
                self._absent[name] = state
                logging.getLogger(__name__).warning(
                    f"This run had a callback of the class {name.split()[0]}, and now has none. "
                    "Its state is kept. Pass it again for training to go on as it began."
                )

    def _call(self, calls: Sequence[Callable[[], object]]) -> bool:
        """Makes every call even if one raises, because a resumed run would not make them again."""
        stop, errors = False, []
        self.running = True
        try:
            for call in calls:
                try:
                    stop = bool(call()) or stop
                except Exception as error:
                    errors.append(error)
        finally:
            self.running = False
        for later in errors[1:]:
            errors[0].add_note(f"A later callback raised {later!r}.")
        if errors:
            raise errors[0]
        return stop
