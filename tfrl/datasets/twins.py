"""Whether a simulator stands in for the one that made a data set."""

import gymnasium
import numpy as np

from tfrl.datasets.dataset import Dataset
from tfrl.errors import UsageError

_SAMPLE, _MOST_ERROR = 200, 0.1


def replay_error(env: gymnasium.Env, dataset: Dataset) -> float:
    """The median distance from the logged next observation, as a share of the logged change.

    `env` must have a method `put`, which takes it to the state that an observation shows.
    """
    changes = np.linalg.norm(dataset.next_observations - dataset.observations, axis=1)
    rows = np.flatnonzero(~dataset.ends & (changes > 0))
    errors = []
    for row in rows[:: max(len(rows) // _SAMPLE, 1)]:
        env.reset(seed=0)
        env.get_wrapper_attr("put")(dataset.observations[row])
        reached = env.step(dataset.actions[row])[0]
        errors.append(np.linalg.norm(reached - dataset.next_observations[row]) / changes[row])
    return float(np.median(errors)) if errors else np.inf


def check_twin(env: gymnasium.Env, dataset: Dataset) -> None:
    """Refuses a simulator that can replay the data's steps, and gets them wrong."""
    if not env.has_wrapper_attr("put"):
        return
    shapes = dataset.observations.shape[1:], dataset.actions.shape[1:]
    if shapes != (env.observation_space.shape, env.action_space.shape):
        raise UsageError("The data's observations or actions are not those of the task's twin.")
    if (error := replay_error(env, dataset)) > _MOST_ERROR:
        raise UsageError(f"The task's twin misses the data's steps by {error:.0%} of their size.")
