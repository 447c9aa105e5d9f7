"""The latest full state of a run, and the one before it."""

import contextlib
import itertools
import logging
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfrl.errors import RunFolderError
from tfrl.files import DamagedFileError, read_archive, read_documents, write_archive
from tfrl.runs.migrations import migrate_checkpoint_head, migrate_checkpoint_part


def save_checkpoint(run_dir: Path, step: int, parts: Iterable[Any]) -> None:
    """Adds a checkpoint, and only then drops all but the newest two."""
    write_archive(run_dir / "checkpoints" / f"state-{step:012d}.zip", parts)
    for path in _newest_first(run_dir)[2:]:
        path.unlink()


def load_checkpoint(run_dir: Path) -> Iterator[Any] | None:
    """The parts of the newest whole checkpoint, or None if the run has saved none."""
    damaged: dict[Path, DamagedFileError] = {}
    for path in _newest_first(run_dir):
        try:
            parts = read_archive(path)
        except DamagedFileError as error:
            damaged[path] = error
            continue
        for bad_path, problem in damaged.items():
            logging.getLogger(__name__).warning(f"{problem} Falling back to {path.name}.")
            bad_path.replace(bad_path.with_suffix(".damaged"))
        head = migrate_checkpoint_head(next(parts))
        return itertools.chain([head], map(migrate_checkpoint_part, parts))
    if damaged:
        raise RunFolderError(
            f"{' '.join(map(str, damaged.values()))} No whole checkpoint is left. Restore one from "
            "a backup, or start a new folder with --noresume."
        )
    return None


def last_variables(run_dir: Path) -> dict[str, Any]:
    """The variables in a run's newest checkpoint. With several workers, they are the chief's."""
    if (parts := load_checkpoint(run_dir)) is None:
        raise RunFolderError(f"{run_dir} has no checkpoint to go on from.")
    next(parts)  # the head
    state = next(parts)
    return state.get("worker", [state])[0]["variables"]


def has_checkpoint(run_dir: Path) -> bool:
    """Whether the run has a checkpoint, even a damaged one."""
    return bool(_newest_first(run_dir))


def checkpointed_settings(run_dir: Path) -> dict[str, Any]:
    """The copy of `config.toml` in the newest checkpoint that has one. Format 1 has none."""
    for path in _newest_first(run_dir):
        with contextlib.suppress(Exception):  # `load_checkpoint` reports what is damaged
            return tomllib.loads(next(read_documents(path))["settings"])
    return {}


def _newest_first(run_dir: Path) -> list[Path]:
    return sorted((run_dir / "checkpoints").glob("state-*.zip"), reverse=True)
