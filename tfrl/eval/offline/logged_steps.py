"""A log beside what a policy would have done in it, as the estimators read both."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from tfrl.datasets.dataset import (
    Dataset,
    episode_lengths,
    episode_numbers,
    episode_starts,
    episode_steps,
    unit_numbers,
)
from tfrl.datasets.encoding import encoded_blocks, observation_moments
from tfrl.datasets.streams import in_blocks
from tfrl.errors import DatasetError
from tfrl.eval.offline.intervals import membership
from tfrl.networks.behavior import split_action
from tfrl.wrappers.pipeline import Pipeline

# From an agent's observations to its actions.
Choose = Callable[[np.ndarray], np.ndarray]

_MAX_WIDTH = 1_200  # a wider observation is projected
_PROJECTED_WIDTH = 128
_MAX_LABELS = 500  # the cost of a fit grows with the cube of its features
_BLOCK_ROWS = 4_096
_CLIP = 6.0


@dataclasses.dataclass(frozen=True)
class LoggedSteps:
    """A log's transitions, one a row, with the actions that a policy would have taken.

    Attributes:
        state: The standardised observation.
        action: The logged action: the index of one discrete choice, or else a vector, which has
            the one-hot code of each branch and then the continuous entries.
        chosen: The policy's action in the same state.
        num_actions: The number of discrete actions, or 0 if an action is a vector.
        code_size: The length of the codes with which such a vector begins.
        unit: The number of the machine, customer or the like that the row belongs to.
        is_stream: Whether the units are blocks of time, at whose ends episodes are cut.
        clock: The row's time or, where the log has none, the number of its episode.
        categories: Each category's labels as numbers, if `state` leaves the rarer ones out.
        projected: Whether `state` is only a random projection of an observation that is too wide.
        history: Sums over earlier steps, in which values are linear as well.
        controls: Covariates of the row's period, unit or label, whose effects a fit takes out.
        peers: The controls computed without the row's action, so that they can predict it.
    """

    state: np.ndarray
    next_state: np.ndarray
    action: np.ndarray
    chosen: np.ndarray
    next_chosen: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    num_actions: int
    code_size: int
    unit: np.ndarray
    is_stream: bool
    clock: np.ndarray
    categories: dict[str, np.ndarray]
    projected: bool
    history: np.ndarray
    next_history: np.ndarray
    controls: np.ndarray
    peers: np.ndarray

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """The first row of each episode."""
        return episode_starts(self.ended)

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """The number of rows in each episode."""
        return episode_lengths(self.ended)

    @functools.cached_property
    def timestep(self) -> np.ndarray:
        """The number of steps before each row in its episode."""
        return episode_steps(self.ended)

    def horizon(self, discount: float) -> float:
        """Returns the mean discounted number of steps: the return of a reward of 1 a step."""
        going_on = discount * (1 - self.terminated.mean())
        rest = 1 / (1 - going_on) if going_on < 1 else 0
        beyond = rest * discount**self.lengths @ ~self.terminated[self.ended]
        return float((np.sum(discount**self.timestep) + beyond) / len(self.starts))

    @functools.cached_property
    def members(self) -> np.ndarray:
        """Whether each replicate has each episode, shape [replicates, episodes]."""
        return membership(int(self.unit.max()) + 1)[:, self.unit[self.starts]]

    def mean(self, of_episodes: np.ndarray) -> np.ndarray:
        """Returns each replicate's mean of an array [episodes] or [replicates, episodes]."""
        return (self.members * of_episodes).sum(axis=1) / self.members.sum(axis=1)


