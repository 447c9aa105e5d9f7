"""Q-learning with a table (Watkins and Dayan 1992, Machine Learning 8)."""

from __future__ import annotations

import dataclasses
import math

from tfrl.agents.base import Agent
from tfrl.agents.exploration import EpsilonConfig, EpsilonGreedy
from tfrl.agents.lazy import losses, nets, tf
from tfrl.config.fields import option
from tfrl.errors import UsageError
from tfrl.types import Decision, Spec, Transition

_LARGEST_TABLE = 100_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class TabularQConfig(EpsilonConfig):
    """There is no network, so its sizes have no effect."""

    initial_epsilon: float = 0.1
    learning_rate: float = option(
        0.5,
        "The share of its error by which an entry of the table moves.",
        above=0,
        at_most=1,
        changeable=True,
    )


class TabularQ(Agent):
    """One value for each state and action, moved toward each step's reward and best next value."""

    Config = TabularQConfig
    # A table's update is too small for XLA to speed up, and it would copy the table.
    defaults = {"rollout_length": 1, "max_timesteps": 100_000, "xla": False}
    modes = ("online",)
    on_policy = True  # the rule is off-policy, but takes each step once, as it comes
    unit_free = True
    action_kinds = ("discrete",)
    fresh_in_new_run = ("choose",)

    def __init__(self, spec: Spec, config: TabularQConfig, networks: nets.Networks) -> None:
        states = math.prod(spec.observation_choices)
        if not spec.observation_choices or states * spec.action_size > _LARGEST_TABLE:
            raise UsageError(
                "tabular_q needs observations made of Discrete and MultiDiscrete spaces, with at "
                f"most {_LARGEST_TABLE:,} pairs of state and action. dqn takes any others."
            )
        self.spec = spec
        self.config = config
        self.table = tf.Variable(tf.zeros([states, spec.action_size]))
        self.choose = EpsilonGreedy(config)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        q = self.table.sparse_read(self._row(observation))
        return Decision(self.choose(q, observation, seed, explore), state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        return self.choose.answers(self.table.sparse_read(self._row(observation)), observation)

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        steps = batch.map(lambda field: tf.reshape(field, [-1, 1, *field.shape[2:]]))
        count, total = steps.reward.shape[0], 0.0
        # In turn, as the changes of sub-environments in the same state would add up and overshoot.
        for index in tf.range(count):
            total += self._learn_step(steps[index])
        return {"absolute error": total / count, "epsilon": self.choose.epsilon()}

    def _learn_step(self, step: Transition) -> tf.Tensor:
        next_q = self.table.sparse_read(self._row(step.next_observation))
        next_value = nets.pick(next_q, nets.greedy(next_q, step.next_observation))
        target = losses.td_target(step.reward, step.terminated, next_value, self.config.discount)
        cell = tf.stack([self._row(step.observation), step.action], axis=-1)
        error = target - self.table.gather_nd(cell)
        self.table.scatter_nd_add(cell, self.config.learning_rate * error)
        return tf.reduce_sum(abs(error))

    def _row(self, observation: tf.Tensor) -> tf.Tensor:
        row = 0
        for code in tf.split(observation[:, self.spec.numbers], self.spec.observation_choices, -1):
            row = row * code.shape[-1] + tf.argmax(code, axis=-1, output_type=tf.int32)
        return row
