"""The settings of the agents that learn from their own rollouts by a policy gradient."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from tfrl.config.fields import option
from tfrl.settings.agent import (
    AdamConfig,
    EncoderConfig,
    ScheduleConfig,
    Traits,
)
from tfrl.types import MOST_NODES


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyGradientConfig(EncoderConfig, AdamConfig, ScheduleConfig):
    """The settings of a stochastic policy and a value function under one optimiser."""

    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: Literal["tanh", "relu"] = option(
        "tanh", "The activation of the hidden layers.", inherited=True
    )
    shared_network: bool = option(
        False, "One network gives both the policy and the value.", inherited=True
    )
    initial_log_std: float = option(
        0.0, "The first log deviation of continuous actions, on a scale from -1 to 1."
    )
    optimizer: Literal["adam", "rmsprop"] = option(
        "adam", "The optimiser, with an epsilon of 1e-5."
    )
    learning_rate: float = option(
        3e-4,
        "The learning rate of all networks. A schedule starts from it.",
        above=0,
        changeable=True,
    )
    max_gradient_norm: float | None = option(
        0.5, "Clip the gradient to this global norm.", above=0, changeable=True
    )
    normalize_advantages: bool = option(
        True, "Standardise the advantages in each gradient step's batch."
    )
    value_weight: float = option(
        0.5, "Weight of the value's squared error.", at_least=0, changeable=True
    )
    entropy_weight: float = option(
        0.0, "Weight of the bonus for entropy.", at_least=0, changeable=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdvantageConfig(PolicyGradientConfig):
    """The settings of an agent with generalised advantage estimation."""

    gae_lambda: float = option(
        0.95,
        "GAE's lambda: 0 gives one-step advantages, and 1 gives Monte Carlo returns.",
        at_least=0,
        at_most=1,
        changeable=True,
    )


class PolicyGradientTraits(Traits):
    defaults: ClassVar[Mapping[str, Any]] = {
        "max_timesteps": 1_000_000,
        "log_interval": 5_000,
        "eval_interval": 20_000,
        "checkpoint_interval": 50_000,
    }
    modes = ("online",)
    on_policy = True
    data_parallel = True
    needs = ("next_value", "teacher_action")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(AdvantageConfig):
    """Defaults follow the paper's MuJoCo experiments."""

    num_epochs: int = option(
        10, "Passes over each rollout.", at_least=1, at_most=10_000, changeable=True
    )
    minibatch_size: int = option(64, "Transitions in a gradient step.", at_least=1)
    clip_range: float = option(
        0.2,
        "PPO's epsilon: the probability ratio is clipped this far from 1.",
        above=0,
        changeable=True,
    )
    value_clip_range: float | None = option(
        None,
        "Clip the change of the value function in one update to this.",
        above=0,
        changeable=True,
    )
    recurrent: bool = option(False, "Give the networks a memory of the episode.", inherited=True)
    recurrent_cell: Literal["lstm", "gru"] = option(
        "lstm", "The cell of a recurrent policy.", inherited=True
    )
    recurrent_size: int = option(
        64, "The units of a recurrent policy's cell.", at_least=1, at_most=32_768, inherited=True
    )
    sequence_length: int = option(
        16, "Steps that gradients flow back through a recurrent policy.", at_least=1
    )


class PPOTraits(PolicyGradientTraits):
    Config = PPOConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2CConfig(AdvantageConfig):
    """Defaults are those of Stable-Baselines3. With a lambda of 1, returns are the paper's."""

    optimizer: Literal["adam", "rmsprop"] = "rmsprop"
    learning_rate: float = 7e-4
    gae_lambda: float = 1.0
    normalize_advantages: bool = False


class A2CTraits(PolicyGradientTraits):
    Config = A2CConfig
    defaults = {**PolicyGradientTraits.defaults, "num_envs": 8, "rollout_length": 5}


@dataclasses.dataclass(frozen=True, kw_only=True)
class REINFORCEConfig(PolicyGradientConfig):
    """One step for each long rollout needs a high rate."""

    learning_rate: float = 3e-3
    max_gradient_norm: float | None = None
    baseline: bool = option(
        True, "Subtract a learned value, which also completes the returns of cut episodes."
    )


class REINFORCETraits(PolicyGradientTraits):
    Config = REINFORCEConfig
    defaults = {**PolicyGradientTraits.defaults, "rollout_length": 1_000}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProLoNetConfig(ScheduleConfig):
    """Defaults follow the authors' code. There is no network, so its sizes have no effect."""

    rules: str | None = option(
        None, "A file of rules to start from.", from_file=True, inherited=True
    )
    leaf_values: Literal["one_hot", "soft_hot", "uniform"] = option(
        "one_hot", "The first scores of a leaf that names an action."
    )
    random_depth: int = option(
        3,
        "The depth of the random tree that stands in if there are no rules.",
        at_least=1,
        at_most=8,
        inherited=True,
    )
    max_splits: int = option(
        9, "Leaves that may become nodes.", at_least=0, at_most=MOST_NODES, inherited=True
    )
    learning_rate: float | None = option(
        None,
        "RMSprop's learning rate. none means 1e-2 below 8 features, 1e-3 up to 100, and else 1e-4.",
        above=0,
        changeable=True,
    )
    split_lr: float = option(
        1e-3, "The actors' rate after the first split.", above=0, changeable=True
    )
    max_gradient_norm: float | None = option(
        None,
        "Clip the actors' gradient, and the critics', to this global norm.",
        above=0,
        changeable=True,
    )
    num_epochs: int = option(
        1, "Passes over each rollout.", at_least=1, at_most=10_000, changeable=True
    )
    minibatch_size: int = option(32, "Transitions in a gradient step.", at_least=1)
    gae_lambda: float = option(
        0.95,
        "GAE's lambda: 0 gives one-step advantages, and 1 gives Monte Carlo returns.",
        at_least=0,
        at_most=1,
        changeable=True,
    )
    clip_range: float = option(
        0.2,
        "PPO's epsilon: the probability ratio is clipped this far from 1.",
        above=0,
        changeable=True,
    )
    entropy_weight: float = option(
        0.01, "Weight of the bonus for entropy.", at_least=0, changeable=True
    )


class ProLoNetTraits(Traits):
    Config = ProLoNetConfig
    defaults = {
        "max_timesteps": 200_000,
        "num_envs": 4,
        "rollout_length": 256,
        "normalize_rewards": True,  # as leaves start between 0 and 1
        "xla": False,  # it takes longer to compile four trees than it saves
    }
    modes = ("online",)
    on_policy = True
    needs = ("teacher_action",)
