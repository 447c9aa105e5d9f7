"""Measuring a stand-in for one of D4RL's simulators, by replaying steps of the user's own file.

Such an environment has a method `put`, which takes it to a logged state. With `needs_states`, that
also takes the file's positions and velocities. With `steps_from_rest`, it can take only a state at
rest, so that many steps are replayed from each episode's start.
"""

from pathlib import Path

import gymnasium
import h5py
import numpy as np

from tfrl.datasets.dataset import Dataset, episode_lengths, episode_starts
from tfrl.datasets.readers.hdf5 import check_self_contained
from tfrl.errors import UsageError

_REPLAYED_STEPS = 200
_STATES = "infos/qpos", "infos/qvel"
# The hands' contacts have changed with MuJoCo, and the kitchen's sensors are noisy.
_LARGEST_ERROR, _LARGEST_ROUGH_ERROR = 0.1, 0.5


def replay_error(env: gymnasium.Env, dataset: Dataset, path: Path | None = None) -> float | None:
    """Returns the median distance from the logged outcome, relative to the logged change.

    It is None if there is nothing to replay, as where the file at `path` lacks the states.
    """
    seen, steps = dataset.observations, _attribute(env, "steps_from_rest") or 1
    rows = np.flatnonzero(~dataset.ends)
    if steps > 1:
        rows = episode_starts(dataset.ends)[episode_lengths(dataset.ends) > steps]
    rows = rows[(dataset.next_observations[rows + steps - 1] != seen[rows]).any(axis=1)]
    rows = rows[:: max(len(rows) * steps // _REPLAYED_STEPS, 1)]
    states = _states(path, dataset.rows[rows]) if _attribute(env, "needs_states") else []
    if states is None or not len(rows):
        return None
    errors = []
    for row, *state in zip(rows, *states, strict=True):
        env.reset(seed=0)
        env.get_wrapper_attr("put")(seen[row], *state)
        reached = [env.step(action)[0] for action in dataset.actions[row : row + steps]][-1]
        logged = dataset.next_observations[row + steps - 1]
        errors.append(np.linalg.norm(reached - logged) / np.linalg.norm(logged - seen[row]))
    return float(np.median(errors))


def check_simulator(env: gymnasium.Env, dataset: Dataset, path: Path | None) -> str | None:
    """Refuses a stand-in that gets the logged steps wrong, and otherwise says how well it does."""
    if not env.has_wrapper_attr("put"):
        return None
    shapes = dataset.observations.shape[1:], dataset.actions.shape[1:]
    if shapes != (env.observation_space.shape, env.action_space.shape):
        raise UsageError("The data's observations or actions are not those of the simulator.")
    if (error := replay_error(env, dataset, path)) is None:
        return "The data lacks the states on which the simulator's error could be measured."
    sentence = f"The simulator misses the data's steps by {error:.0%} of their size."
    is_rough = _attribute(env, "needs_states") or _attribute(env, "steps_from_rest")
    if error > (_LARGEST_ROUGH_ERROR if is_rough else _LARGEST_ERROR):
        raise UsageError(sentence)
    return sentence


def _attribute(env: gymnasium.Env, name: str) -> int:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else 0


def _states(path: Path | None, rows: np.ndarray) -> list[np.ndarray] | None:
    if not (path and path.is_file() and h5py.is_hdf5(path)):
        return None
    with h5py.File(path) as file:
        check_self_contained(file)
        if not all(name in file for name in _STATES):
            return None
        return [np.array([file[name][row] for row in rows]) for name in _STATES]
