"""Proximal Policy Optimization (Schulman et al. 2017, arXiv:1707.06347)."""

import tensorflow as tf

from tfrl.agents.policy_gradient import PolicyGradientAgent, merge_axes, run_epochs
from tfrl.errors import UsageError
from tfrl.losses import clipped_value_loss, ppo_loss, squared_error
from tfrl.networks import Networks
from tfrl.settings.policy_gradient import PPOConfig, PPOTraits
from tfrl.types import Spec, Transition

_METRICS = ("actor_loss", "critic_loss", "actor entropy", "approximate KL", "clipped share")


class PPO(PPOTraits, PolicyGradientAgent):
    """Several epochs on each rollout, with a loss that keeps the policy near the one that acted."""

    def __init__(self, spec: Spec, config: PPOConfig, networks: Networks) -> None:
        memory = (config.recurrent_cell, config.recurrent_size) if config.recurrent else None
        super().__init__(spec, config, networks, memory)

    def learn(self, rollout: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config = self.config
        advantage = self.advantages(rollout, config.gae_lambda)
        extras = {"advantage": advantage, "return": rollout.extras["value"] + advantage}
        sequences = self._cut(rollout.replace(extras={**rollout.extras, **extras}))
        size = config.minibatch_size // sequences.reward.shape[1]
        return run_epochs(
            self.step, _METRICS, sequences, size, config.num_epochs, seed, self.normalized
        )

    def losses(self, batch: Transition) -> dict[str, tf.Tensor]:
        config, rows = self.config, batch.map(merge_axes)
        old, target = rows.extras, rows.extras["return"]
        policy, value, _ = self.model(rows.observation, batch.extras["state"][:, 0], batch.ended)
        log_prob = policy.log_prob(rows.action)
        if config.value_clip_range:
            critic_loss = clipped_value_loss(value, old["value"], target, config.value_clip_range)
        else:
            critic_loss = squared_error(value, target)
        log_ratio = tf.minimum(log_prob - old["log_prob"], 20.0)
        change = tf.exp(log_ratio) - 1
        loss = ppo_loss(log_prob, old["log_prob"], old["advantage"], config.clip_range)
        return {
            "actor_loss": self.actor_loss(loss, policy, rows),
            "critic_loss": critic_loss,
            "actor entropy": tf.reduce_mean(policy.entropy()),
            "approximate KL": tf.reduce_mean(change - log_ratio),
            "clipped share": tf.reduce_mean(tf.cast(abs(change) > config.clip_range, tf.float32)),
        }

    def _cut(self, rollout: Transition) -> Transition:
        """The rollout as sequences, [count, length, ...]. Without memory, each is one step."""
        config, (steps, width) = self.config, rollout.reward.shape
        length = config.sequence_length if config.recurrent else 1
        if steps % length or config.minibatch_size % length:
            raise UsageError(
                f"rollout_length and minibatch_size must be multiples of sequence_length, {length}."
            )

        def cut(field: tf.Tensor) -> tf.Tensor:
            if length > 1:
                field = tf.experimental.numpy.swapaxes(field, 0, 1)
            return tf.reshape(field, [steps * width // length, length, *field.shape[2:]])

        return rollout.map(cut)
