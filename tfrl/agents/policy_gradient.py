"""What REINFORCE, A2C and PPO share: their networks, how they act, and a gradient step."""

import abc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.losses import generalized_advantages, squared_error
from tfrl.networks import Adam, Categorical, Gaussian, Networks, RMSprop
from tfrl.networks.actor_critic import ActorCritic, Cell
from tfrl.optimizers.first_order import scheduled
from tfrl.settings.policy_gradient import (
    PolicyGradientTraits,
)
from tfrl.types import Decision, Spec, Transition

_ILLEGAL_LOG_PROB = -1e20  # only a masked option lies below it


class PolicyGradientAgent(PolicyGradientTraits, Agent):
    """An agent that stores the value and the log-probability of each action that it draws."""

    action_kinds = ("bounded", "unbounded", "discrete", "multi_discrete")
    fresh_in_new_run = ("learned_steps",)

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
        adam = partial(Adam, betas=config.adam_betas)
        self.optimizer = (adam if config.optimizer == "adam" else RMSprop)(
            self.model.parts,
            lambda _: scheduled(config, config.learning_rate, self.learned_steps),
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

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        policy, value, _ = self.model(observation, state)
        if isinstance(policy, Categorical):
            return {"probabilities": policy.probabilities(), "state_value": value}
        return {"state_value": value}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        metrics = self.learn(batch, seed) | {"learning rate": self.optimizer.rate()}
        self.learned_steps.assign_add(self.replicas.count * tf.size(batch.reward, tf.int64))
        return metrics

    @abc.abstractmethod
    def learn(self, rollout: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        """The algorithm's own gradient steps on a rollout."""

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

    def normalized(self, advantages: tf.Tensor) -> tf.Tensor:
        """The advantages [N, ...] of N gradient steps, as the policy's loss takes them."""
        if not self.config.normalize_advantages:
            return advantages
        return self.replicas.standardize(advantages)

    @abc.abstractmethod
    def losses(self, batch: Transition) -> dict[str, tf.Tensor]:
        """The "actor_loss", "critic_loss" and "actor entropy" of a batch, and other metrics."""

    def actor_loss(
        self, own: tf.Tensor, policy: Gaussian | Categorical, rows: Transition
    ) -> tf.Tensor:
        """The algorithm's `own` loss or, while a teacher is imitated, that of its actions."""
        if "imitating" not in rows.extras:
            return own
        taught = imitation_loss(policy, rows.extras["teacher_action"])
        return tf.where(rows.extras["imitating"][0], taught, own)

    def step(self, batch: Transition) -> dict[str, tf.Tensor]:
        """One gradient step on both losses and the entropy bonus, with any other workers."""
        gradients, metrics = self.replicas.fuse(self._gradients)(batch)
        self.replicas.fuse(self.optimizer.descend)(self.replicas.average(gradients))
        return metrics

    def _gradients(self, batch: Transition) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        with tf.GradientTape() as tape:
            metrics = self.losses(batch)
            loss = metrics["actor_loss"] + self.config.value_weight * metrics["critic_loss"]
            loss -= self.config.entropy_weight * metrics["actor entropy"]
        return self.optimizer.gradients(loss, tape), metrics


def imitation_loss(policy: Gaussian | Categorical, taught: tf.Tensor) -> tf.Tensor:
    """Cross-entropy for choices, of which illegal ones are skipped, and otherwise squared error."""
    if isinstance(policy, Gaussian):
        # The likelihood would shrink the deviation to nothing, and leave none to explore with.
        return squared_error(policy.mode(), taught)
    log_prob = policy.log_prob(taught)
    return -tf.reduce_mean(tf.where(log_prob > _ILLEGAL_LOG_PROB, log_prob, 0.0))


def run_epochs(
    learn: Callable[[Transition], dict[str, tf.Tensor]],
    metric_names: Sequence[str],
    rows: Transition,
    size: int,
    epochs: int,
    seed: tf.Tensor,
    normalized: Callable[[tf.Tensor], tf.Tensor] = tf.identity,
) -> dict[str, tf.Tensor]:
    """Calls `learn` on shuffled minibatches, a smaller last one too. Gives its metrics' means.

    The extra "advantage" passes through `normalized`, for an epoch's minibatches at once.
    """
    count = rows.reward.shape[0]
    size = min(size, count)

    def learn_each(minibatches: tf.Tensor) -> tf.Tensor:
        advantages = normalized(tf.gather(rows.extras["advantage"], minibatches))
        totals = tf.zeros(len(metric_names))
        for index in tf.range(minibatches.shape[0]):
            batch = _take(rows, minibatches[index])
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
    means = totals / (epochs * -(-count // size))
    return dict(zip(metric_names, tf.unstack(means), strict=True))


def _take(rows: Transition, chosen: tf.Tensor) -> Transition:
    return rows.map(lambda field: tf.gather(field, chosen))


def merge_axes(values: tf.Tensor) -> tf.Tensor:
    """[A, B, ...] as [A * B, ...]."""
    return tf.reshape(values, [values.shape[0] * values.shape[1], *values.shape[2:]])
