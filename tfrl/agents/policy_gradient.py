"""What REINFORCE, A2C and PPO share: their networks, how they act, and a gradient step."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal

import tensorflow as tf

from tfrl.agents.base import Agent, ScheduleConfig
from tfrl.config import option
from tfrl.losses import generalized_advantages, standardize
from tfrl.networks import Adam, Categorical, Gaussian, Networks, RMSprop
from tfrl.networks.actor_critic import ActorCritic, Cell
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyGradientConfig(ScheduleConfig):
    """The settings of a stochastic policy and a value function under one optimiser."""

    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: Literal["tanh", "relu"] = option("tanh", "Of the hidden layers.")
    shared_network: bool = option(False, "One network gives both the policy and the value.")
    initial_log_std: float = option(0.0, "Of continuous actions, in half ranges.")
    optimizer: Literal["adam", "rmsprop"] = option("adam", "Both have an epsilon of 1e-5.")
    learning_rate: float = option(3e-4, "Of all networks; under a schedule, the first.", above=0)
    max_gradient_norm: float | None = option(0.5, "A longer gradient is scaled to this.", above=0)
    normalize_advantages: bool = option(True, "Standardise them in each gradient step's batch.")
    value_weight: float = option(0.5, "Weight of the value's squared error.", at_least=0)
    entropy_weight: float = option(0.0, "Weight of the bonus for entropy.", at_least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdvantageConfig(PolicyGradientConfig):
    """The settings of an agent with generalised advantage estimation."""

    gae_lambda: float = option(
        0.95, "0 trusts the next value; 1, only the rewards.", at_least=0, at_most=1
    )


class PolicyGradientAgent(Agent):
    """An agent that stores the value and the log-probability of each action that it draws."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "max_timesteps": 1_000_000,
        "log_interval": 5_000,
        "eval_interval": 20_000,
        "checkpoint_interval": 50_000,
    }
    modes = ("online",)
    on_policy = True
    action_kinds = ("bounded", "unbounded", "discrete", "multi_discrete")
    needs = ("next_value",)

    def __init__(
        self, spec: Spec, config: Any, networks: Networks, memory: tuple[Cell, int] | None = None
    ) -> None:
        self.config = config
        self.model = ActorCritic(
            spec,
            networks,
            shared=config.shared_network,
            activation=config.activation,
            initial_log_std=config.initial_log_std,
            memory=memory,
        )
        self.state_size = self.model.state_size
        self.learned_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.optimizer = (Adam if config.optimizer == "adam" else RMSprop)(
            self.model.parts,
            lambda _: self.learning_rate(),
            epsilon=1e-5,
            max_gradient_norm=config.max_gradient_norm,
        )

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        policy, value, next_state = self.model(observation, state)
        if not explore:
            return Decision(policy.mode(), next_state)
        action = policy.sample(seed)
        extras = {"log_prob": policy.log_prob(action), "value": value, "state": state}
        return Decision(action, next_state, extras)

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        metrics = self.learn(batch, seed) | {"learning rate": self.learning_rate()}
        self.learned_steps.assign_add(tf.size(batch.reward, tf.int64))
        return metrics

    @abc.abstractmethod
    def learn(self, rollout: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        """The algorithm's own gradient steps on a rollout."""

    def learning_rate(self) -> tf.Tensor:
        """The rate for the rollout at hand."""
        return self.config.scheduled(self.config.learning_rate, self.learned_steps)

    def advantages(self, rollout: Transition, gae_lambda: float) -> tf.Tensor:
        """Estimated from the values at the time of acting. Plus those, they are the returns."""
        return generalized_advantages(
            rollout.reward,
            rollout.terminated,
            rollout.ended,
            rollout.extras["value"],
            rollout.extras["next_value"],
            self.config.discount,
            gae_lambda,
        )

    def normalized(self, advantage: tf.Tensor) -> tf.Tensor:
        """The advantages as the policy's loss takes them."""
        return standardize(advantage) if self.config.normalize_advantages else advantage

    def step(
        self,
        tape: tf.GradientTape,
        policy: Gaussian | Categorical,
        actor_loss: tf.Tensor,
        critic_loss: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        """One gradient step on both losses and the entropy bonus."""
        config = self.config
        with tape:
            entropy = tf.reduce_mean(policy.entropy())
            loss = actor_loss + config.value_weight * critic_loss - config.entropy_weight * entropy
        self.optimizer.minimize(loss, tape)
        return {"actor_loss": actor_loss, "critic_loss": critic_loss, "actor entropy": entropy}


def run_epochs(
    learn: Callable[[Transition], dict[str, tf.Tensor]],
    metric_names: Sequence[str],
    rows: Transition,
    size: int,
    epochs: int,
    seed: tf.Tensor,
) -> dict[str, tf.Tensor]:
    """Calls `learn` on shuffled minibatches, a smaller last one too. Gives its metrics' means."""
    count = rows.reward.shape[0]
    size = min(size, count)

    def step(chosen: tf.Tensor) -> tf.Tensor:
        metrics = learn(rows.map(lambda field: tf.gather(field, chosen)))
        return tf.stack([metrics[name] for name in metric_names])

    totals = tf.zeros(len(metric_names))
    for epoch in tf.range(epochs):
        epoch_seed = tf.random.fold_in(seed, tf.cast(epoch, seed.dtype))
        order = tf.argsort(tf.random.stateless_uniform([count], epoch_seed))
        for chosen in tf.reshape(order[: count // size * size], [-1, size]):
            totals += step(chosen)
        if count % size:
            totals += step(order[-(count % size) :])
    means = totals / (epochs * -(-count // size))
    return dict(zip(metric_names, tf.unstack(means), strict=True))


def merge_axes(values: tf.Tensor) -> tf.Tensor:
    """[A, B, ...] as [A * B, ...]."""
    return tf.reshape(values, [values.shape[0] * values.shape[1], *values.shape[2:]])
