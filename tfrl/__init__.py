"""Reinforcement learning for TensorFlow and Keras 3."""

import importlib
from typing import TYPE_CHECKING, Any

from tfrl.errors import NumericalError, RunFolderError, TfrlError, UsageError

if TYPE_CHECKING:
    from tfrl.runs.policy import Policy, load_policy
    from tfrl.runs.summary import Run
    from tfrl.training.online import train_online

__version__ = "0.1.0"

__all__ = [
    "NumericalError",
    "Policy",
    "Run",
    "RunFolderError",
    "TfrlError",
    "UsageError",
    "load_policy",
    "train_online",
]

# Imported on first use, so that the commands can set TensorFlow up before it loads.
_HOMES = {
    "Policy": "tfrl.runs.policy",
    "Run": "tfrl.runs.summary",
    "load_policy": "tfrl.runs.policy",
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
