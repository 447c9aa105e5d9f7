"""A run's folder while it trains: what is written there, and what a resume reads back."""

import contextlib
import itertools
import logging
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.agents.brisk.correction import WIDTH
from tfrl.config.settings import Settings
from tfrl.errors import RunFolderError
from tfrl.eval.evaluation import Evaluation
from tfrl.policies.collapse import compare_last_with_best, why_best
from tfrl.policies.saving import KEPT, PolicyWriter, read_snapshot, read_verdict
from tfrl.runs.checkpoints import load_checkpoint, save_checkpoint
from tfrl.runs.folder import holds_run, is_unused, save_settings
from tfrl.runs.metrics import MetricsLog, read_lines
from tfrl.runs.summary import provenance, read_summary, write_summary
from tfrl.runs.trackers import Trackers
from tfrl.training import resume_checks
from tfrl.training.assembly import Assembly
from tfrl.training.safety.verdict import LEARNER, Judge
from tfrl.training.state import Progress
from tfrl.types import SCORE, Record


class Journal:
    """Reads and writes a folder that has been claimed. It changes nothing there before `open`.

    Where a method takes a `status`, that is the "finished", "steps" and "wall_time" of the summary.

    Attributes:
        label: The folder's path as the user would write it.
        was_empty: Whether the folder held nothing when it was claimed.
        summary: The content of `summary.json`, which is empty if there is none yet.
        saved_step: The step of the last checkpoint.
        trackers: MLflow and Weights & Biases, which mirror the metrics if they are switched on.
        resume_command: What messages tell the user to run in order to resume.
    """

    def __init__(self, directory: Path, settings: Settings, parts: Assembly, device: str) -> None:
        self.directory, self._settings = directory, settings
        self.label = Path(settings.run.save_dir).expanduser() / directory.name
        self.was_empty = is_unused(directory)
        self.summary = read_summary(directory) or {}
        self.saved_step = 0
        self.trackers = Trackers(directory, settings)
        self.resume_command = "the same command"
        if not parts.request.resume:
            self.resume_command += f" with --run_name={shlex.quote(directory.name)} and --resume"
        self._policies = PolicyWriter(
            directory, parts.graph, parts.pipeline, lambda: parts.learner.agent.describe()
        )
        self._facts: dict[str, Any] = {
            "changes": [],  # only those that a checkpoint holds
            "revisions": [],
            "mode": settings.mode,
            "dataset": parts.dataset,
            "device": device,
            "baselines": parts.evaluation.baselines if parts.evaluation else {},
            **provenance(),
            **settings.for_summary(),
            # A run from before the default agent went by the task may have had AlgaeDICE unasked.
            "agent_by_task": self.summary.get("agent_by_task", not holds_run(directory)),
        }
        self._judge = parts.judge
        self._best_policy: dict[str, Any] | None = None
        self._log_position = 0  # in bytes, at the checkpoint that was read
        self._log: MetricsLog | None = None

    @property
    def is_open(self) -> bool:
        """Whether `open` has been called, so that it can write."""
        return self._log is not None

    def has_enough_steps(self) -> bool:
        """Whether the folder holds a finished run, which these settings do not extend."""
        return self._settings.run.is_finished(self.summary)

    def check_finished_run(self) -> bool:
        """Checks a finished run without loading its checkpoint. Returns whether it is intact."""
        directory = self.directory
        resume_checks.check_same_data(directory, self.summary["dataset"], self._facts["dataset"])
        if damage := resume_checks.find_damage(directory, self.summary):
            logging.getLogger(__name__).warning(f"{damage} Mending it from the last checkpoint.")
            return False
        resume_checks.warn_of_other_evaluation(directory, self._settings)
        return True

    def read_checkpoint(self, repairing: bool) -> tuple[Progress, Iterator[Any] | None]:
        """Returns the last checkpoint's progress and loop state. A new run has no loop state."""
        directory, settings = self.directory, self._settings
        parts = load_checkpoint(directory)
        if parts is None:
            if self.summary.get("steps"):
                raise RunFolderError(
                    f"{directory} has lost its checkpoints/state-*.zip, so it cannot go on, "
                    "and beginning again would erase its results. Start a new folder with "
                    "--noresume."
                )
            return Progress(), None
        head = next(parts)
        resume_checks.check_same_objects(directory, self.summary, settings)
        resume_checks.check_same_data(directory, head["dataset"], self._facts["dataset"])
        if not repairing:
            resume_checks.check_not_past_the_end(directory, head["step"], settings)
        resume_checks.warn_of_other_evaluation(directory, settings)
        progress = Progress.from_head(head)
        self._best_policy = head["best"]
        self._log_position = head["metrics_position"]
        self._note_checkpoint(progress)
        return progress, parts

    def read_records(self) -> list[Record]:
        """Returns the undamaged lines of `metrics.jsonl`."""
        return [record for record in read_lines(self.directory) if record]

    def open(self, reported: int, status: dict[str, Any]) -> list[Record]:
        """Rewinds the folder to its checkpoint, to write on from there. Returns the metrics so far.

        Metrics are kept up to the step `reported`. A run whose status is still "finished" also
        keeps its final evaluation, which came after the checkpoint.
        """
        with self._explaining_errors():
            if status["finished"]:
                self._log_position = (self.directory / "metrics.jsonl").stat().st_size
                if self.summary["best_score"] is not None:
                    self._best_policy = read_snapshot(self.directory, "best")
            save_settings(self.directory, self._settings)
            # This comes first, so that a folder whose log is half rewound never counts as finished.
            if not status["finished"]:
                self.write_summary([], status)
            log = MetricsLog(self.directory, reported, self._log_position, status["wall_time"])
            self._policies.save_graph()
            if self._judge:
                self._open_verdict(self._judge)
            self.write_summary(log.earlier, status)
            self._policies.rewind(status["steps"], self._best_policy)
        self._log = log
        return log.earlier

    def write_record(self, record: Record) -> None:
        """Appends a line of metrics to the folder's files, and hands it to the trackers."""
        assert self._log
        with self._explaining_errors():
            self._log.write(record)
            self.trackers.write(record)

    def save_evaluated_policy(self, record: Record) -> None:
        """Saves the current policy as the latest and, if its score is the highest, as the best.

        Without an environment there are no scores to choose by, so every such policy is kept.
        """
        step, score = int(record["step"]), record.get(SCORE)
        with self._explaining_errors():
            snapshot = self._policies.snapshot(step) | {"score": score}
            self._policies.save_latest(snapshot)
            if self._settings.run.keep_policies or score is None:
                self._policies.save(step, snapshot)
            best = self._best_policy
            if score is not None and (best is None or score > best["score"]):
                self._best_policy = snapshot
                self._policies.save("best", snapshot)

    def save_checkpoint(self, progress: Progress, loop_state: Iterator[Any]) -> None:
        """Adds a checkpoint, and saves the current policy as the latest."""
        assert self._log
        with self._explaining_errors():
            head = vars(progress) | {
                "best": self._best_policy,
                "dataset": self._facts["dataset"],
                "settings": self._settings.to_toml(),
                "metrics_position": self._log.position(),
            }
            save_checkpoint(self.directory, progress.step, itertools.chain([head], loop_state))
            self._note_checkpoint(progress)
            self._policies.save_latest(self._policies.snapshot(progress.step))

    def judge(self, step: int) -> None:
        """Tests the current policy, and keeps it if the evidence favours it."""
        if self._judge and (verdict := self._judge(step, self._facts["verdict"])):
            self._keep(verdict)

    def compare_policies(self, evaluation: Evaluation, evaluations: Sequence[Record]) -> None:
        """Records, at the run's end, whether its last policy is clearly worse than its best."""
        if self._judge:
            return
        with self._explaining_errors():
            compare_last_with_best(self.directory, evaluation, evaluations)

    def write_summary(self, records: Sequence[Record], status: dict[str, Any]) -> None:
        """Writes `summary.json`, with the scores that are among the `records`."""
        evaluations = [record for record in records if SCORE in record]
        facts = status | self._facts
        with self._explaining_errors():
            if status["finished"] and not self._judge and (reason := why_best(self.directory)):
                facts["collapse"] = reason
            best = self._best_policy or {}
            self.summary = write_summary(self.directory, evaluations, best, **facts)

    def _open_verdict(self, judge: Judge) -> None:
        """No resume rewinds the kept policy, as the evidence for it still holds."""
        with contextlib.suppress(RunFolderError):
            self._facts["verdict"] = read_verdict(self.directory)
        if not self._facts.get("verdict"):
            self._keep(judge.first_verdict())

    def _keep(self, verdict: dict[str, Any]) -> None:
        with self._explaining_errors():
            snapshot = self._policies.snapshot(verdict["step"]) | {"verdict": verdict}
            if verdict["kept"] != LEARNER and WIDTH in snapshot["weights"]:
                snapshot["weights"][WIDTH] = np.float32(0)
            self._policies.save(KEPT, snapshot)
        self._facts["verdict"] = verdict

    def _note_checkpoint(self, progress: Progress) -> None:
        self.saved_step = progress.step
        self._facts["changes"] = list(progress.changes)
        self._facts["revisions"] = list(progress.revisions)

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunFolderError(
                f"Cannot write to {self.directory}: {error.strerror or error}. Once that is "
                f"mended, {self.resume_command} goes on from step {self.saved_step:,}."
            ) from error
