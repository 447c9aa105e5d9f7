"""What REINFORCE, A2C and PPO share: their networks, how they act, and a gradient step."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

from tfrl.agents.base import Agent
from tfrl.agents.configs import (
    AdamConfig,
    AgentConfig,
    EncoderConfig,
    GradientClipConfig,
    ScheduleConfig,
)
from tfrl.agents.lazy import losses, nets, optimizers, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition

_ILLEGAL_LOG_PROB = -1e20  # only a masked action lies below it


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyGradientConfig(EncoderConfig, AdamConfig, GradientClipConfig, ScheduleConfig):
    """The settings of a stochastic policy and a value function under one optimiser."""

    hidden_sizes: tuple[int, ...] = (64, 64)
    activation: Literal["tanh", "relu"] = option(
        "tanh", "The activation of the hidden layers.", inherited=True
    )
    shared_network: bool = option(
        False, "Use one network for both the policy and the value.", inherited=True
    )
    initial_log_std: float = option(
        0.0, "The initial log standard deviation of actions, which range from -1 to 1."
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
    max_gradient_norm: float | None = 0.5
    normalize_advantages: bool = option(
        True, "Standardise the advantages in each gradient step's batch."
    )
    value_weight: float = option(
        0.5, "The weight of the value's squared error.", at_least=0, changeable=True
    )
    entropy_weight: float = option(
        0.0, "The weight of the entropy bonus.", at_least=0, changeable=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdvantageConfig(AgentConfig):
    """The setting of an agent with generalised advantage estimation."""

    gae_lambda: float = option(
        0.95,
        "GAE's lambda: 0 gives one-step advantages, and 1 gives Monte Carlo returns.",
        at_least=0,
        at_most=1,
        changeable=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClippedObjectiveConfig(AdvantageConfig):
    """The settings of an agent that runs epochs of PPO's clipped objective."""

    num_epochs: int = option(
        10, "The number of passes over each rollout.", at_least=1, at_most=10_000, changeable=True
    )
    minibatch_size: int = option(64, "The number of transitions in a gradient step.", at_least=1)
    clip_range: float = option(
        0.2,
        "PPO's epsilon: the probability ratio is clipped this far from 1.",
        above=0,
        changeable=True,
    )


