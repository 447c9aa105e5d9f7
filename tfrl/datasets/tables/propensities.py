"""Whether a column holds the probability of each logged action."""

import numpy as np
from gymnasium import spaces

from tfrl.datasets.action_spaces import infer_action_space
from tfrl.datasets.tables.log import Log
from tfrl.errors import DatasetError

_BINS = 5
_CLEAR = 25  # a sum of squared standard scores that chance all but never gives
_TOLERATED = 0.05  # an error in a probability, such as rounding or a fitted model leaves


def check_propensities(log: Log, named: bool) -> None:
    """A column that was not `named` by a flag may be about something else, and is then left out."""
    if (given := log.fields.get("propensities")) is None:
        return
    name, actions = log.columns["propensities"][0], log.fields["actions"]
    space = log.action_space or infer_action_space(actions)
    if isinstance(space, spaces.Box):
        del log.fields["propensities"]
        log.notes.append(f"{name} is not used, as actions that are quantities have no probability.")
        return
    rows = actions.reshape(len(actions), -1)
    actions = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
    if actions.max() == 1 and ((given >= 0) & (given <= 1)).all():
        # Studies of a treatment log its probability in every row, whatever was done.
        readings = [given, *(np.where(actions == one, given, 1 - given) for one in (1, 0))]
        misfits = [_misfit(each, actions, 0) for each in readings]
        best = int(np.argmin(misfits))
        if misfits[0] - misfits[best] > _CLEAR / 2 and not _contradicted(readings[best], actions):
            given = log.fields["propensities"] = readings[best]
            log.notes.append(
                f"{name} is the probability of the same action in every row. Where the other one "
                "was taken, 1 minus it is used."
            )
    if (bad := (given <= 0) | (given > 1 + 1e-6)).any():
        row = int(bad.argmax())
        fault = (
            f"{name} is {given[row]:g} in row {row:,} (from 0), but the probability of an action "
            "that was taken is above 0 and at most 1. Give no percentages and no logarithms."
        )
        if named:
            raise DatasetError(fault)
    elif not named and _contradicted(given, actions):
        fault = (
            "The actions were not taken as often as it says. To use it all the same, name it with "
            "--propensity_column."
        )
    else:
        return
    del log.fields["propensities"], log.columns["propensities"]
    log.notes.append(f"{name} is not used as the probability of the logged action. {fault}")


def _contradicted(given: np.ndarray, actions: np.ndarray) -> bool:
    if actions.max() == 1 and given.max() > 0.5:  # or there may be actions that were never taken
        return _misfit(given, actions, _TOLERATED) > _CLEAR
    # Weighted by 1 / probability, each action's rows stand for the rows in which it was possible.
    weights = 1 / given.clip(1e-6)
    excess = np.bincount(actions, weights) - (1 + 4 * _TOLERATED) * len(given)
    return bool((excess > np.sqrt(_CLEAR * np.bincount(actions, weights**2))).any())


def _misfit(given: np.ndarray, actions: np.ndarray, tolerated: float) -> float:
    """The Hosmer-Lemeshow statistic, of how often the second of two actions was taken."""
    second = np.where(actions == 1, given, 1 - given)
    bins = (second * _BINS).astype(int).clip(0, _BINS - 1)
    errors = abs(np.bincount(bins, actions - second)) - tolerated * np.bincount(bins)
    variances = np.bincount(bins, second * (1 - second)) + 1
    return float((errors.clip(0) ** 2 / variances).sum())
