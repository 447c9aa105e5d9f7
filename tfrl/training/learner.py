"""An agent with its seeds and normalisers: raw experience in, decisions and updates out."""

import dataclasses
import enum
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfrl.agents import Agent
from tfrl.config import option
from tfrl.errors import NumericalError, UsageError
from tfrl.training.normalizers import RewardScaler, RunningMoments
from tfrl.types import Decision, Spec, Transition

# Enough to hide the cost of a call, and few enough that Ctrl-C is answered soon.
MOST_UPDATES_A_CALL = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class NormalizationConfig:
    """Normalisation"""

    normalize_observations: bool = option(False, "Standardise by running statistics.")
    normalize_rewards: bool = option(False, "Divide by the running deviation of the return.")
    reward_scale: float = option(1.0, "Multiplies the rewards that the agent learns from.", above=0)


class Stream(enum.IntEnum):
    """The independent sources of randomness in a run. The numbers are part of exact resume."""

    ACTING = 0
    UPDATING = 1
    RANDOM_ACTIONS = 2
    REPLAY = 3
    INITIAL_OBSERVATIONS = 4
    DATASET = 5
    DATASET_STARTS = 6


def stream_key(seed: int, stream: Stream) -> int:
    """The first half of a stream's stateless seeds. The second half is a counter."""
    return int(np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)[0] >> 1)


class Learner:
    """Experience stays raw in the buffer and is normalised on use, with current statistics."""

    def __init__(
        self,
        agent: Agent,
        spec: Spec,
        seed: int,
        normalize_observations: bool,
        reward_scale: float,
        reward_scaler: RewardScaler | None = None,
    ) -> None:
        self.agent = agent
        self.spec = spec
        self.seed = seed
        self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.observation_moments = (
            RunningMoments([spec.observation_size]) if normalize_observations else None
        )
        self.reward_scaler = reward_scaler
        self._reward_scale = reward_scale
        self._metric_names: list[str] = []

    def transition_spec(self) -> Transition:
        """The shape and type of one stored transition. Checks what the agent's `act` returns."""
        observation = tf.TensorSpec([self.spec.observation_size])
        state = tf.TensorSpec([self.agent.state_size])
        discrete = self.spec.action_kind == "discrete"
        action = tf.TensorSpec([], tf.int32) if discrete else tf.TensorSpec([self.spec.action_size])
        traced = tf.function(self.explore).get_concrete_function(
            tf.zeros([1, *observation.shape]), tf.zeros([1, *state.shape]), tf.constant(0, tf.int64)
        )
        given = tf.nest.map_structure(
            lambda tensor: tf.TensorSpec(tensor.shape[1:], tensor.dtype), traced.structured_outputs
        )
        if not isinstance(given, Decision) or (given.action, given.state) != (action, state):
            raise UsageError(
                f"{type(self.agent).__name__}.act must return a Decision whose rows are an action "
                f"of {action} and a state of {state}, but gave {given}."
            )
        reward, flag = tf.TensorSpec([]), tf.TensorSpec([], tf.bool)
        return Transition(observation, action, reward, observation, flag, flag, dict(given.extras))

    def observe(self, rows: Transition) -> None:
        """Adds new transitions, of shape [T, num_envs, ...], to the statistics."""
        if self.observation_moments:
            observations = tf.reshape(rows.observation, [-1, self.spec.observation_size])
            self.observation_moments.update(observations)
        if self.reward_scaler:
            self.reward_scaler.update(rows.reward, rows.ended)

    def explore(self, observation: tf.Tensor, state: tf.Tensor, step: tf.Tensor) -> Decision:
        """The agent's decision in training."""
        seed = self._seed(Stream.ACTING, step)
        return self.agent.act(self._normalize(observation), state, seed, explore=True)

    def exploit(self, observation: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The deterministic action and the next state, for evaluation and the saved policy."""
        seed = self._seed(Stream.ACTING, 0)
        decision = self.agent.act(self._normalize(observation), state, seed, explore=False)
        return decision.action, decision.state

    def random_actions(self, count: int, step: tf.Tensor) -> tf.Tensor:
        """Uniform actions; where an entry has no bounds, from [-1, 1]."""
        seed = self._seed(Stream.RANDOM_ACTIONS, step)
        if self.spec.action_kind == "discrete":
            return tf.random.stateless_uniform([count], seed, 0, self.spec.action_size, tf.int32)
        return tf.random.stateless_uniform([count, self.spec.action_size], seed, -1.0, 1.0)

    def update(self, batch: Transition) -> tf.Tensor:
        """One update of the agent on a raw batch. Gives its metrics, for `name_metrics`."""
        reward = self.reward_scaler.normalize(batch.reward) if self.reward_scaler else batch.reward
        extras = dict(batch.extras)
        if "initial_observation" in extras:
            extras["initial_observation"] = self._normalize(extras["initial_observation"])
        batch = batch._replace(
            observation=self._normalize(batch.observation),
            next_observation=self._normalize(batch.next_observation),
            reward=self._reward_scale * reward,
            extras=extras,
        )
        metrics = self.agent.update(batch, self._seed(Stream.UPDATING, self.updates.assign_add(1)))
        self._metric_names = list(metrics)
        return tf.stack([tf.cast(value, tf.float32) for value in metrics.values()])

    def update_repeatedly(self, draw: Callable[[], Transition], count: tf.Tensor) -> tf.Tensor:
        """`count` updates on fresh batches. Gives a row of metrics for each, then rows of zeros."""
        rows = tf.TensorArray(tf.float32, MOST_UPDATES_A_CALL)
        for index in tf.range(count):
            rows = rows.write(index, self.update(draw()))
        return rows.stack()

    def name_metrics(self, values: np.ndarray) -> dict[str, float]:
        """An update's metrics by name, which must all be finite."""
        figures = dict(zip(self._metric_names, values.tolist(), strict=True))
        for name, value in figures.items():
            if not math.isfinite(value):
                raise NumericalError(
                    f"The agent's {name} became {value}. A lower learning rate, "
                    "or normalised observations and rewards, may help."
                )
        return figures

    def _normalize(self, observation: tf.Tensor) -> tf.Tensor:
        moments = self.observation_moments
        return moments.normalize(observation) if moments else observation

    def _seed(self, stream: Stream, counter: tf.Tensor | int) -> tf.Tensor:
        return tf.stack([tf.constant(stream_key(self.seed, stream), tf.int64), counter])
