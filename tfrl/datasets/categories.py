"""From columns of labels to numbers, and from there to one-hot codes."""

import collections
import dataclasses
import re
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from tfrl.datasets.columns import natural_order
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.log import check_size
from tfrl.errors import DatasetError
from tfrl.wrappers.rows import Column, Table, label_key, list_labels

MOST_LABELS = 1_000
_MOST_QUANTITIES = 12  # such as 10 mg and 20 mg, that may still be meant as labels
_QUANTITY = re.compile(r"\W{0,3}\d[\d.,:/' -]*\D{0,8}")


def code_labels(
    texts: Sequence[np.ndarray], name: str, declared: bool
) -> tuple[list[str], list[np.ndarray]]:
    """The labels that some columns share, and each column as their numbers, with NaN for a gap.

    Spellings that differ only in letter case are one label, which keeps the commonest.
    """
    counts = collections.Counter(label for text in texts for label in text if label)
    spellings: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings.setdefault(label_key(label), label)
    keys = sorted(spellings, key=lambda key: (natural_order(key), key))
    labels = [key if key.isdecimal() else spellings[key] for key in keys]
    if not declared and len(keys) > _MOST_QUANTITIES and all(map(_QUANTITY.fullmatch, keys)):
        raise DatasetError(
            f"{name} holds text such as {labels[-1]!r}, which looks like a quantity or a date. "
            "Write plain numbers, with no unit and no thousands separators. If these are labels, "
            f"add --category_columns={name!r}."
        )
    if len(keys) > MOST_LABELS:
        raise DatasetError(
            f"{name} holds {len(keys):,} different texts, such as {list_labels(labels[:3])}, and a "
            f"category may have {MOST_LABELS:,}. Group them, or leave the column out of "
            "--observation_columns."
        )
    numbers = {key: float(number) for number, key in enumerate(keys)}
    codes = {label: numbers[label_key(label)] for label in counts} | {"": np.nan}
    return labels, [np.fromiter(map(codes.__getitem__, text), np.float32) for text in texts]


def one_hot(rows: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Rows in which each category is one number, with a code in its place."""
    check_size(8.0 * len(rows) * sum(column.size for column in columns))
    ends = np.cumsum([1 if column.labels else column.size for column in columns])
    parts = zip(columns, np.split(rows, ends[:-1], axis=1), strict=True)
    coded = [part == np.arange(column.size) if column.labels else part for column, part in parts]
    return np.hstack(coded, dtype=np.float32)


def with_labels_of(dataset: Dataset, wanted: Table | None) -> Dataset:
    """The data in the codes of a policy's own log, which may have had more labels."""
    given = dataset.table
    if given is wanted or not any(table and table.has_labels for table in (given, wanted)):
        return dataset
    if not (given and wanted and wanted.has_labels):
        raise DatasetError(
            "Only one of the data and the environment or policy has categories in text, and "
            "nothing says which number stands for which label. Write both alike, or leave out "
            "env_name."
        )
    found = {
        c.name.casefold(): (c, span) for c, span in zip(given.columns, given.spans, strict=True)
    }
    places = []
    for column in wanted.columns:
        own, span = found.get(column.name.casefold(), (None, slice(0)))
        if own is None or bool(own.labels) != bool(column.labels):
            kind = "text" if column.labels else "numbers"
            raise DatasetError(
                f"The policy takes a column {column.name!r} of {kind}, and the data has none."
            )
        inside = _places(own.labels, column.labels, column.name) if own.labels else range(own.size)
        places += [span.start + place if place >= 0 else -1 for place in inside]

    def recoded(values: np.ndarray, places: Sequence[int]) -> np.ndarray:
        return values[..., places] * (np.array(places) >= 0)

    actions, masks = dataset.actions, dataset.action_masks
    if given.action_labels or wanted.action_labels:
        labels = given.action_labels or [*map(str, range(int(actions.max()) + 1))]
        options = _places(labels, wanted.action_labels, given.action_columns[0])
        actions = np.array([options.index(number) for number in range(len(labels))])[actions]
        masks = None if masks is None else recoded(masks, options)
    return dataclasses.replace(
        dataset,
        observations=recoded(dataset.observations, places),
        next_observations=recoded(dataset.next_observations, places),
        observation_space=spaces.Box(-np.inf, np.inf, (len(places),)),
        actions=actions,
        action_masks=masks,
        table=wanted,
    )


def _places(given: Sequence[str], wanted: Sequence[str], name: str) -> list[int]:
    """Where each wanted label is among the given, or -1."""
    known, places = {*map(label_key, wanted)}, {label_key(x): i for i, x in enumerate(given)}
    if unknown := [label for label in given if label_key(label) not in known]:
        raise DatasetError(
            f"{name} is {list_labels(unknown)} in the data, which the policy's log never had. It "
            f"knows {list_labels(wanted) or 'only numbers'}. Leave out the episodes that have it."
        )
    return [places.get(label_key(label), -1) for label in wanted]
