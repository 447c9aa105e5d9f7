"""A batch of environments with a process for each."""

import contextlib
import multiprocessing
import multiprocessing.util
import os
import pickle
import signal
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import gymnasium
import psutil
from gymnasium.vector.utils import CloudpickleWrapper

from tfrl.envs.separate import SeparateEnvs, SubEnv
from tfrl.errors import TfrlError

_SECONDS_TO_CLOSE, _SECONDS_IF_BUSY = 10, 0.5
_DIED = (
    "An environment's process died, as when its simulator crashes. Close this run, and resume it "
    "from its last checkpoint."
)


class ProcessDiedError(TfrlError):
    """The process of an environment has ended."""


class SubprocessEnvs(SeparateEnvs):
    """Steps its sub-environments side by side, and gives the same results as `SeparateEnvs`."""

    def __init__(
        self,
        example: gymnasium.Env,
        make: Callable[[], gymnasium.Env],
        count: int,
        detect_masks: bool,
    ) -> None:
        """The `example` shows the spaces, and is closed before the processes make their own."""
        super().__init__([example], detect_masks)
        example.close()
        self.local = []
        self._take([_Worker(lambda: SubEnv(make(), detect_masks)) for _ in range(count)])
        # Also at the program's end, or Python would wait for ever on workers that ignore SIGTERM.
        self._end = multiprocessing.util.Finalize(None, _end, [self._members], exitpriority=0)
        try:
            for worker in self._members:
                worker.receive()
        except BaseException as error:
            self.close()
            if isinstance(error, ProcessDiedError):
                raise TfrlError(
                    "An environment's process died as it started. On macOS and Windows, a script "
                    'with subprocess_envs must train under `if __name__ == "__main__":`.'
                ) from error
            raise

    def call_each(self, method: str, arguments: Mapping[int, tuple]) -> list[Any]:
        for index, given in arguments.items():
            self._members[index].send(method, given)
        return [self._members[index].receive() for index in arguments]

    def close(self) -> None:
        self._end()


class _Worker:
    """The trainer's end of one process."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        arguments = CloudpickleWrapper(make), theirs, self.pipe
        self.process = multiprocessing.Process(target=_serve, args=arguments)
        self.process.start()
        theirs.close()
        self.unanswered = 1  # it reports whether it could make its environment

    def send(self, method: str, arguments: tuple) -> None:
        try:
            self.pipe.send((method, arguments))
        except ConnectionError as error:
            raise ProcessDiedError(_DIED) from error
        self.unanswered += 1

    def receive(self) -> Any:
        """Returns the answer to the last request, and drops any that an exception has left."""
        try:
            while self.unanswered:
                answer = self.pipe.recv_bytes()
                self.unanswered -= 1
        except (EOFError, ConnectionError) as cause:
            raise ProcessDiedError(_DIED) from cause
        result, error = pickle.loads(answer)  # from a process of this very program
        if error:
            raise error
        return result


def _serve(make: Callable[[], SubEnv], pipe: Connection, trainers_end: Connection) -> None:
    trainers_end.close()
    # Ctrl-C and job schedulers signal the whole process group, but the workers must outlive the
    # trainer's last checkpoint. Processes that a simulator starts must still be stoppable.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    try:
        member = make()
    except Exception as error:
        pipe.send((None, _portable(error)))
        return
    with contextlib.closing(member.env), contextlib.suppress(EOFError, ConnectionError):
        pipe.send((None, None))
        while request := pipe.recv():
            method, arguments = request
            try:
                result = getattr(member, method)(*arguments)
                if method == "step":  # an info may hold the simulator's own objects
                    result = *result[:-1], {k: v for k, v in result[-1].items() if _travels(v)}
                pipe.send((result, None))
            except Exception as error:
                pipe.send((None, _portable(error)))


def _travels(value: Any) -> bool:
    """Tells whether a value of the user's own making can pass through a pipe."""
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:  # of any type
        return False
    return True


def _portable(error: Exception) -> Exception:
    """Keeps an exception's traceback as text, since a pipe drops the frames."""
    text = "".join(traceback.format_exception(error))
    error = error if _travels(error) else RuntimeError(repr(error))
    if not isinstance(error, TfrlError):
        error.add_note(f"In the environment's process:\n{text}")
    return error


def _end(workers: Sequence[_Worker]) -> None:
    for worker in workers:
        with contextlib.suppress(OSError):
            worker.pipe.send(None)
    busy = any(worker.unanswered for worker in workers)
    deadline = time.monotonic() + (_SECONDS_IF_BUSY if busy else _SECONDS_TO_CLOSE)
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        if worker.process.is_alive():
            kill_descendants(worker.process.pid)
            worker.process.kill()
            worker.process.join()


def kill_descendants(pid: int | None) -> None:
    """Ends every process that one has started, and those that they have."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
