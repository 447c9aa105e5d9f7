"""The parts that agents are made of: Keras networks, distributions and their updates."""

from tfrl.networks.distributions import (
    Categorical,
    Gaussian,
    mask_illegal,
    perturb,
    pick,
    sample_tanh_gaussian,
    split_seed,
)
from tfrl.networks.mlp import Networks, Style, q_values
from tfrl.networks.temperature import Temperature
from tfrl.networks.updates import Adam, Every, RMSprop, move_targets

__all__ = [
    "Adam",
    "Categorical",
    "Every",
    "Gaussian",
    "Networks",
    "RMSprop",
    "Style",
    "Temperature",
    "mask_illegal",
    "move_targets",
    "perturb",
    "pick",
    "q_values",
    "sample_tanh_gaussian",
    "split_seed",
]
