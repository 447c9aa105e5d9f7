"""Going on online from where an offline run stopped."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.agents.registry import find_agent
from tfrl.datasets.dataset import COLUMN_SETTINGS
from tfrl.errors import RunFolderError, UsageError
from tfrl.runs.checkpoints import load_checkpoint
from tfrl.runs.policy import read_snapshot
from tfrl.runs.settings import stored_settings
from tfrl.runs.summary import read_summary
from tfrl.runs.variables import assign_all
from tfrl.wrappers.adapter import Adapter

# What the weights and the data mean depends on these, so the online run takes them over.
_INHERITED = (
    "hidden_sizes",
    "image_features",
    "discount",
    "normalize_observations",
    "num_stack_frames",
    "time_feature",
    "use_dqn",
    *COLUMN_SETTINGS,
)
_COUNTERS = ("updates", "reward_scaler/", "agent/delayed/")


def inherited_settings(chosen: Mapping[str, Any], agent: str) -> dict[str, Any]:
    """The defaults that `init_from` brings: its networks' shape, and no phase of random actions."""
    if not chosen.get("init_from"):
        return {}
    run_dir = Path(chosen["init_from"]).expanduser()
    summary = read_summary(run_dir) if run_dir.is_dir() else None
    if not summary or summary["mode"] != "offline":
        raise UsageError(f"init_from must be the folder of an offline run, and {run_dir} is not.")
    stored = stored_settings(run_dir)
    successor = find_agent(stored["agent"]).online_successor
    if successor != agent:
        cure = f"Use --agent={successor}." if successor else "No online agent does."
        raise UsageError(f"{agent} cannot go on from a run of {stored['agent']}. {cure}")
    return {name: stored[name] for name in _INHERITED if name in stored} | {
        "reward_scale": summary["dataset"]["reward_scale"],
        "num_random_actions": 0,
        "start_training_timesteps": 1_000,
    }


def copy_weights(run_dir: Path, variables: Mapping[str, tf.Variable], adapter: Adapter) -> None:
    """Takes networks, optimisers and observation statistics from the run's last checkpoint."""
    documents = load_checkpoint(run_dir)
    if documents is None:
        raise RunFolderError(f"{run_dir} has no checkpoint to go on from.")
    Adapter.rebuild(read_snapshot(run_dir, "latest")["adapter"]).check_matches(adapter)
    _, state = documents
    wanted, stored = (
        {name: value for name, value in group.items() if not name.startswith(_COUNTERS)}
        for group in (variables, state["variables"])
    )
    assign_all(wanted, stored)
