"""The legal actions of each logged row."""

import re

import numpy as np
from gymnasium import spaces

from tfrl.datasets.action_spaces import fit_actions, infer_action_space
from tfrl.datasets.tables.log import Log, text_key
from tfrl.errors import DatasetError
from tfrl.wrappers.rows import label_key, list_labels, split_labels


def read_masks(log: Log, labels: list[str], named: bool) -> tuple[list[str], list[str]]:
    """Makes the field "action_masks" [N, options]. Gives `Table`'s mask_columns and mask_options.

    Columns that were not `named` by a flag may be about something else, and are then left out.
    """
    if not (names := log.columns.get("action_masks", [])):
        return [], []
    numbers = log.fields.pop("action_masks")
    texts = [log.fields.pop(text_key("action_masks", i), None) for i in range(len(names))]
    space = log.action_space or infer_action_space(log.fields["actions"])
    options: list[str] = []
    try:
        if not isinstance(space, spaces.Discrete):
            raise DatasetError("A mask needs discrete actions. Declare them with --num_actions.")
        if texts[0] is not None:
            options = labels or [*map(str, space.start + np.arange(space.n))]
            masks = _from_labels(texts[0], options)
        else:
            masks = numbers.reshape(len(numbers), -1) != 0
            if labels:
                order = _by_label(names, labels)
                masks, names = masks[:, order], [names[index] for index in order]
        _check(masks, fit_actions(log.fields["actions"], space), space)
    except DatasetError as error:
        if named:
            raise
        del log.columns["action_masks"]
        if isinstance(space, spaces.Discrete):
            log.notes.append(f"{names[0]} is not used as a mask of legal actions. {error}")
        return [], []
    log.fields["action_masks"] = masks
    return names, options


def _from_labels(cells: np.ndarray, labels: list[str]) -> np.ndarray:
    keys = [*map(label_key, labels)]
    masks = {cell: np.isin(keys, [*map(label_key, split_labels(cell))]) for cell in set(cells)}
    return np.array([masks[cell] for cell in cells])


def _by_label(names: list[str], labels: list[str]) -> list[int]:
    """Labels have no order that a list of numbers could follow."""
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


def _check(masks: np.ndarray, actions: np.ndarray, space: spaces.Discrete) -> None:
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
