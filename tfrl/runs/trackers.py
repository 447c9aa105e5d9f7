"""Mirroring a run's settings, metrics and policy in MLflow and in Weights & Biases.

`metrics.jsonl` stays the record. A tracker is asked how far it has got, and is sent the rest, so
it catches up after a kill or an outage, and can be switched on for a run that is under way. Each is
sent its lines by a thread of its own, so training does not wait for it.
"""

import abc
import contextlib
import hashlib
import json
import logging
import os
import re
import secrets
import tempfile
import threading
import time
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import tomli_w

from tfrl.config.fields import to_text
from tfrl.config.settings import Settings
from tfrl.errors import UsageError, needs_extra
from tfrl.files import FORMAT_VERSION, check_version, replacing
from tfrl.runs.metrics import SPEED, read_lines
from tfrl.runs.redaction import redacted
from tfrl.runs.summary import read_summary
from tfrl.types import SCORE, Record

_SECONDS_BETWEEN_SENDS, _SECONDS_TO_CLOSE = 5, 60
_MARK = "tfrl_mark"  # see `_Tracker.connect`
_LONGEST_NAME = 250  # in characters, that MLflow takes
_POLICY = [f"checkpoints/policy-{which}.zip" for which in ("latest", "best", "kept")]


class _Tracker(abc.ABC):
    """One service's record of a run. It is sent lines in a thread, again if they fail to arrive.

    Attributes:
        name: The setting that switches it on.
        id: The service's id of the record.
        last_step: The last step that the record had before this process trained, or -1.
        unsent: The lines of the log that are waiting to be sent.
    """

    name: str
    id: str
    last_step: float

    def __init__(self, directory: Path, settings: Settings) -> None:
        self.unsent: list[Record] = []
        self._directory, self._settings = directory, settings
        self._thread: threading.Thread | None = None
        self._warned = False

    @abc.abstractmethod
    def connect(self, earlier_id: str | None, earlier_mark: str | None, mark: str) -> None:
        """Resumes the folder's earlier record or begins a new one, and leaves `mark` in it.

        If the earlier record no longer has `earlier_mark`, a copy of the folder has taken it over.
        """

    @abc.abstractmethod
    def send(self, records: Sequence[Record]) -> None:
        """Sends lines of the log, and raises if they may not have arrived."""

    @abc.abstractmethod
    def end(self, files: Mapping[str, Path], finished: bool, failed: bool) -> None:
        """Uploads the policy's files, and sets the record's status."""

    def flush(self) -> None:
        """Begins to send the waiting lines, unless an earlier call is still under way."""
        if self.unsent and self._wait(0):
            self._start(self._send_unsent)

    def close(self, files: Mapping[str, Path], finished: bool, failed: bool) -> None:
        """Sends the rest and ends the record, but gives up on a service that does not answer."""

        def finish() -> None:
            self._send_unsent()
            self.end(files, finished, failed)

        if self._wait(_SECONDS_TO_CLOSE):
            self._start(finish)
            if self._wait(_SECONDS_TO_CLOSE):
                return
        self._warn("it does not answer")

    def _send_unsent(self) -> None:
        if records := self.unsent[:]:
            self.send(records)
            del self.unsent[: len(records)]

    def _start(self, call: Callable[[], None]) -> None:
        def tolerate() -> None:
            try:
                call()
            except Exception as error:  # each library has several kinds
                self._warn(str(error))

        self._thread = threading.Thread(target=tolerate, daemon=True)
        self._thread.start()

    def _wait(self, seconds: float) -> bool:
        if self._thread:
            self._thread.join(seconds)
        return not (self._thread and self._thread.is_alive())

    def _warn(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            logging.getLogger(__name__).warning(
                f"{self.name} has failed ({cause}). The run's folder is whole. What is missing is "
                "sent later in this run, or else when you give the same command again."
            )


class _MLflow(_Tracker):
    name = "mlflow"

    def connect(self, earlier_id: str | None, earlier_mark: str | None, mark: str) -> None:
        directory, settings = self._directory, self._settings
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        # Its own seven retries take four minutes, and what fails here is sent again anyway.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
        with needs_extra("mlflow", "--mlflow"):
            import mlflow
            from mlflow.entities import Param, RunTag

        self._client = mlflow.MlflowClient()
        run = self._find(earlier_id) if earlier_id else None
        if not run or run.data.tags.get(_MARK) != earlier_mark:
            run = self._client.create_run(self._experiment(), run_name=_short(directory.name))
        self._began = run.info.start_time
        self.id = run.info.run_id
        self._client.update_run(self.id, status="RUNNING")
        if not settings.run.quiet:  # as Weights & Biases does by itself
            uri = mlflow.get_tracking_uri()  # which may hold a password
            print(f"MLflow: run {self.id} in {urlsplit(uri).hostname or uri}")
        history = self._client.get_metric_history(self.id, "wall_time")
        self.last_step = max((point.step for point in history), default=-1)
        # A parameter can never change, so the settings that a resume may change are tags.
        texts = {name: to_text(value) for name, value in redacted(settings.values).items()}
        fixed = {name for name in texts if settings.declared[name].affects_learning}
        texts[_MARK] = mark
        self._client.log_batch(
            self.id,
            params=[Param(name, texts[name]) for name in fixed - run.data.params.keys()],
            tags=[RunTag(name, texts[name]) for name in texts.keys() - fixed],
        )

    def _find(self, run_id: str) -> Any:
        from mlflow.exceptions import MlflowException

        try:
            run = self._client.get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run.info.lifecycle_stage == "active" else None

    def _experiment(self) -> str:
        from mlflow.exceptions import MlflowException

        if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):  # as `mlflow.set_experiment` sets it
            return chosen
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "tfrl")
        try:
            found = self._client.get_experiment_by_name(name)
            return found.experiment_id if found else self._client.create_experiment(name)
        except MlflowException:  # another run of a sweep may have been quicker
            if found := self._client.get_experiment_by_name(name):
                return found.experiment_id
            raise

    def send(self, records: Sequence[Record]) -> None:
        from mlflow.entities import Metric

        metrics = [
            Metric(
                _short(re.sub(r"[^\w. /-]|\.(?=[./])|(?<=/)/|^[/.]|[/.]$", "_", tag)),
                value,
                # The same in each attempt, so that MLflow drops a point that it has already.
                self._began + round(1000 * record.get("wall_time", 0)),
                int(record["step"]),
            )
            for record in records
            for tag, value in record.items()
            if tag != "step"
        ]
        self._client.log_batch(self.id, metrics)

    def end(self, files: Mapping[str, Path], finished: bool, failed: bool) -> None:
        for name, path in files.items():
            self._client.log_artifact(self.id, str(path), Path("policy", name).parent.as_posix())
        status = "FAILED" if failed else "FINISHED" if finished else "KILLED"
        self._client.set_terminated(self.id, status)


