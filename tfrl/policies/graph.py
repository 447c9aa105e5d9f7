"""A policy as compiled functions on an agent's own observations and actions."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.runtime.devices import HOST
from tfrl.runtime.numpy_graph import translate
from tfrl.types import Spec

Variables = Mapping[str, tf.Variable]


class Query(NamedTuple):
    """From one observation, state, action and seed to `Learner.query`'s answers."""

    function: Callable[..., dict[str, tf.Tensor]]
    variables: Variables


class Actor:
    """A graph's `act` on arrays: in NumPy where that can run it and is quicker."""

    def __init__(self, function: Any, traced: Any, state_size: int) -> None:
        self._function, self._in_numpy, self.state_size = function, translate(traced), state_size

    def refreshed(self) -> Self:
        """Takes up the weights as they are now."""
        if self._in_numpy:
            self._in_numpy.read_weights()
        return self

    def act(self, observation: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The deterministic actions, and the next states."""
        if self._in_numpy and len(observation) <= self._in_numpy.most_rows:
            action, state = self._in_numpy(observation, state)
        else:
            with tf.device(HOST):
                action, state = (each.numpy() for each in self._function(observation, state))
        return action, state


class PolicyGraph(Protocol):
    """What a `Policy` runs.

    Attributes:
        act: From observations and states to the deterministic actions and the next states.
        weights: The variables that `act` reads.
        remembers: Whether its actions depend on its state, which may serve only exploration.
        clipped_rewards: Whether it learned from the rewards' signs.
        reward_shift: What was added to the rewards that it learned from.
    """

    act: Any
    weights: Variables
    state_size: int
    remembers: bool
    clipped_rewards: bool
    reward_shift: float

    @property
    def query(self) -> Query:
        """Raises if there is none."""

    def actor(self) -> Actor:
        """For use until the weights next change."""


class LiveGraph:
    """The `PolicyGraph` of a learner, on the very variables that it trains."""

    def __init__(self, learner: Any, clipped_rewards: bool) -> None:
        self._learner, self.clipped_rewards = learner, clipped_rewards
        self.reward_shift: float = learner.reward_shift
        self.state_size: int = learner.agent.state_size
        self.trace()

    def trace(self) -> None:
        """Compiles it as the learner's agent now is."""
        sizes = self._learner.spec.observation_size, self.state_size
        signature = [tf.TensorSpec([None, size]) for size in sizes]
        self.act: Any = tf.function(self._learner.exploit, input_signature=signature)
        traced = self.act.get_concrete_function()
        self.remembers = _depends_on(traced.outputs[0], traced.inputs[1])
        self.weights: Variables = self._variables_of(traced)
        self._actor = Actor(self.act, traced, self.state_size)
        vars(self).pop("query", None)

    def actor(self) -> Actor:
        return self._actor.refreshed()

    @functools.cached_property
    def query(self) -> Query:
        """Traced on first use."""
        spec: Spec = self._learner.spec
        signature = [
            tf.TensorSpec([1, spec.observation_size]),
            tf.TensorSpec([1, self.state_size]),
            tf.TensorSpec([1, *spec.action_shape], spec.action_dtype),
            tf.TensorSpec([2], tf.int64),
        ]
        function = tf.function(self._learner.query, input_signature=signature)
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
