"""The parts that agents are made of: Keras networks, distributions and their updates."""

from tfrl.networks.distributions import sample_tanh_gaussian, split_seed
from tfrl.networks.mlp import Networks, q_values
from tfrl.networks.temperature import Temperature
from tfrl.networks.updates import Adam, Every, move_targets

__all__ = [
    "Adam",
    "Every",
    "Networks",
    "Temperature",
    "move_targets",
    "q_values",
    "sample_tanh_gaussian",
    "split_seed",
]
