"""Deep Deterministic Policy Gradient (Lillicrap et al. 2015, arXiv:1509.02971)."""

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.losses import td_target
from tfrl.networks import Adam, Networks, Style, mask_illegal, move_targets
from tfrl.networks.critics import fit_critics, lowest_q
from tfrl.networks.distributions import (
    greedy,
    gumbel_noise,
)
from tfrl.replay.samplers import Replay, n_step_replay
from tfrl.settings.actor_critic import DDPGConfig, DDPGTraits
from tfrl.types import Decision, Spec, Transition


class DDPG(DDPGTraits, Agent):
    """A deterministic actor that climbs one critic.

    For discrete actions it gives logits, and the gradient reaches them through a straight-through
    Gumbel-softmax draw (Jang et al. 2016, arXiv:1611.01144).
    """

    action_kinds = ("bounded", "discrete")

    def __init__(self, spec: Spec, config: DDPGConfig, networks: Networks) -> None:
        self.config = config
        self.size, self.discrete = spec.action_size, spec.action_kind == "discrete"
        self.state_size = self.size if config.noise_type == "ou" and not self.discrete else 0
        self.penalty = (
            1e-3 * self.discrete if config.output_penalty is None else config.output_penalty
        )
        style = Style(layer_norm="before" if config.layer_norm else None)
        [self.actor], [self.target_actor] = networks.build_with_targets(
            "actor", spec.observation_size, spec.action_size, style, observes=True
        )
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", spec.observation_size + spec.action_size, 1, style, observes=True
        )
        norm = config.max_gradient_norm
        self.actor_optimizer = Adam(
            [self.actor], config.actor_lr, betas=config.adam_betas, max_gradient_norm=norm
        )
        self.critic_optimizer = Adam(
            self.critics, config.critic_lr, betas=config.adam_betas, max_gradient_norm=norm
        )

    def compose_replay(self, config: DDPGConfig) -> Replay:
        return n_step_replay(config.n_step, config.discount) if config.n_step > 1 else Replay()

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        output = self.actor(observation)
        if self.discrete:
            output += gumbel_noise(tf.shape(output), seed) if explore else 0.0
            return Decision(greedy(output, observation), state)
        action = tf.tanh(output)
        if not explore:
            return Decision(action, state)
        noise = self.config.exploration_noise * tf.random.stateless_normal(tf.shape(action), seed)
        if self.config.noise_type == "ou":
            state = noise = (1 - self.config.ou_theta) * state + noise
        return Decision(tf.clip_by_value(action + noise, -1.0, 1.0), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        if not self.discrete:
            return {"action_value": lowest_q(self.critics, observation, action)}
        each = lowest_q(self.critics, tf.tile(observation, [self.size, 1]), tf.eye(self.size))
        logits = mask_illegal(self.actor(observation), observation)
        return {"probabilities": tf.nn.softmax(logits), "choice_values": each[None]}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        action = tf.one_hot(batch.action, self.size) if self.discrete else batch.action
        next_action = self._best(self.target_actor(batch.next_observation), batch.next_observation)
        next_q = lowest_q(self.target_critics, batch.next_observation, next_action)
        discount = batch.extras.get("discount", self.config.discount)
        target = td_target(batch.reward, batch.terminated, next_q, discount)
        critic_loss = fit_critics(
            self.critics, self.critic_optimizer, batch.replace(action=action), target
        )

        with tf.GradientTape() as tape:
            output = self.actor(batch.observation)
            action = self._differentiable(output, batch.observation, seed)
            q = lowest_q(self.critics, batch.observation, action)
            actor_loss = self.penalty * tf.reduce_mean(tf.square(output)) - tf.reduce_mean(q)
        self.actor_optimizer.minimize(actor_loss, tape)

        move_targets([self.target_actor], [self.actor], self.config.tau)
        move_targets(self.target_critics, self.critics, self.config.tau)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}

    def _best(self, output: tf.Tensor, observation: tf.Tensor) -> tf.Tensor:
        """The action that an actor's output stands for, as the critic takes it."""
        if not self.discrete:
            return tf.tanh(output)
        return tf.one_hot(greedy(output, observation), self.size)

    def _differentiable(
        self, output: tf.Tensor, observation: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        if not self.discrete:
            return tf.tanh(output)
        noisy = (output + gumbel_noise(tf.shape(output), seed)) / self.config.gumbel_temperature
        soft = tf.nn.softmax(mask_illegal(noisy, observation))
        return soft + tf.stop_gradient(self._best(noisy, observation) - soft)
