"""The off-policy loop whose environments step while its agent learns.

The policy acts on a copy of its weights, and its steps go to the learner in blocks. While the
learner stores one block and updates, the environments make the next with the weights from before
that update. The lag is fixed, so it changes no bit whether the learner has a thread of its own.
"""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.runtime.actor import Actor
from tfrl.runtime.devices import HOST, default_device
from tfrl.runtime.executor import compile_step, trace
from tfrl.runtime.numpy_graph import Counter, NumPyGraph, translate
from tfrl.training.learner import Learner
from tfrl.training.loops.off_policy import OffPolicyLoop
from tfrl.training.loops.updater import MOST_A_CALL

# Each call wakes threads that sleep, which can take as long as half an update.
_UPDATES_AT_ONCE = 4
_LONGEST_BLOCK = 128  # steps


def can_lag(learner: Learner) -> bool:
    """Whether the agent is made for this loop, replay takes blocks, and NumPy can act."""
    is_suited = learner.agent.concurrent and not learner.spec.images
    return is_suited and translate(learner.exploring, Counter(1, xla=False)) is not None


class InTurn(Executor):
    """The plain way to run the learner's calls: at once, in the caller's thread."""

    def submit(self, call: Callable[..., Any], /, *arguments: Any) -> Future:  # type: ignore[override]
        done: Future = Future()
        done.set_result(call(*arguments))
        return done


class LaggedActor(Actor):
    """Acts in NumPy, gathers its steps, and hands them over.

    Attributes:
        age: The steps that it has gathered since it last took new weights.
    """

    age: int

    def __init__(
        self,
        policy: NumPyGraph,
        variables: dict[str, tf.Variable],
        blocks: Sequence[tf.TensorSpec],
        learn: Callable[..., Future],
        report: Callable[[np.ndarray], None],
    ) -> None:
        """`learn` takes a count of steps, one of updates, and `blocks` that begin with the steps.

        Its future gives the updates' metrics, for `report`, and then the policy's `variables`.
        """
        self._policy, self._variables, self._specs = policy, variables, blocks
        self._learn, self._report = learn, report
        self._running: list[tuple[Future, int]] = []
        self._blocks, self._held = self._empty_blocks(), 0
        self.catch_up()

    def __call__(self, *inputs: Any) -> Sequence[np.ndarray]:
        if self.add(inputs):
            self.hand_over(updates=0)
        return self.act(inputs)

    def act(self, inputs: Sequence[Any]) -> Sequence[np.ndarray]:
        """Returns the decision for a loop's inputs: the clock, the observation and the memory."""
        return self._policy(*inputs[:3])

    def add(self, inputs: Sequence[Any]) -> bool:
        """Takes the clock and the step from a loop's inputs. Returns whether the block is full."""
        for block, rows in zip(self._blocks, (inputs[0], *inputs[3:]), strict=True):
            block[self._held] = rows
        self._held, self.age = self._held + 1, self.age + 1
        return self.age == len(self._blocks[0])

    def hand_over(self, updates: int) -> None:
        """Has the learner store the steps and update, and takes the weights from before that."""
        for done in range(0, max(updates, 1), MOST_A_CALL):
            count = min(updates - done, MOST_A_CALL)
            self._running.append((self._learn(*self._release(count)), count))
            self._wait(leaving=1)  # only now, so that the learner goes straight on
        self._take(self._next, age=0)

    def sync(self) -> None:
        self._wait(leaving=0)
        # To store them early changes nothing, as the next weights are those from before.
        if self._held:
            self._learn(*self._release(updates=0)).result()

    def catch_up(self) -> None:
        """Takes the weights as they are now, with no lag."""
        self.sync()
        self._next = [np.asarray(each) for each in self._variables.values()]
        self._take(self._next, age=0)

    def state(self) -> dict[str, Any]:
        return {
            "weights": dict(zip(self._variables, self._weights, strict=True)),
            "next": dict(zip(self._variables, self._next, strict=True)),
            "age": self.age,
        }

    def restore(self, state: dict[str, Any] | None) -> None:
        if not state:
            self.catch_up()
            return
        self._next = [state["next"][name] for name in self._variables]
        self._take([state["weights"][name] for name in self._variables], state["age"])

    def _take(self, weights: list[np.ndarray], age: int) -> None:
        self._weights, self.age = weights, age
        self._policy.read_weights([np.array(each) for each in weights])  # aligned, for BLAS

    def _wait(self, leaving: int) -> None:
        while len(self._running) > leaving:
            self._running[0][0].exception()  # so that it is still listed if Ctrl-C ends the wait
            call, updates = self._running.pop(0)
            metrics, *self._next = call.result()
            self._report(metrics[:updates])

    def _release(self, updates: int) -> list[Any]:
        arguments = [self._held, updates, *self._blocks]
        self._blocks, self._held = self._empty_blocks(), 0
        return arguments

    def _empty_blocks(self) -> list[np.ndarray]:
        return [np.zeros(spec.shape, spec.dtype.as_numpy_dtype) for spec in self._specs]


