"""Proximal Policy Optimization (Schulman et al. 2017, arXiv:1707.06347)."""

from __future__ import annotations

import dataclasses
from typing import Literal

from tfrl.agents.lazy import losses, nets, tf
from tfrl.agents.policy_gradient import (
    ClippedObjectiveConfig,
    PolicyGradientAgent,
    PolicyGradientConfig,
    merge_axes,
    run_epochs,
)
from tfrl.config.fields import option
from tfrl.errors import UsageError
from tfrl.types import Spec, Transition

_METRICS = ("actor_loss", "critic_loss", "actor entropy", "approximate KL", "clipped share")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(PolicyGradientConfig, ClippedObjectiveConfig):
    """Defaults follow the paper's MuJoCo experiments."""

    value_clip_range: float | None = option(
        None,
        "Clip the change of the value function in one update to this.",
        above=0,
        changeable=True,
    )
    recurrent: bool = option(False, "Give the networks a memory of the episode.", inherited=True)
    recurrent_cell: Literal["lstm", "gru"] = option(
        "lstm", "The cell of a recurrent policy.", inherited=True
    )
    recurrent_size: int = option(
        64, "The size of a recurrent policy's cell.", at_least=1, at_most=32_768, inherited=True
    )
    sequence_length: int = option(
        16, "The steps that gradients flow back through a recurrent policy.", at_least=1
    )


class PPO(PolicyGradientAgent):
    """Several epochs on each rollout, with a loss that keeps the policy near the one that acted."""

    Config = PPOConfig

    def __init__(self, spec: Spec, config: PPOConfig, networks: nets.Networks) -> None:
        memory = (config.recurrent_cell, config.recurrent_size) if config.recurrent else None
        super().__init__(spec, config, networks, memory)

    def learn(self, rollout: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config = self.config
        advantage = self.advantages(rollout, config.gae_lambda)
        extras = {"advantage": advantage, "return": rollout.extras["value"] + advantage}
        sequences = self._sequences(rollout.replace(extras={**rollout.extras, **extras}))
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
            critic_loss = losses.clipped_value_loss(
                value, old["value"], target, config.value_clip_range
            )
        else:
            critic_loss = losses.squared_error(value, target)
        log_ratio = tf.minimum(log_prob - old["log_prob"], 20.0)
        change = tf.exp(log_ratio) - 1
        loss = losses.ppo_loss(log_prob, old["log_prob"], old["advantage"], config.clip_range)
        return {
            "actor_loss": self.actor_loss(loss, policy, rows),
            "critic_loss": critic_loss,
            "actor entropy": tf.reduce_mean(policy.entropy()),
            "approximate KL": tf.reduce_mean(change - log_ratio),
            "clipped share": tf.reduce_mean(tf.cast(abs(change) > config.clip_range, tf.float32)),
        }

    def _sequences(self, rollout: Transition) -> Transition:
        """The rollout as sequences, [count, length, ...]. Without memory, each is one step."""
        config = self.config
        steps, num_envs = rollout.reward.shape
        length = config.sequence_length if config.recurrent else 1
        if steps % length or config.minibatch_size % length:
            raise UsageError(
                f"rollout_length and minibatch_size must be multiples of sequence_length, {length}."
            )

        def cut(field: tf.Tensor) -> tf.Tensor:
            if length > 1:
                field = tf.experimental.numpy.swapaxes(field, 0, 1)
            return tf.reshape(field, [steps * num_envs // length, length, *field.shape[2:]])

        return rollout.map(cut)
