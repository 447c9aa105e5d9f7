"""A run's folder while it trains: what is written there, and what a resume reads back."""

import contextlib
import itertools
import logging
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfrl.config.settings import Settings
from tfrl.errors import DatasetError, RunFolderError
from tfrl.eval.evaluation import Evaluation
from tfrl.policies.collapse import compare_last_with_best, why_best
from tfrl.policies.saving import PolicyWriter, read_snapshot
from tfrl.runs.checkpoints import load_checkpoint, save_checkpoint
from tfrl.runs.folder import holds_run, save_settings, stored_settings
from tfrl.runs.metrics import MetricsLog, read_lines
from tfrl.runs.summary import provenance, read_summary, write_summary
from tfrl.runs.trackers import Trackers
from tfrl.training.assembly import Assembly
from tfrl.training.integrity import find_damage
from tfrl.types import SCORE, Record


class Journal:
    """The writer of a folder that has been claimed.

    Attributes:
        label: The folder as the user would write it.
        found: The summary that the folder had.
        saved: The step of the last checkpoint.
        trackers: Those that mirror the log.
        again: What goes on with the run, for a message.
    """

    def __init__(
        self, directory: Path, settings: Settings, parts: Assembly, device: str, resume: bool
    ) -> None:
        self.directory, self._settings = directory, settings
        self.found, self.saved = read_summary(directory), 0
        self.label = Path(settings.run.save_dir).expanduser() / directory.name
        self.trackers = Trackers(directory, settings)
        self.again = "the same command"
        if not resume:
            self.again += f" with --run_name={shlex.quote(directory.name)} and --resume"
        describe = parts.learner.agent.describe
        self._policies = PolicyWriter(directory, parts.graph, parts.adapter, describe)
        baselines = parts.evaluation.baselines if parts.evaluation else {}
        self._facts: dict[str, Any] = {"mode": settings.mode, "dataset": parts.dataset}
        self._facts |= (
            {"device": device, "baselines": baselines} | provenance() | settings.for_summary()
        )
        # A run from before the default agent went by the task may have had AlgaeDICE unasked.
        is_new = not holds_run(directory)
        self._facts["agent_by_task"] = (self.found or {}).get("agent_by_task", is_new)
        self._best: dict[str, Any] | None = None
        self._position = 0

    def finished_already(self) -> tuple[bool, int | None]:
        """Whether the run has nothing left to do or, if only its files want mending, its end."""
        if not (self.found and self._settings.run.is_finished(self.found)):
            return False, None
        self._check_same_data(self.found["dataset"])
        if damage := find_damage(self.directory, self.found):
            logging.getLogger(__name__).warning(f"{damage} Mending it from the last checkpoint.")
            return False, self.found["steps"]
        self._warn_of_other_scoring()
        return True, None

    def read(self, mending: bool) -> tuple[dict[str, Any], Iterator[Any]] | None:
        """The last checkpoint: what the driver gave to `save`, and the loop's state."""
        if not (parts := load_checkpoint(self.directory)):
            if self.found and self.found["steps"]:
                raise RunFolderError(
                    f"{self.directory} has lost its checkpoints/state-*.zip, so it cannot go on, "
                    "and beginning again would erase its results. Start a new folder with "
                    "--noresume."
                )
            return None
        head = next(parts)
        self._check_same_objects()
        self._check_same_data(head["dataset"])
        if not mending:
            self._check_not_past_the_end(head["step"])
        self._warn_of_other_scoring()
        self.saved, self._best, self._position = (
            head["step"],
            head["best"],
            head["metrics_position"],
        )
        return head, parts

    def records(self) -> list[Record]:
        """The log as it lies there."""
        return [record for record in read_lines(self.directory) if record]

    def keep_closing(self) -> None:
        """Has `rewind` keep what a finished run wrote after its last checkpoint."""
        self._position = (self.directory / "metrics.jsonl").stat().st_size
        if self.found and self.found["best_score"] is not None:
            self._best = read_snapshot(self.directory, "best")

    def rewind(self, reported: int, progress: dict[str, Any]) -> list[Record]:
        """Undoes all that came after the checkpoint, to write from there. Gives the log so far."""
        with self._writing():
            save_settings(self.directory, self._settings)
            # First of all, so that a folder whose log is being rewound never counts as finished.
            if not progress["finished"]:
                self.summarize([], progress)
            self._log = MetricsLog(self.directory, reported, self._position, progress["wall_time"])
            self.summarize(self._log.earlier, progress)
            self._policies.save_graph()
            self._policies.rewind(progress["steps"], self._best)
        return self._log.earlier

    def write(self, record: Record, evaluated: bool) -> None:
        """Logs a record and, at an evaluation, saves its policy. One with no score is kept."""
        with self._writing():
            self._log.write(record)
            self.trackers.write(record)
            if not evaluated:
                return
            step, score = int(record["step"]), record.get(SCORE)
            snapshot = self._policies.snapshot(step) | {"score": score}
            self._policies.save_latest(snapshot)
            if self._settings.run.keep_policies or score is None:
                self._policies.save(step, snapshot)
            if score is not None and (self._best is None or score > self._best["score"]):
                self._best = snapshot
                self._policies.save("best", snapshot)

    def save(self, head: dict[str, Any], parts: Iterator[Any]) -> None:
        """Adds a checkpoint, and saves its policy."""
        with self._writing():
            head = head | {
                "best": self._best,
                "dataset": self._facts["dataset"],
                "settings": self._settings.to_toml(),
                "metrics_position": self._log.position(),
            }
            save_checkpoint(self.directory, head["step"], itertools.chain([head], parts))
            self.saved = head["step"]
            self._policies.save_latest(self._policies.snapshot(self.saved))

    def compare_policies(self, evaluation: Evaluation, evaluations: Sequence[Record]) -> None:
        """At the run's end, finds out whether its last policy is clearly worse than its best."""
        with self._writing():
            compare_last_with_best(self.directory, evaluation, evaluations)

    def summarize(self, records: Sequence[Record], progress: dict[str, Any]) -> dict[str, Any]:
        """Writes `summary.json`, and gives its content."""
        evaluations = [record for record in records if SCORE in record]
        with self._writing():
            facts = progress | self._facts
            if progress["finished"] and (reason := why_best(self.directory)):
                facts["collapse"] = reason
            return write_summary(self.directory, evaluations, self._best or {}, **facts)

    def _check_same_data(self, stored: dict[str, Any] | None) -> None:
        then, now = (facts and facts["digest"] for facts in (stored, self._facts["dataset"]))
        if then and then == (self._facts["dataset"] or {}).get("former_digest"):
            logging.getLogger(__name__).warning(
                f"{self.directory} began when tfrl misread this data's terminal flags or the "
                "order of its keys. Any further training uses the corrected transitions."
            )
        elif then != now:
            raise DatasetError(
                f"The data has changed since {self.directory} began. Put the old data back, or "
                "start a new folder with --noresume."
            )

    def _check_same_objects(self) -> None:
        """A schedule has no weights, and two networks can have the same shapes."""
        then = (self.found or {}).get("objects", {})
        missing = then.keys() - self._settings.objects.keys() - {"env_name", "dataset", "teacher"}
        if missing:
            given = ", ".join(f"{key} ({then[key]})" for key in sorted(missing))
            raise RunFolderError(
                f"{self.directory} began with your own {given}. Pass the same networks and "
                "optimizers again, from Python."
            )

    def _check_not_past_the_end(self, step: int) -> None:
        """Several environments overshoot a limit, so only a lowered one is refused."""
        limit = self._settings.run.max_timesteps
        if limit < min(step, stored_settings(self.directory)["max_timesteps"]):
            raise RunFolderError(
                f"{self.directory} is at step {step:,} already, so it cannot end at {limit:,}. "
                "Raise max_timesteps, or start a new folder with --noresume."
            )

    def _warn_of_other_scoring(self) -> None:
        stored, settings = stored_settings(self.directory), self._settings
        for name in stored.keys() & {"eval_env_kwargs", "eval_max_steps"}:
            if settings.declared[name].parse(stored[name]) != settings.values[name]:
                logging.getLogger(__name__).warning(
                    f"The scores that {self.directory} has so far are with {name}={stored[name]}. "
                    "To score its policy under other conditions, use `evaluate`."
                )

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunFolderError(
                f"Cannot write to {self.directory}: {error.strerror or error}. Once that is "
                f"mended, {self.again} goes on from step {self.saved:,}."
            ) from error
