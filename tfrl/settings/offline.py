"""The settings of the agents that learn only from a log."""

import dataclasses

from tfrl.config.fields import option
from tfrl.settings.agent import (
    ActorCriticConfig,
    AdamConfig,
    EncoderConfig,
    EntropyConfig,
    SmoothingConfig,
    Traits,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BCConfig(AdamConfig):
    """The discount matters only to a later fitted Q evaluation."""

    actor_lr: float = option(3e-4, "The actor's learning rate.", above=0, changeable=True)


class BCTraits(Traits):
    Config = BCConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 100_000, "normalize_observations": True}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3BCConfig(EncoderConfig, SmoothingConfig):
    """Defaults follow the paper, which has one setting for all data sets."""

    q_weight: float = option(
        2.5, "The paper's alpha: weight of Q / |Q| beside cloning.", at_least=0, changeable=True
    )


class TD3BCTraits(Traits):
    Config = TD3BCConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 1_000_000, "normalize_observations": True}
    online_successor = "td3"


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQLConfig(EncoderConfig, AdamConfig, ActorCriticConfig):
    """Defaults follow the paper's locomotion experiments."""

    expectile: float = option(
        0.7,
        "The expectile of Q that the value fits: 0.5 gives its mean, and near 1 its maximum.",
        above=0,
        at_most=1,
        changeable=True,
    )
    advantage_scale: float = option(
        3.0,
        "IQL's beta, the inverse temperature of the advantage weights. 0 is plain cloning.",
        at_least=0,
        changeable=True,
    )
    deterministic_actor: bool = option(False, "Fit actions by least squares, not by likelihood.")
    schedule_timesteps: int | None = option(
        None,
        "Length of the actor's cosine decay; none means max_timesteps.",
        at_least=1,
        changeable=True,
    )


class IQLTraits(Traits):
    Config = IQLConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 1_000_000, "normalize_observations": True}
    on_discrete = "discrete_iql"


@dataclasses.dataclass(frozen=True, kw_only=True)
class CQLConfig(EntropyConfig):
    """Defaults follow CORL's settings for locomotion."""

    hidden_sizes: tuple[int, ...] = (256, 256, 256)
    actor_lr: float = 3e-5
    temperature_lr: float = 3e-5
    conservative_weight: float = option(
        10.0, "Weight of the push down on Q.", at_least=0, changeable=True
    )
    num_action_samples: int = option(
        10, "Actions from each of the three proposals.", at_least=1, at_most=1_000
    )
    target_gap: float | None = option(
        None, "Learn a multiplier of conservative_weight that holds the conservative gap at this."
    )
    lowest_gap: float | None = option(None, "A row whose gap is below this is pushed no further.")
    max_backup: bool = option(False, "Bootstrap from the best of num_action_samples next actions.")


class CQLTraits(Traits):
    Config = CQLConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 1_000_000, "normalize_observations": True}
    online_successor = "sac"
    on_discrete = "discrete_cql"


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


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscreteCQLConfig(DiscreteConfig):
    """Defaults are tfrl's own, for logs in any units."""

    conservative_weight: float = option(
        0.1, "Weight of the push down on Q. More stays nearer the log.", at_least=0, changeable=True
    )


class DiscreteCQLTraits(Traits):
    Config = DiscreteCQLConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 20_000}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscreteIQLConfig(DiscreteConfig):
    """Defaults are tfrl's own, for logs in any units."""

    actor_lr: float = option(2e-3, "The actor's first learning rate.", above=0, changeable=True)
    expectile: float = option(
        0.7,
        "The expectile of Q that the value fits: 0.5 gives its mean, and near 1 its maximum.",
        above=0,
        at_most=1,
        changeable=True,
    )
    advantage_scale: float = option(
        10.0,
        "IQL's beta, the inverse temperature of the advantage weights. 0 is plain cloning.",
        at_least=0,
        changeable=True,
    )


class DiscreteIQLTraits(Traits):
    Config = DiscreteIQLConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 20_000}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReBRACConfig(EncoderConfig, SmoothingConfig):
    """Defaults follow the paper, which tunes both weights for each data set."""

    hidden_sizes: tuple[int, ...] = (256, 256, 256)
    actor_lr: float = 1e-3
    critic_lr: float = 1e-3
    bc_weight: float = option(
        0.01, "Weight of cloning in the actor's loss.", at_least=0, changeable=True
    )
    critic_bc_weight: float = option(
        0.01, "Weight of cloning in the critics' target.", at_least=0, changeable=True
    )


class ReBRACTraits(Traits):
    Config = ReBRACConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 1_000_000, "sample_batch_size": 1024}
