"""A custom agent: Normalized Advantage Functions (arXiv:1603.00748), with a diagonal P.

    python -m binaries.train_online --agent=examples.own_agent:NAF --env_name=Pendulum-v1

It gets flags, replay, evaluation, exact resume and a saved policy without any code for them.
"""

import dataclasses

import tensorflow as tf

import tfrl
from tfrl.agents import Agent, AgentConfig, Decision, Spec, Transition, option
from tfrl.losses import squared_error, td_target
from tfrl.networks import Adam, Networks, move_targets, perturb


@dataclasses.dataclass(frozen=True, kw_only=True)
class NAFConfig(AgentConfig):
    hidden_sizes: tuple[int, ...] = (64, 64)  # other defaults for inherited settings
    discount: float = 0.98
    critic_lr: float = option(1e-3, "The learning rate.", above=0)
    exploration_noise: float = option(0.3, "Deviation of the noise on actions.", at_least=0)


class NAF(Agent):
    """Q is a parabola in the action, so its peak is the policy."""

    Config = NAFConfig
    defaults = {
        "num_random_actions": 1_000,
        "sample_batch_size": 128,
        "reward_scale": 0.1,
        "max_timesteps": 12_000,
        "eval_interval": 2_000,
    }

    def __init__(self, spec: Spec, config: NAFConfig, networks: Networks) -> None:
        self.config = config
        self.sizes = [1, spec.action_size, spec.action_size]  # height, peak, curvature
        [self.critic], [self.target] = networks.build_with_targets(
            "critic", spec.observation_size, sum(self.sizes), observes=True
        )
        self.optimizer = Adam([self.critic], config.critic_lr)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        action = tf.tanh(tf.split(self.critic(observation), self.sizes, axis=-1)[1])
        if explore:
            action = perturb(action, self.config.exploration_noise, seed)
        return Decision(action, state)

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        next_value = self.target(batch.next_observation)[:, 0]
        target = td_target(batch.reward, batch.terminated, next_value, self.config.discount)
        with tf.GradientTape() as tape:
            value, peak, curvature = tf.split(self.critic(batch.observation), self.sizes, axis=-1)
            drop = tf.nn.softplus(curvature) * tf.square(batch.action - tf.tanh(peak))
            loss = squared_error(value[:, 0] - tf.reduce_sum(drop, axis=-1), target)
        self.optimizer.minimize(loss, tape)
        move_targets([self.target], [self.critic], tau=0.01)
        return {"critic_loss": loss}


if __name__ == "__main__":
    tfrl.train_online("Pendulum-v1", agent=NAF)