def read_log(
    dataset: Dataset, pipeline: Pipeline, seed: int, is_stream: bool = False
) -> LoggedSteps:
    """Returns a data set's steps, with the logged actions in the place of a policy's."""
    if dataset.rewards is None:
        raise DatasetError("An estimate needs rewards. Name them with --reward_column.")
    seen = slice(pipeline.spec.numbers.stop)
    mean, std = (each[seen] for each in observation_moments(dataset, pipeline))
    # A flag or a label's code stays 0 or 1, so that a rare one counts for little.
    binary = np.isclose(std**2, mean * (1 - mean), rtol=1e-6, atol=0)
    scale = np.where(binary, 1, 1 / np.where(std > 0, std, np.inf))
    table = dataset.table
    labels = np.flatnonzero(binary & bool(table and any(x.labels for x in table.columns)))
    rarer = labels[np.argsort(-std[labels], kind="stable")[_MAX_LABELS:]]
    columns = np.setdiff1d(np.arange(len(mean)), rarer)
    projection = None
    if len(columns) > _MAX_WIDTH:  # such as images
        projection = np.random.default_rng(seed).normal(size=(len(columns), _PROJECTED_WIDTH))

    def standardize(observation: np.ndarray) -> np.ndarray:
        state = ((observation[:, columns] - mean[columns]) * scale[columns]).clip(-_CLIP, _CLIP)
        if projection is not None:
            state = state @ projection / len(columns) ** 0.5
        return state.astype(np.float32)

    blocks = [
        (standardize(block.observation), standardize(block.next_observation), block.action)
        for block in encoded_blocks(dataset, pipeline)
    ]
    state, next_state, action = map(np.concatenate, zip(*blocks, strict=True))
    state, next_state = _with_time_left(state, next_state, dataset)
    action, is_discrete = _coded(action, pipeline), pipeline.spec.action_kind == "discrete"
    unit, ended = in_blocks(dataset) if is_stream else (unit_numbers(dataset), dataset.ends)
    nothing = np.zeros((len(state), 0))
    return LoggedSteps(
        state=state,
        next_state=next_state,
        action=action,
        chosen=action,
        next_chosen=action,
        reward=dataset.rewards.astype(np.float64),
        terminated=dataset.terminals,
        ended=ended,
        num_actions=pipeline.spec.actions.mask_size * is_discrete,
        code_size=pipeline.spec.actions.mask_size * (not is_discrete),
        unit=unit,
        is_stream=is_stream,
        clock=episode_numbers(ended) if dataset.times is None else dataset.times,
        categories={
            column.name: dataset.observations[:, span].argmax(axis=1)
            for column, span in (zip(table.columns, table.spans, strict=True) if table else ())
            if column.labels and rarer.size
        },
        projected=projection is not None,
        history=nothing,
        next_history=nothing,
        controls=nothing,
        peers=nothing,
    )


def index_blocks(rows: np.ndarray) -> list[np.ndarray]:
    """Splits row numbers into pieces whose features take little memory."""
    return [rows[start : start + _BLOCK_ROWS] for start in range(0, len(rows), _BLOCK_ROWS)]


def with_policy(
    steps: LoggedSteps, choose: Choose, dataset: Dataset, pipeline: Pipeline
) -> LoggedSteps:
    """Adds a policy's actions. It acts on each observation, and on next ones that begin no row."""
    chosen, next_chosen = [], []
    for block in encoded_blocks(dataset, pipeline):
        chosen.append(np.asarray(choose(block.observation)))
        following = np.roll(chosen[-1], -1, axis=0)
        apart = (block.next_observation != np.roll(block.observation, -1, axis=0)).any(axis=1)
        apart &= ~block.terminated
        if apart.any():
            following[apart] = choose(block.next_observation[apart])
        next_chosen.append(following)
    now, then = (_coded(np.concatenate(each), pipeline) for each in (chosen, next_chosen))
    return dataclasses.replace(steps, chosen=now, next_chosen=then)


def _coded(action: np.ndarray, pipeline: Pipeline) -> np.ndarray:
    """Returns an agent's actions as the steps hold them, within any bounds."""
    if pipeline.spec.action_kind in ("discrete", "unbounded"):
        return action
    return np.hstack(split_action(action, pipeline.spec)).clip(-1, 1)


def _with_time_left(
    state: np.ndarray, next_state: np.ndarray, dataset: Dataset
) -> tuple[np.ndarray, np.ndarray]:
    """Adds the steps that are left, on which values depend if the task has a fixed length."""
    lengths = episode_lengths(dataset.ends)
    longest = int(lengths.max())
    at_full_length = dataset.terminals[dataset.ends] & (lengths == longest)
    if longest == 1 or at_full_length.sum() < len(lengths) / 10:
        return state, next_state
    left = longest - episode_steps(dataset.ends)

    def joined(numbers: np.ndarray, left: np.ndarray) -> np.ndarray:
        clock = np.c_[3.5 * left / longest - 1.75, 3 * 0.7**left, left == 1]  # at unit scale
        return np.hstack([numbers, clock], dtype=np.float32)

    return joined(state, left), joined(next_state, left - 1)
