"""A user's function or class that says what to do, for an agent that begins by imitating it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.types import Transition
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.rules import find_rule, fitted_action, rule_for_episode

TEACHER_ACTION, IMITATING = "teacher_action", "imitating"


class Teacher:
    """Labels the observations that the agent's own actions lead to."""

    def __init__(
        self, source: str | Callable[[Any], Any], steps: int, pipeline: Pipeline, first: np.ndarray
    ) -> None:
        """The `source` is tried on `first[0]` at once."""
        self._steps, self._pipeline = steps, pipeline
        self._name = getattr(source, "__name__", source)
        self._function = find_rule("teacher", source) if isinstance(source, str) else source
        if not callable(self._function):
            raise UsageError(f"The teacher must be a function or a class, and {source} is neither.")
        # For each environment's open episode: a class's instance, and all that it has been shown.
        self._open: dict[int, tuple[Callable[..., Any], list[np.ndarray]]] = {}
        self._ask(self._new_rule(), first[0])

    def specs(self, row: Transition) -> dict[str, Any]:
        """Returns the specs of the extras that `label` gives, for one row."""
        return {TEACHER_ACTION: row.action, IMITATING: row.ended}

    def label(self, rollout: Transition, step: int) -> dict[str, np.ndarray]:
        """Returns the extras of a rollout that ends at `step`. After imitation, actions are -1."""
        imitating = step - rollout.ended.size < self._steps
        actions = np.full_like(rollout.action, -1)
        if imitating:
            asked = []
            for step_index, env in np.ndindex(rollout.ended.shape):
                asked.append(self._answer(env, rollout.observation[step_index, env]))
                if rollout.ended[step_index, env]:
                    del self._open[env]
            actions = np.reshape(asked, actions.shape)
        else:
            self._open.clear()
        return {TEACHER_ACTION: actions, IMITATING: np.full_like(rollout.ended, imitating)}

    def end_episodes(self, which: np.ndarray) -> None:
        """Forgets the episodes that were cut between two rollouts."""
        self._open = {env: each for env, each in self._open.items() if not which[env]}

    def state(self) -> dict[str, np.ndarray]:
        """Returns what each instance has been shown, as an instance itself cannot be saved."""
        return {str(env): np.array(seen) for env, (_, seen) in self._open.items() if seen}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Shows new instances the observations that `state` has returned."""
        self._open = {}
        for env, seen in state.items():
            for observation in seen:
                self._answer(int(env), observation)

    def _answer(self, env: int, observation: np.ndarray) -> np.ndarray:
        if env not in self._open:
            self._open[env] = self._new_rule(), []
        rule, seen = self._open[env]
        if isinstance(self._function, type):
            seen.append(observation)
        return self._ask(rule, observation)

    def _new_rule(self) -> Callable[..., Any]:
        return rule_for_episode(f"The teacher {self._name}", self._function)

    def _ask(self, rule: Callable[..., Any], observation: np.ndarray) -> np.ndarray:
        pipeline = self._pipeline
        legal = observation[pipeline.spec.numbers.stop :]
        given = rule(pipeline.newest_observation(observation), legal > 0 if legal.size else None)
        action = fitted_action("The teacher", given, pipeline.action_space)
        return pipeline.actions.one_to_agent(action)
