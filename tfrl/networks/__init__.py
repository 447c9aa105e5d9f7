"""The parts that agents are made of: Keras networks, distributions and their updates."""

from tfrl.networks.actor_critic import ActorCritic
from tfrl.networks.behavior import BehaviorModel, is_fixed
from tfrl.networks.builder import NetworkFactory, Networks
from tfrl.networks.critics import dueling_q, fit_critics, inference_q_values, lowest_q, q_values
from tfrl.networks.distributions import (
    Categorical,
    Distribution,
    Gaussian,
    Mixed,
    clipped_gaussian,
    epsilon_greedy_probabilities,
    greedy,
    gumbel_noise,
    mask_illegal,
    perturb,
    pick,
    sample_tanh_gaussian,
    softmax_action,
    split_seed,
    tanh_gaussian,
    tanh_gaussian_action,
    uniform_actions,
)
from tfrl.networks.inputs import split_fields
from tfrl.networks.layers import Style
from tfrl.networks.updates import Every, Temperature, move_targets
from tfrl.optimizers.first_order import Adam, RMSprop
from tfrl.optimizers.keras_training import trained_parts, training_mode

__all__ = [
    "ActorCritic",
    "Adam",
    "BehaviorModel",
    "Categorical",
    "Distribution",
    "Every",
    "Gaussian",
    "Mixed",
    "NetworkFactory",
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
    "inference_q_values",
    "is_fixed",
    "lowest_q",
    "mask_illegal",
    "move_targets",
    "perturb",
    "pick",
    "q_values",
    "sample_tanh_gaussian",
    "softmax_action",
    "split_fields",
    "split_seed",
    "tanh_gaussian",
    "tanh_gaussian_action",
    "trained_parts",
    "training_mode",
    "uniform_actions",
]
