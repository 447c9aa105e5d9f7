"""Replay buffers, and the parts from which an agent composes its batches."""

from tfrl.replay.samplers import NStep, Prioritized, Replay, Uniform
from tfrl.replay.uniform import TFUniformReplayBuffer

__all__ = ["NStep", "Prioritized", "Replay", "TFUniformReplayBuffer", "Uniform"]
