"""Choosing a run's folder, and holding it against other writers."""

import contextlib
import itertools
import shlex
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfrl.config.fields import to_text
from tfrl.errors import RunFolderError
from tfrl.files import replacing
from tfrl.runs.settings import Settings, holds_run, stored_settings
from tfrl.runs.summary import read_summary


@contextlib.contextmanager
def claim_folder(settings: Settings, resume: bool) -> Iterator[Path]:
    """The run's folder, locked: the one that holds this run if `resume`, and else a new one."""
    directory = settings.directory()
    try:
        if resume:
            directory.mkdir(parents=True, exist_ok=True)
            _check_holds_same_run(directory, settings)
        else:
            directory = _make_new(directory)
        # The system releases the lock when its holder dies, so a killed run leaves none behind.
        lock = filelock.FileLock(directory / ".lock", blocking=False).acquire()
    except filelock.Timeout:
        raise RunFolderError(
            f"Another process is training in {directory}. Wait for it, or start a new folder with "
            "--noresume."
        ) from None
    except OSError as error:
        raise RunFolderError(
            f"Cannot write to {directory}: {error.strerror}. Choose another save_dir or run_name."
        ) from error
    with lock:
        yield directory


def save_settings(directory: Path, settings: Settings) -> None:
    """Writes `config.toml`, which marks the folder as a run's."""
    with replacing(directory / "config.toml") as file:
        file.write(settings.to_toml().encode())
    (directory / "checkpoints").mkdir(exist_ok=True)


def _make_new(wanted: Path) -> Path:
    wanted.parent.mkdir(parents=True, exist_ok=True)
    directory, numbers = wanted, itertools.count(2)
    while True:
        try:
            directory.mkdir()
        except FileExistsError:
            directory = wanted.with_name(f"{wanted.name}-{next(numbers)}")
        else:
            return directory


def _check_holds_same_run(directory: Path, settings: Settings) -> None:
    if not holds_run(directory):
        if any(not path.name.startswith(".") for path in directory.iterdir()):
            raise RunFolderError(f"{directory} holds files but no run. Choose another run_name.")
        return
    read_summary(directory)  # refuses a later format before its settings are misread
    stored = stored_settings(directory)
    if differences := settings.differences(stored):
        lines = [
            f"  {name}: {to_text(theirs)} there, {to_text(settings.values[name])} here"
            for name, theirs in differences.items()
        ]
        file = shlex.quote(str(directory / "config.toml"))
        raise RunFolderError(
            "\n".join([f"{directory} holds a run with other settings:", *lines])
            + f"\nChoose another run_name, or resume it with --config={file}."
        )
