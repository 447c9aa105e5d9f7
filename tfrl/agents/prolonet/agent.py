"""ProLoNets (Silva and Gombolay 2021, arXiv:1902.06007): a person's rules, improved by PPO."""

from __future__ import annotations

import dataclasses
from typing import Literal

import numpy as np

from tfrl.agents.base import Agent
from tfrl.agents.configs import GradientClipConfig, ScheduleConfig
from tfrl.agents.lazy import losses, nets, optimizers, tf
from tfrl.agents.policy_gradient import ClippedObjectiveConfig, merge_axes, run_epochs
from tfrl.agents.prolonet.rules import draw_tree, read_rules
from tfrl.agents.prolonet.soft_tree import ShadowTree, SoftTree, random_branch
from tfrl.config.fields import option
from tfrl.errors import UsageError
from tfrl.types import MOST_NODES, Decision, Spec, Transition

_METRICS = ("actor_loss", "critic_loss", "actor entropy")
_SPLIT_MARGIN = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProLoNetConfig(ClippedObjectiveConfig, GradientClipConfig, ScheduleConfig):
    """Defaults follow the authors' code. There is no network, so its sizes have no effect."""

    rules: str | None = option(
        None, "A file of rules to start from.", from_file=True, inherited=True
    )
    leaf_values: Literal["one_hot", "soft_hot", "uniform"] = option(
        "one_hot", "The initial scores of a leaf that names an action."
    )
    random_depth: int = option(
        3,
        "The depth of the random tree that stands in if there are no rules.",
        at_least=1,
        at_most=8,
        inherited=True,
    )
    max_splits: int = option(
        9,
        "The most leaves that may be split into nodes.",
        at_least=0,
        at_most=MOST_NODES,
        inherited=True,
    )
    learning_rate: float | None = option(
        None,
        "RMSprop's learning rate. none means 1e-2 below 8 features, 1e-3 up to 100, and else 1e-4.",
        above=0,
        changeable=True,
    )
    split_lr: float = option(
        1e-3, "The actors' learning rate after the first split.", above=0, changeable=True
    )
    num_epochs: int = 1
    minibatch_size: int = 32
    entropy_weight: float = option(
        0.01, "The weight of the entropy bonus.", at_least=0, changeable=True
    )


