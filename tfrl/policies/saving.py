"""Saved policies: one graph for the run, and a small file of weights for each policy.

The graph is a SavedModel, so a policy loads without the agent's code or the user's networks. It is
saved once, as that takes a hundred times longer than saving weights.
"""

import functools
import json
import logging
import os
import shutil
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.errors import RunFolderError, UsageError
from tfrl.files import DamagedFileError, inside, read_archive, replacing, write_archive
from tfrl.policies.allowed_ops import forbidden_parts
from tfrl.policies.graph import PolicyGraph, Query, Variables
from tfrl.runs.migrations import migrate_snapshot
from tfrl.runtime.devices import HOST, grow_gpu_memory
from tfrl.runtime.variables import assign_all, read_all
from tfrl.wrappers.pipeline import Pipeline

KEPT = "kept"  # the policy that a run with a controller or a cost limit stands for


class PolicyWriter:
    """Saves the policies of a run."""

    def __init__(
        self,
        run_dir: Path,
        graph: PolicyGraph,
        pipeline: Pipeline,
        describe: Callable[[], dict[str, str]],
    ) -> None:
        """`describe` gives the agent's texts about its current policy, by file name."""
        self._describe = describe
        self._directory = run_dir / "checkpoints"
        self._graph = graph
        self._pipeline = pipeline
        self._saved_act: Any = None
        self._query_weights: Variables = {}

    def save_graph(self) -> None:
        """Saves the graph in place of any that the folder held, unless it has saved this one."""
        if self._saved_act is self._graph.act:
            return
        module = tf.Module()
        module.act, module.weights = self._graph.act, dict(self._graph.weights)
        try:
            module.query, variables = self._graph.query
        except Exception as error:  # in a user's agent, whose training does not depend on it
            logging.getLogger(__name__).warning(f"The saved policy will only act: {error}")
            variables = {}
        self._query_weights = {k: v for k, v in variables.items() if k not in self._graph.weights}
        module.query_weights = dict(self._query_weights)
        partial, final = (
            self._directory / "policy-graph.partial",
            _folder(self._directory, self._graph.began),
        )
        _remove(partial)
        tf.get_logger().addFilter(_is_warning)  # or a notebook is told of the temporary folder
        try:
            tf.saved_model.save(module, os.fspath(partial))
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
        finally:
            tf.get_logger().removeFilter(_is_warning)
        _remove(final)
        partial.replace(final)
        self._saved_act = self._graph.act

    def snapshot(self, step: int) -> dict[str, Any]:
        """Returns the policy as it is now, in plain data."""
        self.save_graph()
        return {
            "step": step,
            "adapter": self._pipeline.describe(),
            "state_size": self._graph.state_size,
            "remembers": self._graph.remembers,
            "clipped_rewards": self._graph.clipped_rewards,
            "reward_shift": self._graph.reward_shift,
            "began": self._graph.began,
            "weights": read_all(self._graph.weights),
            "query_weights": read_all(self._query_weights),
        }

    def save(self, which: str | int, snapshot: dict[str, Any]) -> None:
        """Saves a snapshot as "latest", "best" or "kept", or under its step."""
        write_archive(self._directory / f"policy-{which}.zip", [snapshot])

    def save_latest(self, snapshot: dict[str, Any]) -> None:
        """Saves the current policy's snapshot, and the agent's texts about it."""
        self.save("latest", snapshot)
        for name, text in self._describe().items():
            with replacing(self._directory.parent / name) as file:
                file.write(text.encode())

    def rewind(self, step: int, best: dict[str, Any] | None) -> None:
        """Undoes what was saved after a checkpoint at `step`, whose best snapshot was `best`."""
        for kept in kept_steps(self._directory.parent):
            if kept > step:
                (self._directory / f"policy-{kept}.zip").unlink()
        if best is None:
            (self._directory / "policy-best.zip").unlink(missing_ok=True)
        else:
            self.save("best", best)


def _folder(checkpoints: Path, began: int) -> Path:
    """An agent that starts afresh has another graph, and earlier policies still need theirs."""
    return checkpoints / (f"policy-graph-{int(began)}" if began else "policy-graph")


def _remove(folder: Path) -> None:
    if folder.is_symlink():  # through which the graph would be written somewhere else
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING


