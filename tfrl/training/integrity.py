"""Checking the files that a finished run has made from its state, and can make again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.config.settings import read_toml
from tfrl.errors import RunFolderError, UsageError
from tfrl.policies.saving import load_graph, read_snapshot
from tfrl.runs.checkpoints import has_checkpoint
from tfrl.runs.folder import written_settings
from tfrl.runs.metrics import read_lines


def find_damage(run_dir: Path, summary: Mapping[str, Any]) -> str | None:
    """A sentence on the first such file that is missing or damaged, if a checkpoint is left."""
    if not has_checkpoint(run_dir):
        return None
    steps = [record["step"] if record else None for record in read_lines(run_dir)]
    if None in steps or steps[-1:] != [summary["steps"]]:
        return f"The curves of {run_dir} are incomplete."
    try:
        load_graph(run_dir, best=False, step=None)
        if summary["best_score"] is not None:
            read_snapshot(run_dir, "best")
        if read_toml(run_dir / "config.toml") != written_settings(run_dir):
            return f"The settings of {run_dir} are incomplete."
    except (RunFolderError, UsageError) as error:
        return str(error)
    return None
