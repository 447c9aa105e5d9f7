"""Random actions and users' own rules, played on an evaluation's episodes or a log's rows."""

import inspect
import itertools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from tfrl.envs.batch import EnvBatch, Episode
from tfrl.envs.stepper import BatchPolicy, Choice, Stepper
from tfrl.errors import UsageError
from tfrl.eval.episodes import EvalConfig, Watch, run_episodes
from tfrl.networks.distributions import uniform_actions
from tfrl.runtime.executor import trace
from tfrl.types import CONTROLLER, RANDOM, Spec
from tfrl.wrappers.action_columns import ActionColumns
from tfrl.wrappers.config import PipelineConfig
from tfrl.wrappers.masks import MASK, mask_size
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.proposal import proposed_actions
from tfrl.wrappers.rows import TRUTH
from tfrl.wrappers.rules import find_rule, fitted_action, rule_for_episode
from tfrl.wrappers.spaces import leaf_at, leaves, stack

_NEAR = 0.05  # of the range that a log covers


def random_actions(spec: Spec, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that draws a legal action for each of an agent's observations."""
    seeds = (np.array([seed, count], np.int64) for count in itertools.count())
    draw = trace(lambda rows, seed: uniform_actions(rows, spec, seed))
    return lambda observations: draw(np.float32(observations), next(seeds)).numpy()


def random_policy(spec: Spec, seed: int) -> BatchPolicy:
    """Returns the policy that plays such actions."""
    draw = random_actions(spec, seed)
    return lambda stepper: (draw(stepper.observation), {})


def controller_policy(stepper: Stepper) -> Choice:
    """The policy that follows its pipeline's controller, within any rate limit."""
    assert stepper.pipeline
    return proposed_actions(stepper.observation, stepper.pipeline.spec), {}


def baseline_names(config: EvalConfig, pipeline: Pipeline | None = None) -> list[str]:
    """Lists any controller of the pipeline, and the names in the setting `baselines`."""
    names = [CONTROLLER] if pipeline and pipeline.controller else []
    return list(dict.fromkeys(filter(None, map(str.strip, names + config.baselines.split(",")))))


def play_baseline(
    name: str,
    envs: EnvBatch,
    pipeline: Pipeline,
    config: EvalConfig,
    seed: int,
    watch: Watch | None = None,
    on_plant: bool = False,
) -> list[Episode]:
    """Has a baseline play the episodes that `run_episodes` plays with that seed.

    Any rate limit holds for the controller, as it would if that were saved, and `on_plant` for all.
    """
    if name == RANDOM:
        return run_episodes(random_policy(pipeline.spec, seed), envs, pipeline, config, seed, watch)
    rule = (name == CONTROLLER and pipeline.controller) or find_rule("baseline", name)
    if (limit := pipeline.config.max_action_change) and (name == CONTROLLER or on_plant):
        stages = PipelineConfig(controller=name, max_action_change=limit)
        limited = Pipeline(envs.observation_space, envs.action_space, stages)
        limited.controller = rule
        return run_episodes(controller_policy, envs.first(1), limited, config, seed, watch)
    # One episode after another, as a user's function may keep a state of its own.
    policy = _RulePolicy(name, rule, config.eval_episodes)
    return run_episodes(policy, envs.first(1), None, config, seed, watch)


class _RulePolicy:
    """Asks a user's rule for each sub-environment's action, in the environment's own spaces."""

    def __init__(self, name: str, rule: Any, episodes: int) -> None:
        self._who, self._rule = f"The baseline {name}", rule
        self._episodes = episodes
        self._open: dict[int, Callable[[Any, Any], Any]] = {}
        self._actions: dict[int, Any] = {}

    def __call__(self, stepper: Stepper) -> Choice:
        space = stepper.envs.action_space
        # Those beyond the scored episodes copy the first, unless that action could be illegal.
        asked = stepper.num_envs if mask_size(space) else self._episodes
        for index, (observation, mask) in enumerate(stepper.envs.latest()[:asked]):
            if stepper.final[index]:
                continue
            if stepper.starting[index]:
                self._open[index] = rule_for_episode(self._who, self._rule)
            given = self._open[index](observation, mask)
            self._actions[index] = fitted_action(self._who, given, space)
        actions = [self._actions.get(index, self._actions[0]) for index in range(stepper.num_envs)]
        return stack(space, actions), {}


def logged_rule(
    rule: Any, pipeline: Pipeline, masked: bool, bounded: bool, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Makes a rule act on an agent's observations of a log. It sees a table's rows by column.

    Unless the actions are known to be `bounded`, their space is only the range that the log covers.
    """
    if rule == RANDOM:
        return random_actions(pipeline.spec, seed)
    name = rule if isinstance(rule, str) else getattr(rule, "__name__", repr(rule))
    rule, table = find_rule("baseline", rule), pipeline.table
    if inspect.isclass(rule):
        raise UsageError(f"A log cannot show the value of {name}, which has a memory.")
    takes_mask = MASK in inspect.signature(rule).parameters

    def decide(observation: np.ndarray) -> np.ndarray:
        seen, legal = (
            pipeline.newest_observation(observation),
            observation[pipeline.spec.numbers.stop :],
        )
        mask: Any = legal > 0 if masked else None
        if masked and table and table.action_labels:
            mask = [label for label, on in zip(table.action_labels, legal, strict=True) if on]
        seen = table.decode(np.float32(seen).ravel()) if table else seen
        given = rule(seen, **({MASK: mask} if takes_mask else {}))
        if table and table.action_labels:
            return np.array(table.action_index(given))
        given = TRUTH.get(given.casefold(), given) if isinstance(given, str) else given
        if isinstance(space := pipeline.action_space, ActionColumns):
            given = space.read(given)
        elif table and isinstance(given, dict) and given.keys() >= set(table.action_columns):
            given = [given[column] for column in table.action_columns]
        action = fitted_action(f"The baseline {name}", given, space)
        if not bounded and any(_is_far(leaf_at(given, x), leaf) for x, leaf in leaves(space)):
            raise UsageError(
                f"{name} gave {given!r}, far outside the logged actions, {space}. If it is to be "
                "clipped, declare the bounds with action_low and action_high."
            )
        return pipeline.actions.one_to_agent(action)

    return lambda observations: np.array([*map(decide, observations)])


def _is_far(action: Any, space: gymnasium.Space) -> bool:
    if not isinstance(space, gymnasium.spaces.Box):
        return False
    action, margin = (
        np.array(action, np.float32).reshape(space.shape),
        _NEAR * (space.high - space.low),
    )
    return bool(((action < space.low - margin) | (action > space.high + margin)).any())
