"""Holding back Ctrl-C and SIGTERM until the run is saved."""

import contextlib
import logging
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

from tfrl.envs.subprocesses import kill_descendants

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A launcher passes on what its whole process group has got already. That is no second signal.
_ECHO_SECONDS = 0.2
_SECONDS_TO_EXPLAIN, _SECONDS_TO_UNWIND = 2, 1


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that a signal is put in. On leaving, the signal takes its usual course.

    A second signal is not held back, so a simulator that hangs can still be stopped.
    """
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        yield received
        return
    first = 0.0

    def hold(number: int, frame: object) -> None:
        nonlocal first
        if not received:
            received.append(number)
            first = time.monotonic()
        elif time.monotonic() - first > _ECHO_SECONDS:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    previous = {number: signal.signal(number, hold) for number in _STOP_SIGNALS}
    try:
        with _watched():
            yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])


@contextlib.contextmanager
def _watched() -> Iterator[None]:
    """Python runs no handler while a simulator hangs in native code, so a thread listens too."""
    listening, sending = socket.socketpair()
    with listening, sending:
        sending.setblocking(False)
        previous = signal.set_wakeup_fd(sending.fileno())
        watcher = threading.Thread(target=_watch, args=[listening], daemon=True)
        watcher.start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)
            sending.shutdown(socket.SHUT_WR)
            watcher.join()


def _watch(listening: socket.socket) -> None:
    """Says what holds up the first signal, and ends the process if a second is ignored too."""

    def next_signal(seconds: float | None = None) -> int | None:
        """Gives None at the timeout, and raises once the main thread has left the block."""
        while select.select([listening], [], [], seconds)[0]:
            if not (byte := listening.recv(1)):
                raise EOFError
            if byte[0] in _STOP_SIGNALS:
                return byte[0]
        return None

    with contextlib.suppress(EOFError):
        next_signal()
        while next_signal(_ECHO_SECONDS):
            pass
        second = next_signal(_SECONDS_TO_EXPLAIN)
        if not second:
            logging.getLogger(__name__).warning(
                f"Waiting for {_what_runs()} before stopping. A second signal, such as Ctrl-C, "
                "stops at once, and the run then goes on from its last checkpoint."
            )
            second = next_signal()
        next_signal(_SECONDS_TO_UNWIND)
        if "ipykernel" not in sys.modules:  # a notebook has more to lose than this run
            kill_descendants(os.getpid())
            os._exit(128 + (second or 0))


def _what_runs() -> str:
    """Names what the main thread is busy with, from its stack."""
    main: Any = threading.main_thread()
    frames = [frame for frame, _ in traceback.walk_stack(sys._current_frames()[main.ident])]
    modules = [frame.f_globals.get("__name__", "") for frame in frames]
    if any(module.startswith(("gymnasium", "tfrl.envs")) for module in modules):
        code = frames[0].f_code
        return f"the simulator (in {code.co_name}, {code.co_filename}:{frames[0].f_lineno})"
    return "the checkpoint" if "tfrl.runs.checkpoints" in modules else "the step in progress"
