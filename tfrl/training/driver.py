"""Runs any loop: logging, evaluating, calling back and saving when those are due."""

import contextlib
import itertools
import logging
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfrl.config.sections import INTERVALS
from tfrl.config.settings import Settings
from tfrl.errors import NumericalError
from tfrl.runs.metrics import SPEED
from tfrl.runs.summary import recent_average
from tfrl.training.assembly import Assembly
from tfrl.training.callbacks import Callbacks
from tfrl.training.changes import Changes
from tfrl.training.display import Display
from tfrl.training.journal import Journal
from tfrl.training.signals import deferred_signals
from tfrl.types import SCORE, Record
from tfrl.wrappers.episodes import names_success


class Driver:
    """A run's progress, in one process.

    A step's checkpoint is saved before that step's metrics are logged. So a signal is answered
    without waiting for an evaluation, and the closing metrics of a finished run give way when it is
    opened again and extended.

    Attributes:
        records: The lines of `metrics.jsonl`.
        summary: The content of `summary.json`.
        failed: Whether an exception has left it in a state that `recover` must put right.
    """

    def __init__(
        self,
        settings: Settings,
        parts: Assembly,
        journal: Journal | None,
        callbacks: Callbacks,
        notes: Sequence[str],
    ) -> None:
        """Without a `journal`, nothing is written. The `notes` are shown when the run opens."""
        why = settings.why_agent or "it was named"
        self._notes = [f"Agent: {settings.run.agent}, as {why}.", *notes]
        self._parts, self._loop, self._journal = parts, parts.loop, journal
        self._callbacks, self.changes = callbacks, Changes(settings, parts)
        self.display = Display(settings.run.quiet)
        self.records: list[Record] = []
        self.summary: dict[str, Any] = {}
        self.failed = self._inexact = False
        self._reported = 0  # the last step whose due metrics are in the log
        self._overshoot = 0  # of the last `learn`, as environments step together
        self._last_logged = (0, 0.0)  # step and wall time
        self._wall_time, self._running_since = 0.0, 0.0
        self._writing = self._finished = self._unsaved = self._save_soon = False
        self._saved_changes = 0
        self._checksum = 0  # of the variables as they were saved

    def open(self, device: str, mending: bool = False) -> None:
        """Goes on from the folder's checkpoint. A finished run stays as it is until it changes."""
        journal = self._journal
        found = journal.read(mending) if journal else None
        directory, saved = (journal.label, journal.saved) if journal else (None, 0)
        self.display.opening(directory, saved, [*self._notes, f"Device: {device}"])
        if found:
            head, parts = found
            self._reported, self._last_logged = head["reported"], head["last_logged"]
            self._wall_time, self._overshoot = head["wall_time"], head.get("overshoot", 0)
            self._parts.diagnostics.said += head.get("said", [])
            self._callbacks.restore(head.get("callbacks", {}))
            self.changes.restore(head.get("changes", []))
            self.changes.extends_schedule = head.get("extends_schedule", False)
            self._loop.restore(parts)
            self._checksum = self._check_variables()
        self._saved_changes = len(self.changes.made)
        summary = (journal and journal.found) or {}
        if journal and summary.get("finished") and summary["steps"] == saved and not mending:
            self.records, self.summary, self._finished = journal.records(), summary, True
        else:
            self._begin_writing()

    def learn(self, steps: int | None, end: int | None = None) -> None:
        """So many more steps. With none, up to `end` or `max_timesteps`, and then it finishes."""
        loop = self._loop
        if steps is None:
            end = max(end or self.changes.settings.run.max_timesteps, loop.step)
        else:
            end = loop.step - self._overshoot + steps
        if self._finished and end <= loop.step:
            return
        self.changes.check_schedule(end)
        was_finished, self._finished = self._finished, False
        self.touch()
        if was_finished:
            self._summarize()
        with self._clock(), deferred_signals() as signals:
            self._overshoot = 0
            stopped = self._train(end, signals, explicit=steps is not None)
            if signals:
                self.save()
                self.display.say(self._how_to_go_on())
            elif steps is None:
                self.finish()
            elif not stopped:
                self._overshoot = loop.step - end
                self._do_what_is_due()

    def finish(self) -> None:
        """Saves, evaluates a last time, and marks the run as finished."""
        self.save()
        evaluations, step = self._evaluations(), self._loop.step
        evaluated = bool(evaluations) and evaluations[-1]["step"] == step
        with self._guarded(can_save=False):
            record = self._measure(log=self._last_logged[0] < step, evaluate=not evaluated)
            if self._parts.evaluation:
                last = evaluations if evaluated else [*evaluations, record]
                for name in ("average returns", "average episode length"):
                    record[f"final/{name}"] = recent_average(last, f"eval/{name}")
            self._reported = step
            self._publish(record, not evaluated)
            self._parts.diagnostics.conclude()
            if self._journal and self._parts.evaluation:
                self._journal.compare_policies(self._parts.evaluation, self._evaluations())
            self._callbacks.logged(record)
        # What callbacks make of these metrics gives way with them.
        self._finished, self._unsaved, self._checksum = True, False, self._check_variables()
        self._summarize()
        if self._save_soon:
            self.save()
        if self._journal:
            self.display.closing(f"Finished {self._journal.label}", self.summary)

    def close(self, finish: bool) -> None:
        """Saves what is new. With `finish`, a run that has reached `max_timesteps` is finished."""
        if self._inexact or not self._journal:
            return
        at_end = self._loop.step >= self.changes.settings.run.max_timesteps
        if finish and at_end and not (self._finished or self.failed):
            with self._clock():
                self.finish()
        # The weights may also have been set by hand.
        if self._unsaved or self._checksum != self._check_variables():
            self.save()

    def save(self) -> None:
        """Adds a checkpoint. In a callback it waits for the others, which a resume would skip."""
        self._save_soon = self._callbacks.running
        if self._save_soon:
            return
        checksum = self._check_variables()
        if self._journal:
            self.touch()
            head = {
                "step": self._loop.step,
                "reported": self._reported,
                "last_logged": self._last_logged,
                "wall_time": self._now(),
                "overshoot": self._overshoot,
                "said": self._parts.diagnostics.said,
                "callbacks": self._callbacks.state(),
                "changes": self.changes.made,
                "extends_schedule": self.changes.extends_schedule,
            }
            self._journal.save(head, self._loop.state())
            self._unsaved, self._checksum = False, checksum
            self._saved_changes = len(self.changes.made)
            self._summarize()

    def log(self, metrics: dict[str, float]) -> None:
        """Adds a user's line to the log."""
        self.touch()
        self._write({"step": self._loop.step, "wall_time": self._now(), **metrics})

    def evaluate(self, episodes: int | None) -> dict[str, Any]:
        """The scores of the policy as it is, which are not logged."""
        assert self._parts.evaluation
        with self._guarded(can_save=False):
            return {"step": self._loop.step} | self._parts.evaluation.scores(episodes)

    def touch(self) -> None:
        """Call before anything that a checkpoint holds is changed."""
        self._begin_writing()
        self._unsaved = True

    def recover(self) -> None:
        """After an exception, brings the loop back to where it can go on."""
        if self.failed:
            self._loop.recover()
            if self._inexact:
                logging.getLogger(__name__).warning(
                    "Training stopped inside a step, so this run may differ from an unbroken one."
                )
            self.failed = self._inexact = False

    def _begin_writing(self) -> None:
        if not self._writing:
            if self._journal and self._finished:  # whose closing metrics stay, as nothing follows
                self._reported = self._loop.step
                self._journal.keep_closing()
            if self._journal:
                self.records = self._journal.rewind(self._reported, self._progress())
            self._writing = True

    def _train(self, end: int, signals: list[int], explicit: bool) -> bool:
        """Tells whether a callback or `stop_at_return` has stopped it."""
        loop, callbacks, first = self._loop, self._callbacks, self._loop.step
        with self.display.bar(first, max(end, first)) as move_bar:
            while loop.step < end and not signals:
                # Who asks for more steps after a stop means to go past it.
                may_stop = loop.step > first or not explicit
                if self._do_what_is_due() or (may_stop and self._has_reached_return()):
                    return True
                self._unsaved = True
                if note := self.changes.extend_ended_schedule():
                    self.display.say(note)
                try:  # without a context manager, as this runs for every step
                    loop.advance(self._next_stop(end), callbacks.want_episodes)
                except BaseException as error:
                    self._inexact = not loop.failed_in_envs()
                    self._fail(error, can_save=not self._inexact)
                    raise
                move_bar(loop.step)
                if callbacks.want_episodes and loop.episodes:
                    with self._guarded():
                        if callbacks.episodes_ended(loop.episodes):
                            return True
        return False

    def _do_what_is_due(self) -> bool:
        """Tells whether a callback says stop."""
        journal = self._journal
        if journal and self._due("checkpoint_interval", since=journal.saved):
            self.save()
        log = self._due("log_interval", since=self._reported)
        evaluate = self._due("eval_interval", since=self._reported)
        if not (log or evaluate):
            self._reported = self._loop.step
            return False
        with self._guarded():
            record = self._measure(log, evaluate)
        self._reported, self._unsaved = self._loop.step, True
        with self._guarded(can_save=False):
            self._publish(record, evaluate)
        with self._guarded():
            return self._callbacks.logged(record)

    def _has_reached_return(self) -> bool:
        config, step = self.changes.settings.run, self._loop.step
        if config.stop_at_return is None:
            return False
        latest = itertools.takewhile(lambda each: each["step"] == step, reversed(self.records))
        return any(config.is_enough(record.get(SCORE)) for record in latest)

    @contextlib.contextmanager
    def _guarded(self, can_save: bool = True) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._fail(error, can_save)
            raise
        if self._save_soon and can_save and not self._callbacks.running:
            self.save()

    def _fail(self, error: BaseException, can_save: bool) -> None:
        """A fault in a simulator or a callback costs no training."""
        can_save = can_save and isinstance(error, Exception) and not self._callbacks.running
        if can_save and self._journal and self._loop.step:
            self.save()
            error.add_note(self._how_to_go_on())
            if self._loop.failed_in_envs():
                error.add_note(
                    "If the simulator fails at this step again, add --noreplay_open_episode, "
                    "which begins a new episode."
                )
            elif isinstance(error, NumericalError):
                error.add_note(
                    "If this evaluation fails again, add --eval_interval=0, which evaluates only "
                    "at the end."
                )
        self.failed = True

    @contextlib.contextmanager
    def _clock(self) -> Iterator[None]:
        """Only training counts as wall time, and not the hours that a notebook stands open."""
        self._running_since = time.monotonic()
        try:
            yield
        except NumericalError as error:
            saved = self._journal and self._journal.saved
            kept = f" The checkpoint of step {saved:,} is kept." if saved and self._inexact else ""
            error.args, self.failed = (f"Stopped at step {self._loop.step:,}. {error}{kept}",), True
            raise
        finally:
            self._wall_time, self._running_since = self._now(), 0.0

    def _now(self) -> float:
        return self._wall_time + (self._running_since and time.monotonic() - self._running_since)

    def _how_to_go_on(self) -> str:
        if not self._journal:
            return f"Stopped at step {self._loop.step:,}."
        return f"Saved at step {self._journal.saved:,}. To go on, run {self._journal.again}."

    def _due(self, name: str, since: int) -> bool:
        interval = self.changes.settings.values[name]
        return interval > 0 and self._loop.step // interval > since // interval

    def _next_stop(self, end: int) -> int:
        step = self._loop.step
        intervals = [*map(self.changes.settings.values.get, INTERVALS), self.changes.schedule_end()]
        return min([end, *((step // each + 1) * each for each in intervals if each)])

    def _evaluations(self) -> list[Record]:
        return [record for record in self.records if SCORE in record]

    def _measure(self, log: bool, evaluate: bool) -> Record:
        step, now, parts, metrics = self._loop.step, self._now(), self._parts, {}
        # First, so that the training metrics are still there to be saved if it raises.
        scores = {}
        if evaluate and parts.evaluation:
            if parts.camera and self._journal:
                path = self._journal.directory / "videos" / f"step-{step:09d}.mp4"
                parts.camera.record(parts.graph, self.changes.settings.run.seed + 1, path)
            scores = {f"eval/{name}": value for name, value in parts.evaluation().items()}
            for before in self._evaluations()[-1:]:  # with no success, no episode may have the flag
                lacking = [tag for tag in before if tag.startswith("eval/") and tag not in scores]
                scores |= {tag: 0.0 for tag in lacking if names_success(tag)}
            scores |= {f"baseline/{name}": x for name, x in parts.evaluation.baselines.items()}
        if log:
            metrics = {f"train/{name}": mean for name, mean in self._loop.drain_metrics().items()}
            last_step, last_time = self._last_logged
            metrics[SPEED] = (step - last_step) / (now - last_time)
            self._last_logged = (step, now)
        return {"step": step, "wall_time": self._now(), **metrics, **scores}

    def _publish(self, record: Record, evaluated: bool) -> None:
        self._write(record, evaluated)
        self.display.note(record)
        if evaluated:
            self.display.evaluation(record, kept=bool(self._journal))
        evaluations = self._evaluations() if SCORE in record else []
        self._parts.diagnostics.review(record, evaluations, self._parts.evaluation)

    def _write(self, record: Record, evaluated: bool = False) -> None:
        self.records.append(record)
        if self._journal:
            self._journal.write(record, evaluated)

    def _check_variables(self) -> int:
        """Refuses a NaN, and gives their checksum."""
        checksum = 0
        for name, variable in self._parts.learner.variables.items():
            if not np.isfinite(value := np.asarray(variable.numpy())).all():
                self._inexact = True
                raise NumericalError(f"The weights {name} are NaN or infinite.")
            checksum = zlib.crc32(value.tobytes(), checksum)
        return checksum

    def _summarize(self) -> None:
        if self._journal:
            self.summary = self._journal.summarize(self.records, self._progress())

    def _progress(self) -> dict[str, Any]:
        progress = {"finished": self._finished, "steps": self._loop.step, "wall_time": self._now()}
        return progress | {"changes": self.changes.made[: self._saved_changes]}
