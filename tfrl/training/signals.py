"""Holding back Ctrl-C and SIGTERM until the run is saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that a signal is put in. On leaving, the signal takes its usual course.

    A second Ctrl-C is not held back, so a simulator that hangs can still be stopped.
    """
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        yield received
        return

    def hold(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, hold) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
