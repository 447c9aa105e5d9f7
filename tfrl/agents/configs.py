"""The settings that agents share."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from tfrl.config.fields import option
from tfrl.errors import UsageError
from tfrl.types import Spec

ADAM_BETAS = (0.9, 0.999)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentConfig:
    """The settings of every agent."""

    discount: float = option(
        0.99,
        "The discount factor, gamma. The agent looks about 1 / (1 - discount) steps ahead.",
        at_least=0,
        at_most=1,
        inherited=True,
    )
    hidden_sizes: tuple[int, ...] = option(
        (256, 256),
        "Widths of each network's hidden layers.",
        at_least=1,
        at_most=32_768,
        inherited=True,
    )
    image_features: int = option(
        256,
        "The size of the feature vector that an encoder makes of an image.",
        at_least=1,
        at_most=32_768,
        inherited=True,
    )
    bfloat16: bool = option(
        False, "Compute wide hidden layers in bfloat16. Their weights stay float32."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdamConfig(AgentConfig):
    """The settings of an agent that gives these betas to each of its Adam optimisers."""

    adam_betas: tuple[float, ...] = option(
        ADAM_BETAS, "Adam's two decay rates: of the mean gradient, and of its mean square."
    )

    def __post_init__(self) -> None:
        check_betas(self.adam_betas)
        if getattr(self, "optimizer", "adam") != "adam" and self.adam_betas != ADAM_BETAS:
            raise UsageError("adam_betas needs optimizer=adam.")


def check_betas(betas: Sequence[float]) -> None:
    """Refuses what would make Adam divide by zero."""
    if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
        raise UsageError(
            f"Adam's betas must be two numbers from 0 to below 1, such as 0.9,0.999, not {betas}."
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderConfig(AgentConfig):
    """The setting of an agent whose actor and critics all begin with the observation."""

    share_encoder: bool = option(
        False, "Have actor and critics read images through one encoder.", inherited=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class NStepConfig(AgentConfig):
    """The setting of an agent that can bootstrap after several steps."""

    n_step: int = option(1, "Rewards summed before bootstrapping.", at_least=1, at_most=1_000)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScheduleConfig(AgentConfig):
    """The settings of a learning rate that may fall."""

    lr_schedule: Literal["constant", "linear"] = option(
        "constant",
        "Whether the learning rate stays as it is, or falls to 0 over schedule_timesteps.",
        changeable=True,
    )
    schedule_timesteps: int | None = option(
        None,
        "Length of the linear schedule; none means max_timesteps.",
        at_least=1,
        changeable=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PriorityConfig(AgentConfig):
    """The settings of prioritised replay, in the form of LAP (arXiv:2007.06049)."""

    priority_exponent: float = option(
        0.4, "A priority is the error to this power; 0 draws uniformly.", at_least=0, at_most=1
    )
    min_priority: float = option(1.0, "In a priority, smaller errors count as this.", above=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(AgentConfig):
    """The settings of an actor, its critics and their targets."""

    actor_lr: float = option(3e-4, "The actor's learning rate.", above=0, changeable=True)
    critic_lr: float = option(3e-4, "The critics' learning rate.", above=0, changeable=True)
    tau: float = option(
        0.005,
        "The share of a network's weights that is mixed into its target network at each move.",
        above=0,
        at_most=1,
        changeable=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SmoothingConfig(AdamConfig, ActorCriticConfig):
    """The settings of TD3's smoothed targets and delayed actor. Noise is in half action ranges."""

    target_noise: float = option(
        0.2, "Deviation of the noise on target actions.", at_least=0, changeable=True
    )
    target_noise_clip: float = option(
        0.5, "Largest noise on a target action.", at_least=0, changeable=True
    )
    actor_update_freq: int = option(
        2, "Critic updates for each update of the actor and the target networks.", at_least=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EntropyConfig(EncoderConfig, AdamConfig, ActorCriticConfig):
    """The settings of an actor-critic with a learned temperature."""

    temperature_lr: float = option(
        3e-4, "The temperature's learning rate.", above=0, changeable=True
    )
    target_entropy: float | None = option(
        None,
        "Entropy that the temperature steers toward; none means minus the action's size.",
        changeable=True,
    )

    def target_entropy_for(self, spec: Spec) -> float:
        """The target entropy, with its default filled in."""
        return -spec.action_size if self.target_entropy is None else self.target_entropy


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscreteConfig(AdamConfig):
    """The settings that the agents for logs of discrete actions share."""

    hidden_sizes: tuple[int, ...] = (128, 128)
    critic_lr: float = option(2e-3, "The first learning rate of values.", above=0, changeable=True)
    tau: float = option(
        0.02,
        "The share of a network's weights that is mixed into its target network at each move.",
        above=0,
        at_most=1,
        changeable=True,
    )
    weight_penalty: float = option(
        10.0,
        "The critics' L2 penalty, which is divided by the number of rows in the data.",
        at_least=0,
        changeable=True,
    )
    schedule_timesteps: int | None = option(
        None,
        "Length of the learning rates' cosine decay; none means max_timesteps.",
        at_least=1,
        changeable=True,
    )
