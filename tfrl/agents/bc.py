"""Behaviour cloning: supervised learning of the logged actions."""

from __future__ import annotations

import dataclasses

from tfrl.agents.base import Agent
from tfrl.agents.configs import AdamConfig
from tfrl.agents.lazy import losses, nets, tf
from tfrl.config.fields import option
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class BCConfig(AdamConfig):
    """The discount matters only to a later fitted Q evaluation."""

    actor_lr: float = option(3e-4, "The actor's learning rate.", above=0, changeable=True)


class BC(Agent):
    """Least squares for continuous actions, cross-entropy for discrete ones."""

    Config = BCConfig
    modes = ("offline",)
    defaults = {"max_timesteps": 100_000, "normalize_observations": True}
    action_kinds = ("bounded", "unbounded", "discrete")
    needs_rewards = False

    def __init__(self, spec: Spec, config: BCConfig, networks: nets.Networks) -> None:
        self.kind = spec.action_kind
        self.actor = networks.build("actor", spec.observation_size, spec.action_size, observes=True)
        self.actor_optimizer = config.adam([self.actor], config.actor_lr)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        output = self._output(observation)
        if self.kind == "discrete":
            return Decision(nets.softmax_action(output, observation, seed, explore), state)
        return Decision(output, state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        if self.kind != "discrete":
            return {}
        return {
            "probabilities": tf.nn.softmax(nets.mask_illegal(self.actor(observation), observation))
        }

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            output = self._output(batch.observation)
            if self.kind == "discrete":
                cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(batch.action, output)
                loss = tf.reduce_mean(cross_entropy)
            else:
                loss = losses.squared_error(output, batch.action)
        self.actor_optimizer.minimize(loss, tape)
        return {"actor_loss": loss}

    def _output(self, observation: tf.Tensor) -> tf.Tensor:
        output = self.actor(observation)
        return tf.tanh(output) if self.kind == "bounded" else output
