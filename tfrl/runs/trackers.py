"""Mirroring a run's settings, metrics and policy in MLflow and in Weights & Biases.

`metrics.jsonl` stays the record. A tracker is asked how far it has got, and is sent the rest, so
it catches up after a kill or an outage, and can be switched on for a run that is under way.
"""

import contextlib
import json
import logging
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from tfrl.config import to_text
from tfrl.errors import UsageError, needs_extra
from tfrl.files import FORMAT_VERSION, check_version, replacing
from tfrl.runs.metrics import SPEED, read_lines
from tfrl.runs.settings import Settings
from tfrl.runs.summary import read_summary
from tfrl.types import SCORE, Record

_SECONDS_BETWEEN_SENDS = 5
_POLICY = (
    "config.toml",
    "summary.json",
    "checkpoints/policy-latest.zip",
    "checkpoints/policy-best.zip",
)


class Tracker(Protocol):
    """One service's record of a run. It is made from the id of an earlier record, or None.

    Attributes:
        last_step: The last that it had before this process trained, or -1.
    """

    id: str
    last_step: float

    def send(self, records: Sequence[Record]) -> None: ...

    def close(self, policy_files: Sequence[Path], finished: bool, failed: bool) -> None: ...


class _MLflow:
    def __init__(self, directory: Path, settings: Settings, earlier: str | None) -> None:
        with needs_extra("mlflow", "--mlflow"):
            import mlflow
            from mlflow.entities import Param, RunTag

        self._directory, self._client = directory, mlflow.MlflowClient()
        run = self._find(earlier) if earlier else None
        if not run:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "tfrl")
            run = self._client.create_run(self._experiment(name), run_name=directory.name)
        self.id = run.info.run_id
        self._client.update_run(self.id, status="RUNNING")
        if not settings.run.quiet:  # as Weights & Biases does by itself
            uri = mlflow.get_tracking_uri()  # which may hold a password
            print(f"MLflow: run {self.id} in {urlsplit(uri).hostname or uri}")
        history = self._client.get_metric_history(self.id, "wall_time")
        self.last_step: float = max((point.step for point in history), default=-1)
        # A parameter can never change, so the settings that a resume may change are tags.
        texts = {name: to_text(value) for name, value in settings.values.items()}
        fixed = {name for name in texts if settings.options[name].affects_learning}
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

    def _experiment(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        try:
            found = self._client.get_experiment_by_name(name)
            return found.experiment_id if found else self._client.create_experiment(name)
        except MlflowException:  # another run of a sweep may have been quicker
            if found := self._client.get_experiment_by_name(name):
                return found.experiment_id
            raise

    def send(self, records: Sequence[Record]) -> None:
        from mlflow.entities import Metric

        now = round(1000 * time.time())
        metrics = [
            Metric(
                re.sub(r"[^\w. /-]|\.(?=[./])|(?<=/)/|^[/.]|[/.]$", "_", tag),
                value,
                now,
                int(record["step"]),
            )
            for record in records
            for tag, value in record.items()
            if tag != "step"
        ]
        self._client.log_batch(self.id, metrics)

    def close(self, policy_files: Sequence[Path], finished: bool, failed: bool) -> None:
        for path in policy_files:
            place = "policy" / path.parent.relative_to(self._directory)
            self._client.log_artifact(self.id, str(path), place.as_posix())
        status = "FAILED" if failed else "FINISHED" if finished else "KILLED"
        self._client.set_terminated(self.id, status)


class _WeightsAndBiases:
    def __init__(self, directory: Path, settings: Settings, earlier: str | None) -> None:
        with needs_extra("wandb", "--wandb"):
            import wandb

        self._directory, self.id = directory, earlier or secrets.token_hex(6)
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "tfrl"),
            id=self.id,
            name=directory.name,
            resume="allow",
            reinit="create_new",  # a notebook may have several trainers open
            settings=wandb.Settings(console="off", silent=settings.run.quiet),
        )
        self._run.config.update(settings.values, allow_val_change=True)
        self._run.define_metric("*", step_metric="step")
        # Offline there is no summary to resume, and `wandb sync` lets the newest folder of an id
        # replace the others. So each of those gets the whole history.
        self.last_step = self._run.summary.get("step", -1)

    def send(self, records: Sequence[Record]) -> None:
        for record in records:
            self._run.log(dict(record))

    def close(self, policy_files: Sequence[Path], finished: bool, failed: bool) -> None:
        import wandb

        if policy_files:
            artifact = wandb.Artifact(f"policy-{self.id}", type="model")
            for path in policy_files:
                artifact.add_file(str(path), path.relative_to(self._directory).as_posix())
            self._run.log_artifact(artifact)
        self._run.finish(exit_code=int(failed))


