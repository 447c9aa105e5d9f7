"""Random actions and users' own rules, played on an evaluation's episodes or a log's rows."""

import contextlib
import inspect
import itertools
import pkgutil
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from tfrl.envs.batch import EnvBatch
from tfrl.envs.stepper import BatchPolicy, Choice, Stepper
from tfrl.errors import UsageError
from tfrl.eval.episodes import EvalConfig, run_episodes
from tfrl.networks.distributions import uniform_actions
from tfrl.runtime.executor import trace
from tfrl.types import Spec
from tfrl.wrappers.masks import MASK, mask_size
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.rows import TRUTH
from tfrl.wrappers.spaces import leaf_at, leaves, nest_like, stack

RANDOM = "random"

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


def baseline_names(config: EvalConfig) -> list[str]:
    """Lists the names in the setting `baselines`."""
    return list(dict.fromkeys(filter(None, map(str.strip, config.baselines.split(",")))))


def play_baseline(
    name: str, envs: EnvBatch, pipeline: Pipeline, config: EvalConfig, seed: int
) -> list[float]:
    """Returns what a baseline earns in the episodes that `run_episodes` plays with that seed."""
    if name == RANDOM:
        episodes = run_episodes(random_policy(pipeline.spec, seed), envs, pipeline, config, seed)
    else:  # One episode after another, as a user's function may keep a state of its own.
        episodes = run_episodes(
            _RulePolicy(name, config.eval_episodes), envs.first(1), None, config, seed
        )
    return [episode.total_reward for episode in episodes]


class _RulePolicy:
    """Asks a user's rule for each sub-environment's action, in the environment's own spaces."""

    def __init__(self, name: str, episodes: int) -> None:
        self._who, self._rule = f"The baseline {name}", find_rule("baseline", name)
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
    rule, table = find_rule("baseline", rule) if isinstance(rule, str) else rule, pipeline.table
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
        action = fitted_action(f"The baseline {name}", given, space := pipeline.action_space)
        if not bounded and isinstance(space, gymnasium.spaces.Box) and _is_far(given, space):
            raise UsageError(
                f"{name} gave {given!r}, far outside the logged actions, {space}. If it is to be "
                "clipped, declare the bounds with action_low and action_high."
            )
        return pipeline.actions.one_to_agent(action)

    return lambda observations: np.array([*map(decide, observations)])


def _is_far(action: Any, space: gymnasium.spaces.Box) -> bool:
    action, margin = (
        np.array(action, np.float32).reshape(space.shape),
        _NEAR * (space.high - space.low),
    )
    return bool(((action < space.low - margin) | (action > space.high + margin)).any())


def find_rule(role: str, name: str) -> Callable[..., Any]:
    """Imports a user's function or class, which messages call by its `role`."""
    wanted = f"A {role} is a function from observation to action, as my_module:rule, or a class."
    wanted += " A baseline may also be random." if role == "baseline" else ""
    try:
        rule = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot import the {role} {name}: {error}. {wanted}") from error
    if not callable(rule):
        raise UsageError(f"{name} is not a function. {wanted}")
    return rule


def rule_for_episode(who: str, rule: Any) -> Callable[[Any, Any], Any]:
    """Makes a function from an observation and its mask to an action, of a function or a class."""
    if inspect.isclass(rule):
        _check_takes(f"{who} is a class, so it is made with no arguments for each episode", rule)
        rule = rule()  # new, to forget the last episode
        if not callable(rule):
            raise UsageError(f"{who} is a class, so it needs a method __call__(self, observation).")
    takes_mask = False
    with contextlib.suppress(ValueError):  # a built-in may have no signature
        takes_mask = MASK in inspect.signature(rule).parameters

    def extra(mask: Any) -> dict[str, Any]:
        return {MASK: mask} if takes_mask else {}

    _check_takes(f"{who} is called with one observation", rule, None, **extra(None))
    return lambda observation, mask: rule(observation, **extra(mask))


def _check_takes(how: str, function: Any, /, *arguments: Any, **keywords: Any) -> None:
    try:
        with contextlib.suppress(ValueError):
            inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
    except TypeError as error:
        raise UsageError(f"{how}: {error}. Change its parameters, or give them defaults.") from None


def fitted_action(who: str, given: Any, space: Any) -> Any:
    """Checks a rule's action. It is clipped like a policy's, so no rule wins by leaving bounds."""
    with contextlib.suppress(LookupError, TypeError, ValueError):  # of another form or size
        parts = (_fitted_leaf(leaf_at(given, path), leaf) for path, leaf in leaves(space))
        if space.contains(action := nest_like(space, parts)):
            return action
    raise UsageError(f"{who} gave {given!r}, which is not in {space}.")


def _fitted_leaf(given: Any, space: Any) -> Any:
    numbers = np.asarray(given).astype(float, casting="same_kind").reshape(space.shape)
    if is_box := isinstance(space, gymnasium.spaces.Box):
        numbers = numbers.clip(space.low, space.high)
        if space.dtype.kind == "f":
            return np.asarray(numbers, space.dtype)
        numbers = numbers.round()
    with np.errstate(invalid="ignore"):
        whole = np.array(numbers).astype(space.dtype)
    if not np.array_equal(whole, numbers):
        raise ValueError("a fraction, a NaN, or a number that the type cannot hold")
    return whole if is_box else whole[()]
