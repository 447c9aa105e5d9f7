"""Brisk: tfrl's agent for a task that nobody has tuned it on. Its page credits each part."""

from tfrl.agents.brisk.agent import Brisk
from tfrl.agents.brisk.config import BriskConfig

__all__ = ["Brisk", "BriskConfig"]
