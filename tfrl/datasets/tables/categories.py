"""From columns of labels to numbers, and from there to one-hot codes."""

import collections
import re
from collections.abc import Sequence

import numpy as np

from tfrl.datasets.tables.columns import natural_order
from tfrl.datasets.tables.log import check_size
from tfrl.errors import DatasetError
from tfrl.wrappers.rows import Column, Table, label_key, list_labels

MOST_LABELS = 1_000
_MOST_QUANTITIES = 12  # such as 10 mg and 20 mg, that may still be meant as labels
# A band such as (18, 25] is a label.
_QUANTITY = re.compile(r"(?![(\[].*,.*[)\]]$)\W{0,3}\d[\d.,:/' -]*\D{0,8}")


def code_labels(
    texts: Sequence[np.ndarray], name: str, declared: bool, known: Sequence[str] = ()
) -> tuple[list[str], list[np.ndarray]]:
    """The labels that some columns share, and each column as their numbers, with NaN for a gap.

    Spellings that differ only in letter case are one label, which keeps the commonest. With the
    labels that are `known` to a policy, those are the result.
    """
    counts = collections.Counter(label for text in texts for label in text if label)
    spellings: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings.setdefault(label_key(label), label)
    keys = sorted(spellings, key=lambda key: (natural_order(key), key))
    labels = [key if key.isdecimal() else spellings[key] for key in keys]
    if known:
        labels, keys = list(known), [*map(label_key, known)]
        if unknown := [spellings[key] for key in sorted(spellings.keys() - set(keys))]:
            raise DatasetError(
                f"{name} is {list_labels(unknown)} in the data, which the policy's log never had. "
                f"It knows {list_labels(known)}. Leave out the episodes that have it."
            )
    elif not declared and len(keys) > _MOST_QUANTITIES and all(map(_QUANTITY.fullmatch, keys)):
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


def check_same_columns(given: Table | None, wanted: Table | None) -> None:
    """Refuses data whose numbers would mean something else to an environment or a policy."""
    ours, theirs = (table.labels() if table else {} for table in (given, wanted))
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
