"""Loading the policy that a run stands for, with its controller."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrl.config.stored_names import UNNAMED, check_stored
from tfrl.errors import UsageError
from tfrl.policies.collapse import why_best
from tfrl.policies.saving import KEPT, LoadedGraph, load_graph, read_verdict
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.rules import find_rule

Loaded = tuple[LoadedGraph, Pipeline, int]


def load_default(run_dir: Path, best: bool, step: int | None) -> Loaded:
    """Loads the policy that was asked for, and by default the one that the run's evidence favours.

    That is the one that a verdict has kept, or else the last, or after a collapse the best.
    """
    if best and step is not None:
        raise UsageError("Give best or step, not both.")
    which: str | int = "best" if best else "latest" if step is None else step
    warn = logging.getLogger(__name__).warning
    if verdict := read_verdict(run_dir):
        if which == "latest":
            which = KEPT
        else:
            warn(
                f"This policy may not be the one that passed the run's test. {verdict['sentence']}"
            )
        if which == KEPT and not verdict["kept"]:
            warn(verdict["sentence"])
    elif which == "latest" and (reason := why_best(run_dir)):
        warn(reason)
        which = "best"
    return load_graph(run_dir, which)


def load_to_act(
    run_dir: Path, best: bool, step: int | None, controller: str | Callable[..., Any] | None
) -> Loaded:
    """Loads as `load_default` does, and gives the pipeline this controller or the one it names."""
    graph, pipeline, saved_at = load_default(run_dir, best, step)
    name = pipeline.config.controller
    if controller and not name:
        raise UsageError(f"{run_dir} was trained without a controller, so its policy takes none.")
    if name and not controller:
        check_stored({"controller": name}, run_dir)
        try:
            controller = find_rule("controller", name)
        except UsageError as error:
            cause = (
                "has no name" if name == UNNAMED else f"is {name}, which cannot be imported here"
            )
            raise UsageError(
                f"The controller of {run_dir} {cause}. Give it as --controller=my_module:rule, or "
                "in Python as load_policy(run, controller=rule)."
            ) from error
    pipeline.controller = find_rule("controller", controller) if controller else None
    return graph, pipeline, saved_at
