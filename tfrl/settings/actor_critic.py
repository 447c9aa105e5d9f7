"""The settings of the actor-critics that learn from replay."""

import dataclasses
from typing import Literal

from tfrl.config.fields import option
from tfrl.settings.agent import (
    ActorCriticConfig,
    AdamConfig,
    EncoderConfig,
    EntropyConfig,
    NStepConfig,
    PriorityConfig,
    SmoothingConfig,
    Traits,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AlgaeDICEConfig(EntropyConfig):
    """Names and defaults follow the authors' training script."""

    actor_lr: float = 1e-3
    critic_lr: float = 1e-3
    temperature_lr: float = 1e-3
    actor_update_freq: int = option(
        2, "Critic updates for each update of the actor and the target networks.", at_least=1
    )
    algae_alpha: float = option(
        0.01, "Weight of the pull toward the data.", at_least=0, changeable=True
    )
    f_exponent: float = option(1.5, "The p of the penalty |residual|^p / p.", above=1)
    use_dqn: bool = option(
        True, "Two critics and the minimum of their targets, instead of one.", inherited=True
    )
    use_init_states: bool = option(True, "Take s0 from episodes' starts, not from the batch.")
    bc_weight: float = option(
        0.0,
        "Weight of cloning, relative to the actor's objective; the paper has none.",
        at_least=0,
        changeable=True,
    )


class AlgaeDICETraits(Traits):
    Config = AlgaeDICEConfig
    # Without cloning, the actor leaves the data and scores below a random policy.
    offline_defaults = {"bc_weight": 2.0}
    online_successor = "algae"


@dataclasses.dataclass(frozen=True, kw_only=True)
class BriskConfig(EncoderConfig, AdamConfig, ActorCriticConfig):
    """The defaults are meant for every task."""

    hidden_sizes: tuple[int, ...] = (128, 128)
    actor_lr: float = 2e-3
    critic_lr: float = 2e-3
    tau: float = 0.28
    minibatch_size: int = option(128, "Transitions in one gradient step.", at_least=1)
    n_step: int | None = option(
        None,
        "Rewards summed before bootstrapping; none means 3 if discrete, and otherwise 1.",
        at_least=1,
        at_most=1_000,
    )
    prediction_weight: float = option(
        0.15,
        "Weight of the critics' loss in predicting the next observation.",
        at_least=0,
        changeable=True,
    )
    burst_timesteps: int = option(
        4_000,
        "Steps that are all bursts of random actions. Later ones grow rare.",
        at_least=0,
        changeable=True,
    )
    final_epsilon: float = option(
        0.03,
        "Share of random choices between bursts, if discrete.",
        at_least=0,
        at_most=1,
        changeable=True,
    )


class BriskTraits(Traits):
    Config = BriskConfig
    defaults = {
        "max_timesteps": 200_000,
        "eval_interval": 20_000,
        "log_interval": 2_000,
        "checkpoint_interval": 50_000,
        "num_envs": 8,
        # Eight gradient steps an update, as starting an update costs as much as one of them.
        "num_updates_per_env_step": 1 / 32,
        "sample_batch_size": 1_024,
        "xla": True,
        "num_random_actions": 0,
        "start_training_timesteps": 1_000,
    }
    modes = ("online",)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(NStepConfig, EntropyConfig):
    """Defaults follow the paper."""

    temperature: float = option(
        1.0,
        "The weight of the entropy bonus, or its first value if it is learned.",
        above=0,
        changeable=True,
    )
    learn_temperature: bool = option(True, "Steer the temperature toward target_entropy.")


class SACTraits(Traits):
    Config = SACConfig
    logarithms = {"temperature": "agent/temperature/log_value"}
    defaults = {"num_random_actions": 5_000, "start_training_timesteps": 5_000}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACVConfig(EncoderConfig, AdamConfig, ActorCriticConfig):
    """Defaults follow the paper."""

    temperature: float = option(
        0.2, "The entropy's weight: one over the paper's reward scale.", above=0, changeable=True
    )


class SACVTraits(Traits):
    Config = SACVConfig
    defaults = {"start_training_timesteps": 10_000}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3Config(NStepConfig, EncoderConfig, SmoothingConfig):
    """Defaults follow the authors' code. Noise is in units of half an action's range."""

    exploration_noise: float = option(
        0.1, "Deviation of the noise on actions.", at_least=0, changeable=True
    )


class TD3Traits(Traits):
    Config = TD3Config
    defaults = {"num_random_actions": 25_000, "start_training_timesteps": 25_000}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD7Config(PriorityConfig, SmoothingConfig):
    """Defaults follow the authors' code. Noise is in units of half an action's range."""

    tau: float = 1.0
    target_update_freq: int = option(250, "Updates between moves of the targets.", at_least=1)
    embedding_size: int = option(
        256,
        "The size of the embeddings of states, and of states with actions.",
        at_least=1,
        at_most=32_768,
        inherited=True,
    )
    encoder_lr: float = option(3e-4, "The encoders' learning rate.", above=0, changeable=True)
    exploration_noise: float = option(
        0.1, "Deviation of the noise on actions.", at_least=0, changeable=True
    )
    bc_weight: float = option(
        0.0, "Weight of cloning, in units of the mean |Q|.", at_least=0, changeable=True
    )
    policy_checkpoints: bool = option(
        True, "Evaluate the policy whose worst trial was best.", inherited=True
    )
    trial_episodes: int = option(
        20, "The most episodes in which one policy is tried, late in the run.", at_least=1
    )
    single_trial_updates: int = option(
        750_000,
        "For so many updates at the start, each policy is tried in one episode only.",
        at_least=0,
    )


class TD7Traits(Traits):
    Config = TD7Config
    defaults = {
        "max_timesteps": 1_000_000,  # past single_trial_updates
        "num_random_actions": 25_000,
        "start_training_timesteps": 25_000,
    }
    offline_defaults = {"max_timesteps": 500_000, "bc_weight": 0.1, "policy_checkpoints": False}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPGConfig(NStepConfig, EncoderConfig, AdamConfig, ActorCriticConfig):
    """Defaults are those of TD3. Noise is in units of half an action's range."""

    noise_type: Literal["gaussian", "ou"] = option(
        "gaussian", "Independent noise, or an Ornstein-Uhlenbeck process."
    )
    exploration_noise: float = option(
        0.1, "Deviation of the noise on actions.", at_least=0, changeable=True
    )
    ou_theta: float = option(
        0.15,
        "Share of the Ornstein-Uhlenbeck noise that fades each step.",
        above=0,
        at_most=1,
        changeable=True,
    )
    layer_norm: bool = option(
        False, "Normalise each hidden layer before its activation.", inherited=True
    )
    max_gradient_norm: float | None = option(
        None, "Clip the gradient to this global norm.", above=0, changeable=True
    )
    output_penalty: float | None = option(
        None,
        "Weight of the actor's mean squared output; none means 0, or 1e-3 for discrete actions.",
        at_least=0,
        changeable=True,
    )
    gumbel_temperature: float = option(
        1.0, "The temperature of the softmax over discrete actions.", above=0, changeable=True
    )


class DDPGTraits(Traits):
    Config = DDPGConfig
    defaults = {"num_random_actions": 25_000, "start_training_timesteps": 25_000}
