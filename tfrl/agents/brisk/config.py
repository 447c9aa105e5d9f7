"""The settings of `brisk`, and the actions that it takes."""

import dataclasses
import math

from tfrl.agents.configs import ActorCriticConfig, AdamConfig, AgentConfig, EncoderConfig
from tfrl.config.fields import option
from tfrl.types import Spec

_MOST_ACTIONS = 1_000  # the targets of a batch then take about a gigabyte
# Of the loop's settings. Offline, the length is fitted to the log.
DEFAULTS = {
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
    "history": "auto",
}
OFFLINE_DEFAULTS = {
    "max_timesteps": 2_000,
    "max_deviations": 2.0,
    "action_gain": 1.0,
    "ignore_outliers": False,
    "history_clock": False,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class BriskConfig(EncoderConfig, AdamConfig, ActorCriticConfig):
    """The defaults are meant for every task. A run's reviews fill in those that are left open."""

    discount: float | None = option(  # type: ignore[assignment]
        None,
        "The discount factor, gamma; none means 0.99, or more where episodes are long and slow.",
        at_least=0,
        at_most=1,
        inherited=True,
    )
    horizon_growth: float | None = option(
        None,
        "From step 50,000 to 200,000 online, the discount's horizon grows by this factor; none "
        "means 1, or up to 2 where long episodes can end early.",
        at_least=1,
        at_most=10,
        inherited=True,
    )
    hidden_sizes: tuple[int, ...] = (128, 128)
    actor_lr: float = 2e-3
    critic_lr: float = 2e-3
    tau: float = 0.28
    minibatch_size: int = option(128, "The number of transitions in a gradient step.", at_least=1)
    hold_steps: int | None = option(
        None,
        "Exploration changes over about so many steps; none means 1, or more where the task is "
        "slow.",
        at_least=1,
        at_most=1_000,
        inherited=True,
    )
    n_step: int | None = option(
        None,
        "The rewards that are summed before bootstrapping; none means hold_steps, and at least 2 "
        "with a history, 4 with one from a log, or 3 if the action is one discrete choice or "
        "episodes can end early.",
        at_least=1,
        at_most=1_000,
        inherited=True,
    )
    prediction_weight: float = option(
        0.15,
        "The weight of the critics' loss in predicting the next observation.",
        at_least=0,
        changeable=True,
    )
    burst_timesteps: int = option(
        4_000,
        "For this many steps, all actions are random and held in bursts. Later, bursts grow rare.",
        at_least=0,
        changeable=True,
    )
    final_epsilon: float = option(
        0.03,
        "The share of random actions between bursts, if the action is one discrete choice.",
        at_least=0,
        at_most=1,
        changeable=True,
    )
    entropy_steps: int = option(
        8_000, "The target entropy decays by a factor of e in so many gradient steps.", at_least=1
    )
    action_gain: float | None = option(
        None,
        "The critics get the action times this; none means the root of a 24th of the observed "
        "numbers, and at least 1.",
        above=0,
        inherited=True,
    )
    first_return_window: int = option(
        5_000,
        "The scale of returns is first taken over so many steps, and later over 5,000.",
        at_least=1,
        at_most=5_000,
    )
    ignore_outliers: bool = option(
        True, "Keep a lone wild observation or reward out of the running statistics."
    )
    max_deviations: float | None = option(
        None,
        "Offline, an action stays within so many standard deviations of the logged practice. An "
        "online run from such a run begins with this limit, and widens it.",
        at_least=0,
        inherited=True,
    )
    learned_simulator: bool = option(
        True,
        "Offline, learn from replays of a short log in a simulator that is fitted to it, if that "
        "passes its check.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.discount is None:
            object.__setattr__(self, "discount", AgentConfig().discount)

    def steps_summed(self, is_discrete: bool, has_history: bool) -> int:
        """`n_step`, or its default. A log's small noise needs more steps to bridge a dead time."""
        with_history = 2 if self.max_deviations is None else 4
        least = 3 if is_discrete else with_history if has_history else 1
        return self.n_step or max(self.hold_steps or 1, least)


def refusal(spec: Spec) -> str | None:
    """Says why `brisk` cannot take these actions, if it cannot."""
    if not all(math.isfinite(high - low) for low, high in spec.actions.bounds):
        return "brisk needs finite bounds on every action. ppo does not."
    if spec.actions.mask_size > _MOST_ACTIONS:
        other = "dqn" if spec.action_kind == "discrete" else "ppo"
        return f"brisk takes up to {_MOST_ACTIONS:,} discrete actions. {other} takes more."
    return None
