"""Reading Minari's data sets, through the minari package."""

import contextlib
import json
import re
import sys
from pathlib import Path
from typing import Any

import gymnasium
import h5py
import numpy as np
from gymnasium import spaces

from tfrl.config.stored_names import check_stored
from tfrl.datasets.dataset import Task
from tfrl.datasets.readers.hdf5 import check_self_contained
from tfrl.datasets.tables.columns import Layout
from tfrl.datasets.tables.log import Log, make_log
from tfrl.envs.atari import SCREEN, is_atari
from tfrl.errors import DatasetError, TfrlError, UsageError, needs_extra
from tfrl.runtime.memory import check_memory
from tfrl.wrappers.checks import SpaceError, checked
from tfrl.wrappers.encoding import flatten_rows
from tfrl.wrappers.spaces import check_nesting, flat_size, leaves

_MISMATCH_CURE = "Get the data set again, or correct its metadata.json if the files are right."
_DAMAGED = "is missing or damaged. Get the data set again."


class _Incomplete(DatasetError):
    """A file is missing or cut short, as after a download that was broken off."""


def is_minari_id(name: str) -> bool:
    """Whether a name has the form of "mujoco/hopper/medium-v0"."""
    return bool(re.fullmatch(r"([\w-]+/)*[\w-]+-v\d+", name))


def minari_folder(path: Path) -> Path | None:
    """Returns the folder of a data set's files, if `path` is that folder, is in it or holds it."""
    candidates = [path.parent] if path.name == "main_data.hdf5" else [path / "data", path]
    for folder in candidates:
        metadata = folder / "metadata.json"
        if metadata.is_file() and b"minari_version" in metadata.read_bytes():
            return folder
    return None


def read_minari(source: str | Path) -> Log:
    """Reads a folder, or an id, which Minari downloads if it does not have it."""
    with needs_extra("minari", "Reading a Minari data set"):
        import minari

    try:
        folder = source if isinstance(source, Path) else _fetch(source)
        _check_folder(folder)
        dataset = minari.MinariDataset(folder)
        arrays, task = _arrays(dataset), _task(dataset, folder)
    except TfrlError as error:
        raise DatasetError(str(error)) from error.__cause__
    except Exception as error:  # Minari passes on whatever its storage raises
        raise DatasetError(
            f"Minari cannot load it ({error!r}). Its files may be damaged, or not have the spaces "
            f"that it declares. {_MISMATCH_CURE}"
        ) from error
    log = make_log(arrays, arrays, Layout({name: [name] for name in arrays}))
    log.observation_space, log.action_space = dataset.observation_space, dataset.action_space
    log.task = task
    return log


def _fetch(name: str) -> Path:
    """Returns the folder of an id's files, and downloads them first unless they are whole."""
    import minari

    folder = minari.storage.get_dataset_path(name) / "data"
    try:
        _check_folder(folder)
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


def _check_folder(folder: Path) -> None:
    """Refuses metadata with which Minari would leave out episodes, or run code that it names."""
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise _Incomplete(f"{folder / 'metadata.json'} {_DAMAGED}") from error
    for key in ("data_format", "total_episodes", "total_steps", "dataset_id", "minari_version"):
        if key not in metadata:
            raise DatasetError(f"Its metadata.json lacks {key}. {_MISMATCH_CURE}")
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
                f"metadata.json. {_MISMATCH_CURE}"
            )
    if count != stated:
        raise DatasetError(
            f"It has {count:,} episodes, but its metadata.json gives total_episodes as {stated!r}. "
            f"{_MISMATCH_CURE}"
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
        raise _Incomplete(f"{path} {_DAMAGED}") from error


def _arrays(dataset: Any) -> dict[str, np.ndarray]:
    """Joins the episodes' fields. Observations go straight to their place, as pixels are many."""
    space, total = dataset.observation_space, dataset.total_steps
    check_nesting(space, "observation space")
    if isinstance(dataset.action_space, spaces.Dict | spaces.Tuple | spaces.Text):
        raise DatasetError("Its actions are not a Box or Discrete, so no offline agent takes them.")
    dtype = np.dtype("u1" if all(leaf.dtype == np.uint8 for _, leaf in leaves(space)) else "f4")
    size = flat_size(space)
    what = f"Reading the {total:,} steps of {size:,} numbers that its metadata.json declares"
    cure = "Use a smaller data set, or a machine with more memory."
    check_memory(2 * total * size * dtype.itemsize, what, cure, DatasetError)
    current, following = (np.empty((total, size), dtype) for _ in range(2))
    episodes, end = [], 0
    for episode in dataset:
        steps = len(episode.rewards)
        if not steps:
            continue
        observations = _observations(episode, space, dtype)
        episodes.append(_other_fields(episode))
        end += steps
        if end <= total:
            current[end - steps : end] = observations[:-1]
            following[end - steps : end] = observations[1:]
    if end != total:
        raise DatasetError(
            f"It has {end:,} steps, but its metadata.json gives total_steps as {total}. "
            f"{_MISMATCH_CURE}"
        )
    if not episodes:
        raise DatasetError("It has no episodes.")
    others = {name: np.concatenate([rows[name] for rows in episodes]) for name in episodes[0]}
    return {"observations": current, "next_observations": following} | others


def _observations(episode: Any, space: spaces.Space, dtype: np.dtype) -> np.ndarray:
    rows, steps = episode.observations, len(episode.rewards)
    if isinstance(rows, np.ndarray) and len(rows) != steps + 1:
        raise DatasetError(
            f"episode_{episode.id} has {len(rows):,} observations for {steps:,} steps. It needs "
            "one more than steps: the last step's outcome."
        )
    try:
        return flatten_rows(space, checked(space, rows, "observations", (steps + 1,)), dtype)
    except SpaceError as error:
        raise DatasetError(f"In episode_{episode.id}, {error}. {_MISMATCH_CURE}") from None


def _other_fields(episode: Any) -> dict[str, np.ndarray]:
    steps = len(episode.rewards)
    for name in ("actions", "terminations"):
        if (count := len(getattr(episode, name))) != steps:
            raise DatasetError(
                f"episode_{episode.id} has {count:,} {name} for {steps:,} rewards. It needs one "
                "of each for every step."
            )
    return {
        "actions": episode.actions.reshape(steps, -1),
        "rewards": episode.rewards,
        "terminals": episode.terminations,
        "timeouts": np.arange(steps) == steps - 1,
    }


def _task(dataset: Any, folder: Path) -> Task:
    metadata = dataset.storage.metadata
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    references = None if low is None or high is None else (float(low), float(high))
    spec = dataset._eval_env_spec or dataset.env_spec
    # By id rather than by `recover_environment`, which would call whatever the file names.
    if spec is None or spec.additional_wrappers:
        return Task(reference_scores=references)
    name = spec.id
    if name not in gymnasium.registry:
        name = f"{re.split('[.:]', str(spec.entry_point))[0]}:{name}"
    # Without a version, "package:id" could name a function, which would then be called.
    is_id = ":" not in name or re.fullmatch(r"\w+:[\w./-]+-v\d+", name)
    if not (is_id and may_make(name, spec.kwargs, folder)):
        return Task(max_episode_steps=spec.max_episode_steps, reference_scores=references)
    kwargs = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    if is_atari(name) and dataset.observation_space.shape != SCREEN:
        kwargs["preprocess"] = False
    return Task(name, kwargs, spec.max_episode_steps, references)
