"""The action space of a log that has set-points beside switches or labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.wrappers.rows import label_key, list_labels


class ActionColumns(spaces.Dict):
    """A Box of one number, or a Discrete, for each of a log's action columns, in their order.

    Attributes:
        labels: What each index stands for, in the columns that were text.
    """

    def __init__(
        self, columns: Sequence[tuple[str, spaces.Space]], labels: Mapping[str, Sequence[str]]
    ) -> None:
        super().__init__(list(columns))
        self.labels = {name: list(each) for name, each in labels.items()}

    def answer(self, batch: Mapping[str, np.ndarray]) -> Any:
        """Turns a batch into rows in the columns' order or, with labels, into a dict of columns."""
        columns = {name: np.ravel(batch[name]) for name in self}
        if not self.labels:
            return np.stack(list(columns.values()), 1, dtype=np.float32)
        return columns | {k: np.array(x, object)[columns[k]] for k, x in self.labels.items()}

    def answer_one(self, batch: Mapping[str, np.ndarray]) -> Any:
        """Does the same for a batch of one action, and leaves out the batch's axis."""
        answers = self.answer(batch)
        return {k: x.tolist()[0] for k, x in answers.items()} if self.labels else answers[0]

    def read(self, given: Any) -> Any:
        """Turns one answer, by name or in order, into an action. Anything else stays as it is."""
        if not hasattr(given, "items"):
            if np.shape(given) != (len(self),):
                return given
            given = dict(zip(self, given, strict=True))
        action = dict(given.items())
        for name in self.labels.keys() & action.keys():
            indices = {label_key(label): index for index, label in enumerate(self.labels[name])}
            if label_key(action[name]) not in indices:
                raise UsageError(
                    f"{name} is {action[name]!r}, which is not one of the log's labels: "
                    f"{list_labels(self.labels[name])}."
                )
            action[name] = indices[label_key(action[name])]
        return action


def action_labels(space: spaces.Space) -> dict[str, list[str]]:
    """Returns the labels of each of a space's action columns that has some."""
    return space.labels if isinstance(space, ActionColumns) else {}