class LoadedGraph(PolicyGraph):
    """The `PolicyGraph` of a snapshot."""

    def __init__(self, module: Any, snapshot: dict[str, Any]) -> None:
        assign_all(module.weights, snapshot["weights"])
        self._module, self._query_values = module, snapshot["query_weights"]
        self.act, self.weights = module.act, module.weights
        self.state_size, self.remembers = snapshot["state_size"], snapshot["remembers"]
        self.clipped_rewards = snapshot["clipped_rewards"]
        self.reward_shift = snapshot["reward_shift"]
        self._make_actor(self.act.concrete_functions[0])

    @functools.cached_property
    def query(self) -> Query:
        if self._query_values is None:
            raise UsageError(
                "This policy was saved by an earlier release, and can only act. To ask its run's "
                'last policy, open the run with tfrl.Trainer, as config="RUN/config.toml".'
            )
        if not hasattr(self._module, "query"):
            raise UsageError("This policy can only act, as its training warned.")
        assign_all(self._module.query_weights, self._query_values)
        return Query(self._module.query, {**self.weights, **self._module.query_weights})


def load_graph(run_dir: Path, which: str | int) -> tuple[LoadedGraph, Pipeline, int]:
    """Loads a saved policy's graph with its weights, its pipeline and its step."""
    try:
        snapshot = read_snapshot(run_dir, which)
        module = _read_graph(run_dir, _folder(run_dir / "checkpoints", snapshot["began"]))
    except DamagedFileError as error:
        error.add_note("The run's training command rebuilds its latest and best policy.")
        raise
    return LoadedGraph(module, snapshot), Pipeline.rebuild(snapshot["adapter"]), snapshot["step"]


def _read_graph(run_dir: Path, path: Path) -> Any:
    files = [path / "saved_model.pb", *path.glob("variables/variables.*")]
    files = [inside(run_dir, file) for file in files]
    grow_gpu_memory()
    try:
        # TensorFlow takes the path for a shell pattern, so it gets a copy under a plain one.
        with tempfile.TemporaryDirectory() as scratch, tf.device(HOST):
            Path(scratch, "variables").mkdir()
            for file in files:
                shutil.copyfile(file, scratch / file.relative_to(path))
            if not (forbidden := forbidden_parts(Path(scratch, "saved_model.pb").read_bytes())):
                return tf.saved_model.load(scratch)
    except Exception as error:  # of another type for each file that can be damaged
        cause = error if isinstance(error, PermissionError) else type(error).__name__
        raise DamagedFileError(f"{path} is missing or damaged ({cause}).") from error
    raise RunFolderError(
        f"{path} is not loaded, as it has {', '.join(forbidden[:5])}. A policy may only compute, "
        "and may not use files, the network or Python. If the network is your own, write it with "
        "TensorFlow's numerical ops alone, and train it again."
    )


def read_facts(path: Path) -> dict[str, Any]:
    """Reads a run's JSON or TOML file that a policy can do without, or else returns nothing."""
    parse: Any = tomllib.loads if path.suffix == ".toml" else json.loads
    try:
        content = parse(inside(path.parent, path).read_text("utf-8-sig"))
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def read_verdict(run_dir: Path) -> dict[str, Any] | None:
    """Returns the verdict that goes with the run's kept policy, if it has one."""
    exists = (run_dir / "checkpoints" / f"policy-{KEPT}.zip").is_file()
    if not exists and read_facts(run_dir / "summary.json").get("verdict"):
        raise RunFolderError(f"{run_dir} has lost checkpoints/policy-{KEPT}.zip.")
    return read_snapshot(run_dir, KEPT)["verdict"] if exists else None


def kept_steps(run_dir: Path) -> list[int]:
    """Lists the steps whose policies the run has kept."""
    paths = (run_dir / "checkpoints").glob("policy-[0-9]*.zip")
    return sorted(int(path.stem.removeprefix("policy-")) for path in paths)


def read_snapshot(run_dir: Path, which: str | int) -> dict[str, Any]:
    """Reads what `PolicyWriter.save` has saved as `which`."""
    directory = run_dir / "checkpoints"
    path = directory / f"policy-{which}.zip"
    if not path.is_file():
        for other in (directory / f"policy-{name}.zip" for name in ("latest", "best")):
            for snapshot in read_archive(inside(run_dir, other)) if other.is_file() else ():
                if snapshot["step"] == which:
                    return migrate_snapshot(snapshot)
        saved = [p.stem.removeprefix("policy-") for p in sorted(directory.glob("policy-*.zip"))]
        if saved:
            raise RunFolderError(f"{run_dir} has no policy {which}. It has: {', '.join(saved)}.")
        runs = [str(p.parent) for p in sorted(run_dir.glob("*/config.toml"))]
        hint = f" Runs inside it: {', '.join(runs[:5])}." if runs else ""
        raise RunFolderError(f"{run_dir} is not the folder of a run with a saved policy.{hint}")
    [snapshot] = read_archive(inside(run_dir, path))
    return migrate_snapshot(snapshot)
