"""A run's curves. `metrics.jsonl` is the record; the TensorBoard events are made from it."""

import contextlib
import io
import json
import logging
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from tfrl.errors import UsageError
from tfrl.files import replacing
from tfrl.types import SCORE, Record

SPEED = "train/FPS"
# Each line that training itself writes has one of these, or no metric at all.
RESERVED_TAGS = {SCORE, SPEED, "final/average returns"}
_EVENTS = "tb/events.out.tfevents.*.tfrl"


class MetricsLog:
    """Appends records to `metrics.jsonl`, TensorBoard's events and `eval_returns.npy`.

    Attributes:
        earlier: The records that were there already.
    """

    def __init__(self, run_dir: Path, step: int, position: int, wall_time: float) -> None:
        """Drops what was logged after `step`, which a resumed run is about to log again.

        Up to there the log had `position` bytes, by which any loss is noticed.
        """
        self._run_dir = run_dir
        self._lines = run_dir / "metrics.jsonl"
        self._began = time.time() - wall_time
        self._returns: list[float] = []

        self.earlier = records = _records_up_to(run_dir, step, position)
        with replacing(self._lines) as file:
            file.writelines(map(_line, records))
        stale_events = list(run_dir.glob(_EVENTS))
        self._events = run_dir / _EVENTS.replace("*", str(time.time_ns()))
        self._events.parent.mkdir(exist_ok=True)
        self._write_event(Event(wall_time=self._began, file_version="brain.Event:2"))
        for record in records:
            self._mirror(record)
        for path in stale_events:
            path.unlink()
        self._save_returns()

    def write(self, record: Record) -> None:
        """Appends one record."""
        with self._lines.open("ab") as file:
            file.write(_line(record))
        self._mirror(record)
        if SCORE in record:
            self._save_returns()

    def position(self) -> int:
        """Flushes the log to the disk and returns its size, so a checkpoint can refer to it."""
        with self._lines.open("ab") as file:
            os.fsync(file.fileno())
            return file.tell()

    def _mirror(self, record: Record) -> None:
        event = Event(wall_time=self._began + record["wall_time"], step=int(record["step"]))
        for tag, value in record.items():
            if tag not in ("step", "wall_time"):
                event.summary.value.add(tag=tag, simple_value=value)
        self._write_event(event)
        if SCORE in record:
            self._returns.append(record[SCORE])

    def _write_event(self, event: Event) -> None:
        with self._events.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())

    def _save_returns(self) -> None:
        # NumPy writes to a real file behind Python's back, and can miss that the disk is full.
        content = io.BytesIO()
        np.save(content, np.array(self._returns))
        with replacing(self._run_dir / "eval_returns.npy") as file:
            file.write(content.getvalue())


def read_lines(run_dir: Path) -> list[Record | None]:
    """The record on each line of `metrics.jsonl`, or None where a line is damaged."""
    path = run_dir / "metrics.jsonl"
    return [parse_line(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def _line(record: Record) -> bytes:
    return json.dumps(record).encode() + b"\n"


def parse_line(line: bytes) -> Record | None:
    """Returns the record on a line of `metrics.jsonl`, or None if the line is damaged."""
    with contextlib.suppress(ValueError, AttributeError):
        record = json.loads(line)
        numeric = all(isinstance(value, int | float) for value in record.values())
        if numeric and {"step", "wall_time"} <= record.keys():
            return record
    return None


def _records_up_to(run_dir: Path, step: int, position: int) -> list[Record]:
    """Reads the log as it was at a checkpoint. What it has lost is rebuilt from the events."""
    path = run_dir / "metrics.jsonl"
    kept = [*map(parse_line, path.read_bytes()[:position].splitlines())] if path.exists() else []
    intact = [each for each in kept if each and (each["step"] <= step or _users_tags(each))]
    if sum(len(_line(record)) for record in intact) == position:
        return intact
    by_step: dict[tuple, Record] = {}

    def add(records: Iterator[Record]) -> int:
        for record in records:
            if record["step"] <= step:  # a step's second record closed a run that now goes on
                by_step.setdefault((record["step"], _users_tags(record)), record)
        return len(by_step)

    whole = add(filter(None, read_lines(run_dir)))
    if sum(len(_line(record)) for record in by_step.values()) < position:
        rebuilt = add(_records_in_events(run_dir)) - whole
        mended = f"{rebuilt:,} of its lines were rebuilt from TensorBoard's events, to 7 digits"
        logging.getLogger(__name__).warning(
            f"{run_dir / 'metrics.jsonl'} was missing, short or damaged. "
            f"{mended if rebuilt else 'The curves may have a gap'}. The best score is not affected."
        )
    return [by_step[key] for key in sorted(by_step)]


def _users_tags(record: Record) -> tuple[str, ...]:
    """Returns the tags of a line from `Trainer.log`, and none for a line from training."""
    tags = record.keys() - {"step", "wall_time"}
    return () if tags & RESERVED_TAGS else tuple(sorted(tags))


def _records_in_events(run_dir: Path) -> Iterator[Record]:
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    for path in sorted(run_dir.glob(_EVENTS), reverse=True):
        events = list(LegacyEventFileLoader(os.fspath(path)).Load())  # up to any damage
        for event in events[1:]:
            metrics = {value.tag: value.simple_value for value in event.summary.value}
            yield {"step": event.step, "wall_time": event.wall_time - events[0].wall_time} | metrics


def custom_metric(tag: Any, value: Any) -> float:
    """Checks a number that the user logs, and its tag."""
    if not isinstance(tag, str) or tag in {"step", "wall_time", *RESERVED_TAGS}:
        raise UsageError(f'{tag!r} cannot be logged. Choose a tag of your own, as in "mine/level".')
    with contextlib.suppress(TypeError, ValueError):
        if not isinstance(value, str) and math.isfinite(number := float(value)):
            return number
    raise UsageError(f"{tag} must be one finite number, not {value!r}.")