_TRACKERS: dict[str, Callable[[Path, Settings, str | None], Tracker]] = {
    "mlflow": _MLflow,
    "wandb": _WeightsAndBiases,
}


class Trackers:
    """Those that a run's settings switch on. Once they are open, none can stop the training."""

    def __init__(self, directory: Path, settings: Settings) -> None:
        self._directory, self._settings = directory, settings
        self._open: dict[str, Tracker] = {}
        self._unsent: list[Record] = []
        self._sent_at = time.monotonic()

    def open(self) -> None:
        """Finds or makes each one's record, and sends it the lines that it lacks."""
        path = self._directory / "trackers.json"
        for name in (name for name in _TRACKERS if self._settings.values[name]):
            ids = json.loads(path.read_bytes()) if path.exists() else {}
            check_version(ids.get("format_version", FORMAT_VERSION), path)
            try:
                tracker = _TRACKERS[name](self._directory, self._settings, ids.get(name))
            except UsageError:
                raise
            except Exception as error:  # each library has several kinds
                raise UsageError(
                    f"Cannot reach {name}: {error}\nMend that, or give --no{name}."
                ) from error
            self._open[name] = tracker
            with replacing(path) as file:
                file.write(
                    json.dumps(ids | {"format_version": FORMAT_VERSION, name: tracker.id}).encode()
                )
            with self._tolerating(name):
                lines = filter(None, read_lines(self._directory))
                if missing := [line for line in lines if line["step"] > tracker.last_step]:
                    tracker.send(missing)
                    tracker.last_step = missing[-1]["step"]

    def write(self, record: Record) -> None:
        """Takes a new line of the log."""
        self._unsent += [record] if self._open else []
        if time.monotonic() > self._sent_at + _SECONDS_BETWEEN_SENDS:
            self.flush()

    def flush(self) -> None:
        """Sends the lines that are waiting."""
        records, self._unsent, self._sent_at = self._unsent, [], time.monotonic()
        for name, tracker in list(self._open.items()):
            with self._tolerating(name):
                if new := [each for each in records if _is_new(each, tracker.last_step)]:
                    tracker.send(new)

    def __enter__(self) -> "Trackers":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.flush()
        if not self._open:
            return
        graph = (self._directory / "checkpoints" / "policy-graph").rglob("*")
        files = [
            path for path in [*map(self._directory.joinpath, _POLICY), *graph] if path.is_file()
        ]
        finished = bool((read_summary(self._directory) or {}).get("finished"))
        for name, tracker in list(self._open.items()):
            with self._tolerating(name):
                tracker.close(files, finished, failed=isinstance(error, Exception))

    @contextlib.contextmanager
    def _tolerating(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            del self._open[name]
            logging.getLogger(__name__).warning(
                f"{name} has failed, and gets nothing more from this process ({error}). The run's "
                "folder is whole, and the same command again sends what is missing."
            )


def _is_new(record: Record, last_step: float) -> bool:
    """A resumed run logs the steps since its checkpoint again. A user's line may follow those."""
    is_periodic = SCORE in record or SPEED in record
    return record["step"] > last_step or (record["step"] == last_step and not is_periodic)
