"""Reinforcement learning for TensorFlow and Keras 3."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from tfrl.errors import DatasetError, NumericalError, RunFolderError, TfrlError, UsageError

if TYPE_CHECKING:
    from tfrl.datasets.dataset import Dataset
    from tfrl.datasets.loading import load_dataset
    from tfrl.runs.policy import Policy, load_policy
    from tfrl.runs.summary import Run
    from tfrl.training.collector import Collector
    from tfrl.training.offline import train_offline
    from tfrl.training.online import train_online

__version__ = "0.1.0"

__all__ = [
    "Collector",
    "Dataset",
    "DatasetError",
    "NumericalError",
    "Policy",
    "Run",
    "RunFolderError",
    "TfrlError",
    "UsageError",
    "load_dataset",
    "load_policy",
    "train_offline",
    "train_online",
]

gymnasium.register("tfrl/Platform-v0", "tfrl.envs.platform:Platform", max_episode_steps=200)
gymnasium.register("tfrl/CMOTP-v0", "tfrl.envs.cmotp:CMOTPTeam", max_episode_steps=10_000)

# Imported on first use, so that the commands can set TensorFlow up before it loads.
_HOMES = {
    "Collector": "tfrl.training.collector",
    "Dataset": "tfrl.datasets.dataset",
    "Policy": "tfrl.runs.policy",
    "Run": "tfrl.runs.summary",
    "load_dataset": "tfrl.datasets.loading",
    "load_policy": "tfrl.runs.policy",
    "train_offline": "tfrl.training.offline",
    "train_online": "tfrl.training.online",
}
_SUBPACKAGES = ("agents", "losses", "networks", "replay")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in _SUBPACKAGES:
        return importlib.import_module(f"tfrl.{name}")
    raise AttributeError(f"module 'tfrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
