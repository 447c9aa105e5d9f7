"""PPO on CartPole in a custom loop, from tfrl's collector and pure functions.

python examples/own_loop.py
"""

import keras
import numpy as np
import tensorflow as tf

import tfrl
from tfrl import losses

keras.utils.set_random_seed(0)
actor, critic = (
    keras.Sequential([keras.Input((4,)), *(keras.layers.Dense(64, "tanh") for _ in range(2)), last])
    for last in (keras.layers.Dense(2, kernel_initializer="zeros"), keras.layers.Dense(1))
)
weights = actor.trainable_weights + critic.trainable_weights
optimizer = keras.optimizers.Adam(1e-3, global_clipnorm=0.5)


def log_prob(observation, action):
    return -tf.nn.sparse_softmax_cross_entropy_with_logits(action, actor(observation))


@tf.function
def policy(observation):
    action = tf.random.categorical(actor(observation), 1)[:, 0]
    return action, {"log_prob": log_prob(observation, action)}


@tf.function
def learn(rows):
    advantage = losses.standardize(rows.extras["advantage"])
    with tf.GradientTape() as tape:
        new_log_prob = log_prob(rows.observation, rows.action)
        loss = losses.ppo_loss(new_log_prob, rows.extras["log_prob"], advantage, clip_range=0.2)
        loss += 0.5 * losses.squared_error(critic(rows.observation)[:, 0], rows.extras["return"])
    optimizer.apply(tape.gradient(loss, weights), weights)


def with_advantages(batch):
    value, next_value = (
        critic(observation.reshape(-1, 4)).numpy().reshape(batch.reward.shape)
        for observation in (batch.observation, batch.next_observation)
    )
    advantage = losses.generalized_advantages(
        batch.reward, batch.terminated, batch.ended, value, next_value, 0.98, gae_lambda=0.8
    ).numpy()
    return batch.replace(
        extras=batch.extras | {"advantage": advantage, "return": value + advantage}
    )


with tfrl.Collector("CartPole-v1", num_envs=8, seed=0) as collector:
    while collector.steps < 25_000:
        rows = with_advantages(collector.collect(policy, steps=64)).flatten()
        for _ in range(10):
            for minibatch in np.random.permutation(len(rows)).reshape(-1, 128):
                learn(rows[minibatch])
    collector.collect(policy, episodes=8)
    print(f"Mean return: {np.mean([episode.total_reward for episode in collector.episodes]):.0f}")
