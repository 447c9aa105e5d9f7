"""Replay buffers."""

from tfrl.replay.uniform import TFUniformReplayBuffer

__all__ = ["TFUniformReplayBuffer"]
