"""Reading Minari's data sets, through the minari package."""

import re
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import Task
from tfrl.datasets.readers.minari_files import MISMATCH_CURE, check_folder, fetch, may_make
from tfrl.datasets.tables.log import Log, gather_fields
from tfrl.envs.atari import SCREEN, is_atari
from tfrl.errors import DatasetError, TfrlError, needs_extra
from tfrl.runtime.memory import check_memory
from tfrl.wrappers.frames import leaves
from tfrl.wrappers.observations import Misfit, flatten_rows
from tfrl.wrappers.spaces import check_nesting, flat_size


def is_minari_id(name: str) -> bool:
    """Whether a name has the form of "mujoco/hopper/medium-v0"."""
    return bool(re.fullmatch(r"([\w-]+/)*[\w-]+-v\d+", name))


def minari_folder(path: Path) -> Path | None:
    """The folder with a data set's files, if `path` is that folder, is in it, or holds it."""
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
        folder = source if isinstance(source, Path) else fetch(source)
        check_folder(folder)
        dataset = minari.MinariDataset(folder)
        arrays, task = _arrays(dataset), _task(dataset, folder)
    except TfrlError as error:
        raise DatasetError(str(error)) from error.__cause__
    except Exception as error:  # Minari passes on whatever its storage raises
        raise DatasetError(
            f"Minari cannot load it ({error!r}). Its files may be damaged, or not have the spaces "
            f"that it declares. {MISMATCH_CURE}"
        ) from error
    log = gather_fields(arrays, {name: [name] for name in arrays})
    log.observation_space, log.action_space = dataset.observation_space, dataset.action_space
    log.task = task
    return log


def _arrays(dataset: Any) -> dict[str, np.ndarray]:
    """Each field of all episodes. Observations go straight to their place, as pixels are many."""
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
        if not (steps := len(episode.rewards)):
            continue
        observations = _observations(episode, space, dtype)
        episodes.append(_other_fields(episode))
        if (end := end + steps) <= total:
            current[end - steps : end] = observations[:-1]
            following[end - steps : end] = observations[1:]
    if end != total:
        raise DatasetError(
            f"It has {end:,} steps, but its metadata.json gives total_steps as {total}. "
            f"{MISMATCH_CURE}"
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
        return flatten_rows(space, rows, steps + 1, dtype)
    except Misfit as misfit:
        raise DatasetError(f"In episode_{episode.id}, {misfit}. {MISMATCH_CURE}") from None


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
