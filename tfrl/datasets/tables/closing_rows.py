"""Rows that close an episode with its final observation, and so have no action."""

from collections.abc import Callable

import numpy as np

from tfrl.datasets.tables.log import Log
from tfrl.errors import DatasetError

_FLAGS = ("terminals", "timeouts", "dones")
CLOSABLE = ("actions", "rewards", *_FLAGS, "propensities", "action_masks")


def find_closing_rows(
    arrays: dict[str, np.ndarray], columns: dict[str, list[str]], name_row: Callable[[int], str]
) -> np.ndarray | None:
    """Gives their gaps stand-ins, so that the checks pass, and refuses such gaps in other rows.

    The result has, for each row without an action, the error to raise if it closes no episode.
    """

    def gaps(name: str) -> np.ndarray:
        cells = arrays[name].reshape(len(arrays[name]), -1)
        return (cells == "" if cells.dtype == object else np.isnan(cells)).any(axis=1)

    closing = np.all([gaps(name) for name in columns["actions"]], axis=0)
    closing &= not closing.all()
    for field, name in [(each, name) for each in CLOSABLE for name in columns.get(each, [])]:
        if (stray := gaps(name) & ~closing).any():
            raise DatasetError(f"{name} is empty in {name_row(int(stray.argmax()))}.")
        if field == "rewards" or field in _FLAGS:
            arrays[name] = np.nan_to_num(arrays[name], posinf=np.inf, neginf=-np.inf)
        elif closing.any():
            arrays[name][closing] = arrays[name][closing.argmin()]
    if not closing.any():
        return None
    errors = np.full(len(closing), "", object)
    name = columns["actions"][0]
    errors[closing] = [
        f"{name} is empty in {name_row(row)}" for row in np.flatnonzero(closing).tolist()
    ]
    return errors


def fold_closing_rows(log: Log, ends: np.ndarray) -> None:
    """Makes each of them the "final_observations" of the row before. `ends` are the episodes'."""
    fields, errors = log.fields, log.fields.pop("closing")
    closing = errors != ""
    rows = np.flatnonzero(closing)
    fits = (rows > 0) & ~closing[rows - 1]
    if "episodes" in fields:
        fits &= fields["episodes"][rows] == fields["episodes"][rows - 1]
    # Where nothing else marks an end, a row with neither action nor reward does.
    unpaid = fields["rewards"][rows] == 0 if "rewards" in fields else True
    fits &= ends[rows] | ends[rows - 1] | (unpaid & ("episodes" not in fields and len(rows) > 1))
    others = ends & ~closing & ~np.roll(closing, -1)
    if not fits.all() or others.sum() > len(rows):  # among few, it is more likely to be a loss
        raise DatasetError(
            f"{errors[rows[fits.argmin()]]}. Only an episode's last row may lack its action, in a "
            "log where most episodes end so."
        )
    terminal = fields.get("terminals", fields.get("dones", ~closing))[rows]
    if (lost := terminal & ~np.asarray(unpaid)).any():
        raise DatasetError(
            f"{errors[rows[lost.argmax()]]}, which is terminal and has a reward. Add that reward "
            "to the row of the action that earned it, and leave it empty here."
        )
    for flag in fields.keys() & _FLAGS:
        fields[flag][rows - 1] |= fields[flag][rows]
    fields["closed"] = np.roll(closing, -1)
    fields["final_observations"] = np.roll(fields["observations"], -1, axis=0)
    fields["cuts"] = fields.get("cuts", False) | fields["closed"]
    log.keep(np.flatnonzero(~closing))
