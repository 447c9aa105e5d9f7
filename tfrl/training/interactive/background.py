"""The thread that learns, logs and saves while a plant's own loop acts."""

import contextlib
import gc
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from tfrl.envs.stepper import BatchPolicy
from tfrl.eval.baselines import controller_policy
from tfrl.policies.saving import KEPT, load_graph
from tfrl.training.assembly import Assembly
from tfrl.training.driver import Driver
from tfrl.training.interactive.plant_side import PlantSide
from tfrl.training.journal import Journal
from tfrl.training.loops.fed import FedLoop
from tfrl.training.safety.verdict import LEARNER

_SAVE_SECONDS, _SAVING_SHARE = 10.0, 0.05  # at the most often, and at most so much of the time
_BUSY_PAUSE, _IDLE_PAUSE = 0.0005, 0.005  # seconds, in which another thread can have the lock
_SWITCH_SECONDS = 0.0002  # that the plant's thread waits for the interpreter, in place of 0.005
_SIMULATED_STEP = 0.002  # seconds outside tfrl, at the most
_FIRST_VOTES = 30  # for real time, so that a plant's first steps never wait


class Background:
    """Drives a `FedLoop` in a thread of its own, from its making until `stop`.

    Attributes:
        plant: The side of `ask` and `tell`.
    """

    def __init__(
        self,
        parts: Assembly,
        driver: Driver,
        journal: Journal | None,
        in_use: Callable[[], Any],
        real_time: bool | None,
    ) -> None:
        """`in_use` gives a context in which no other thread works on the run."""
        assert isinstance(parts.loop, FedLoop)
        self._parts, self._loop, self._driver, self._journal = parts, parts.loop, driver, journal
        self._in_use, self._real_time = in_use, real_time
        self.plant, self._stopping = PlantSide(parts), threading.Event()
        self._plant_thread = threading.get_ident()
        self._error: BaseException | None = None
        self._votes, self._outside, self._left = _FIRST_VOTES, 0.0, 0.0
        self._loop.publish()
        self._undo = contextlib.ExitStack()
        self._thread = threading.Thread(target=self._run, name="tfrl learner", daemon=True)
        if journal and journal.has_enough_steps():
            self._hand_over()
            return
        self._undo.enter_context(driver.training(driver.changes.settings.run.max_timesteps))
        self._undo.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        # A collection of all that TensorFlow has made would stop every thread for 0.3 seconds.
        gc.freeze()
        self._undo.callback(gc.unfreeze)
        self._thread.start()

    @property
    def is_caller(self) -> bool:
        """Whether it is the learner's thread that asks, as in a callback."""
        return threading.current_thread() is self._thread

    def ask(self, observation: Any, mask: Any) -> Any:
        """Does what `Trainer.ask` says."""
        self._outside = time.monotonic() - self._left
        self._plant_thread = threading.get_ident()
        try:
            return self.plant.ask(observation, mask)
        finally:
            self._left = time.monotonic()

    def tell(self, *outcome: Any) -> None:
        """Does what `Trainer.tell` says."""
        is_slow = self._outside + time.monotonic() - self._left > _SIMULATED_STEP
        self.plant.tell(*outcome)
        # A simulator would be done before anything was learned. All steps vote, as a plant's loop
        # also hurries for a while after a delay.
        self._votes += 1 if is_slow else -1
        real_time = self._votes > 0 if self._real_time is None else self._real_time
        while not real_time and self._loop.is_behind and self._thread.is_alive():
            time.sleep(_BUSY_PAUSE)
        self._left = time.monotonic()
        self._raise_any_error()

    def take_in_all(self) -> None:
        """Has the loop store every step so far. The caller must have the run in use."""
        # Another thread could race with an `ask`, and that may be about to bring a newer reading.
        is_safe = threading.get_ident() == self._plant_thread and not self.plant.reads_again
        if is_safe or self._stopping.is_set():
            self.plant.flush()
        for _ in range(len(self._loop.inbox)):
            if self._loop.inbox and not self.plant.final_policy:
                self._work()

    def stop(self) -> None:
        """Ends the thread, with every step so far in the loop."""
        self._stopping.set()
        with self._undo:
            if self._thread.is_alive():
                self._thread.join()
            self._raise_any_error()
            if not self.plant.final_policy:  # or a run that has failed would count as mended
                with self._in_use():
                    self.take_in_all()

    def _run(self) -> None:
        next_save = time.monotonic() + _SAVE_SECONDS
        try:
            while not self._stopping.wait(_BUSY_PAUSE if self._loop.has_work else _IDLE_PAUSE):
                if self.plant.final_policy:
                    return
                if self._loop.has_work:
                    with self._in_use():
                        self._work()
                if time.monotonic() > next_save:
                    next_save = time.monotonic() + max(_SAVE_SECONDS, self._save() / _SAVING_SHARE)
        except BaseException as error:  # The plant goes on, and its next `tell` raises this.
            self.plant.final_policy, self._error = self._fallback(), error

    def _save(self) -> float:
        """Saves any new steps with their verdict, and returns the seconds that it took."""
        began = time.monotonic()
        with self._in_use():
            if self._journal and self._journal.saved_step < self._loop.step:
                self._driver.save()
        return time.monotonic() - began

    def _work(self) -> None:
        driver, end = self._driver, self._driver.changes.settings.run.max_timesteps
        stops = driver.before_step()
        if not stops:
            try:
                self._loop.advance(driver.changes.next_due_step(end), by_episode=True)
            except BaseException as error:
                driver.step_failed(error)
                raise
            stops = driver.after_step()
        if stops or self._loop.step >= end:
            driver.finish()
            self._hand_over()

    def _hand_over(self) -> None:
        """Once learning has ended, the policy that the run has kept acts, without exploring."""
        if self._journal and self._journal.summary.get("verdict", {}).get("kept") == LEARNER:
            self.plant.final_policy = load_graph(self._journal.directory, KEPT)[0].player()
        else:
            self.plant.final_policy = self._fallback()

    def _fallback(self) -> BatchPolicy:
        return controller_policy if self._parts.pipeline.controller else self._parts.graph.player()

    def _raise_any_error(self) -> None:
        error, self._error = self._error, None
        if error:
            error.add_note("Learning has stopped. Any further ask is answered without it.")
            raise error
