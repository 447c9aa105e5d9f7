"""Small environments and agents whose right answers are known."""

import dataclasses
import os

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.agents import Agent, AgentConfig, Decision, option


class Counter(gymnasium.Env):
    """Observes its step count, from `offset`, in one array that it reuses."""

    def __init__(self, length=3, terminates=True, reward=1.0, offset=0.0, action_space=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = action_space or spaces.Box(-1, 1, (1,))
        self.length, self.terminates, self.reward, self.offset = length, terminates, reward, offset
        self.array = np.zeros(2)
        self.actions = []

    def observe(self):
        self.array[:] = self.offset + self.count, 7.0  # the second column is constant
        return self.array

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.actions.append(action)
        self.count += 1
        over = self.count == self.length
        info = {"is_success": over, "note": "text", "ragged": np.zeros(self.count)}
        ends = over and self.terminates, over and not self.terminates
        return self.observe(), self.reward, *ends, info


class Follow(gymnasium.Env):
    """The best action is `centre` plus half the observation's distance from it.

    Episodes end by chance or by the registered limit, so resuming one needs the generator.
    """

    def __init__(self, centre=0.0, noisy=False, fault=None, fault_step=None):
        self.observation_space = spaces.Box(centre - 1, centre + 1, (1,))
        self.action_space = spaces.Box(centre - 1, centre + 1, (1,))
        self.noisy, self.fault, self.fault_step, self.centre = noisy, fault, fault_step, centre
        self.steps = 0

    def observe(self):
        generator = np.random.default_rng(list(os.urandom(8))) if self.noisy else self.np_random
        self.offset = generator.uniform(-1, 1)
        return np.float32([self.centre + self.offset])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward = -((float(action[0]) - self.centre - self.offset / 2) ** 2)
        observation = self.observe()
        if self.steps == self.fault_step:
            if self.fault == "reward":
                reward = np.nan
            else:
                observation[0] = np.inf
        return observation, reward, bool(self.np_random.random() < 0.03), False, {}


gymnasium.register("Counter-v0", Counter, disable_env_checker=True)
gymnasium.register("Follow-v0", Follow, max_episode_steps=17, disable_env_checker=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeConfig(AgentConfig):
    nan_at_update: int = option(0, "The update whose loss is NaN.", at_least=0)


class Probe(Agent):
    """Learns nothing, explores with unclipped noise, and reports on the batches that it gets."""

    Config = ProbeConfig
    action_kinds = ("bounded", "unbounded", "discrete")
    needs = ("initial_observation",)
    state_size = 1  # the episode's steps so far

    def __init__(self, spec, config, networks):
        self.spec, self.config = spec, config
        self.updates = tf.Variable(0)

    def act(self, observation, state, seed, explore):
        count = tf.shape(observation)[0]
        if self.spec.action_kind == "discrete":
            action = tf.cast(state[:, 0], tf.int32) % self.spec.action_size
        else:
            action = (
                3.0 * explore * tf.random.stateless_normal([count, self.spec.action_size], seed)
            )
        return Decision(action, state + 1, {"chosen": action, "age": state[:, 0]})

    def update(self, batch, seed):
        def worst(error):
            return tf.reduce_max(tf.abs(tf.cast(error, tf.float32)))

        count = batch.observation[:, 0]
        return {
            "loss": tf.where(self.updates.assign_add(1) == self.config.nan_at_update, np.nan, 0.0),
            "step error": worst(batch.next_observation[:, 0] - count - 1),
            "age error": worst(batch.extras["age"] - count),
            "action error": worst(batch.action - batch.extras["chosen"]),
            "largest action": worst(batch.action),
            "largest initial": worst(batch.extras["initial_observation"][:, 0]),
        }


def follow_log(rows=200, bias=0.0, noise=0.5, seed=0):
    """Episodes of ten steps of `Follow`, under its best policy plus a bias and noise."""
    generator = np.random.default_rng(seed)
    observations = generator.uniform(-1, 1, (rows, 1))
    actions = (observations / 2 + generator.normal(bias, noise, (rows, 1))).clip(-1, 1)
    return {
        "observations": observations,
        "actions": actions,
        "rewards": -((actions - observations / 2)[:, 0] ** 2),
        "timeouts": np.arange(rows) % 10 == 9,
    }
