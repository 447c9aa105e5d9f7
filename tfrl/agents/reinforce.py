"""REINFORCE (Williams 1992, Machine Learning 8), with a learned baseline."""

from __future__ import annotations

import dataclasses

from tfrl.agents.lazy import losses, tf
from tfrl.agents.policy_gradient import PolicyGradientAgent, PolicyGradientConfig, merge_axes
from tfrl.config.fields import option
from tfrl.types import Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class REINFORCEConfig(PolicyGradientConfig):
    """The learning rate is high, as each long rollout gives only one gradient step."""

    learning_rate: float = 3e-3
    max_gradient_norm: float | None = None
    baseline: bool = option(
        True, "Subtract a learned value, which also completes the returns of cut episodes."
    )


class REINFORCE(PolicyGradientAgent):
    """Makes each action likelier in proportion to the return that followed it."""

    Config = REINFORCEConfig
    defaults = {**PolicyGradientAgent.defaults, "rollout_length": 1_000}

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        answers = super().answer_queries(observation, state, action)
        if not self.config.baseline:  # nothing has trained the value
            del answers["state_value"]
        return answers

    def learn(self, rollout: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config = self.config
        next_value = rollout.extras["next_value"] if config.baseline else None
        returns = losses.discounted_returns(
            rollout.reward, rollout.terminated, rollout.ended, config.discount, next_value
        )
        rows, returns = rollout.map(merge_axes), merge_axes(returns)
        advantage = returns - rows.extras["value"] if config.baseline else returns
        extras = {"advantage": self.normalized(advantage[None])[0], "return": returns}
        return self.step(rows.replace(extras={**rows.extras, **extras}))

    def losses(self, batch: Transition) -> dict[str, tf.Tensor]:
        policy, value, _ = self.model(batch.observation, batch.extras["state"])
        log_prob, returns = policy.log_prob(batch.action), batch.extras["return"]
        loss = losses.policy_gradient_loss(log_prob, batch.extras["advantage"])
        return {
            "actor_loss": self.actor_loss(loss, policy, batch),
            "critic_loss": losses.squared_error(value, returns)
            if self.config.baseline
            else tf.zeros([]),
            "actor entropy": tf.reduce_mean(policy.entropy()),
        }
