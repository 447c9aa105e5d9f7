"""Categorical columns, whose labels become numbers and then one-hot codes."""

import collections
import re
from collections.abc import Sequence

import numpy as np

from tfrl.datasets.dataset import DatasetConfig, PolicyFormat
from tfrl.datasets.tables.columns import OBSERVATION_FIELDS, category_names, natural_order
from tfrl.datasets.tables.log import Log, check_size, text_key
from tfrl.errors import DatasetError
from tfrl.wrappers.action_columns import action_labels
from tfrl.wrappers.rows import Column, Table, label_key, list_labels

_MAX_LABELS = 1_000
_MAX_QUANTITIES = 12  # such as 10 mg and 20 mg, that may still be meant as labels
# A band such as (18, 25] is a label.
_QUANTITY = re.compile(r"(?![(\[].*,.*[)\]]$)\W{0,3}\d[\d.,:/' -]*\D{0,8}")


def code_labels(
    texts: Sequence[np.ndarray], name: str, declared: bool, known: Sequence[str] = ()
) -> tuple[list[str], list[np.ndarray]]:
    """Returns the labels that some columns share, and each column as numbers with NaN for a gap.

    Spellings that differ only in letter case are one label, which keeps the commonest spelling. If
    a policy's labels are `known`, those are the result. Text that looks like a quantity is refused,
    unless the column was `declared` a category.
    """
    counts = collections.Counter(label for text in texts for label in text if label)
    spellings: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings.setdefault(label_key(label), label)
    keys = sorted(spellings, key=lambda key: (natural_order(key), key))
    labels = [key if key.isdecimal() else spellings[key] for key in keys]
    if known:
        labels = list(known)
        keys = [label_key(label) for label in known]
        if unknown := [spellings[key] for key in sorted(spellings.keys() - set(keys))]:
            raise DatasetError(
                f"{name} is {list_labels(unknown)} in the data, which the policy's log never had. "
                f"It knows {list_labels(known)}. Leave out the episodes that have it."
            )
    elif not declared and len(keys) > _MAX_QUANTITIES and all(map(_QUANTITY.fullmatch, keys)):
        raise DatasetError(
            f"{name} holds text such as {labels[-1]!r}, which looks like a quantity or a date. "
            "Write plain numbers, with no unit and no thousands separators. If these are labels, "
            f"add --category_columns={name!r}."
        )
    if len(keys) > _MAX_LABELS:
        raise DatasetError(
            f"{name} holds {len(keys):,} different texts, such as {list_labels(labels[:3])}, and a "
            f"category may have {_MAX_LABELS:,}. Group them, or leave the column out of "
            "--observation_columns."
        )
    numbers = {key: float(number) for number, key in enumerate(keys)}
    codes = {label: numbers[label_key(label)] for label in counts} | {"": np.nan}
    return labels, [np.fromiter(map(codes.__getitem__, text), np.float32) for text in texts]


def code_observations(log: Log, config: DatasetConfig, known: Table | None) -> list[Column]:
    """Puts the number of each label in the observations, and returns their columns.

    The labels and fill values of a `known` table, which is a policy's, take precedence.
    """
    fields, declared = log.fields, category_names(log.columns, config)
    present = [field for field in OBSERVATION_FIELDS if field in fields]
    earlier = {column.name.casefold(): column for column in known.columns} if known else {}
    columns, start = [], 0
    for index, name in enumerate(log.columns["observations"]):
        before = earlier.get(name.casefold(), Column(name))
        texts = [fields.pop(key) for field in present if (key := text_key(field, index)) in fields]
        labels: list[str] = []
        if texts and len(texts) < len(present):
            raise DatasetError(
                f"Only one of {name} and its next observation is text. Check "
                f"next_observation_columns, or add --category_columns={name!r}."
            )
        if texts:
            labels, codes = code_labels(texts, name, name in declared, before.labels)
            for field, numbers in zip(present, codes, strict=True):
                fields[field] = fields[field].reshape(len(log), -1)
                fields[field][:, start] = numbers
        size = len(labels) or log.widths[index]
        usual = before.usual if len(before.usual) == size else ()
        columns.append(Column(name, size, labels, usual, log.words.get(name, ())))
        start += log.widths[index]
    return columns


def one_hot_observations(log: Log, columns: Sequence[Column]) -> None:
    """Replaces the number of each label in the observations by its one-hot code."""
    if not any(column.labels for column in columns):
        return
    for field in log.fields.keys() & OBSERVATION_FIELDS:
        check_size(8.0 * len(log) * sum(column.size for column in columns))
        parts = np.split(log.fields[field], np.cumsum(log.widths)[:-1], axis=1)
        coded = [
            part == np.arange(column.size) if column.labels else part
            for column, part in zip(columns, parts, strict=True)
        ]
        log.fields[field] = np.hstack(coded, dtype=np.float32)


def check_same_columns(given: PolicyFormat, wanted: PolicyFormat) -> None:
    """Refuses data whose numbers would mean something else to an environment or a policy."""
    ours, theirs = (
        {**(each.table.labels() if each.table else {}), **action_labels(each.action_space)}
        for each in (given, wanted)
    )
    if bool(ours) != bool(theirs):
        raise DatasetError(
            "Only one of the data and the environment or policy has categories in text, and "
            "nothing says which number stands for which label. Write both alike, or leave out "
            "env_name."
        )
    if ours != theirs:
        raise DatasetError(
            "The data's categories have other labels or places than the policy's. Give the file "
            "or the frame itself, and not a Dataset, with the run's own observation_columns."
        )
