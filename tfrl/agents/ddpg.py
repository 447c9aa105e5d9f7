"""Deep Deterministic Policy Gradient (Lillicrap et al. 2015, arXiv:1509.02971)."""

import dataclasses
from typing import Literal

import tensorflow as tf

from tfrl.agents.base import ActorCriticConfig, Agent
from tfrl.config import option
from tfrl.losses import squared_error, td_target
from tfrl.networks import Adam, Networks, Style, move_targets, q_values
from tfrl.types import Decision, Spec, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPGConfig(ActorCriticConfig):
    """Defaults are those of TD3. Noise is in units of half an action's range."""

    noise_type: Literal["gaussian", "ou"] = option(
        "gaussian", "Independent noise, or an Ornstein-Uhlenbeck process."
    )
    exploration_noise: float = option(0.1, "Deviation of the noise on actions.", at_least=0)
    ou_theta: float = option(
        0.15, "Share of the Ornstein-Uhlenbeck noise that fades each step.", above=0, at_most=1
    )
    layer_norm: bool = option(False, "Normalise each hidden layer before its activation.")


class DDPG(Agent):
    """A deterministic actor that climbs one critic."""

    Config = DDPGConfig
    defaults = {"num_random_actions": 25_000, "start_training_timesteps": 25_000}

    def __init__(self, spec: Spec, config: DDPGConfig, networks: Networks) -> None:
        self.config = config
        self.state_size = spec.action_size if config.noise_type == "ou" else 0
        style = Style(layer_norm="before" if config.layer_norm else None)
        [self.actor], [self.target_actor] = networks.build_with_targets(
            "actor", spec.observation_size, spec.action_size, style
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", spec.observation_size + spec.action_size, 1, style
        )
        self.actor_optimizer = Adam([self.actor], config.actor_lr)
        self.critic_optimizer = Adam(self.critics, config.critic_lr)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        action = tf.tanh(self.actor(observation))
        if not explore:
            return Decision(action, state)
        noise = self.config.exploration_noise * tf.random.stateless_normal(tf.shape(action), seed)
        if self.config.noise_type == "ou":
            state = noise = (1 - self.config.ou_theta) * state + noise
        return Decision(tf.clip_by_value(action + noise, -1.0, 1.0), state)

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        next_action = tf.tanh(self.target_actor(batch.next_observation))
        [next_q] = q_values(self.target_critics, batch.next_observation, next_action)
        target = td_target(batch.reward, batch.terminated, next_q, self.config.discount)
        with tf.GradientTape() as tape:
            [q] = q_values(self.critics, batch.observation, batch.action)
            critic_loss = squared_error(q, target)
        self.critic_optimizer.minimize(critic_loss, tape)

        with tf.GradientTape() as tape:
            [q] = q_values(self.critics, batch.observation, tf.tanh(self.actor(batch.observation)))
            actor_loss = -tf.reduce_mean(q)
        self.actor_optimizer.minimize(actor_loss, tape)

        move_targets([self.target_actor], [self.actor], self.config.tau)
        move_targets(self.target_critics, self.critics, self.config.tau)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}
