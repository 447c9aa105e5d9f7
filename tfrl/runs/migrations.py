"""Brings what an earlier release stored up to date, as it is loaded.

Each function serves one kind of stored thing, and that thing's loader applies it. So all other
code reads `state[key]`, and knows only today's format.

When you store a new key, add it to the matching function, with the value under which an earlier run
behaves as it did. When you add a setting whose default is not how earlier runs behaved, add it to
`FORMER_SETTINGS`. Any other setting that a run lacks gets its declared default.
"""

from collections.abc import Container
from typing import Any

# What runs did before these settings existed.
FORMER_SETTINGS = {
    "keras_training": False,
    "detect_masks": False,
    "env_version": 1,
    "reading_version": 1,
    "history": "off",
    "history_clock": True,
    "hold_steps": 1,
    "ignore_outliers": False,
    "action_gain": 1.0,
}


def migrate_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Updates a run's `config.toml`, for `stored_settings`. It may add settings of another mode."""
    return FORMER_SETTINGS | settings


def migrate_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """Updates a run's `summary.json`, for `read_summary`."""
    defaults: dict[str, Any] = {
        "changes": [],
        "revisions": [],
        "baselines": {},
        "fitted_settings": [],
        "agent_by_task": False,  # AlgaeDICE was the default agent on every task
    }
    summary = defaults | summary
    if summary.get("dataset"):
        # "fingerprints" stays absent: an empty list would claim that the run saw no episode.
        summary["dataset"] = {"columns": {}, "inherited": []} | summary["dataset"]
    return summary


def migrate_checkpoint_head(head: dict[str, Any]) -> dict[str, Any]:
    """Updates the first part of a checkpoint, which holds the progress, for `load_checkpoint`."""
    defaults = {
        "overshoot": 0,
        "said": [],
        "callbacks": {},
        "changes": [],
        "extends_schedule": False,
        "reviewed": 0,
        "revisions": [],
    }
    return defaults | head


def migrate_checkpoint_part(part: Any) -> Any:
    """Updates a later part of a checkpoint, for `load_checkpoint`. Its keys tell what it holds."""
    if not isinstance(part, dict):
        return part
    if "worker" in part:  # all the parts of one data-parallel worker
        return {"worker": [migrate_checkpoint_part(each) for each in part["worker"]]}
    if "collector" in part:  # the variables and environments of an online loop
        defaults: dict[str, Any] = {
            "calls": [],
            "carried": None,
            "lent": False,
            "resets_at_once": False,
        }
        collector = defaults | part["collector"]
        if backlog := collector.get("backlog"):  # of a vector environment
            rows = backlog["rows"]
            rows["extras"].setdefault("tfrl_cut", rows["ended"] & False)
        return {"decision": None} | part | {"collector": collector}
    if "pending" in part:  # the counters of the off-policy loop
        return {"has_masks": True, "actor": None, "has_pending": part["step"] > 0} | part
    return part


def without_former_extras(part: dict[str, Any], kept: Container[str]) -> dict[str, Any]:
    """Updates a part of an on-policy checkpoint, whose agent may now find these as it learns."""
    backlog = part.get("collector", {}).get("backlog")
    holders = [part.get("extras"), backlog and backlog["rows"]["extras"]]
    for extras in filter(None, [*holders, part.get("decision") and part["decision"][1]]):
        for name in "log_prob", "value":
            if name not in kept:
                extras.pop(name, None)
    return part


def migrate_snapshot(snapshot: dict[str, Any]) -> dict[str, Any]:
    """Updates a saved policy, for `read_snapshot`."""
    defaults = {
        "query_weights": None,  # the policy can only act
        "clipped_rewards": False,
        "reward_shift": 0.0,
        "began": 0,
    }
    pipeline = {"table": None, "detect_masks": False} | snapshot["adapter"]
    pipeline["time_feature"] = pipeline["time_feature_limit"] is not None
    return defaults | snapshot | {"adapter": pipeline}