class _WeightsAndBiases(_Tracker):
    name = "wandb"

    def connect(self, earlier_id: str | None, earlier_mark: str | None, mark: str) -> None:
        directory, settings = self._directory, self._settings
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        with needs_extra("wandb", "--wandb"):
            import wandb

        def begin(run_id: str) -> Any:
            return wandb.init(
                project=os.environ.get("WANDB_PROJECT", "tfrl"),
                id=run_id,
                name=directory.name,
                resume="allow",
                reinit="create_new",  # a notebook may have several trainers open
                # The metadata would hold the command line, with any secret in it.
                settings=wandb.Settings(
                    console="off", silent=settings.run.quiet, x_disable_meta=True
                ),
            )

        run = None
        with contextlib.suppress(wandb.Error):  # the id of a deleted run can never be used again
            run = begin(earlier_id) if earlier_id else None
        if run is not None and run.config.get(_MARK, earlier_mark) != earlier_mark:
            run = run.finish()
        self._run = begin(secrets.token_hex(6)) if run is None else run
        self.id = self._run.id
        config = redacted(settings.values) | {_MARK: mark}
        self._run.config.update(config, allow_val_change=True)
        self._run.define_metric("*", step_metric="step")
        # Offline there is no summary to resume, and `wandb sync` lets the newest folder of an id
        # replace the others. So each of those gets the whole history.
        self.last_step = self._run.summary.get("step", -1)

    def send(self, records: Sequence[Record]) -> None:
        for record in records:
            self._run.log(dict(record))

    def end(self, files: Mapping[str, Path], finished: bool, failed: bool) -> None:
        import wandb

        if files:
            artifact = wandb.Artifact(f"policy-{self.id}", type="model")
            for name, path in files.items():
                artifact.add_file(str(path), name)
            self._run.log_artifact(artifact)
        self._run.finish(exit_code=int(failed))


