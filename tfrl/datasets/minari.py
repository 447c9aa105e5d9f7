"""Reading Minari's data sets, through the minari package."""

import re
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import Task
from tfrl.datasets.log import Log, gather_fields
from tfrl.errors import DatasetError, needs_extra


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
        if isinstance(source, Path):
            dataset = minari.MinariDataset(source)
        else:
            dataset = minari.load_dataset(source, download=True)
        episodes = [_rows(episode, dataset.observation_space) for episode in dataset]
    except DatasetError:
        raise
    except Exception as error:  # Minari passes on whatever its storage or remote raises
        raise DatasetError(
            f"Minari cannot load it ({error}). It keeps data sets under $MINARI_DATASETS_PATH, or "
            "else ~/.minari/datasets."
        ) from error
    if not episodes:
        raise DatasetError("It has no episodes.")
    arrays = {name: np.concatenate([rows[name] for rows in episodes]) for name in episodes[0]}
    log = gather_fields(arrays, {name: [name] for name in arrays})
    log.observation_space, log.action_space = dataset.observation_space, dataset.action_space
    log.task = _task(dataset)
    return log


def _rows(episode: Any, space: spaces.Space) -> dict[str, np.ndarray]:
    observations, steps = _flatten(space, episode.observations), len(episode.rewards)
    if len(observations) != steps + 1:
        raise DatasetError(
            f"episode_{episode.id} has {len(observations):,} observations for {steps:,} steps. It "
            "needs one more than steps: the last step's outcome."
        )
    if not isinstance(episode.actions, np.ndarray):
        raise DatasetError("Its actions are not a Box or Discrete, so no offline agent takes them.")
    return {
        "observations": observations[:-1],
        "next_observations": observations[1:],
        "actions": episode.actions.reshape(steps, -1),
        "rewards": episode.rewards,
        "terminals": episode.terminations,
        "timeouts": np.arange(steps) == steps - 1,
    }


def _flatten(space: spaces.Space, rows: Any) -> np.ndarray:
    """`gymnasium.spaces.flatten` of each row."""
    if isinstance(space, spaces.Dict):
        return np.hstack([_flatten(part, rows[key]) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return np.hstack([_flatten(part, rows[index]) for index, part in enumerate(space)])
    if isinstance(space, spaces.Box):
        return np.asarray(rows, np.float32).reshape(len(rows), -1)
    return np.array([spaces.flatten(space, row) for row in rows], np.float32)


def _task(dataset: Any) -> Task:
    metadata = dataset.storage.metadata
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    references = None if low is None or high is None else (float(low), float(high))
    spec = dataset._eval_env_spec or dataset.env_spec
    # By id rather than by `recover_environment`, which would call whatever the file names.
    if spec is None or spec.additional_wrappers:
        return Task(reference_scores=references)
    package = re.split("[.:]", str(spec.entry_point))[0]
    name = spec.id if spec.id in gymnasium.registry else f"{package}:{spec.id}"
    kwargs = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    return Task(name, kwargs, spec.max_episode_steps, references)
