"""The settings that several agents share, as dataclasses to inherit from."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal

from tfrl.agents.lazy import nets, optimizers, tf
from tfrl.config.fields import option
from tfrl.errors import UsageError
from tfrl.optimizers import ADAM_BETAS, check_betas
from tfrl.types import Spec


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
        "The widths of each network's hidden layers.",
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

    def adam(
        self, parts: list[Any], learning_rate: optimizers.LearningRate, **arguments: Any
    ) -> optimizers.Adam:
        """A new optimiser with these betas. The arguments are those of `Adam`."""
        return optimizers.Adam(parts, learning_rate, betas=self.adam_betas, **arguments)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GradientClipConfig(AgentConfig):
    """The setting of an agent that can clip its gradients."""

    max_gradient_norm: float | None = option(
        None, "Clip each optimiser's gradient to this global norm.", above=0, changeable=True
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

    n_step: int = option(
        1, "The number of rewards that are summed before bootstrapping.", at_least=1, at_most=1_000
    )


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
        "The length of the linear schedule; none means max_timesteps.",
        at_least=1,
        changeable=True,
    )

    def scheduled(self, rate: float | tf.Tensor, steps: tf.Variable) -> tf.Tensor:
        """The learning rate after `steps` environment steps, if it began as `rate`."""
        if self.lr_schedule == "constant" or not self.schedule_timesteps:
            return tf.identity(rate)
        return rate * optimizers.linear_decay(steps, self.schedule_timesteps)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PriorityConfig(AgentConfig):
    """The settings of prioritised replay, in the form of LAP (arXiv:2007.06049)."""

    priority_exponent: float = option(
        0.4, "A priority is the error to this power; 0 draws uniformly.", at_least=0, at_most=1
    )
    min_priority: float = option(1.0, "In a priority, smaller errors count as this.", above=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TargetConfig(AgentConfig):
    """The setting of an agent with target networks."""

    tau: float = option(
        0.005,
        "The Polyak coefficient: the share of a network that each update mixes into its target.",
        above=0,
        at_most=1,
        changeable=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(TargetConfig):
    """The settings of an actor, its critics and their targets."""

    actor_lr: float = option(3e-4, "The actor's learning rate.", above=0, changeable=True)
    critic_lr: float = option(3e-4, "The critics' learning rate.", above=0, changeable=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActionNoiseConfig(AgentConfig):
    """The setting of a deterministic actor that explores by Gaussian noise."""

    exploration_noise: float = option(
        0.1,
        "The standard deviation of the noise on actions, which range from -1 to 1.",
        at_least=0,
        changeable=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SmoothingConfig(AdamConfig, ActorCriticConfig):
    """The settings of TD3's smoothed targets and delayed actor. Noise is in half action ranges."""

    target_noise: float = option(
        0.2, "The standard deviation of the noise on target actions.", at_least=0, changeable=True
    )
    target_noise_clip: float = option(
        0.5, "The noise on a target action is clipped to this.", at_least=0, changeable=True
    )
    actor_update_freq: int = option(
        2,
        "The actor and the target networks are updated once in this many critic updates.",
        at_least=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EntropyConfig(EncoderConfig, AdamConfig, ActorCriticConfig):
    """The settings of an actor-critic with a learned temperature."""

    temperature_lr: float = option(
        3e-4, "The temperature's learning rate.", above=0, changeable=True
    )
    target_entropy: float | None = option(
        None,
        "The entropy that the temperature is tuned for; none means minus the action's size.",
        changeable=True,
    )

    def learned_temperature(self, spec: Spec, initial: float = 1.0) -> nets.Temperature:
        """A new temperature with these settings."""
        target = -spec.action_size if self.target_entropy is None else self.target_entropy
        return nets.Temperature(initial, target, self.temperature_lr, betas=self.adam_betas)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscreteConfig(AdamConfig, TargetConfig):
    """The settings that the agents for logs of discrete actions share."""

    hidden_sizes: tuple[int, ...] = (128, 128)
    critic_lr: float = option(2e-3, "The critics' initial learning rate.", above=0, changeable=True)
    tau: float = 0.02
    weight_penalty: float = option(
        10.0,
        "The critics' L2 penalty, which is divided by the number of rows in the data.",
        at_least=0,
        changeable=True,
    )
    schedule_timesteps: int | None = option(
        None,
        "The length of the learning rates' cosine decay; none means max_timesteps.",
        at_least=1,
        changeable=True,
    )
