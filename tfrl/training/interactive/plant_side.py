"""What `ask` and `tell` do. It runs in the plant's thread, and never waits for the learner."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from tfrl.envs.interface import read_cost, read_flag, read_reward
from tfrl.envs.stepper import BatchPolicy, Stepper
from tfrl.errors import NumericalError, UsageError
from tfrl.eval.baselines import controller_policy
from tfrl.training.assembly import Assembly
from tfrl.training.loops.fed import Fed, FedLoop
from tfrl.types import COST, combine_leaves
from tfrl.wrappers.action_columns import ActionColumns
from tfrl.wrappers.checks import SpaceError, checked
from tfrl.wrappers.masks import MASK
from tfrl.wrappers.spaces import leaf_at, leaves, unstack

_MOST_BLIND_STEPS = 5
_PLAYING = np.ones(1, bool)  # a step with this mark is followed by no reset


class _Told(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class PlantSide:
    """Runs the plant's readings through the pipeline, acts on them, and feeds the loop.

    A step is complete at the next `ask`, whose reading may be newer than that of `tell`. So the
    controller sees exactly the readings that it would without tfrl, each once.

    Attributes:
        final_policy: What acts once learning has ended.
        reads_again: Whether an `ask` has ever brought a mask, or another reading than `tell` did.
    """

    def __init__(self, parts: Assembly) -> None:
        assert isinstance(parts.loop, FedLoop) and parts.runner
        self._loop, self._envs, self._mailbox = parts.loop, parts.runner.envs, parts.env.unwrapped
        self._stepper = Stepper(self._envs, parts.pipeline, "plant")
        self._has_controller = bool(parts.pipeline.controller)
        self._no_memory = np.zeros((1, parts.graph.state_size), np.float32)
        self._memory, self._clock, self.steps = self._no_memory, parts.loop.step, parts.loop.step
        self.final_policy: BatchPolicy | None = None
        self.reads_again = False
        self._sent: Any = None  # the action whose step is open
        self._told: _Told | None = None
        self._good: Any = None  # the last reading of this episode, without a NaN
        self._reward = self._highest_cost = 0.0
        self._blind_steps, self._is_spoilt, self._has_warned = 0, False, False

    @property
    def step(self) -> int:
        """The steps that the learner has, or is about to get."""
        return self.steps + bool(self._told and not self._is_spoilt and not self.final_policy)

    def ask(self, observation: Any, mask: Any) -> Any:
        """Returns the action for a reading."""
        if self._sent is not None and not self._told:
            raise UsageError("ask was called twice. After each ask, tell what came of its action.")
        reading, stepper = self._checked(observation), self._stepper
        is_blind = not self._is_finite(reading)
        if is_blind:
            reading = self._bridge(reading)
        self.reads_again |= mask is not None
        extra = {} if mask is None else {MASK: mask}
        if told := self._told:
            self.reads_again |= not (is_blind or data_equivalence(reading, told.observation, True))
            self._complete(told._replace(observation=reading, info=told.info | extra), is_blind)
        is_stale = self._is_spoilt and not told and self._good is not None  # flushed while blind
        if self._good is None:
            self._mailbox.content = reading, extra
            stepper.reset([None])
            self._memory = self._no_memory
        self._good, self._is_spoilt = reading, is_blind or is_stale
        self._blind_steps = (self._blind_steps + 1) * is_blind

        if self.final_policy:
            action, extras = self.final_policy(stepper)
        else:
            (action, extras), self._memory = self._loop.decide(
                self._clock, stepper.observation, self._memory
            )
            self._clock += 1
        if self._is_spoilt and self._has_controller:
            action = controller_policy(stepper)[0]
        self._sent = stepper.send(action, extras)
        if isinstance(space := self._envs.action_space, ActionColumns):  # as a log's policy has
            return space.answer_one(self._sent)
        return unstack(space, self._sent)[0]

    def tell(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        """Takes what came of the last action. After a mistake, it can be called again."""
        if self._sent is None or self._told:
            raise UsageError("tell was called without an ask. Each tell follows one ask.")
        if not isinstance(info, Mapping | None):
            raise UsageError(f"tell takes a dict as info, not {type(info).__name__}.")
        step, info = int(self._stepper.lengths[0]) + 1, dict(info or {})
        flags = read_flag(terminated, "terminated", step), read_flag(truncated, "truncated", step)
        figures = read_reward(reward, step), read_cost(info) if self._envs.has_costs else 0.0
        reading = self._checked(observation)
        if not all(map(_is_number, figures)):
            self._spoil()
        # The trial needs numbers for every step. A sensor may fail just when it is over its range.
        self._reward = figures[0] if _is_number(figures[0]) else self._reward
        cost = figures[1] if _is_number(figures[1]) else self._highest_cost
        self._highest_cost = max(self._highest_cost, cost)
        info |= {COST: cost} if self._envs.has_costs else {}
        self._told = _Told(reading, self._reward, *flags, info)
        if any(flags):
            self.flush()

    def flush(self) -> None:
        """Completes any step with the reading that `tell` got."""
        if told := self._told:
            is_blind = not self._is_finite(told.observation)
            self._complete(told._replace(observation=self._good) if is_blind else told, is_blind)

    def _complete(self, told: _Told, is_blind: bool) -> None:
        if is_blind:
            self._spoil()
        stepper, loop, self._mailbox.content = self._stepper, self._loop, tuple(told)
        rows = stepper.receive(self._envs.step(self._sent, _PLAYING))
        self._told = self._sent = None
        self._good = None if rows.ended[0] else self._good
        if self.final_policy:
            return
        if loop.supervisor:
            loop.supervisor.record(stepper, loop.updates_a_step)
        self.steps += not self._is_spoilt
        episodes = list(stepper.finished.values())
        loop.inbox.append(Fed(None if self._is_spoilt else rows, stepper.last_starting, episodes))

    def _bridge(self, reading: Any) -> Any:
        """Fills a reading's gaps with the last good numbers, for the controller to act on."""
        self._spoil()
        if not self._has_controller or self._good is None or self._blind_steps >= _MOST_BLIND_STEPS:
            cause = f"It has been so for {_MOST_BLIND_STEPS} steps. " * bool(self._blind_steps)
            raise NumericalError(
                f"The observation is NaN or infinite. {cause}Put the plant into a safe state, and "
                "ask again once there is a reading. Nothing has been learned from this one."
            )
        return combine_leaves(lambda x: np.where(_is_number(x[0]), *x), [reading, self._good])

    def _spoil(self) -> None:
        self._is_spoilt = True
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger(__name__).warning(
                f"At step {self.steps:,}, the plant gave a NaN or an infinity. No such step is "
                "learned from."
            )

    def _checked(self, observation: Any) -> Any:
        try:
            return checked(self._envs.observation_space, observation)
        except SpaceError as error:
            raise UsageError(f"The plant's {error}. Correct it, or observation_space.") from None

    def _is_finite(self, reading: Any) -> bool:
        paths = (path for path, _ in leaves(self._envs.observation_space))
        return all(_is_number(leaf_at(reading, path)).all() for path in paths)


def _is_number(values: Any) -> Any:
    """Marks those that are finite even as float32, which the agent gets."""
    return np.abs(np.float64(values)) < np.finfo(np.float32).max
