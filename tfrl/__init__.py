"""Reinforcement learning for TensorFlow and Keras 3."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from tfrl.errors import DatasetError, NumericalError, RunFolderError, TfrlError, UsageError
from tfrl.version import __version__ as __version__

if TYPE_CHECKING:
    from tfrl.datasets.dataset import Dataset
    from tfrl.datasets.sources import load_dataset
    from tfrl.envs.collector import Collector
    from tfrl.policies.estimation import estimate
    from tfrl.policies.policy import Policy, load_policy
    from tfrl.runs.summary import Run
    from tfrl.training.callbacks import Callback
    from tfrl.training.functions import train_offline, train_online
    from tfrl.training.trainer import Trainer

__all__ = [
    "Callback",
    "Collector",
    "Dataset",
    "DatasetError",
    "NumericalError",
    "Policy",
    "Run",
    "RunFolderError",
    "TfrlError",
    "Trainer",
    "UsageError",
    "estimate",
    "load_dataset",
    "load_policy",
    "train_offline",
    "train_online",
]

gymnasium.register("tfrl/Platform-v0", "tfrl.envs.tasks.platform:Platform", max_episode_steps=200)
gymnasium.register("tfrl/CMOTP-v0", "tfrl.envs.tasks.cmotp:CMOTPTeam", max_episode_steps=10_000)

# Imported on first use, so that the commands can set TensorFlow up before it loads.
_HOMES = {
    "Callback": "tfrl.training.callbacks",
    "Collector": "tfrl.envs.collector",
    "Dataset": "tfrl.datasets.dataset",
    "Policy": "tfrl.policies.policy",
    "Run": "tfrl.runs.summary",
    "Trainer": "tfrl.training.trainer",
    "estimate": "tfrl.policies.estimation",
    "load_dataset": "tfrl.datasets.sources",
    "load_policy": "tfrl.policies.policy",
    "train_offline": "tfrl.training.functions",
    "train_online": "tfrl.training.functions",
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
