"""The columns that are about a log's actions: the actions, their masks and their propensities."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium import spaces

from tfrl.datasets.action_spaces import (
    column_space,
    declared_action_space,
    fit_actions,
    infer_action_space,
    switch_space,
)
from tfrl.datasets.dataset import DatasetConfig, PolicyFormat
from tfrl.datasets.tables.categories import code_labels
from tfrl.datasets.tables.columns import category_names
from tfrl.datasets.tables.log import Log, text_key
from tfrl.errors import DatasetError
from tfrl.wrappers.action_columns import ActionColumns, action_labels
from tfrl.wrappers.rows import label_key, list_labels, split_labels
from tfrl.wrappers.spaces import Combinations

_BINS = 5
_CLEAR = 25  # a sum of squared standard scores that chance all but never gives
_TOLERATED = 0.05  # an error in a probability, such as rounding or a fitted model leaves


def read_actions(log: Log, config: DatasetConfig, like: PolicyFormat | None) -> list[str]:
    """Sets the log's action space if it is known, and returns the labels of actions in text."""
    fields, names = log.fields, log.columns["actions"]
    declared = category_names(log.columns, config)
    in_text = [name for index, name in enumerate(names) if text_key("actions", index) in fields]
    if in_text and len(names) > 1:
        _read_mixed_actions(log, config, action_labels(like.action_space) if like else {})
        return []
    if not in_text:
        space = declared_action_space(config, fields["actions"][0].size) or log.action_space
        if not space and like and isinstance(like.action_space, spaces.Discrete | Combinations):
            space = like.action_space
        elif not (space or like or config.legacy):
            space = switch_space(fields["actions"])
        log.action_space = space
        return []
    name = in_text[0]
    known = like.table.action_labels if like and like.table else ()
    texts = fields.pop(text_key("actions", 0))
    labels, [codes] = code_labels([texts], name, name in declared, known)
    if config.action_low or config.num_actions not in (None, len(labels)):
        raise DatasetError(
            f"The actions are the {len(labels)} labels in {name}. Drop num_actions, action_low and "
            "action_high."
        )
    fields["actions"] = codes.astype(np.int64)
    log.action_space = spaces.Discrete(len(labels))
    return labels


def _read_mixed_actions(
    log: Log, config: DatasetConfig, known: Mapping[str, Sequence[str]]
) -> None:
    """Puts the number of each label in the actions, whose columns get a space each."""
    names, actions, labels = log.columns["actions"], log.fields["actions"], {}
    if actions.shape[1] != len(names) or config.num_actions:
        raise DatasetError(
            "Beside an action in text, each action column must hold one number or one label, and "
            "num_actions does not apply."
        )
    declared = category_names(log.columns, config)
    for index, name in enumerate(names):
        if (texts := log.fields.pop(text_key("actions", index), None)) is not None:
            labels[name], [actions[:, index]] = code_labels(
                [texts], name, name in declared, known.get(name, ())
            )
    log.action_space = column_space(actions, names, labels, config)


def read_masks(log: Log, labels: list[str], named: bool) -> tuple[list[str], list[str]]:
    """Makes the field "action_masks" booleans of shape [N, actions].

    Columns that were not `named` by a flag may be about something else, and are then left out.

    Returns:
        The mask's columns, and the label of each action if a cell lists the legal ones.
    """
    names = log.columns.get("action_masks")
    if not names:
        return [], []
    numbers = log.fields.pop("action_masks")
    texts = [log.fields.pop(text_key("action_masks", i), None) for i in range(len(names))]
    space = log.action_space or infer_action_space(log.fields["actions"])
    listed: list[str] = []
    try:
        if not isinstance(space, spaces.Discrete):
            raise DatasetError("A mask needs discrete actions. Declare them with --num_actions.")
        if texts[0] is not None:
            listed = labels or [*map(str, space.start + np.arange(space.n))]
            masks = _masks_from_labels(texts[0], listed)
        else:
            masks = numbers.reshape(len(numbers), -1) != 0
            if labels:
                order = _columns_by_label(names, labels)
                masks, names = masks[:, order], [names[index] for index in order]
        _check_masks(masks, fit_actions(log.fields["actions"], space), space)
    except DatasetError as error:
        if named:
            raise
        del log.columns["action_masks"]
        if isinstance(space, spaces.Discrete):
            log.notes.append(f"{names[0]} is not used as a mask of legal actions. {error}")
        return [], []
    log.fields["action_masks"] = masks
    return names, listed


def _masks_from_labels(cells: np.ndarray, labels: list[str]) -> np.ndarray:
    keys = [*map(label_key, labels)]
    masks = {cell: np.isin(keys, [*map(label_key, split_labels(cell))]) for cell in set(cells)}
    return np.array([masks[cell] for cell in cells])


def _columns_by_label(names: list[str], labels: list[str]) -> list[int]:
    """Matches mask columns to labels by name, as labels have no order for columns to follow."""
    order = []
    for label in labels:
        ending = re.compile(rf"[\W_]{re.escape(label)}$", re.IGNORECASE)
        if not (found := [index for index, name in enumerate(names) if ending.search(name)]):
            raise DatasetError(
                f"The actions are {list_labels(labels)}, so a mask must list the legal ones, as "
                f"in {'|'.join(labels[:2])}, or be a column for each, as in action_mask_{label}."
            )
        order.append(min(found, key=lambda index: len(names[index])))
    return order


def _check_masks(masks: np.ndarray, actions: np.ndarray, space: spaces.Discrete) -> None:
    if masks.shape[1] != space.n:
        cure = f"If there are that many, add --num_actions={masks.shape[1]}."
        if actions.max() >= masks.shape[1]:
            cure = "If they are not counted from 0, name their column in --category_columns."
        raise DatasetError(
            f"A mask has {masks.shape[1]} entries, but the actions are {space}. {cure}"
        )
    if not (legal := masks[np.arange(len(masks)), actions - space.start]).all():
        raise DatasetError(
            f"The mask rules out the action that was taken in row {legal.argmin():,} (from 0). "
            "Give each row the mask of its own observation, with 1 for a legal action."
        )


def check_propensities(log: Log, named: bool) -> None:
    """Checks that a column holds the probability of each logged action.

    A column that was not `named` by a flag may be about something else, and is then left out.
    """
    if (given := log.fields.get("propensities")) is None:
        return
    name, actions = log.columns["propensities"][0], log.fields["actions"]
    space = log.action_space or infer_action_space(actions)
    if isinstance(space, spaces.Box | ActionColumns):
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
    """Whether the actions were clearly not taken as often as the probabilities say."""
    if actions.max() == 1 and given.max() > 0.5:  # or there may be actions that were never taken
        return _misfit(given, actions, _TOLERATED) > _CLEAR
    # Weighted by 1 / probability, each action's rows stand for the rows in which it was possible.
    weights = 1 / given.clip(1e-6)
    excess = np.bincount(actions, weights) - (1 + 4 * _TOLERATED) * len(given)
    return bool((excess > np.sqrt(_CLEAR * np.bincount(actions, weights**2))).any())


def _misfit(given: np.ndarray, actions: np.ndarray, tolerated: float) -> float:
    """Returns the Hosmer-Lemeshow statistic of how often the second of two actions was taken."""
    second = np.where(actions == 1, given, 1 - given)
    bins = (second * _BINS).astype(int).clip(0, _BINS - 1)
    errors = abs(np.bincount(bins, actions - second)) - tolerated * np.bincount(bins)
    variances = np.bincount(bins, second * (1 - second)) + 1
    return float((errors.clip(0) ** 2 / variances).sum())
