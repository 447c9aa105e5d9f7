"""Stepping a batch of environments through a pipeline, into an agent's transitions."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import gymnasium
import numpy as np

from tfrl.envs.batch import TOTAL_COST, EnvBatch, EnvStep, Episode, Observed, info_figures
from tfrl.envs.interface import read_cost
from tfrl.errors import NumericalError
from tfrl.types import COST, Array, Transition, combine_leaves
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.rules import Controllers
from tfrl.wrappers.spaces import unstack
from tfrl.wrappers.stage import PipelineState

# A batch of actions, and any further arrays to keep with their transitions.
Choice: TypeAlias = tuple[Array, Mapping[str, Array]]
# It acts on a stepper's `observation`, and clears any memory in the rows that are `starting`.
BatchPolicy: TypeAlias = Callable[["Stepper"], Choice]


class Stepper:
    """The open episodes of a batch. A step that raises leaves them as they were.

    Attributes:
        observation: What to act on next, with a row for each sub-environment.
        observed: The same in the environments' own spaces.
        starting: Marks the rows before which their episode has made no step.
        final: Marks the rows that are an episode's last observation, whose action is ignored.
        returns: The sum of the rewards in each open episode.
        lengths: The number of steps in each open episode.
        finished: The episodes that the last step ended, by sub-environment.
        last_step: That step as the environments gave it, with the `info` of each.
        last_cost: The costs of that step, if the environments have any, and otherwise zeros.
        last_starting: Marks the rows of that step that were their episode's first.
        last_action: The actions that the environments got in the last `carry_out`.
    """

    observation: Array
    observed: Observed
    last_step: EnvStep
    last_action: Array

    def __init__(self, envs: EnvBatch, pipeline: Pipeline | None, role: str = "environment"):
        """Without a pipeline, it works in the environments' own spaces. Messages use the `role`."""
        self.envs, self.pipeline, self._role = envs, pipeline, role
        self.num_envs = count = envs.num_envs
        self.starting, self.final = np.ones(count, bool), np.zeros(count, bool)
        self.returns, self.lengths = np.zeros(count), np.zeros(count, int)
        self._costs, self.last_cost = np.zeros(count), np.zeros(count)
        self._controllers = (
            Controllers(pipeline, count) if pipeline and pipeline.controller else None
        )
        self.finished: dict[int, Episode] = {}
        self._nobody, self._ones = np.zeros(count, bool), np.ones(count, int)
        # The stages' state before the newest observation, and after it.
        self._before: Any = pipeline and pipeline.initial_state(count)
        self._state: Any = self._before

    def reset(self, seeds: Sequence[int | None], which: np.ndarray | None = None) -> None:
        """Begins episodes in all sub-environments or, if they are independent, in those marked."""
        which = ~self._nobody if which is None or not self.envs.independent else which
        observed, before = self.envs.reset(seeds, which), _cleared(self._before, which)
        self._consult(observed, which, first=True)
        self.observation, self._state = self._encode(observed, before, "'s reset")
        self._costs[which] = 0
        self._before, self.starting, self.final = before, self.starting | which, self.final & ~which
        self.returns[which], self.lengths[which], self.finished = 0, 0, {}
        self.observed = observed
        self._check_masks(self.observation, observed, self.final)

    def play(self, policy: BatchPolicy, active: np.ndarray | None = None) -> Iterator[Transition]:
        """Has a policy act, and yields each step. Rows where `last_step.idle` mean nothing.

        With `active`, it plays until each marked sub-environment has ended an episode, and clears
        those marks as they do.
        """
        while active is None or active.any():
            rows = self.carry_out(*policy(self), active)
            if active is not None:
                active &= ~rows.ended
            yield rows

    def carry_out(
        self, action: Array, extras: Mapping[str, Array], active: np.ndarray | None = None
    ) -> Transition:
        """Makes one step of the environments."""
        sent = self.send(action, extras)
        self.last_action = copy.deepcopy(sent)  # as an environment may change what it gets
        return self.receive(self.envs.step(sent, active))

    def send(self, action: Array, extras: Mapping[str, Array]) -> Array:
        """Begins a step: turns a batch of the agent's actions into the environments'."""
        check_finite("The agent gave an action", action)
        state, space = self._state, self.envs.action_space
        if self.pipeline:
            sent, state = self.pipeline.act(action, state)
        elif isinstance(space, gymnasium.spaces.Box):
            sent = action.clip(space.low, space.high).astype(space.dtype)
        else:
            sent = action
        self._sent = action, extras, state
        return sent

    def receive(self, step: EnvStep) -> Transition:
        """Ends the step that `send` began, with what came of it."""
        action, extras, before = self._sent
        idle, ended, reward = step.idle, step.ended, step.reward.astype(np.float32)
        before = before if idle is None else _cleared(before, idle)
        if self._controllers:  # A terminal state may be none that a controller can handle.
            playing = ~(step.terminated & ended)
            self._consult(step.reached, playing if idle is None else playing & ~idle, first=False)
            if idle is not None and not self.envs.independent:
                self._consult(step.reached, idle, first=True)
        reached, state = self._encode(step.reached, before, "")
        check_finite(f"The {self._role} gave a reward", reward)
        if self.envs.has_costs:
            counted = self._ones if idle is None else ~idle
            cost = np.array([read_cost(step.infos[i]) if x else 0.0 for i, x in enumerate(counted)])
            check_finite(f"The {self._role} gave a cost", cost)
            extras = {**extras, COST: cost.astype(np.float32)}
        observation, observed, final = reached, step.reached, ended
        if step.restarted:
            observed, before, final = step.restarted, _cleared(before, ended), self._nobody
            self._consult(observed, ended, first=True)
            observation, state = self._encode(observed, before, "'s reset")
        elif idle is not None and self.envs.independent:  # whose idle rows stand still
            final = ended | idle
        self._check_masks(observation, observed, final)

        extras = {**extras, **step.extras} if step.extras else extras
        rows = Transition(self.observation, action, reward, reached, step.terminated, ended, extras)
        self.observation, self._before, self._state = observation, before, state
        self.observed, self.last_starting = observed, self.starting
        self.starting, self.final = ended if idle is None else ended | idle, final
        self.last_step, self.finished = step, {}
        self.returns = self.returns + step.reward  # which for few rows is quicker than in place
        self.lengths = self.lengths + (self._ones if idle is None else ~idle)
        if self.envs.has_costs:
            self._costs, self.last_cost = self._costs + cost, cost
        if np.count_nonzero(ended):
            self.finished = {i: self.episode(i) for i in np.flatnonzero(ended).tolist()}
            self.returns[ended], self.lengths[ended], self._costs[ended] = 0, 0, 0
        return rows

    def episode(self, index: int) -> Episode:
        """Returns the statistics of a sub-environment's open episode."""
        figures = info_figures(self.last_step.infos[index])
        if self.envs.has_costs:
            figures.pop(COST, None)  # that of the last step alone
            figures[TOTAL_COST] = float(self._costs[index])
        return Episode(float(self.returns[index]), int(self.lengths[index]), figures)

    def _consult(self, observed: Observed, which: np.ndarray, first: bool) -> None:
        """Shows the marked rows' observations to their controllers, each exactly once."""
        if self._controllers:
            check_finite(f"The {self._role} gave an observation", observed.observations)
            rows = unstack(self.envs.observation_space, copy.deepcopy(observed.observations))
            for index in np.flatnonzero(which).tolist():
                mask = None if observed.masks is None else observed.masks[index]
                self._controllers.step(index, rows[index], mask, first)

    def _encode(self, observed: Observed, state: Any, source: str) -> tuple[Array, Any]:
        observation = observed.observations
        if self.pipeline:
            proposed = self._controllers and self._controllers.actions
            observation, state = self.pipeline.observe(observation, observed.masks, state, proposed)
        check_finite(f"The {self._role}{source} gave an observation", observation)
        return observation, state

    def _check_masks(self, observation: Array, observed: Observed, final: np.ndarray) -> None:
        if self.pipeline:
            self.pipeline.check_masks(observation, observed.masks, final)


def _cleared(state: PipelineState | None, rows: np.ndarray) -> PipelineState | None:
    return state and state.cleared(rows)


def check_finite(source: str, values: Any) -> None:
    """Refuses a NaN or an infinity in a nest of arrays, in a message that begins with `source`."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "f" and 0 in np.isfinite(values).tobytes():  # quicker than `all`
            raise NumericalError(f"{source} that is NaN or infinite.")
    elif isinstance(values, dict | tuple):
        combine_leaves(lambda leaves: check_finite(source, *leaves), [values])
