"""A run's folder: choosing it, holding it against other writers, and its `config.toml`."""

import contextlib
import functools
import itertools
import logging
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from tfrl.config.fields import to_text
from tfrl.config.settings import Settings, read_toml
from tfrl.errors import RunFolderError, UsageError
from tfrl.files import replacing
from tfrl.runs.checkpoints import checkpointed_settings, has_checkpoint
from tfrl.runs.migrations import migrate_settings
from tfrl.runs.summary import read_summary


@contextlib.contextmanager
def claim_folder(settings: Settings, resume: bool) -> Iterator[Path]:
    """Locks and yields a folder: the one that holds this run if `resume`, and else a new one."""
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


def holds_run(folder: Path) -> bool:
    """Whether training has begun in a folder."""
    return (folder / "config.toml").is_file() or has_checkpoint(folder)


def run_folder_of(file: str | os.PathLike[str] | None) -> Path | None:
    """The folder of the run whose `config.toml` the file is, or None for any other file."""
    path = Path(file or "").expanduser()
    if path.name != "config.toml" or not (path.parent / "checkpoints").is_dir():
        return None
    return path.parent if path.parent.name not in ("", "..") else path.parent.resolve()


def settings_in(file: str | os.PathLike[str] | None) -> dict[str, Any]:
    """The unchecked settings in the file that `config` names, which may be a run's."""
    if file is None:
        return {}
    folder = run_folder_of(file)
    return written_settings(folder) if folder else read_toml(Path(file))


def stored_settings(run_dir: Path) -> dict[str, Any]:
    """The settings of the run in a folder, with those that are newer than the run."""
    return migrate_settings(written_settings(run_dir))


def learned_settings(run_dir: Path) -> dict[str, Any]:
    """The settings under which a run's policy has learned, with none left open for a review."""
    settings = stored_settings(run_dir)
    for revision in (read_summary(run_dir) or {}).get("revisions", ()):
        settings |= revision["settings"]
    settings |= {"history": "off"} if settings["history"] == "auto" else {}
    return {
        name: value for name, value in settings.items() if (name, value) != ("discount", "none")
    }


def written_settings(run_dir: Path) -> dict[str, Any]:
    """The settings that a run wrote. What its `config.toml` has lost comes from a checkpoint."""
    path, backup = run_dir / "config.toml", checkpointed_settings(run_dir)
    try:
        stored, problem = read_toml(path), ""
    except UsageError as error:
        stored, problem = {}, str(error)
    # Every agent has a discount, and the agent's settings come last in the file.
    if lost := sorted({"agent", "discount", *backup} - stored.keys()):
        problem = problem or f"{path} is damaged: it lacks settings such as {lost[0]}."
        if not backup:
            raise RunFolderError(
                f"{problem} Restore it from a backup, or start a new folder with --noresume."
            )
        _warn_once(f"{problem} The settings come from the run's last checkpoint instead.")
    return backup | stored


@functools.lru_cache(maxsize=1)
def _warn_once(text: str) -> None:
    logging.getLogger(__name__).warning(text)


def is_unused(directory: Path) -> bool:
    """Whether the folder holds nothing, but for the lock that `claim_folder` leaves."""
    return all(path.name == ".lock" for path in directory.iterdir())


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
