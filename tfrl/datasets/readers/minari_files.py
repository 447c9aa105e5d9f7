"""Finding a Minari data set's files, and checking them before the minari package trusts them."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import gymnasium
import h5py

from tfrl.config.stored_names import check_stored
from tfrl.datasets.readers.hdf5 import check_self_contained
from tfrl.errors import DatasetError, UsageError

MISMATCH_CURE = "Get the data set again, or correct its metadata.json if the files are right."


class _Incomplete(DatasetError):
    """A file is missing or cut short, as after a download that was broken off."""


def fetch(name: str) -> Path:
    """The folder of an id's files, downloaded first unless it is whole."""
    import minari

    folder, damage = minari.storage.get_dataset_path(name) / "data", ""
    try:
        check_folder(folder)
        return folder
    except _Incomplete as error:
        damage = f" {error}" if folder.exists() else ""
    try:
        with contextlib.redirect_stdout(sys.stderr):  # a command's output may be JSON
            # Unless forced, Minari takes any folder that exists for a finished download.
            minari.download_dataset(name, force_download=folder.parent.exists())
    except Exception as error:  # Minari passes on whatever its remote raises
        raise DatasetError(
            f"Minari cannot download it ({error!r}). It keeps data sets under "
            f"$MINARI_DATASETS_PATH, or else ~/.minari/datasets.{damage}"
        ) from error
    return folder


def check_folder(folder: Path) -> None:
    """Refuses metadata with which Minari would leave out episodes, or run code that it names."""
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise _incomplete(folder / "metadata.json") from error
    for key in ("data_format", "total_episodes", "total_steps", "dataset_id", "minari_version"):
        if key not in metadata:
            raise DatasetError(f"Its metadata.json lacks {key}. {MISMATCH_CURE}")
    for key in ("observation_space", "action_space"):
        if key not in metadata and not _names_registered_env(metadata, folder):
            raise DatasetError(
                f"Its metadata.json lacks {key}, and names no registered environment to take it "
                f"from. Add the text that `minari.serialization.serialize_space(env.{key})` gives."
            )
    stated = metadata["total_episodes"]
    if metadata["data_format"] == "hdf5":
        count = _count_groups(folder / "main_data.hdf5")
    else:  # Arrow and Parquet have a folder for each episode
        count = len({part.parent for part in folder.glob("[0-9]*/part-*")})
        if isinstance(stated, int) and count < stated:
            raise _Incomplete(
                f"{folder} has only {count:,} of the {stated:,} total_episodes in its "
                f"metadata.json. {MISMATCH_CURE}"
            )
    if count != stated:
        raise DatasetError(
            f"It has {count:,} episodes, but its metadata.json gives total_episodes as {stated!r}. "
            f"{MISMATCH_CURE}"
        )


def may_make(env_name: str, kwargs: Any, folder: Path) -> bool:
    """Whether the environment that a data set names can be made without trusting the data set."""
    whole = folder.absolute().parent if folder.absolute().name == "data" else folder
    try:
        check_stored({"env_name": env_name, "env_kwargs": kwargs}, whole)
    except UsageError:
        return False
    return True


def _names_registered_env(metadata: dict[str, Any], folder: Path) -> bool:
    """For a missing space, Minari calls the entry points in `env_spec`, whatever they are."""
    spec = json.loads(metadata.get("env_spec") or "{}")
    known = gymnasium.registry.get(spec.get("id"))
    same = known is not None and known.entry_point == spec.get("entry_point")
    plain = same and not spec.get("additional_wrappers")
    return plain and may_make(spec["id"], spec.get("kwargs"), folder)


def _count_groups(path: Path) -> int:
    try:
        with h5py.File(path, "r") as file:
            check_self_contained(file)
            return sum(name.startswith("episode_") for name in file)
    except (BlockingIOError, PermissionError):  # it may well be whole, so must not be replaced
        raise
    except OSError as error:
        raise _incomplete(path) from error


def _incomplete(path: Path) -> _Incomplete:
    return _Incomplete(f"{path} is missing or damaged. Get the data set again.")
