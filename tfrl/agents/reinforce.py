"""REINFORCE (Williams 1992, Machine Learning 8), with a learned baseline."""

import tensorflow as tf

from tfrl.agents.policy_gradient import PolicyGradientAgent, merge_axes
from tfrl.losses import discounted_returns, policy_gradient_loss, squared_error
from tfrl.settings.policy_gradient import REINFORCETraits
from tfrl.types import Transition


class REINFORCE(REINFORCETraits, PolicyGradientAgent):
    """Makes each action likelier in proportion to the return that followed it."""

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        answers = super().answer_queries(observation, state, action)
        if not self.config.baseline:  # nothing has trained the value
            del answers["state_value"]
        return answers

    def learn(self, rollout: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config = self.config
        rest = rollout.extras["next_value"] if config.baseline else None
        returns = discounted_returns(
            rollout.reward, rollout.terminated, rollout.ended, config.discount, rest
        )
        rows, returns = rollout.map(merge_axes), merge_axes(returns)
        advantage = returns - rows.extras["value"] if config.baseline else returns
        extras = {"advantage": self.normalized(advantage[None])[0], "return": returns}
        return self.step(rows.replace(extras={**rows.extras, **extras}))

    def losses(self, batch: Transition) -> dict[str, tf.Tensor]:
        policy, value, _ = self.model(batch.observation, batch.extras["state"])
        log_prob, returns = policy.log_prob(batch.action), batch.extras["return"]
        loss = policy_gradient_loss(log_prob, batch.extras["advantage"])
        return {
            "actor_loss": self.actor_loss(loss, policy, batch),
            "critic_loss": squared_error(value, returns) if self.config.baseline else tf.zeros([]),
            "actor entropy": tf.reduce_mean(policy.entropy()),
        }
