"""The state of a live run, apart from its loop's weights, buffers and environments."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any, Self


class Phase(enum.Enum):
    """What a `Trainer` is doing, which decides what it may be asked to do."""

    IDLE = enum.auto()
    LEARNING = enum.auto()
    CLOSED = enum.auto()


class Health(enum.IntEnum):
    """How an exception has left the loop. Until it has recovered, this can only get worse."""

    OK = 0
    FAILED = 1  # between two updates, so its state can be saved and resumes exactly
    BROKEN = 2  # inside an update, or with NaN weights, so its state must not be saved


class Checkpoint(enum.Enum):
    """How the last checkpoint compares with the live run."""

    CURRENT = enum.auto()
    STALE = enum.auto()
    REQUESTED = enum.auto()  # by a callback, so a new one is saved once all callbacks have run


@dataclasses.dataclass
class Progress:
    """How far a run has got. A checkpoint's first part, its head, stores these under these names.

    Attributes:
        reported: The last step whose due metrics are in the log.
        last_logged: The step and the wall time of the last line of training metrics.
        wall_time: The seconds spent in training.
        overshoot: How far the last `learn` went past its end, as environments step together.
        changes: The "step" and the new "settings" of each change in mid-run.
        reviewed: The step of the last review.
        revisions: The "step" and the new "settings" of each review that restarted the agent.
        extends_schedule: Whether a learning-rate schedule that has ended is made longer.
        step: The loop's step at the last checkpoint.
        said: The kinds of warning that `Diagnostics` had given by the last checkpoint.
        callbacks: The state of each callback at the last checkpoint.
    """

    reported: int = 0
    last_logged: tuple[int, float] = (0, 0.0)
    wall_time: float = 0.0
    overshoot: int = 0
    changes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    reviewed: int = 0
    revisions: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    extends_schedule: bool = True
    step: int = 0
    said: list[str] = dataclasses.field(default_factory=list)
    callbacks: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_head(cls, head: Mapping[str, Any]) -> Self:
        """Takes the progress from a checkpoint's head, which also holds the journal's entries."""
        return cls(**{field.name: head[field.name] for field in dataclasses.fields(cls)})
