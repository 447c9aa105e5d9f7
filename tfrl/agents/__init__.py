"""The algorithms, one a file, and the interface for writing another."""

from tfrl.agents.base import ActorCriticConfig, Agent, AgentConfig
from tfrl.config import option
from tfrl.types import Decision, Spec, Transition

__all__ = ["ActorCriticConfig", "Agent", "AgentConfig", "Decision", "Spec", "Transition", "option"]
