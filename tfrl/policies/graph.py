"""A policy as compiled functions on an agent's own observations and actions."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.envs.stepper import BatchPolicy, Choice, Stepper
from tfrl.errors import UsageError
from tfrl.runtime.actor import Actor
from tfrl.runtime.devices import HOST
from tfrl.runtime.executor import trace
from tfrl.types import Spec

Variables = Mapping[str, tf.Variable]


class Query(NamedTuple):
    """A function from one observation, state, action and seed to `Learner.query`'s answers."""

    function: Callable[..., dict[str, tf.Tensor]]
    variables: Variables


class PolicyGraph(abc.ABC):
    """What a `Policy` runs after its pipeline.

    Attributes:
        act: The TensorFlow function from observations and states to the deterministic actions and
            the next states.
        weights: The variables that `act` reads.
        remembers: Whether its actions depend on its state, which may serve only exploration.
        clipped_rewards: Whether it learned from the rewards' signs.
        reward_shift: What was added to the rewards that it learned from.
        began: The step at which a review made its agent start afresh, or else 0.
    """

    act: Any
    weights: Variables
    state_size: int
    remembers: bool
    clipped_rewards: bool
    reward_shift: float
    began: int = 0

    @property
    @abc.abstractmethod
    def query(self) -> Query:
        """The function that answers a `Policy`'s other questions. It raises if there is none."""

    def actor(self) -> Actor:
        """Returns `act` for NumPy arrays, to be used until the weights next change."""
        return self._actor

    def player(self) -> BatchPolicy:
        """Returns the policy for a `Stepper`, with a memory of its own."""
        actor, state = self.actor(), np.zeros((1, self.state_size), np.float32)

        def play(stepper: Stepper) -> Choice:
            nonlocal state
            remembered = state[:1] if len(state) != stepper.num_envs else state
            state = np.where(stepper.starting[:, None], np.float32(0), remembered)
            action, state = actor(stepper.observation, state)
            return action, {}

        return play

    def _make_actor(self, traced: Any) -> None:
        def in_tensorflow(*arrays: np.ndarray) -> list[np.ndarray]:
            with tf.device(HOST):
                return [each.numpy() for each in self.act(*arrays)]

        self._actor = Actor(in_tensorflow, traced)


class LiveGraph(PolicyGraph):
    """The `PolicyGraph` of a learner, on the very variables that it trains."""

    def __init__(self, learner: Any, clipped_rewards: bool) -> None:
        self._learner, self.clipped_rewards = learner, clipped_rewards
        self.reward_shift = learner.reward_normalizer.shift
        self.trace()

    def trace(self) -> None:
        """Compiles the policy as the learner's agent now is."""
        self.state_size = self._learner.agent.state_size
        sizes = self._learner.spec.observation_size, self.state_size
        signature = [tf.TensorSpec([None, size]) for size in sizes]
        self.act = trace(self._learner.exploit, input_signature=signature)
        traced = self.act.get_concrete_function()
        self.remembers = _depends_on(traced.outputs[0], traced.inputs[1])
        self.weights = self._variables_of(traced)
        self._make_actor(traced)
        vars(self).pop("_query", None)

    def actor(self) -> Actor:
        self._learner.settle()
        self._actor.sync()
        return self._actor

    @property
    def query(self) -> Query:
        self._learner.settle()
        return self._query

    @functools.cached_property
    def _query(self) -> Query:
        spec: Spec = self._learner.spec
        signature = [
            tf.TensorSpec([1, spec.observation_size]),
            tf.TensorSpec([1, self.state_size]),
            tf.TensorSpec([1, *spec.action_shape], spec.action_dtype),
            tf.TensorSpec([2], tf.int64),
        ]
        function = trace(self._learner.query, input_signature=signature)
        traced = function.get_concrete_function()
        variables = self._variables_of(traced)
        if sum(each.dtype == tf.resource for each in traced.captured_inputs) > len(variables):
            raise UsageError("The agent explores with a table or a variable that cannot be saved.")
        return Query(function, variables)

    def _variables_of(self, traced: Any) -> dict[str, tf.Variable]:
        read = {variable.ref() for variable in traced.variables}
        return {name: v for name, v in self._learner.variables.items() if v.ref() in read}


def _depends_on(result: tf.Tensor, source: tf.Tensor) -> bool:
    seen, waiting = {result.op}, [result.op]
    while waiting:
        new = {tensor.op for tensor in waiting.pop().inputs} - seen
        seen |= new
        waiting += new
    return source.op in seen
