"""D4RL's data sets by name (Fu et al. 2020, arXiv:2004.07219), without the d4rl package."""

import itertools
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import h5py

from tfrl.datasets.dataset import Task
from tfrl.errors import DatasetError

BASE_URL = "https://rail.eecs.berkeley.edu/datasets/offline_rl/"
# Only ever named in a message: whether to trust it is the user's choice.
_UNOFFICIAL_MIRROR = "https://huggingface.co/datasets/imone/D4RL/resolve/main/{file}"
_RETRIES = 3

# The returns of a random and of an expert policy.
_LOCOMOTION = {
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
    "Ant": (-325.6, 3879.7),
}
_ADROIT = {
    "pen": (96.262799, 3076.8331017826877),
    "hammer": (-274.856578, 12794.134825156867),
    "door": (-56.512833, 2880.5693087298737),
    "relocate": (-6.425911, 4233.877797728884),
}
_MAZE2D = {  # the episode limit, then the references for sparse and for dense rewards
    "open": (150, (0.01, 20.66), (11.17817, 27.166538620695782)),
    "umaze": (300, (23.85, 161.86), (68.537689, 193.66285642381482)),
    "medium": (600, (13.13, 277.39), (44.264742, 297.4552547777125)),
    "large": (800, (6.7, 273.99), (30.569041, 303.4857382709002)),
}


class Entry(NamedTuple):
    """An entry of the catalogue gives a data set's path under the base URL, and its task."""

    path: str
    task: Task


def _locomotion() -> Iterator[tuple[str, Entry]]:
    qualities = ["random", "medium", "expert", "medium-replay", "medium-expert"]
    for env, references in _LOCOMOTION.items():
        # Not v5, whose Walker2d has other physics and whose Hopper has other rewards.
        body, task = env.lower(), Task(f"{env}-v4", {}, 1000, references)
        for quality in [*qualities, "random-expert"] if body == "ant" else qualities:
            file = f"{body}_{quality.replace('medium-replay', 'mixed').replace('-', '_')}"
            file = file.replace("walker2d_mixed", "walker_mixed")
            yield f"{body}-{quality}-v0", Entry(f"gym_mujoco/{file}.hdf5", task)
        for quality, version in itertools.product([*qualities, "full-replay"], ["v1", "v2"]):
            path = f"gym_mujoco_{version}/{body}_{quality.replace('-', '_')}-{version}.hdf5"
            yield f"{body}-{quality}-{version}", Entry(path, task)


def _antmaze() -> Iterator[tuple[str, Entry]]:
    mazes = {"umaze": "u-maze", "medium": "big-maze", "large": "hardest-maze"}
    for size, maze in mazes.items():
        limit = 700 if size == "umaze" else 1000
        task = Task("tfrl.envs.mazes:AntMaze", {"maze": size}, limit, (0.0, 1.0))
        for kind in ["" if size == "umaze" else "-play", "-diverse"]:
            starts, goals = bool(kind), kind == "-diverse"
            file = f"Ant_maze_{maze}_noisy_multistart_{starts}_multigoal_{goals}_sparse"
            yield f"antmaze-{size}{kind}-v0", Entry(f"ant_maze_new/{file}.hdf5", task)
            yield f"antmaze-{size}{kind}-v2", Entry(f"ant_maze_v2/{file}_fixed.hdf5", task)


def _maze2d() -> Iterator[tuple[str, Entry]]:
    for size, (limit, sparse, dense) in _MAZE2D.items():
        version, ending = ("v0", "") if size == "open" else ("v1", "-v1")
        for kind, rewards, references in [("", "sparse", sparse), ("-dense", "dense", dense)]:
            path = f"maze2d/maze2d-{size}-{rewards}{ending}.hdf5"
            kwargs = {"maze": size, "dense": bool(kind)}
            task = Task("tfrl.envs.mazes:Maze2D", kwargs, limit, references)
            yield f"maze2d-{size}{kind}-{version}", Entry(path, task)


def _adroit() -> Iterator[tuple[str, Entry]]:
    endings = {
        "human": "v0_demos_clipped",
        "cloned": "demos-v0-bc-combined",
        "expert": "v0_expert_clipped",
    }
    for tool, references in _ADROIT.items():
        env_name = f"tfrl.envs.{'door' if tool == 'door' else 'adroit'}:{tool.title()}"
        task = Task(env_name, {}, 100 if tool == "pen" else 200, references)
        for quality, ending in endings.items():
            yield f"{tool}-{quality}-v0", Entry(f"hand_dapg/{tool}-{ending}.hdf5", task)
            yield f"{tool}-{quality}-v1", Entry(f"hand_dapg_v1/{tool}-{quality}-v1.hdf5", task)


def _kitchen() -> Iterator[tuple[str, Entry]]:
    files = {
        "complete": "mini_kitchen_microwave_kettle_light_slider",
        "partial": "kitchen_microwave_kettle_light_slider",
        "mixed": "kitchen_microwave_kettle_bottomburner_light",
    }
    for quality, file in files.items():
        fourth = "bottom burner" if quality == "mixed" else "slide cabinet"
        goals = {"goals": ["microwave", "kettle", "light switch", fourth]}
        task = Task("tfrl.envs.kitchen:Kitchen", goals, 280, (0, 4))
        yield f"kitchen-{quality}-v0", Entry(f"kitchen/{file}-v0.hdf5", task)


CATALOGUE = dict(itertools.chain(_locomotion(), _antmaze(), _maze2d(), _adroit(), _kitchen()))


def fetch(name: str) -> Path:
    """Returns the data set's file in D4RL's cache, and downloads it first if it is not there."""
    cache = Path(os.environ.get("D4RL_DATASET_DIR") or "~/.d4rl/datasets").expanduser()
    remote = CATALOGUE[name].path
    path = cache / Path(remote).name
    if path.exists():
        return path
    base = os.environ.get("TFRL_D4RL_URL") or BASE_URL
    url = base.format(file=path.name) if "{file}" in base else f"{base.rstrip('/')}/{remote}"
    try:
        _download(url, path)
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split()[:40]).rstrip(".")
        raise DatasetError(
            f"Cannot download {url}: {cause}.\nPut that file at {path}, or set TFRL_D4RL_URL to a "
            "mirror. Many projects use this unofficial one, which D4RL's authors do not run: "
            f"TFRL_D4RL_URL='{_UNOFFICIAL_MIRROR}'"
        ) from error
    return path


def _download(url: str, path: Path) -> None:
    """Pooch retries, compares the checksum, and gives the file its name only once it is whole."""
    import pooch  # slow to import, and rarely needed

    def download_hdf5(url: str, partial: str, store: pooch.Pooch) -> None:
        # Pooch's temporary file is private. Made anew, it has the mode that the umask gives.
        Path(partial).unlink()
        Path(partial).touch(exist_ok=False)
        pooch.HTTPDownloader(progressbar=True)(url, partial, store)
        try:
            h5py.File(partial, "r").close()
        except OSError as error:  # the only check where no checksum is known
            raise ValueError("what came is not a whole HDF5 file") from error

    store = pooch.Pooch(
        path.parent, "", {path.name: None}, {path.name: url}, retry_if_failed=_RETRIES
    )
    store.load_registry(Path(__file__).with_name("d4rl_checksums.txt"))
    if store.registry[path.name] is None:
        logging.getLogger(__name__).warning(
            f"No checksum is known for {path.name}, so its download is checked only for being a "
            "whole HDF5 file."
        )
    store.fetch(path.name, downloader=download_hdf5)
