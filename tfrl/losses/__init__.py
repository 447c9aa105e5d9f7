"""Pure functions from tensors to tensors: returns, targets and losses."""

from tfrl.losses.offline import (
    advantage_weight,
    conservative_gap,
    expectile_loss,
    mean_magnitude,
    squared_distance,
)
from tfrl.losses.policy_gradient import (
    clipped_value_loss,
    discounted_returns,
    generalized_advantages,
    policy_gradient_loss,
    ppo_loss,
    standardize,
)
from tfrl.losses.temporal_difference import (
    HISTOGRAM_STD,
    gaussian_histogram,
    huber_loss,
    lap_priority,
    prioritized_huber_loss,
    project_distribution,
    squared_error,
    td_target,
    weighted_mean,
)

__all__ = [
    "HISTOGRAM_STD",
    "advantage_weight",
    "clipped_value_loss",
    "conservative_gap",
    "discounted_returns",
    "expectile_loss",
    "gaussian_histogram",
    "generalized_advantages",
    "huber_loss",
    "lap_priority",
    "mean_magnitude",
    "policy_gradient_loss",
    "ppo_loss",
    "prioritized_huber_loss",
    "project_distribution",
    "squared_distance",
    "squared_error",
    "standardize",
    "td_target",
    "weighted_mean",
]
