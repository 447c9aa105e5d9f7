"""The settings of the agents that act on the values of their options."""

import dataclasses
from typing import Literal

from tfrl.config.fields import option
from tfrl.errors import UsageError
from tfrl.settings.agent import (
    AdamConfig,
    AgentConfig,
    NStepConfig,
    PriorityConfig,
    ScheduleConfig,
    Traits,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonConfig(AgentConfig):
    """The share of random actions in training, which falls in a straight line."""

    initial_epsilon: float = option(
        1.0, "Share of random actions at first.", at_least=0, at_most=1, changeable=True
    )
    final_epsilon: float = option(
        0.1, "Share of random choices in the end.", at_least=0, at_most=1, changeable=True
    )
    epsilon_timesteps: int = option(
        50_000, "Steps from initial_epsilon to final_epsilon.", at_least=1, changeable=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class QNetworkConfig(NStepConfig, AdamConfig, PriorityConfig, ScheduleConfig, EpsilonConfig):
    """The settings of a Q-network and its target."""

    optimizer: Literal["adam", "centered_rmsprop"] = option(
        "adam", "Adam, or the centred RMSprop of the DQN paper, with a decay of 0.95."
    )
    learning_rate: float = option(1e-4, "The optimiser's learning rate.", above=0, changeable=True)
    adam_epsilon: float = option(1e-8, "Adam's epsilon.", above=0)
    rmsprop_epsilon: float = option(0.01, "RMSprop's epsilon, added outside the root.", above=0)
    max_gradient_norm: float | None = option(
        10.0, "Clip the gradient to this global norm.", above=0, changeable=True
    )
    target_update_freq: int = option(1_000, "Updates between moves of the target.", at_least=1)
    tau: float = option(
        1.0,
        "Share of the network mixed into its target; 1 copies it.",
        above=0,
        at_most=1,
        changeable=True,
    )
    dueling: bool = option(False, "Output a value and each action's advantage.", inherited=True)
    prioritized: bool = option(False, "Replay transitions with large errors more often.")


class QNetworkTraits(Traits):
    defaults = {"num_random_actions": 1_000, "sample_batch_size": 32, "replay_capacity": 100_000}
    modes = ("online",)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(QNetworkConfig):
    """Defaults suit small tasks. The Atari preset has the usual settings for those."""

    double: bool = option(True, "The network picks the next action, and its target values it.")


class DQNTraits(QNetworkTraits):
    Config = DQNConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class C51Config(QNetworkConfig):
    """The atoms and the optimiser follow the paper."""

    learning_rate: float = 2.5e-4
    adam_epsilon: float = 0.01 / 32
    max_gradient_norm: float | None = None
    min_priority: float = 0.1  # the error is a KL divergence, which is seldom above 1
    num_atoms: int = option(
        51, "Evenly spaced returns in a distribution.", at_least=2, at_most=10_000, inherited=True
    )
    min_return: float = option(
        -10.0,
        "The lowest return in a distribution. The range must cover the discounted returns.",
        inherited=True,
    )
    max_return: float = option(10.0, "The highest return in a distribution.", inherited=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_return >= self.max_return:
            raise UsageError("min_return must be below max_return.")


class C51Traits(QNetworkTraits):
    Config = C51Config


@dataclasses.dataclass(frozen=True, kw_only=True)
class TabularQConfig(EpsilonConfig):
    """There is no network, so its sizes have no effect."""

    initial_epsilon: float = 0.1
    learning_rate: float = option(
        0.5,
        "The share of its error by which an entry of the table moves.",
        above=0,
        at_most=1,
        changeable=True,
    )


class TabularQTraits(Traits):
    Config = TabularQConfig
    # A table's update is too small for XLA to speed up, and it would copy the table.
    defaults = {"rollout_length": 1, "max_timesteps": 100_000, "xla": False}
    modes = ("online",)
    on_policy = True  # the rule is off-policy, but takes each step once, as it comes


@dataclasses.dataclass(frozen=True, kw_only=True)
class PDQNConfig(AdamConfig):
    """Defaults follow the code of Bester et al. The actor gives parameters, and the critic Q."""

    hidden_sizes: tuple[int, ...] = (128,)
    q_network: Literal["multipass", "plain", "split"] = option(
        "multipass",
        "Plain lets each option's value see the parameters of the others.",
        inherited=True,
    )
    actor_lr: float = option(1e-5, "The actor's learning rate.", above=0, changeable=True)
    critic_lr: float = option(1e-4, "The critic's learning rate.", above=0, changeable=True)
    tau: float = option(
        0.01, "Share of the critic mixed into its target.", above=0, at_most=1, changeable=True
    )
    actor_tau: float = option(
        0.001, "Share of the actor mixed into its target.", above=0, at_most=1, changeable=True
    )
    max_gradient_norm: float | None = option(
        10.0, "Clip the gradient to this global norm.", above=0, changeable=True
    )
    actor_loss: Literal["sum", "indexed", "weighted", "average", "random_weighted"] = option(
        "sum", "How the options' values are combined."
    )
    indexed: bool = option(False, "Keep only the taken option's term of actor_loss.")
    critic_loss: Literal["squared", "huber"] = option(
        "squared", "The critic's loss. Huber's is linear beyond an error of 1."
    )
    inverting_gradients: bool = option(True, "Slow each parameter down as it nears a bound.")
    zero_index_gradients: bool = option(False, "Move only the parameters of the option taken.")
    initial_epsilon: float = option(
        1.0, "Share of random options at first.", at_least=0, at_most=1, changeable=True
    )
    final_epsilon: float = option(
        0.05, "Share of random choices in the end.", at_least=0, at_most=1, changeable=True
    )
    epsilon_episodes: int = option(
        10_000, "Episodes from initial_epsilon to final_epsilon.", at_least=1, changeable=True
    )
    noise_type: Literal["uniform", "ou"] = option(
        "uniform", "A random option has uniform parameters, or every option has correlated noise."
    )
    exploration_noise: float = option(
        1e-4, "Step of the correlated noise, in half ranges.", at_least=0, changeable=True
    )
    actor_output_deviation: float = option(
        0.0, "The deviation of the first weights of the actor's last layer.", at_least=0
    )
    initial_parameters: tuple[float, ...] = option(
        (),
        "The starting policy: all options' parameters, in the environment's units.",
        inherited=True,
    )
    initial_slopes: tuple[float, ...] = option(
        (),
        "For each of initial_parameters in turn, its change with each number that the agent "
        "observes.",
        inherited=True,
    )


class PDQNTraits(Traits):
    Config = PDQNConfig
    defaults = {
        "sample_batch_size": 64,
        "num_random_actions": 0,
        "start_training_timesteps": 64,
    }
    modes = ("online",)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LenientDQNConfig(AdamConfig):
    """Defaults follow the n-step variant. The letters are the paper's."""

    discount: float = 0.95
    learning_rate: float = option(1e-4, "Adam's learning rate.", above=0, changeable=True)
    max_gradient_norm: float | None = option(
        10.0, "Clip the gradient to this global norm.", above=0, changeable=True
    )
    target_update_freq: int = option(1, "Updates between moves of the target.", at_least=1)
    tau: float = option(
        1e-3,
        "The share of a network's weights that is mixed into its target network at each move.",
        above=0,
        at_most=1,
        changeable=True,
    )
    n_step: int = option(5, "Rewards summed before bootstrapping.", at_least=1, at_most=1_000)
    negative_errors: Literal["lenient", "hysteretic", "plain"] = option(
        "lenient",
        "Whether negative errors are ignored by chance, scaled down, or learned from like "
        "any other.",
    )
    hysteresis: float = option(
        0.5, "The scale of hysteretic negative errors.", at_least=0, at_most=1, changeable=True
    )
    leniency_scale: float = option(
        2.0, "K: leniency is 1 - exp(-K x temperature).", at_least=0, changeable=True
    )
    state_leniency: bool = option(True, "Take the state's mean temperature, not the action's.")
    exploration_exponent: float = option(
        1.0,
        "xi: the share of random actions is the mean temperature to this power.",
        above=0,
        changeable=True,
    )
    cooling_rate: float = option(
        0.01, "-rho: an episode's last step cools by exp(rho).", at_least=0
    )
    cooling_decay: float = option(
        0.95, "c: each step before it cools by so much less.", at_least=0, at_most=1
    )
    ceiling_decay: float = option(
        0.995, "mu: each episode lowers the temperatures' ceiling by this.", at_least=0, at_most=1
    )
    table_size: int = option(2**15, "States with a temperature of their own.", at_least=1)
    key_resolution: float = option(
        0.1, "Observations are rounded to this, to tell states apart.", above=0
    )
    simhash_bits: int | None = option(
        None,
        "Tell states apart by the signs of so many random projections, and not by rounding.",
        at_least=1,
        at_most=4096,
    )


class LenientDQNTraits(Traits):
    Config = LenientDQNConfig
    defaults = {
        "num_envs": 10,
        "replay_capacity": 500,
        "sample_batch_size": 50,
        "update_interval": 50,
        "num_updates_per_env_step": 0.12,
        "num_random_actions": 0,
        "start_training_timesteps": 0,
        "log_interval": 10_000,
        "eval_interval": 50_000,
        "checkpoint_interval": 100_000,
        "xla": True,
    }
    modes = ("online",)
