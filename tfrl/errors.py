"""The exceptions that tfrl raises. Each message names the cause and the cure."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class TfrlError(Exception):
    """Base of tfrl's exceptions. The commands print it without a traceback."""

    ag_pass_through = True  # or AutoGraph would bury the message of one raised while tracing


class WorkerLostError(TfrlError):
    """A process of a data-parallel run died, so that starting the run again may succeed."""


class UsageError(TfrlError):
    """A setting, agent, network or environment that cannot be used as given."""


class DatasetError(TfrlError):
    """A data set cannot be found or read, or does not fit the environment, agent or run."""


class RunFolderError(TfrlError):
    """A run's folder is busy, damaged, unwritable or holds another run."""


class NumericalError(TfrlError):
    """A NaN or an infinity came from the environment or arose in training."""


@contextlib.contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns a failed import into the command that installs it."""
    try:
        yield
    except ImportError as error:
        raise UsageError(
            f"{purpose} needs tfrl's extra `{extra}`: in its checkout, run "
            f"`pip install '.[{extra}]'` ({error})."
        ) from error


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known name, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