class ProLoNet(Agent):
    """Actor and critic are soft trees. Deeper copies learn beside them, and propose the splits."""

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
    action_kinds = ("discrete",)
    fresh_in_new_run = ("learned_steps",)

    def __init__(self, spec: Spec, config: ProLoNetConfig, networks: nets.Networks) -> None:
        if spec.images:
            raise UsageError("prolonet decides on named features, and takes no images. ppo does.")
        self.spec = spec
        self.config = config
        features, actions = spec.numbers.stop, spec.action_size
        self.rules = rules = read_rules(config.rules or "", features, actions)
        root = rules.root
        if root is None:
            root = random_branch(config.random_depth, features, actions)
        action_scores = {
            "one_hot": np.eye(actions),
            "soft_hot": np.where(np.eye(actions), 0.9, 0.1 / actions),
            "uniform": np.full((actions, actions), 1 / actions),
        }[config.leaf_values]

        def tree(spare_nodes: int = config.max_splits) -> SoftTree:
            return SoftTree(root, rules.sharpness, action_scores, features, spare_nodes)

        self.actor = tree()
        self.shadow = ShadowTree(tree)
        self.critics: list[SoftTree | ShadowTree] = [tree(0), ShadowTree(lambda: tree(0))]
        self.splits = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.learned_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        rate = config.learning_rate or (1e-2 if features < 8 else 1e-3 if features <= 100 else 1e-4)
        self.actor_optimizer = optimizers.RMSprop(
            self.actor.parts + self.shadow.parts,
            lambda _: config.scheduled(
                tf.where(self.splits > 0, config.split_lr, rate), self.learned_steps
            ),
            max_gradient_norm=config.max_gradient_norm,
        )
        self.critic_optimizer = optimizers.RMSprop(
            [part for critic in self.critics for part in critic.parts],
            lambda _: config.scheduled(rate, self.learned_steps),
            max_gradient_norm=config.max_gradient_norm,
        )

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        policy = self._policies(observation)[0]
        return Decision(policy.sample(seed) if explore else policy.mode(), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return {
            "probabilities": self._policies(observation)[0].probabilities(),
            "choice_values": self.critics[0](observation[:, self.spec.numbers]),
        }

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config = self.config
        epoch_seed, growth_seed = nets.split_seed(seed, 2)
        rows = batch.map(merge_axes)
        # No tree has changed since the rollout, so these are the values of that time. Their last
        # axis is the live trees and their shadows.
        value, next_value = (
            tf.reshape(self._values(each), [*batch.reward.shape, 2])
            for each in (rows.observation, rows.next_observation)
        )
        reward, terminated, ended = (
            tf.stack([x, x], -1) for x in (batch.reward, batch.terminated, batch.ended)
        )
        advantage = losses.generalized_advantages(
            reward, terminated, ended, value, next_value, config.discount, config.gae_lambda
        )
        log_probs = [policy.log_prob(rows.action) for policy in self._policies(rows.observation)]
        extras = {
            "return": merge_axes(value + advantage),
            "advantage": tf.stack(
                [losses.standardize(a) for a in tf.unstack(merge_axes(advantage), axis=1)], 1
            ),
            "log_prob": tf.stack(log_probs, axis=1),
        }
        rows = rows.replace(extras={**rows.extras, **extras})
        metrics = run_epochs(
            self._learn_minibatch,
            _METRICS,
            rows,
            config.minibatch_size,
            config.num_epochs,
            epoch_seed,
        )
        self.learned_steps.assign_add(rows.reward.shape[0])
        if config.max_splits:
            self.deepen(growth_seed)
        return metrics | {"nodes": self.actor.size.value()}

    def deepen(self, seed: tf.Tensor) -> None:
        """Splits each leaf whose two children in the shadow have less total entropy than it."""
        actor, shadow = self.actor, self.shadow
        children = tf.reduce_sum(_entropy(shadow.children), axis=-1)
        due = actor.in_use() & (children + _SPLIT_MARGIN <= _entropy(actor.leaves))
        for leaf in tf.range(due.shape[0], dtype=tf.int64):
            if due[leaf] and self.splits < self.config.max_splits and actor.size < MOST_NODES:
                actor.split(leaf, shadow.twigs[leaf], shadow.children[leaf])
                shadow.split(leaf, tf.random.fold_in(seed, tf.cast(leaf, seed.dtype)))
                self.splits.assign_add(1)
                self.actor_optimizer.restart()

    def describe(self) -> dict[str, str]:
        root, sharpness = self.actor.root(), abs(float(self.actor.sharpness))
        rules = dataclasses.replace(self.rules, root=root, sharpness=sharpness)
        return {"rules.txt": rules.text(), "tree.svg": draw_tree(rules, root)}

    def _policies(self, observation: tf.Tensor) -> list[nets.Categorical]:
        features = observation[:, self.spec.numbers]
        return [
            nets.Categorical(a(features), observation, self.spec) for a in (self.actor, self.shadow)
        ]

    def _values(self, observation: tf.Tensor) -> tf.Tensor:
        """Each critic's values of the actions, weighted by its actor's probabilities: [B, 2]."""
        features = observation[:, self.spec.numbers]
        pairs = zip(self.critics, self._policies(observation), strict=True)
        values = [critic(features) * policy.probabilities() for critic, policy in pairs]
        return tf.reduce_sum(tf.stack(values, axis=1), axis=-1)

    def _learn_minibatch(self, rows: Transition) -> dict[str, tf.Tensor]:
        features = rows.observation[:, self.spec.numbers]
        with tf.GradientTape(persistent=True) as tape:
            policies = self._policies(rows.observation)
            actor_losses = [self._actor_loss(policy, i, rows) for i, policy in enumerate(policies)]
            critic_losses = [
                losses.squared_error(
                    nets.pick(critic(features), rows.action), rows.extras["return"][:, index]
                )
                for index, critic in enumerate(self.critics)
            ]
            actor_loss, critic_loss = tf.add_n(actor_losses), tf.add_n(critic_losses)
        self.actor_optimizer.minimize(actor_loss, tape)
        self.critic_optimizer.minimize(critic_loss, tape)
        entropy = tf.reduce_mean(policies[0].entropy())
        return dict(zip(_METRICS, (actor_losses[0], critic_losses[0], entropy), strict=True))

    def _actor_loss(self, policy: nets.Categorical, index: int, rows: Transition) -> tf.Tensor:
        config = self.config
        old, advantage = rows.extras["log_prob"][:, index], rows.extras["advantage"][:, index]
        loss = losses.ppo_loss(policy.log_prob(rows.action), old, advantage, config.clip_range)
        loss -= config.entropy_weight * tf.reduce_mean(policy.entropy())
        taught = rows.extras.get("teacher_action", -1 - rows.action)  # negative without a teacher
        legal = nets.pick(rows.observation[:, -self.spec.action_size :], taught)
        return tf.where(taught[0] >= 0, -tf.reduce_mean(legal * policy.log_prob(taught)), loss)


def _entropy(scores: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(tf.nn.softmax(scores) * tf.nn.log_softmax(scores), axis=-1)