class PolicyGradientAgent(Agent):
    """An agent that learns from the values and log-probabilities of the policy that acted.

    It finds those for a whole rollout at once, which is quicker than in each step. Only with
    images, where a pass costs more than a call, does it store them as it acts.
    """

    defaults: ClassVar[Mapping[str, Any]] = {
        "max_timesteps": 1_000_000,
        "log_interval": 5_000,
        "eval_interval": 20_000,
        "checkpoint_interval": 50_000,
    }
    modes = ("online",)
    on_policy = True
    data_parallel = True
    needs: tuple[str, ...] = ("teacher_action",)
    action_kinds = ("bounded", "unbounded", "discrete", "multi_discrete", "hybrid", "mixed")
    fresh_in_new_run = ("learned_steps",)

    def __init__(
        self,
        spec: Spec,
        config: Any,
        networks: nets.Networks,
        memory: tuple[str, int] | None = None,
    ) -> None:
        self.config = config
        self.model = nets.ActorCritic(
            spec,
            networks,
            shared=config.shared_network,
            activation=config.activation,
            initial_log_std=config.initial_log_std,
            memory=memory,
        )
        self.state_size = self.model.state_size
        if spec.images:
            self.needs = (*self.needs, "next_value")
        self._stores_values = "next_value" in self.needs
        self.learned_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        optimizer = config.adam if config.optimizer == "adam" else optimizers.RMSprop
        self.optimizer = optimizer(
            self.model.parts,
            lambda _: config.scheduled(config.learning_rate, self.learned_steps),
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
        extras = {"state": state}
        if self._stores_values:
            extras |= {"log_prob": policy.log_prob(action), "value": value}
        return Decision(action, next_state, extras)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        policy, value, _ = self.model(observation, state)
        if isinstance(policy, nets.Gaussian):
            return {"state_value": value}
        return {"probabilities": policy.probabilities(), "state_value": value}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        if not self._stores_values:
            batch = batch.replace(extras={**self.fuse(self._as_it_acted)(batch), **batch.extras})
        metrics = self.learn(batch, seed) | {"learning rate": self.optimizer.rate()}
        self.learned_steps.assign_add(self.replicas.count * tf.size(batch.reward, tf.int64))
        return metrics

    @abc.abstractmethod
    def learn(self, rollout: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        """Takes the algorithm's gradient steps on a rollout, and returns their metrics."""

    def advantages(self, rollout: Transition, gae_lambda: float) -> tf.Tensor:
        """GAE from the values at the time of acting. Adding those values gives the returns."""
        return losses.generalized_advantages(
            rollout.reward,
            rollout.terminated,
            rollout.ended,
            rollout.extras["value"],
            rollout.extras["next_value"],
            self.config.discount,
            gae_lambda,
        )

    def normalized(self, advantages: tf.Tensor) -> tf.Tensor:
        """The advantages [N, ...] of N gradient steps, as the policy's loss takes them."""
        if not self.config.normalize_advantages:
            return advantages
        return self.replicas.standardize(advantages)

    @abc.abstractmethod
    def losses(self, batch: Transition) -> dict[str, tf.Tensor]:
        """The "actor_loss", "critic_loss" and "actor entropy" of a batch, and other metrics."""

    def actor_loss(self, loss: tf.Tensor, policy: nets.Distribution, rows: Transition) -> tf.Tensor:
        """Returns `loss` or, while a teacher is imitated, the imitation loss in its place."""
        if "imitating" not in rows.extras:
            return loss
        taught = imitation_loss(policy, rows.extras["teacher_action"])
        return tf.where(rows.extras["imitating"][0], taught, loss)

    def step(self, batch: Transition) -> dict[str, tf.Tensor]:
        """One gradient step on both losses and the entropy bonus, with any other workers."""
        gradients, metrics = self.fuse(self._gradients)(batch)
        self.fuse(self.optimizer.descend)(self.replicas.average(gradients))
        return metrics

    def _as_it_acted(self, rollout: Transition) -> dict[str, tf.Tensor]:
        rows = rollout.map(merge_axes)
        with nets.training_mode(False):
            policy, value, state = self.model(rows.observation, rows.extras["state"])
            next_value = self.model(rows.next_observation, state)[1]
        found = {"log_prob": policy.log_prob(rows.action), "value": value, "next_value": next_value}
        return {name: tf.reshape(each, rollout.ended.shape) for name, each in found.items()}

    def _gradients(self, batch: Transition) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        with tf.GradientTape() as tape:
            metrics = self.losses(batch)
            loss = metrics["actor_loss"] + self.config.value_weight * metrics["critic_loss"]
            loss -= self.config.entropy_weight * metrics["actor entropy"]
        return self.optimizer.gradients(loss, tape), metrics


def imitation_loss(policy: nets.Distribution, taught: tf.Tensor) -> tf.Tensor:
    """Cross-entropy for discrete actions, skipping illegal ones, and otherwise squared error."""
    if isinstance(policy, nets.Mixed):
        indices, entries = policy.split(taught)
        return imitation_loss(policy.discrete, indices) + imitation_loss(policy.continuous, entries)
    if isinstance(policy, nets.Gaussian):
        # The likelihood would shrink the standard deviation to 0, and so end exploration.
        return losses.squared_error(policy.mode(), taught)
    log_prob = policy.log_prob(taught)
    return -tf.reduce_mean(tf.where(log_prob > _ILLEGAL_LOG_PROB, log_prob, 0.0))


def run_epochs(
    learn: Callable[[Transition], dict[str, tf.Tensor]],
    metric_names: Sequence[str],
    rows: Transition,
    size: int,
    epochs: int,
    seed: tf.Tensor,
    normalized: Callable[[tf.Tensor], tf.Tensor] = lambda advantages: advantages,
) -> dict[str, tf.Tensor]:
    """Calls `learn` on shuffled minibatches, a smaller last one too. Returns its metrics' means.

    The extra "advantage" passes through `normalized`, for an epoch's minibatches at once.
    """
    count = rows.reward.shape[0]
    size = min(size, count)

    def learn_each(minibatches: tf.Tensor) -> tf.Tensor:
        advantages = normalized(tf.gather(rows.extras["advantage"], minibatches))
        totals = tf.zeros(len(metric_names))
        for index in tf.range(minibatches.shape[0]):
            batch = rows.map(partial(tf.gather, indices=minibatches[index]))
            metrics = learn(batch.replace(extras={**batch.extras, "advantage": advantages[index]}))
            totals += tf.stack([metrics[name] for name in metric_names])
        return totals

    totals = tf.zeros(len(metric_names))
    # Sorting is slow, so each further epoch shuffles the last one's order by the same permutation.
    first_seed = tf.random.fold_in(seed, tf.zeros([], seed.dtype))
    order = shuffle = tf.argsort(tf.random.stateless_uniform([count], first_seed))
    for _ in tf.range(epochs):
        totals += learn_each(tf.reshape(order[: count // size * size], [-1, size]))
        if count % size:
            totals += learn_each(order[None, -(count % size) :])
        order = tf.gather(order, shuffle)
    means = totals / (epochs * math.ceil(count / size))
    return dict(zip(metric_names, tf.unstack(means), strict=True))


def merge_axes(values: tf.Tensor) -> tf.Tensor:
    """Reshapes [A, B, ...] to [A * B, ...]."""
    return tf.reshape(values, [values.shape[0] * values.shape[1], *values.shape[2:]])
