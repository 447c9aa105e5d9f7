"""The parts that agents are made of: Keras networks, distributions and their updates."""

from tfrl.networks.builder import Networks
from tfrl.networks.critics import q_values
from tfrl.networks.distributions import (
    Categorical,
    Gaussian,
    mask_illegal,
    perturb,
    pick,
    sample_tanh_gaussian,
    split_seed,
)
from tfrl.networks.fields import split_fields
from tfrl.networks.style import Style
from tfrl.networks.targets import Every, move_targets
from tfrl.networks.temperature import Temperature
from tfrl.optimizers.first_order import Adam, RMSprop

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
    "split_fields",
    "split_seed",
]
