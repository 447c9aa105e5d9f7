"""The algorithms, one a file, and the interface for writing another."""

from tfrl.agents.base import Agent
from tfrl.agents.configs import ActorCriticConfig, AgentConfig
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition

__all__ = ["ActorCriticConfig", "Agent", "AgentConfig", "Decision", "Spec", "Transition", "option"]
