"""Starting the workers of a data-parallel run on this machine, and stopping them together."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from tfrl.config.settings import Settings
from tfrl.config.stored_names import NAMING
from tfrl.errors import TfrlError, WorkerLostError
from tfrl.runs.folder import claim_folder, is_unused
from tfrl.runs.summary import Run, read_summary
from tfrl.runtime.devices import cards_for_workers
from tfrl.training.display import Display
from tfrl.training.distributed.exchange import SocketExchange
from tfrl.training.signals import deferred_signals

_WORKER_VARIABLE = "TFRL_WORKER"  # gives a worker its rank and its sockets
_SECONDS_TO_EXPLAIN = 3  # for the others to end by themselves, once one has failed


def run_local_workers(settings: Settings, resume: bool) -> Run:
    """Runs `train_online` in `num_workers` processes, which socket pairs connect."""
    count, device = settings.values["num_workers"], settings.values["device"]
    cards = cards_for_workers(device, count)
    if not cards and device == "auto":
        settings = settings.with_given({"device": "cpu"})
    # The folder is chosen here, as the caller must learn which it is.
    with claim_folder(settings, resume) as directory:
        pass
    with contextlib.ExitStack() as closing, deferred_signals() as signals:
        closing.callback(_remove_if_unused, directory)
        file = Path(closing.enter_context(tempfile.TemporaryDirectory())) / "config.toml"
        file.write_text(settings.to_toml(only=settings.given), encoding="utf-8")
        command = [sys.executable, "-m", "binaries.train_online", f"--config={file}"]
        near = directory.is_relative_to(Path.cwd())
        save_dir = directory.parent.relative_to(Path.cwd()) if near else directory.parent
        command += [f"--save_dir={save_dir}", f"--run_name={directory.name}"]
        command += ["--num_workers=1"]  # or each would start workers of its own
        # These have been checked, or were the user's own choice, which a file would not show.
        command += [f"--{key}={settings.values[key]}" for key in NAMING if key in settings.values]
        if not resume:
            Display(settings.values["quiet"]).say(
                f"To resume this run, give --run_name={shlex.quote(directory.name)} in place of "
                "--noresume."
            )
        workers = _start_all(command, count, cards, closing)
        failed = _wait(workers, signals)
        if failed and not signals:
            # A signal gives a negative status, and a crash on Windows one far above 255.
            died = [w for w in workers if w.returncode and w.returncode not in range(256)]
            if not died:
                raise TfrlError(f"Worker {workers.index(failed)} failed, so all have stopped.")
            raise WorkerLostError(
                f"Worker {workers.index(died[0])} died, so all have stopped. The run resumes from "
                "its last checkpoint."
            )
    return Run(directory, read_summary(directory) or {})


def join_launcher() -> SocketExchange | None:
    """Returns the link to the other workers, if `run_local_workers` has started this process."""
    place = os.environ.pop(_WORKER_VARIABLE, None)
    if not place:
        return None
    rank, count, handles = json.loads(place)
    sockets = [socket.socket(fileno=handle) for handle in handles]
    for each in sockets:
        each.set_inheritable(False)
    if rank:  # A job scheduler signals every process, and the chief needs all for its checkpoint.
        signal.signal(signal.SIGTERM, lambda number, frame: None)
    else:
        threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    return SocketExchange(rank, count, sockets)


def _stop_at_end_of_input() -> None:
    """The input is a pipe, which ends when the launcher closes it or is killed."""
    os.read(0, 1)
    signal.raise_signal(signal.SIGTERM)  # which runs the handler on Windows too, unlike os.kill


def _start_all(
    command: list[str], count: int, cards: list[str], closing: contextlib.ExitStack
) -> list[subprocess.Popen]:
    workers = []
    with contextlib.ExitStack() as handing_over:  # so that a worker's death closes its sockets
        pairs = [[*map(handing_over.enter_context, socket.socketpair())] for _ in range(count - 1)]
        for rank in range(count):
            own = [pairs[rank - 1][1]] if rank else [chiefs for chiefs, _ in pairs]
            environment = os.environ | {
                _WORKER_VARIABLE: json.dumps([rank, count, [each.fileno() for each in own]]),
                "PYTHONPATH": os.pathsep.join(sys.path),
            }
            environment |= {"CUDA_VISIBLE_DEVICES": cards[rank]} if cards else {}
            worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, env=environment, **_process_options(own)
            )
            closing.callback(closing.enter_context(worker).kill)
            workers.append(worker)
    return workers


def _process_options(sockets: list[socket.socket]) -> dict[str, Any]:
    """Hands on the sockets. In a group of its own, a worker gets Ctrl-C only through `_wait`."""
    handles = [each.fileno() for each in sockets]
    if sys.platform == "win32":
        for each in sockets:
            each.set_inheritable(True)
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
        return {"startupinfo": inherited, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"pass_fds": handles, "process_group": 0}


def _wait(workers: list[subprocess.Popen], signals: list[int]) -> subprocess.Popen | None:
    """Waits until all workers have ended or one has failed, and returns any that failed."""
    while True:
        statuses = [worker.poll() for worker in workers]
        if failed := [worker for worker, status in zip(workers, statuses, strict=True) if status]:
            with contextlib.suppress(subprocess.TimeoutExpired):
                workers[0].wait(_SECONDS_TO_EXPLAIN)
            return failed[0]
        if None not in statuses:
            return None
        if signals and workers[0].stdin:
            workers[0].stdin.close()  # a signal would kill it unsaved on Windows
        time.sleep(0.1)


def _remove_if_unused(directory: Path) -> None:
    if directory.is_dir() and is_unused(directory):
        (directory / ".lock").unlink(missing_ok=True)
        directory.rmdir()