class Trackers:
    """The trackers that a run's settings switch on. Once open, none can delay the training."""

    def __init__(self, directory: Path, settings: Settings) -> None:
        self._directory, self._settings = directory.resolve(), settings
        self._open: list[_Tracker] = []
        self._sent_at = time.monotonic()

    def open(self) -> None:
        """Finds or makes each tracker's record, and sends it the lines that it lacks."""
        for tracker_class in (_MLflow, _WeightsAndBiases):
            if self._settings.values[tracker_class.name]:
                self._connect(tracker_class(self._directory, self._settings))
        self.flush()

    def write(self, record: Record) -> None:
        """Takes a new line of the log."""
        for tracker in self._open:
            if _is_new(record, tracker.last_step):
                tracker.unsent.append(dict(record))
        if time.monotonic() > self._sent_at + _SECONDS_BETWEEN_SENDS:
            self.flush()

    def flush(self) -> None:
        """Begins to send the lines that are waiting."""
        self._sent_at = time.monotonic()
        for tracker in self._open:
            tracker.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not self._open:
            return
        finished = bool((read_summary(self._directory) or {}).get("finished"))
        with tempfile.TemporaryDirectory() as copies:
            files = _policy_files(self._directory, Path(copies))
            for tracker in self._open:
                tracker.close(files, finished, failed=isinstance(error, Exception))

    def _connect(self, tracker: _Tracker) -> None:
        name, path = tracker.name, self._directory / "trackers.json"
        ids, mark = _stored_ids(path), secrets.token_hex(6)
        try:
            tracker.connect(ids.get(name), ids.get(f"{name}_mark"), mark)
        except UsageError:
            raise
        except Exception as error:  # each library has several kinds
            message = f"Cannot reach {name}: {error}\nMend that, or give --no{name}."
            raise UsageError(message) from error
        ids |= {name: tracker.id, f"{name}_mark": mark, "folder": str(self._directory)}
        with replacing(path) as file:
            file.write(json.dumps(ids | {"format_version": FORMAT_VERSION}).encode())
        lines = filter(None, read_lines(self._directory))
        tracker.unsent = [line for line in lines if line["step"] > tracker.last_step]
        if tracker.unsent:
            tracker.last_step = tracker.unsent[-1]["step"]
        self._open.append(tracker)


def _stored_ids(path: Path) -> dict[str, Any]:
    """Reads `trackers.json`, unless it is damaged or was copied from a folder that remains."""
    try:
        ids = dict(json.loads(path.read_bytes()))
        check_version(ids.get("format_version", FORMAT_VERSION), path)
        original = Path(ids.get("folder", path.parent), path.name)
        return {} if original.exists() and not original.samefile(path) else ids
    except (OSError, ValueError, TypeError):
        return {}


def _policy_files(directory: Path, copies: Path) -> dict[str, Path]:
    """Lists what `load_policy` needs. Files that may hold secrets are redacted into `copies`."""
    paths = [*map(directory.joinpath, _POLICY), *directory.glob("checkpoints/policy-graph*/**/*")]
    files = {path.relative_to(directory).as_posix(): path for path in paths if path.is_file()}
    formats: Any = {
        "config.toml": (tomllib.loads, tomli_w.dumps),
        "summary.json": (json.loads, json.dumps),
    }
    for name, (parse, write) in formats.items():
        with contextlib.suppress(OSError, ValueError):
            content = redacted(parse((directory / name).read_text("utf-8")))
            (copies / name).write_text(write(content), "utf-8")
            files[name] = copies / name
    return files


def _short(name: str) -> str:
    """Shortens a long name with a hash, so that names which begin alike stay distinct."""
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _is_new(record: Record, last_step: float) -> bool:
    """A resumed run logs the steps since its checkpoint again. A user's line may follow those."""
    is_periodic = SCORE in record or SPEED in record
    return record["step"] > last_step or (record["step"] == last_step and not is_periodic)
