"""Pure functions from tensors to tensors: returns, targets and losses."""

from tfrl.losses.offline import expectile_loss
from tfrl.losses.policy_gradient import clipped_value_loss, policy_gradient_loss, ppo_loss
from tfrl.losses.returns import discounted_returns, generalized_advantages, standardize
from tfrl.losses.temporal_difference import (
    huber_loss,
    project_distribution,
    squared_error,
    td_target,
)

__all__ = [
    "clipped_value_loss",
    "discounted_returns",
    "expectile_loss",
    "generalized_advantages",
    "huber_loss",
    "policy_gradient_loss",
    "ppo_loss",
    "project_distribution",
    "squared_error",
    "standardize",
    "td_target",
]
