"""Pure functions from tensors to tensors: targets and losses."""

from tfrl.losses.offline import (
    advantage_weight,
    conservative_gap,
    expectile_loss,
    mean_magnitude,
    squared_distance,
)
from tfrl.losses.temporal_difference import squared_error, td_target

__all__ = [
    "advantage_weight",
    "conservative_gap",
    "expectile_loss",
    "mean_magnitude",
    "squared_distance",
    "squared_error",
    "td_target",
]
