"""Pure functions from tensors to tensors: targets and losses."""

from tfrl.losses.temporal_difference import squared_error, td_target

__all__ = ["squared_error", "td_target"]
