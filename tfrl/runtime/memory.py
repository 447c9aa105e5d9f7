"""Refusing at once what would get the process killed once it has filled the memory."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from tfrl.errors import TfrlError, UsageError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limit() -> int:
    """The bytes that the machine, any container or job scheduler, and `ulimit` all allow."""
    return min([psutil.virtual_memory().total, *_control_group_limits(), *_process_limits()])


def check_memory(needed: float, what: str, cure: str, error: type[TfrlError] = UsageError) -> None:
    """Refuses more bytes than `memory_limit`. `what` begins a sentence, and `cure` is one."""
    if needed > (limit := memory_limit()):
        raise error(
            f"{what} needs {needed / 1e9:,.1f} GB, but this process may use {limit / 1e9:,.1f} GB "
            f"of memory. {cure}"
        )


def _control_group_limits() -> Iterator[int]:
    """A group is bound by each group above it. Linux has two layouts, of which one is in use."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max" in it
                yield int((_GROUPS / controllers / folder / name).read_text())


def _process_limits() -> Iterator[int]:
    if sys.platform == "linux":
        for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA):
            if (limit := psutil.Process().rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit
