"""Optimisers: tfrl's own, and users' Keras optimisers in their place."""

from tfrl.optimizers.first_order import (
    Adam,
    Optimizer,
    RMSprop,
    cosine_decay,
    scheduled,
    share_left,
)

__all__ = ["Adam", "Optimizer", "RMSprop", "cosine_decay", "scheduled", "share_left"]
