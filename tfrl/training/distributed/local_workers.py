"""Starting the workers of a data-parallel run on this machine, and stopping them together."""

import contextlib
import json
import logging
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

from tfrl.devices import cards_for_workers
from tfrl.errors import TfrlError, WorkerLostError
from tfrl.runs.folder import claim_folder
from tfrl.runs.settings import Settings
from tfrl.runs.summary import Run, read_summary
from tfrl.training.display import Display
from tfrl.training.signals import deferred_signals

_SECONDS_TO_EXPLAIN = 3  # for the others to end by themselves, once one has failed


def run_local_workers(settings: Settings, resume: bool) -> Run:
    """Runs `train_online` in `num_workers` processes, each with the `TF_CONFIG` of its place."""
    count, device = settings.values["num_workers"], settings.values["device"]
    if not (cards := cards_for_workers(device, count)) and device == "auto":
        settings = settings.restacked(given={"device": "cpu"})
    logging.getLogger(__name__).warning(
        "TensorFlow's workers listen on every network interface, without authentication, and "
        "whoever reaches their ports can run code as you. Use them behind a firewall."
    )
    # The folder is chosen here, as the caller must learn which it is.
    with claim_folder(settings, resume) as directory:
        pass
    with contextlib.ExitStack() as closing, deferred_signals() as signals:
        closing.callback(_remove_if_unused, directory)
        file = Path(closing.enter_context(tempfile.TemporaryDirectory())) / "config.toml"
        file.write_text(settings.to_toml(), encoding="utf-8")
        command = [sys.executable, "-m", "binaries.train_online", f"--config={file}"]
        command += [f"--save_dir={directory.parent}", f"--run_name={directory.name}"]
        if not resume:
            Display(settings.values["quiet"]).say(
                f"To resume this run, give --run_name={shlex.quote(directory.name)} in place of "
                "--noresume."
            )
        addresses = _free_addresses(count)
        workers = [_start(command, addresses, cards, rank, closing) for rank in range(count)]
        failed = _wait(workers, signals)
        if failed and not signals:
            if not any(worker.returncode and worker.returncode < 0 for worker in workers):
                raise TfrlError(f"Worker {workers.index(failed)} failed, so all have stopped.")
            raise WorkerLostError(
                f"Worker {workers.index(failed)} died, so all have stopped. The run resumes from "
                "its last checkpoint."
            )
    return Run(directory, read_summary(directory) or {})


def end_with_launcher() -> None:
    """In a worker: has it saved and stopped if the process that started it is killed."""
    if "TFRL_LAUNCHER" in os.environ:
        threading.Thread(target=_terminate_at_end_of_input, daemon=True).start()


def _terminate_at_end_of_input() -> None:
    os.read(0, 1)  # a pipe, which the launcher only holds open
    os.kill(os.getpid(), signal.SIGTERM)


def _free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as closing:
        held = [closing.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in held]


def _start(
    command: list[str],
    addresses: list[str],
    cards: list[str],
    rank: int,
    closing: contextlib.ExitStack,
) -> subprocess.Popen:
    place = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
    environment = os.environ | {
        "TF_CONFIG": json.dumps(place),
        "PYTHONPATH": os.pathsep.join(sys.path),
        "TFRL_LAUNCHER": "1",
    }
    environment |= {"CUDA_VISIBLE_DEVICES": cards[rank]} if cards else {}
    # In a process group of their own, so that Ctrl-C reaches the chief once, through `_wait`.
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, process_group=0)
    closing.callback(closing.enter_context(worker).kill)
    return worker


def _wait(workers: list[subprocess.Popen], signals: list[int]) -> subprocess.Popen | None:
    """Until all have ended or one has failed, which it gives."""
    passed_on = False
    while True:
        statuses = [worker.poll() for worker in workers]
        if failed := [worker for worker, status in zip(workers, statuses, strict=True) if status]:
            with contextlib.suppress(subprocess.TimeoutExpired):
                workers[0].wait(_SECONDS_TO_EXPLAIN)
            return failed[0]
        if None not in statuses:
            return None
        if signals and not passed_on:
            workers[0].send_signal(signal.SIGTERM)
            passed_on = True
        time.sleep(0.1)


def _remove_if_unused(directory: Path) -> None:
    if directory.is_dir() and [path.name for path in directory.iterdir()] in ([], [".lock"]):
        (directory / ".lock").unlink(missing_ok=True)
        directory.rmdir()
