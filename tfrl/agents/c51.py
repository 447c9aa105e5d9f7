"""Categorical DQN (Bellemare et al. 2017, arXiv:1707.06887)."""

from __future__ import annotations

import dataclasses

from tfrl.agents.lazy import losses, nets, tf
from tfrl.agents.q_learning import QNetworkAgent, QNetworkConfig
from tfrl.config.fields import option
from tfrl.errors import UsageError
from tfrl.types import Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class C51Config(QNetworkConfig):
    """The atoms and the optimiser follow the paper."""

    learning_rate: float = 2.5e-4
    adam_epsilon: float = 0.01 / 32
    max_gradient_norm: float | None = None
    min_priority: float = 0.1  # the error is a KL divergence, which is seldom above 1
    num_atoms: int = option(
        51,
        "The number of evenly spaced returns in a distribution.",
        at_least=2,
        at_most=10_000,
        inherited=True,
    )
    min_return: float = option(
        -10.0,
        "The lowest return in a distribution. The range must cover the discounted returns.",
        inherited=True,
    )
    max_return: float = option(10.0, "The highest return in a distribution.", inherited=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_return >= self.max_return:
            raise UsageError("min_return must be below max_return.")


class C51(QNetworkAgent):
    """Learns the distribution of each action's return, and acts on its mean."""

    Config = C51Config

    def __init__(self, spec: Spec, config: C51Config, networks: nets.Networks) -> None:
        super().__init__(spec, config, networks, output_shape=(config.num_atoms,))
        self.atoms = tf.linspace(config.min_return, config.max_return, config.num_atoms)

    def q(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(outputs) * self.atoms, axis=-1)

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        next_logits = self.outputs(self.target_critic, batch.next_observation)
        next_action = nets.greedy(self.q(next_logits), batch.next_observation)
        next_probabilities = tf.nn.softmax(tf.gather(next_logits, next_action, batch_dims=1))
        discount = tf.where(batch.terminated, 0.0, batch.extras["discount"])
        returns = batch.reward[:, None] + discount[:, None] * self.atoms
        target = losses.project_distribution(returns, next_probabilities, self.atoms)
        with tf.GradientTape() as tape:
            logits = self.outputs(self.critic, batch.observation)
            logits = tf.gather(logits, batch.action, batch_dims=1)
            cross_entropy = -tf.reduce_sum(target * tf.nn.log_softmax(logits), axis=-1)
            loss = losses.weighted_mean(cross_entropy, batch.extras.get("importance"))
        divergence = cross_entropy + tf.reduce_sum(tf.math.xlogy(target, target), axis=-1)
        return self.step(tape, loss, self.q(logits), divergence)
