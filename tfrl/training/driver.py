"""What happens between a loop's steps: logging, evaluation, callbacks and checkpoints."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any

from tfrl.config.settings import Settings
from tfrl.errors import NumericalError
from tfrl.eval.evaluation import Evaluation
from tfrl.runs.metrics import SPEED
from tfrl.runs.summary import recent_average
from tfrl.runtime.variables import checksum
from tfrl.training.assembly import Assembly
from tfrl.training.callbacks import Callbacks
from tfrl.training.changes import Changes
from tfrl.training.display import Display
from tfrl.training.journal import Journal
from tfrl.training.review import Review
from tfrl.training.state import Checkpoint, Health, Progress
from tfrl.types import SCORE, Record


class Driver:
    """Does what is due around each step of a loop. Its caller makes the steps, in this pattern:

        with driver.training(end):
            while loop.step < end and not driver.before_step():
                ...  # advance the loop, and on an exception call `step_failed`
                if driver.after_step():
                    break
            driver.finish()  # or `pause`, or `interrupt`

    A step's checkpoint is saved before that step's metrics are logged. So a signal is answered
    without waiting for an evaluation, and the final evaluation is discarded if the run is extended.

    Attributes:
        changes: The settings in force, and the steps at which they make something due.
        records: The lines of `metrics.jsonl`.
        finished: Whether the run has had its final evaluation, and has not trained since.
    """

    def __init__(
        self,
        settings: Settings,
        parts: Assembly,
        journal: Journal | None,
        callbacks: Callbacks,
        device: str,
        repairing: bool = False,
    ) -> None:
        """Resumes from the journal's checkpoint, if it has one. Without a journal it saves nothing.

        A finished run's folder is left untouched until something changes, unless `repairing` asks
        for its damaged files to be written again.
        """
        self._parts, self._loop = parts, parts.loop
        self._journal, self._callbacks = journal, callbacks
        self._health, self._checkpoint = Health.OK, Checkpoint.CURRENT
        self._checksum = 0  # of the weights as they were saved
        self._clock_started: float | None = None
        self.records: list[Record] = []

        progress, loop_state = journal.read_checkpoint(repairing) if journal else (Progress(), None)
        self._progress = progress
        agent = f"Agent: {settings.run.agent}, as {settings.why_agent or 'it was named'}."
        notes = [agent, *parts.request.notes, f"Device: {device}"]
        self.display = Display(settings.run.quiet)
        self.display.opening(journal.label if journal else None, progress.step, notes)
        parts.diagnostics.said += progress.said
        callbacks.restore(progress.callbacks)
        self.changes = Changes(settings, parts, progress)
        if loop_state is not None:
            self._loop.restore(loop_state)
            self._checksum = self._check_weights()

        summary = journal.summary if journal and not repairing else {}
        self.finished = bool(summary.get("finished")) and summary["steps"] == progress.step
        if journal and self.finished:
            self.records = journal.read_records()
        else:
            self._open_journal()

    def step_after(self, steps: int) -> int:
        """Returns the step at which so many more steps end, less what the last `learn` overshot."""
        return self._loop.step - self._progress.overshoot + steps

    @contextlib.contextmanager
    def training(self, end: int) -> Iterator[None]:
        """Encloses a stretch of training that is to stop at the step `end`."""
        self.changes.check_schedule(end)
        was_finished, self.finished = self.finished, False
        self.mark_changed()
        if was_finished:
            self._write_summary()
        self._progress.overshoot = 0
        with self._clock():
            yield

    def before_step(self, check_return: bool = True) -> bool:
        """Saves, logs and evaluates as far as that is due. Returns whether training is to stop.

        A callback can stop it and, with `check_return`, so can `stop_at_return` and `max_minutes`.
        """
        if self._do_what_is_due() or (check_return and self._has_done_enough()):
            return True
        self.mark_changed()
        if note := self.changes.extend_ended_schedule():
            self.display.say(note)
        if review := self.changes.due_review():
            self._follow(review)
        return False

    def after_step(self) -> bool:
        """Tells callbacks of any episodes that have ended. Returns whether training is to stop."""
        self.display.move_bar(self._loop.step)
        if not (self._callbacks.want_episodes and self._loop.episodes):
            return False
        with self._guarded():
            return self._callbacks.episodes_ended(self._loop.episodes)

    def step_failed(self, error: BaseException) -> None:
        """Takes the place of `after_step` if the step raised. Saves, if an environment did."""
        if not self._loop.failed_in_envs():
            self._health = Health.BROKEN
        self._fail(error, can_save=self._health != Health.BROKEN)

    def pause(self, end: int) -> None:
        """Ends a stretch of training that has reached `end`, and leaves the run unfinished."""
        self._progress.overshoot = self._loop.step - end
        self._do_what_is_due()

    def interrupt(self) -> None:
        """Ends a stretch of training after a signal: it saves, and says how to resume."""
        self.save()
        self.display.say(self._how_to_resume())

    def finish(self) -> None:
        """Saves, evaluates a last time, and marks the run as finished."""
        self.save()
        journal, evaluation, step = self._journal, self._parts.evaluation, self._loop.step
        evaluations = self._evaluations()
        evaluate = not evaluations or evaluations[-1]["step"] != step
        with self._guarded(can_save=False):
            record = self._measure(self._progress.last_logged[0] < step, evaluate)
            if evaluate and evaluation:
                evaluations.append(record)
            if evaluation:
                for name in ("average returns", "average episode length"):
                    record[f"final/{name}"] = recent_average(evaluations, f"eval/{name}")
            self._progress.reported = step
            self._publish(record, evaluate)
            self._parts.diagnostics.conclude()
            if journal and evaluation:
                journal.compare_policies(evaluation, evaluations)
            self._callbacks.logged(record)
        self.finished = True
        self._checksum = self._check_weights()
        self._write_summary()
        # What callbacks did at the final evaluation is saved only if they ask. So it is discarded,
        # with that evaluation, if the run is extended.
        if self._checkpoint == Checkpoint.REQUESTED:
            self.save()
        self._checkpoint = Checkpoint.CURRENT
        if journal:
            self.display.closing(f"Finished {journal.label}", journal.summary)

    def close(self, finish: bool) -> None:
        """Saves what is new. With `finish`, a run that has reached `max_timesteps` is finished."""
        if self._health == Health.BROKEN or not self._journal:
            return
        at_end = self._loop.step >= self.changes.settings.run.max_timesteps
        if finish and at_end and not self.finished and self._health == Health.OK:
            with self._clock():
                self.finish()
        # The checksum shows weights that the user has set by hand.
        if self._checkpoint != Checkpoint.CURRENT or self._checksum != self._check_weights():
            self.save()
        can_judge = self._parts.judge and (finish or not self._parts.evaluation)
        if can_judge and not self.finished and self._journal.is_open:
            self.judge()
            self.display.say(self._journal.summary["verdict"]["sentence"])

    def save(self) -> None:
        """Adds a checkpoint. In a callback it waits for the others, which a resume would skip."""
        if self._callbacks.running:
            self._checkpoint = Checkpoint.REQUESTED
            return
        self._checkpoint = Checkpoint.STALE
        weights = self._check_weights()
        if not self._journal:
            return
        self._open_journal()
        progress = self._progress
        progress.step, progress.said = self._loop.step, self._parts.diagnostics.said
        progress.callbacks = self._callbacks.state()
        self._update_wall_time()
        self._journal.save_checkpoint(progress, self._loop.state())
        self._checkpoint, self._checksum = Checkpoint.CURRENT, weights
        if not self._parts.evaluation:  # so any verdict comes from training, and plays nothing
            self._journal.judge(progress.step)
        self._write_summary()

    def change(self, settings: Mapping[str, Any]) -> None:
        """Puts other values of settings in force, and saves if they affect learning."""
        if self.changes.make(settings):
            self.mark_changed()
            if not self._callbacks.running:  # a resumed run calls the callback again
                self.save()

    def log(self, metrics: dict[str, float]) -> None:
        """Adds a line of the user's metrics to the log."""
        self.mark_changed()
        self._write({"step": self._loop.step, "wall_time": self._update_wall_time(), **metrics})

    def evaluate(self, evaluation: Evaluation, episodes: int | None) -> dict[str, Any]:
        """Returns the current policy's scores, and does not log them."""
        with self._guarded(can_save=False):
            return {"step": self._loop.step} | evaluation.scores(episodes)

    def judge(self) -> None:
        """Brings any verdict up to date on fresh episodes, if there are environments for those."""
        evaluation, journal = self._parts.evaluation, self._journal
        if journal and self._parts.judge and evaluation and not evaluation.borrows_training_envs:
            with self._guarded(can_save=False):
                journal.judge(self._loop.step)
            self._write_summary()

    def mark_changed(self) -> None:
        """Call this before changing anything that a checkpoint holds."""
        self._open_journal()
        if self._checkpoint == Checkpoint.CURRENT:
            self._checkpoint = Checkpoint.STALE

    def recover(self) -> None:
        """Brings the loop back to where it can go on, if there has been an exception."""
        if self._health == Health.OK:
            return
        self._loop.recover()
        if self._health == Health.BROKEN:
            logging.getLogger(__name__).warning(
                "Training stopped inside a step, so this run may differ from an unbroken one."
            )
        self._health = Health.OK

    def _open_journal(self) -> None:
        if self._journal and not self._journal.is_open:
            if self.finished:
                self._progress.reported = self._loop.step
            self.records = self._journal.open(self._progress.reported, self._status())

    def _do_what_is_due(self) -> bool:
        """Returns whether a callback asks to stop."""
        progress, changes = self._progress, self.changes
        if self._journal and changes.is_due("checkpoint_interval", since=self._journal.saved_step):
            self.save()
        log = changes.is_due("log_interval", since=progress.reported)
        evaluate = changes.is_due("eval_interval", since=progress.reported)
        if not (log or evaluate):
            progress.reported = self._loop.step
            return False
        with self._guarded():
            record = self._measure(log, evaluate)
        progress.reported = self._loop.step
        self.mark_changed()
        with self._guarded(can_save=False):
            self._publish(record, evaluate)
        with self._guarded():
            return self._callbacks.logged(record)

    def _follow(self, review: Review) -> None:
        if review.revision:
            self.display.say(f"{review.revision.sentence()} It learns its steps so far again.")
            self.save()  # as a failure on the way leaves nothing that could be saved
            self.mark_changed()
        self._health = Health.BROKEN
        self.changes.follow(review)
        self._health = Health.OK

    def _has_done_enough(self) -> bool:
        config, step = self.changes.settings.run, self._loop.step
        if config.max_minutes and config.is_out_of_time(self._update_wall_time()):
            return True
        if config.stop_at_return is None:
            return False
        latest = itertools.takewhile(lambda each: each["step"] == step, reversed(self.records))
        return any(config.is_enough(record.get(SCORE)) for record in latest)

    def _evaluations(self) -> list[Record]:
        return [record for record in self.records if SCORE in record]

    def _measure(self, log: bool, evaluate: bool) -> Record:
        """Returns a line of the log, with the training metrics, an evaluation's scores, or both."""
        step, now = self._loop.step, self._update_wall_time()
        # Evaluation comes first, so that the training metrics can still be saved if it raises.
        folder = self._journal.directory if self._journal else None
        scores = self._parts.scores(folder, self._evaluations()) if evaluate else {}
        metrics = {}
        if log:
            metrics = {f"train/{name}": mean for name, mean in self._loop.drain_metrics().items()}
            last_step, last_time = self._progress.last_logged
            metrics[SPEED] = (step - last_step) / (now - last_time)
            self._progress.last_logged = (step, now)
        return {"step": step, "wall_time": self._update_wall_time(), **metrics, **scores}

    def _publish(self, record: Record, evaluated: bool) -> None:
        self._write(record)
        if evaluated and self._journal:
            self._journal.save_evaluated_policy(record)
            self._journal.judge(self._loop.step)
        self.display.show_return(record)
        if evaluated:
            self.display.evaluation(record, kept=bool(self._journal))
        evaluations = self._evaluations() if SCORE in record else []
        self._parts.diagnostics.review(record, evaluations, self._parts.evaluation)

    def _write(self, record: Record) -> None:
        self.records.append(record)
        if self._journal:
            self._journal.write_record(record)

    def _write_summary(self) -> None:
        if self._journal:
            self._journal.write_summary(self.records, self._status())

    def _status(self) -> dict[str, Any]:
        wall_time = self._update_wall_time()
        return {"finished": self.finished, "steps": self._loop.step, "wall_time": wall_time}

    def _check_weights(self) -> int:
        """Refuses weights that are not finite, and returns a checksum of them all."""
        try:
            return checksum(self._parts.learner.variables)
        except NumericalError:
            self._health = Health.BROKEN
            raise

    @contextlib.contextmanager
    def _guarded(self, can_save: bool = True) -> Iterator[None]:
        """Encloses evaluations and callbacks, which run the user's code."""
        try:
            yield
        except BaseException as error:
            self._fail(error, can_save)
            raise
        if can_save and self._checkpoint == Checkpoint.REQUESTED:
            self.save()

    def _fail(self, error: BaseException, can_save: bool) -> None:
        """Saves if it can, so that a fault in a simulator or a callback costs no training."""
        self._health = max(self._health, Health.FAILED)
        can_save = can_save and isinstance(error, Exception) and not self._callbacks.running
        if not (can_save and self._journal and self._loop.step):
            return
        self.save()
        error.add_note(self._how_to_resume())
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

    def _how_to_resume(self) -> str:
        journal = self._journal
        if not journal:
            return f"Stopped at step {self._loop.step:,}."
        return f"Saved at step {journal.saved_step:,}. To go on, run {journal.resume_command}."

    @contextlib.contextmanager
    def _clock(self) -> Iterator[None]:
        """Counts the block as wall time, and adds the step to the message of a NaN within it."""
        self._clock_started = time.monotonic()
        try:
            yield
        except NumericalError as error:
            message = f"Stopped at step {self._loop.step:,}. {error}"
            if self._health == Health.BROKEN and self._journal and self._journal.saved_step:
                message += f" The checkpoint of step {self._journal.saved_step:,} is kept."
            error.args = (message,)
            self._health = max(self._health, Health.FAILED)
            raise
        finally:
            self._update_wall_time()
            self._clock_started = None

    def _update_wall_time(self) -> float:
        """Returns the seconds of training so far. An idle notebook's hours do not count."""
        if self._clock_started is not None:
            now = time.monotonic()
            self._progress.wall_time += now - self._clock_started
            self._clock_started = now
        return self._progress.wall_time
