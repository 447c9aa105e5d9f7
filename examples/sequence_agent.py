"""An agent that learns from sequences: Peng's Q(lambda) (Peng and Williams 1996).

    python -m binaries.train_online --agent=examples.sequence_agent:QLambda --env_name=CartPole-v1

It composes its own replay, and offers its Q-values to `policy.values`.
"""

import dataclasses

import keras
import tensorflow as tf

import tfrl
from tfrl.agents import Agent, AgentConfig, Decision, Spec, Transition, option
from tfrl.losses import generalized_advantages, huber_loss
from tfrl.networks import Adam, Networks, mask_illegal, move_targets, pick
from tfrl.replay import Replay, Uniform


@dataclasses.dataclass(frozen=True, kw_only=True)
class QLambdaConfig(AgentConfig):
    hidden_sizes: tuple[int, ...] = (64, 64)
    sequence_length: int = option(8, "Steps in each sequence of a batch.", at_least=1)
    trace_decay: float = option(0.8, "Lambda: 0 is one-step Q-learning.", at_least=0, at_most=1)
    learning_rate: float = option(1e-3, "Adam's learning rate.", above=0, changeable=True)
    epsilon: float = option(0.1, "Share of random actions.", at_least=0, at_most=1, changeable=True)


class QLambda(Agent):
    """Each step's target mixes the returns of all lengths, up to the end of its sequence."""

    Config = QLambdaConfig
    action_kinds = ("discrete",)
    defaults = {"num_random_actions": 1_000, "sample_batch_size": 32, "max_timesteps": 15_000}

    def __init__(self, spec: Spec, config: QLambdaConfig, networks: Networks) -> None:
        self.config = config
        [self.critic], [self.target] = networks.build_with_targets(
            "critic", spec.observation_size, spec.action_size, observes=True
        )
        self.optimizer = Adam([self.critic], config.learning_rate)

    def compose_replay(self, config: QLambdaConfig) -> Replay:
        # Batches have the axes [B, sequence_length]. A sequence may cross an episode's end.
        return Replay(Uniform(steps=config.sequence_length))

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        q = self.critic(observation)
        if explore:
            draws = tf.random.stateless_uniform([tf.shape(q)[0], 1 + q.shape[1]], seed)
            q = tf.where(draws[:, :1] < self.config.epsilon, draws[:, 1:], q)
        return Decision(tf.argmax(mask_illegal(q, observation), -1, tf.int32), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return {"choice_values": self.critic(observation)}

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        steps = batch.map(lambda field: tf.experimental.numpy.swapaxes(field, 0, 1))  # [T, B]
        value, next_value = (
            tf.reduce_max(mask_illegal(q_of(self.target, seen), seen), axis=-1)
            for seen in (steps.observation, steps.next_observation)
        )
        # A value plus its generalised advantage is the lambda-return. It stops where `ended` is.
        target = value + generalized_advantages(
            steps.reward,
            steps.terminated,
            steps.ended,
            value,
            next_value,
            self.config.discount,
            self.config.trace_decay,
        )
        with tf.GradientTape() as tape:
            loss = huber_loss(pick(q_of(self.critic, steps.observation), steps.action), target)
        self.optimizer.minimize(loss, tape)
        move_targets([self.target], [self.critic], tau=0.01)
        return {"critic_loss": loss}


def q_of(critic: keras.Model, observations: tf.Tensor) -> tf.Tensor:
    """A network takes rows, so [T, B, size] passes through it as [T * B, size]."""
    q = critic(tf.reshape(observations, [-1, observations.shape[-1]]))
    return tf.reshape(q, [*observations.shape[:2], q.shape[-1]])


if __name__ == "__main__":
    tfrl.train_online("CartPole-v1", agent=QLambda)
