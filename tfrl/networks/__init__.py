"""The parts that agents are made of: Keras networks, distributions and their updates."""

from tfrl.networks.distributions import gaussian_log_prob, perturb, sample_tanh_gaussian, split_seed
from tfrl.networks.mlp import Networks, Style, q_values
from tfrl.networks.temperature import Temperature
from tfrl.networks.updates import Adam, Every, move_targets

__all__ = [
    "Adam",
    "Every",
    "Networks",
    "Style",
    "Temperature",
    "gaussian_log_prob",
    "move_targets",
    "perturb",
    "q_values",
    "sample_tanh_gaussian",
    "split_seed",
]
