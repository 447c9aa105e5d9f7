"""`summary.json`: a run's scores, and what it takes to reproduce them."""

import dataclasses
import importlib.metadata
import json
import platform
import shlex
import statistics
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.holdout import fingerprints
from tfrl.errors import DatasetError
from tfrl.files import FORMAT_VERSION, check_version, replacing
from tfrl.runs.migrations import migrate_summary
from tfrl.types import SCORE, Record
from tfrl.version import __version__

ESTIMATE_FILE, ACCEPTANCE_FILE = "estimate.json", "acceptance.json"

_AVERAGED_EVALUATIONS = 10
_LIBRARIES = ("tensorflow", "keras", "gymnasium", "mujoco", "numpy")


@dataclasses.dataclass(frozen=True)
class Run:
    """A run that has finished, or that a callback stopped.

    Attributes:
        directory: The run's folder, for `load_policy`.
        summary: The content of its `summary.json`.
    """

    directory: Path
    summary: dict[str, Any]


def recent_average(evaluations: Sequence[Record], tag: str) -> float:
    """A metric's mean over the last ten evaluations: the original AlgaeDICE's final score."""
    return statistics.fmean(record[tag] for record in evaluations[-_AVERAGED_EVALUATIONS:])


def provenance() -> dict[str, Any]:
    """The libraries' versions, and the git commit of the working folder if it has one."""
    versions = {"tfrl": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        # Builds such as tensorflow-cpu go by another name.
        found = next(iter(importlib.metadata.distributions(name=name)), None)
        versions[name] = found.version if found else "unknown"
    try:
        git = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, check=True)
        commit = git.stdout.decode().strip()
    except (OSError, subprocess.CalledProcessError):
        commit = None
    return {"versions": versions, "git_commit": commit}


def write_summary(
    directory: Path, evaluations: Sequence[Record], best: Mapping[str, Any], **facts: Any
) -> dict[str, Any]:
    """Writes the scores so far, those of the `best` policy, and `facts`. Returns what it wrote."""
    summary = {
        "format_version": FORMAT_VERSION,
        "last_score": evaluations[-1][SCORE] if evaluations else None,
        "best_score": best.get("score"),
        "best_step": best.get("step"),
        "average_score": recent_average(evaluations, SCORE) if evaluations else None,
        **facts,
    }
    with replacing(directory / "summary.json") as file:
        file.write(json.dumps(summary, indent=2).encode() + b"\n")
    return summary


def read_summary(directory: Path) -> dict[str, Any] | None:
    """The folder's summary, or None if it has no readable one: a resume writes it anew."""
    path = directory / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    if not isinstance(summary, dict) or "format_version" not in summary:
        return None
    check_version(summary["format_version"], path)
    return migrate_summary(summary)


def dataset_facts(dataset: Dataset, trained_on: Dataset, init_from: str) -> dict[str, Any]:
    """What a run's folder keeps of its data, and of all that its weights have learned from."""
    facts = {"digest": dataset.digest(), "transitions": len(dataset), "columns": dataset.columns}
    source = (read_summary(Path(init_from).expanduser()) if init_from else None) or {}
    facts["fingerprints"] = fingerprints(trained_on)
    facts["inherited"] = learned_from(source.get("dataset") or {})
    former = dataset.former_digest()
    return facts | ({"former_digest": former} if former else {})


def learned_from(facts: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns the fingerprints of the data of a run, and of the runs that it started from."""
    return [*facts.get("fingerprints", []), *facts.get("inherited", [])]


def check_column_order(dataset: Dataset, run_dir: Path) -> None:
    """Refuses a table that has the columns of the run's own data in another order."""
    trained_on = ((read_summary(run_dir) or {}).get("dataset") or {}).get("columns", {})
    for field in ("observations", "actions"):
        then, now = trained_on.get(field, []), dataset.columns[field]
        if then != now and sorted(then) == sorted(now):
            raise DatasetError(
                f"{run_dir} was trained on these {field} in another order. Pass "
                f"--{field[:-1]}_columns={shlex.quote(','.join(then))}."
            )
