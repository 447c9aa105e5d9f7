"""What a run takes over from the one that `init_from` names, before any network is built."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.agents import Agent
from tfrl.config.fields import Option
from tfrl.datasets.dataset import LAYOUT_SETTINGS
from tfrl.errors import RunFolderError, UsageError
from tfrl.runs.checkpoints import load_checkpoint
from tfrl.runs.settings import presets_for, stored_settings
from tfrl.runs.summary import read_summary


def inherited_settings(
    chosen: Mapping[str, Any], agent: type[Agent], options: Mapping[str, Option]
) -> dict[str, Any]:
    """Defaults: all that gives its weights and data their meaning, and no random actions first."""
    if not chosen.get("init_from"):
        return {}
    run_dir = Path(chosen["init_from"]).expanduser()
    if not (summary := read_summary(run_dir) if run_dir.is_dir() else None):
        raise UsageError(f"init_from must be the folder of a run, and {run_dir} is not.")
    stored = stored_settings(run_dir)
    names = [name for name in options if options[name].inherited or name in LAYOUT_SETTINGS]
    defaults = {name: options[name].as_content(stored[name]) for name in names if name in stored}
    if summary["mode"] == "offline":  # where normalize_rewards is only a factor
        defaults["reward_scale"] = summary["dataset"]["reward_scale"]
    else:
        defaults["reward_scale"] = stored["reward_scale"]
        if "scale_observations" in options:  # this run is online too
            defaults["normalize_rewards"] = stored["normalize_rewards"]
        else:
            defaults["normalize_observations"] |= stored["scale_observations"]
            if stored["normalize_rewards"]:
                variance = last_variables(run_dir)["reward_scaler/moments/variance"]
                defaults["reward_scale"] /= math.sqrt(variance + 1e-8)
    # As a default, a learned value is in config.toml, and gives way to any other choice.
    variables = last_variables(run_dir) if agent.logarithms else {}
    for name, path in agent.logarithms.items():
        if path in variables and not any(name in t for t in presets_for(chosen["agent"], chosen)):
            defaults[name] = math.exp(variables[path])
    if "update_interval" in options:
        defaults |= {"num_random_actions": 0, "start_training_timesteps": 1_000}
    return defaults


def last_variables(run_dir: Path) -> dict[str, np.ndarray]:
    """Those of a run's newest checkpoint; with several workers, the chief's."""
    if (parts := load_checkpoint(run_dir)) is None:
        raise RunFolderError(f"{run_dir} has no checkpoint to go on from.")
    next(parts)
    state = next(parts)
    return state.get("worker", [state])[0]["variables"]
