"""Advantage Actor-Critic: the synchronous form of A3C (Mnih et al. 2016, arXiv:1602.01783)."""

from __future__ import annotations

import dataclasses
from typing import Literal

from tfrl.agents.lazy import losses, tf
from tfrl.agents.policy_gradient import (
    AdvantageConfig,
    PolicyGradientAgent,
    PolicyGradientConfig,
    merge_axes,
)
from tfrl.types import Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2CConfig(PolicyGradientConfig, AdvantageConfig):
    """Defaults are those of Stable-Baselines3. With a lambda of 1, returns are the paper's."""

    optimizer: Literal["adam", "rmsprop"] = "rmsprop"
    learning_rate: float = 7e-4
    gae_lambda: float = 1.0
    normalize_advantages: bool = False


class A2C(PolicyGradientAgent):
    """One gradient step on each short rollout of several environments."""

    Config = A2CConfig
    defaults = {**PolicyGradientAgent.defaults, "num_envs": 8, "rollout_length": 5}

    def learn(self, rollout: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        advantage = merge_axes(self.advantages(rollout, self.config.gae_lambda))
        rows = rollout.map(merge_axes)
        extras = {"advantage": self.normalized(advantage[None])[0]}
        extras["return"] = rows.extras["value"] + advantage
        return self.step(rows.replace(extras={**rows.extras, **extras}))

    def losses(self, batch: Transition) -> dict[str, tf.Tensor]:
        policy, value, _ = self.model(batch.observation, batch.extras["state"])
        log_prob = policy.log_prob(batch.action)
        loss = losses.policy_gradient_loss(log_prob, batch.extras["advantage"])
        return {
            "actor_loss": self.actor_loss(loss, policy, batch),
            "critic_loss": losses.squared_error(value, batch.extras["return"]),
            "actor entropy": tf.reduce_mean(policy.entropy()),
        }
