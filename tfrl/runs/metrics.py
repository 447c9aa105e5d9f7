"""A run's curves. `metrics.jsonl` is the record; the TensorBoard events are made from it."""

import io
import json
import os
import time
from pathlib import Path
from typing import TypeAlias

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from tfrl.runs.files import replacing

# "step", "wall_time", and figures under their TensorBoard tags.
Record: TypeAlias = dict[str, float]

SCORE = "eval/average returns"


class MetricsLog:
    """Appends records to all three files of figures."""

    def __init__(self, run_dir: Path, position: int, wall_time: float) -> None:
        """Drops what was logged after `position`, which a resumed run is about to log again."""
        self._run_dir = run_dir
        self._lines = run_dir / "metrics.jsonl"
        self._began = time.time() - wall_time
        self.evaluations: list[Record] = []

        events_dir = run_dir / "tb"
        events_dir.mkdir(exist_ok=True)
        stale_events = list(events_dir.glob("events.out.tfevents.*.tfrl"))
        self._events = events_dir / f"events.out.tfevents.{time.time_ns()}.tfrl"
        self._write_event(Event(wall_time=self._began, file_version="brain.Event:2"))
        with self._lines.open("a+b") as file:
            file.seek(0)
            kept = file.read(position).rpartition(b"\n")
            file.truncate(len(kept[0] + kept[1]))
        for line in kept[0].splitlines():
            self._mirror(json.loads(line))
        for path in stale_events:
            path.unlink()
        self._save_returns()

    def write(self, record: Record) -> None:
        """Appends one record."""
        with self._lines.open("a") as file:
            file.write(json.dumps(record) + "\n")
        self._mirror(record)
        if SCORE in record:
            self._save_returns()

    def position(self) -> int:
        """Where the log ends. All before it is on the disk, so a checkpoint can refer to it."""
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
            self.evaluations.append(record)

    def _write_event(self, event: Event) -> None:
        with self._events.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())

    def _save_returns(self) -> None:
        # NumPy writes to a real file behind Python's back, and can miss that the disk is full.
        content = io.BytesIO()
        np.save(content, np.array([record[SCORE] for record in self.evaluations]))
        with replacing(self._run_dir / "eval_returns.npy") as file:
            file.write(content.getvalue())