class LaggedLoop(OffPolicyLoop):
    """The learner has its thread only within `advance`, so all else finds the variables at rest."""

    _actor: LaggedActor
    _is_compiled: bool
    _executor: Executor = InTurn()

    def advance(self, until: int, by_episode: bool = False) -> None:
        stepping = threading.get_ident()
        # An environment may ask the live policy, as in self-play.
        self._learner.settle = lambda: (
            self._actor.sync() if threading.get_ident() == stepping else None
        )
        # In hindsight, the learner calls an environment that may be stepping.
        with InTurn() if self._hindsight else ThreadPoolExecutor(1) as self._executor:
            try:
                super().advance(until, by_episode)
            finally:
                self._executor, self._learner.settle = InTurn(), lambda: None

    def compile(self) -> None:
        earlier = self._actor.state() if self._is_compiled else None
        super().compile()
        if earlier:  # Otherwise the new actor has the present weights already.
            self._actor.restore(earlier)
        self._is_compiled = True

    def catch_up(self) -> None:
        self._actor.hand_over(self._take_due(ahead=0))
        self._actor.catch_up()

    def _meet_agent(self) -> None:
        self._is_compiled = False
        super()._meet_agent()

    def _compile_steps(self, signature: list[tf.TensorSpec], steps_apart: float) -> None:
        traced = trace(self._decide).get_concrete_function(*signature[:3])
        policy = translate(traced, Counter(self._runner.num_envs, xla=False))
        assert policy, "can_lag has found the same ops"
        names = {each.ref(): name for name, each in self._learner.variables.items()}
        variables = {names[each.ref()]: each for each in traced.variables}

        def learn(count: tf.Tensor, updates: tf.Tensor, *blocks: tf.Tensor) -> list[tf.Tensor]:
            clocks, disturbed, starts, *fields = blocks
            self._learner.agent.fuse(self._observe_block)(count, clocks, disturbed, *fields)
            with tf.device(HOST):
                stored = self._add(*(block[:count] for block in (starts, *fields)))
            with tf.control_dependencies(stored):
                metrics = self._updater.singly(tf.identity(updates))
            return [metrics, *(each.read_value() for each in variables.values())]

        length = min(math.ceil(_UPDATES_AT_ONCE * steps_apart), _LONGEST_BLOCK)
        count = tf.TensorSpec([], tf.int32)
        blocks = [
            tf.TensorSpec([length, *x.shape], x.dtype) for x in (signature[0], *signature[3:])
        ]
        step = compile_step(learn, [count, count, *blocks], self._updater.saved, "threads")
        device = default_device()

        def call(*arguments: Any) -> list[np.ndarray]:
            with tf.device(device):  # which each thread chooses for itself
                return step(*arguments)

        def submit(*arguments: Any) -> Future:
            return self._executor.submit(call, *arguments)

        self._actor = LaggedActor(policy, variables, blocks, submit, self._report)

    def _observe_block(self, count: tf.Tensor, *blocks: tf.Tensor) -> None:
        def observe(index: tf.Tensor) -> list[tf.Tensor]:
            self._observe(*(block[index] for block in blocks))
            return [index + 1]

        tf.while_loop(lambda index: index < count, observe, [0])

    def _act_and_learn(self, inputs: list[Any]) -> Sequence[np.ndarray]:
        enough = _UPDATES_AT_ONCE if self._updates else 1
        if self._has_pending and (self._actor.add(inputs) or self._updates_due() >= enough):
            self._actor.hand_over(self._take_due(ahead=1))
        return self._actor.act(inputs)

    def _take_due(self, ahead: int) -> int:
        due = max(self._updates_due(ahead), 0)
        self._updates += due
        return due

    def _report(self, results: np.ndarray) -> None:
        for metrics in results:
            self._averages.add(self._updater.count(metrics))

    def _apply_supervisor(self) -> None:
        super()._apply_supervisor()
        if self.supervisor:  # whose trial counts on the width that it has set
            self._actor.catch_up()
