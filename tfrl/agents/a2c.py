"""Advantage Actor-Critic: the synchronous form of A3C (Mnih et al. 2016, arXiv:1602.01783)."""

import tensorflow as tf

from tfrl.agents.policy_gradient import PolicyGradientAgent, merge_axes
from tfrl.losses import policy_gradient_loss, squared_error
from tfrl.settings.policy_gradient import A2CTraits
from tfrl.types import Transition


class A2C(A2CTraits, PolicyGradientAgent):
    """One gradient step on each short rollout of several environments."""

    def learn(self, rollout: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        advantage = merge_axes(self.advantages(rollout, self.config.gae_lambda))
        rows = rollout.map(merge_axes)
        extras = {"advantage": self.normalized(advantage[None])[0]}
        extras["return"] = rows.extras["value"] + advantage
        return self.step(rows.replace(extras={**rows.extras, **extras}))

    def losses(self, batch: Transition) -> dict[str, tf.Tensor]:
        policy, value, _ = self.model(batch.observation, batch.extras["state"])
        log_prob = policy.log_prob(batch.action)
        loss = policy_gradient_loss(log_prob, batch.extras["advantage"])
        return {
            "actor_loss": self.actor_loss(loss, policy, batch),
            "critic_loss": squared_error(value, batch.extras["return"]),
            "actor entropy": tf.reduce_mean(policy.entropy()),
        }
