"""Checks that a run's folder is intact, and fits the command that resumes it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.config.settings import Settings, read_toml
from tfrl.errors import DatasetError, RunFolderError, UsageError
from tfrl.policies.saving import load_graph, read_snapshot, read_verdict
from tfrl.runs.checkpoints import has_checkpoint
from tfrl.runs.folder import stored_settings, written_settings
from tfrl.runs.metrics import read_lines


def find_damage(run_dir: Path, summary: Mapping[str, Any]) -> str | None:
    """Names a finished run's first damaged file, among those that its checkpoint can rebuild."""
    if not has_checkpoint(run_dir):
        return None
    steps = [record["step"] if record else None for record in read_lines(run_dir)]
    if None in steps or steps[-1:] != [summary["steps"]]:
        return f"The curves of {run_dir} are incomplete."
    try:
        load_graph(run_dir, "latest")
        read_verdict(run_dir)
        if summary["best_score"] is not None:
            read_snapshot(run_dir, "best")
        if read_toml(run_dir / "config.toml") != written_settings(run_dir):
            return f"The settings of {run_dir} are incomplete."
    except (RunFolderError, UsageError) as error:
        return str(error)
    return None


def check_same_data(
    run_dir: Path, stored: Mapping[str, Any] | None, given: Mapping[str, Any] | None
) -> None:
    """Refuses a data set other than the run's first. Both are as `dataset_facts` describes them."""
    digest, given = (stored or {}).get("digest"), given or {}
    if digest and digest == given.get("former_digest"):
        logging.getLogger(__name__).warning(
            f"{run_dir} began when tfrl misread this data's terminal flags or the "
            "order of its keys. Any further training uses the corrected transitions."
        )
    elif digest != given.get("digest"):
        raise DatasetError(
            f"The data has changed since {run_dir} began. Put the old data back, or "
            "start a new folder with --noresume."
        )


def check_same_objects(run_dir: Path, summary: Mapping[str, Any], settings: Settings) -> None:
    """Refuses to resume without the custom networks and optimisers that the run began with.

    Restoring the weights would not notice: a schedule has none, and two networks can have the same
    shapes.
    """
    stored = summary.get("objects", {})
    missing = (
        stored.keys() - settings.objects.keys() - {"env_name", "dataset", "teacher", "controller"}
    )
    if missing:
        names = ", ".join(f"{key} ({stored[key]})" for key in sorted(missing))
        raise RunFolderError(
            f"{run_dir} began with your own {names}. Pass the same networks and "
            "optimizers again, from Python."
        )


def check_not_past_the_end(run_dir: Path, step: int, settings: Settings) -> None:
    """Refuses a `max_timesteps` that has been lowered to less than the checkpoint's step."""
    limit = settings.run.max_timesteps
    # Several environments overshoot the limit, so being past an unchanged one is no mistake.
    if limit < min(step, stored_settings(run_dir)["max_timesteps"]):
        raise RunFolderError(
            f"{run_dir} is at step {step:,} already, so it cannot end at {limit:,}. "
            "Raise max_timesteps, or start a new folder with --noresume."
        )


def warn_of_other_evaluation(run_dir: Path, settings: Settings) -> None:
    """Warns if the scores so far come from evaluations under other conditions."""
    stored = stored_settings(run_dir)
    for name in stored.keys() & {"eval_env_kwargs", "eval_max_steps"}:
        if settings.declared[name].parse(stored[name]) != settings.values[name]:
            logging.getLogger(__name__).warning(
                f"The scores that {run_dir} has so far are with {name}={stored[name]}. "
                "To score its policy under other conditions, use `evaluate`."
            )
