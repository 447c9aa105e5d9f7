"""The parts that agents are made of: Keras networks, distributions and their updates."""

from tfrl.networks.actor_critic import ActorCritic, Cell
from tfrl.networks.builder import Networks
from tfrl.networks.critics import (
    dueling_q,
    fit_critics,
    judging_q_values,
    lowest_q,
    q_values,
    smoothed_action,
)
from tfrl.networks.custom import trained_parts, training_mode
from tfrl.networks.distributions import (
    Categorical,
    Gaussian,
    clipped_gaussian,
    epsilon_greedy_probabilities,
    greedy,
    gumbel_noise,
    mask_illegal,
    perturb,
    pick,
    sample_tanh_gaussian,
    split_seed,
    tanh_gaussian_action,
    uniform_actions,
)
from tfrl.networks.fields import split_fields
from tfrl.networks.style import Style
from tfrl.networks.targets import Every, move_targets
from tfrl.networks.temperature import Temperature
from tfrl.optimizers.first_order import Adam, RMSprop

__all__ = [
    "ActorCritic",
    "Adam",
    "Categorical",
    "Cell",
    "Every",
    "Gaussian",
    "Networks",
    "RMSprop",
    "Style",
    "Temperature",
    "clipped_gaussian",
    "dueling_q",
    "epsilon_greedy_probabilities",
    "fit_critics",
    "greedy",
    "gumbel_noise",
    "judging_q_values",
    "lowest_q",
    "mask_illegal",
    "move_targets",
    "perturb",
    "pick",
    "q_values",
    "sample_tanh_gaussian",
    "smoothed_action",
    "split_fields",
    "split_seed",
    "tanh_gaussian_action",
    "trained_parts",
    "training_mode",
    "uniform_actions",
]
