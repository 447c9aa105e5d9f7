"""Random actions and users' own rules, played on an evaluation's episodes or a log's rows."""

import contextlib
import inspect
import itertools
import pkgutil
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl.envs.first_world import FirstWorld, first_world, row_of
from tfrl.envs.vector import derive_seeds
from tfrl.envs.worlds import Worlds, info_of
from tfrl.errors import NumericalError, UsageError
from tfrl.eval.episodes import EvalConfig, episode_cap, run_episodes
from tfrl.eval.offline.logged_steps import Choose
from tfrl.networks.distributions import uniform_actions
from tfrl.types import Array, Spec
from tfrl.wrappers.adapter import Adapter
from tfrl.wrappers.episodes import RecordedEpisodes
from tfrl.wrappers.frames import MASK
from tfrl.wrappers.rows import TRUTH

RANDOM = "random"

_NEAR = 0.05  # of the range that a log covers


class _RandomPolicy:
    state_size = 0

    def __init__(self, spec: Spec, seed: int) -> None:
        self._seeds = (np.array([seed, count], np.int64) for count in itertools.count())
        self._draw = tf.function(
            lambda observation, seed: uniform_actions(observation, spec, seed), autograph=False
        )

    def act(self, observation: Array, state: Array) -> tuple[Array, Array]:
        return self._draw(np.float32(observation), next(self._seeds)), state


def baseline_names(config: EvalConfig) -> list[str]:
    """Those that the setting `baselines` lists."""
    return list(dict.fromkeys(filter(None, map(str.strip, config.baselines.split(",")))))


def play_baseline(
    name: str, envs: Sequence[RecordedEpisodes], config: EvalConfig, seed: int
) -> list[float]:
    """The returns of the episodes that `run_episodes` plays with that seed."""
    if name == RANDOM:
        policy = _RandomPolicy(envs[0].get_wrapper_attr("adapter").spec, seed)
        return [episode.total_reward for episode in run_episodes(policy, envs, config, seed)]
    rule, env = _find_rule(name), envs[0].get_wrapper_attr("own_env")()
    cap, seeds = episode_cap(config, envs[0]), derive_seeds(seed, config.eval_episodes)
    if first := first_world(env):
        width = first.vector.num_envs
        groups = [seeds[start : start + width] for start in range(0, len(seeds), width)]
        returns = [x for group in groups for x in _play_worlds(name, rule, first, group, cap)]
    else:
        returns = [_play_rule(name, rule, env, each, cap) for each in seeds]
    if not np.isfinite(statistics.fmean(returns)):
        raise NumericalError(f"The environment gave the baseline {name} a NaN or infinite reward.")
    return returns


def logged_rule(rule: Any, adapter: Adapter, masked: bool, bounded: bool, seed: int) -> Choose:
    """A rule, or one's name, on an agent's observations. It sees a table's rows by column.

    Unless the actions are known to be `bounded`, their space is only the range that the log covers.
    """
    if rule == RANDOM:
        random = _RandomPolicy(adapter.spec, seed)
        return lambda observations: random.act(observations, None)[0].numpy()
    name = rule if isinstance(rule, str) else getattr(rule, "__name__", repr(rule))
    rule, table = _find_rule(rule) if isinstance(rule, str) else rule, adapter.table
    if inspect.isclass(rule):
        raise UsageError(f"A log cannot show the value of {name}, which has a memory.")
    takes_mask = MASK in inspect.signature(rule).parameters

    def decide(observation: np.ndarray) -> np.ndarray:
        seen, legal = (
            adapter.newest_observation(observation),
            observation[adapter.spec.numbers.stop :],
        )
        mask: Any = legal > 0 if masked else None
        if masked and table and table.action_labels:
            mask = [label for label, on in zip(table.action_labels, legal, strict=True) if on]
        seen = table.decode(np.float32(seen).ravel()) if table else seen
        given = rule(seen, **({MASK: mask} if takes_mask else {}))
        if table and table.action_labels:
            return np.array(table.option(given))
        given = TRUTH.get(given.casefold(), given) if isinstance(given, str) else given
        action = _fitted(name, given, space := adapter.action_space)
        if not bounded and isinstance(space, gymnasium.spaces.Box) and _is_far(given, space):
            raise UsageError(
                f"{name} gave {given!r}, far outside the logged actions, {space}. If it is to be "
                "clipped, declare the bounds with action_low and action_high."
            )
        return adapter.actions.one_to_agent(action).reshape(adapter.spec.action_shape)

    return lambda observations: np.array([*map(decide, observations)])


def _is_far(action: Any, space: gymnasium.spaces.Box) -> bool:
    action, margin = (
        np.array(action, np.float32).reshape(space.shape),
        _NEAR * (space.high - space.low),
    )
    return bool(((action < space.low - margin) | (action > space.high + margin)).any())


def _find_rule(name: str) -> Callable[..., Any]:
    wanted = "A baseline is random, or a function from observation to action, as my_module:rule."
    try:
        rule = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot import the baseline {name}: {error}. {wanted}") from error
    if not callable(rule):
        raise UsageError(f"{name} is not a function. {wanted}")
    return rule


def rule_for_episode(who: str, rule: Any) -> Callable[[Any, Any], Any]:
    """A function from an observation and its mask to an action, from a user's function or class."""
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


def _for_an_episode(name: str, rule: Any, space: gymnasium.Space) -> Callable[[Any, Any], Any]:
    """A function from an observation and its info to an action."""
    decide = rule_for_episode(f"The baseline {name}", rule)
    return lambda observation, info: _fitted(name, decide(observation, info.get(MASK)), space)


def _play_worlds(
    name: str, rule: Any, first: FirstWorld, seeds: list[int], cap: int
) -> list[float]:
    worlds = Worlds(first.vector, None, first.limit)
    rules = [_for_an_episode(name, rule, first.action_space) for _ in seeds]

    def decide(_: int) -> Array:
        actions = [
            each(row_of(worlds.observation, index), info_of(worlds.info, index, worlds.count))
            for index, each in enumerate(rules)
        ]
        return first.for_all(worlds, actions)

    return [each.total_reward for each in worlds.play(decide, len(seeds), seeds[0], cap)[0]]


def _play_rule(name: str, rule: Any, env: gymnasium.Env, seed: int, cap: int) -> float:
    decide = _for_an_episode(name, rule, env.action_space)
    (observation, info), total = env.reset(seed=seed), 0.0
    for _ in range(cap):
        observation, reward, *ends, info = env.step(decide(observation, info))
        total += float(np.asarray(reward).item())
        if any(ends):
            break
    return total


def _fitted(name: str, given: Any, space: Any) -> Any:
    """Like a policy's, an action is clipped to its bounds, so that no rule wins by leaving them."""
    action, numbers = given, None
    if space.shape is not None:
        numbers = np.asarray(given)
        numbers = numbers.astype(int) if numbers.dtype == bool else numbers
    if numbers is not None and numbers.dtype.kind in "iuf" and numbers.size == np.prod(space.shape):
        action = numbers.reshape(space.shape)
        if isinstance(space, gymnasium.spaces.Box):
            action = action.clip(space.low, space.high).astype(space.dtype)
        elif np.all(action % 1 == 0):
            action = action.astype(space.dtype)[()]
    if not space.contains(action):
        raise UsageError(f"The baseline {name} gave {given!r}, which is not in {space}.")
    return action
