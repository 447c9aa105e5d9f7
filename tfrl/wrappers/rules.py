"""Users' own rules, such as a baseline or a controller: finding, calling and checking them."""

import contextlib
import copy
import functools
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from tfrl.errors import UsageError
from tfrl.wrappers.masks import MASK
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.spaces import leaf_at, leaves, nest_like

_CHECKED_CALLS = 1_000


class Controllers:
    """A pipeline's controller for each of several open episodes.

    Attributes:
        actions: The raw numbers of each one's latest action, for `Inputs.controller_action`.
    """

    def __init__(self, pipeline: Pipeline, count: int) -> None:
        self._rule, self._codec = pipeline.controller, pipeline.actions
        self._space, self._open = pipeline.action_space, dict[int, Any]()
        self._is_shared = count > 1 and not inspect.isclass(self._rule)
        self._calls: list[tuple[Any, Any, np.ndarray]] = []
        self.actions = np.zeros((count, len(self._codec.raw_columns()[0])), np.float32)

    def step(self, index: int, observation: Any, mask: Any, first: bool) -> None:
        """Shows one of them its next observation, which may be the `first` of an episode."""
        if first or index not in self._open:
            self._open[index] = rule_for_episode("The controller", self._rule)
        if not self._is_shared or len(self._calls) == _CHECKED_CALLS:
            self.actions[index] = self._ask(index, observation, mask)
            return
        kept = copy.deepcopy((observation, mask))
        self.actions[index] = action = self._ask(index, observation, mask)
        self._calls.append((*kept, action))
        *earlier, action = copy.deepcopy(self._calls[len(self._calls) // 2])
        if (self._ask(index, *earlier) != action).any():
            raise UsageError(
                "The controller gave two different actions for one observation, so it has a state, "
                "which environments that run side by side cannot share. Give a class that takes no "
                "arguments and has a method __call__(self, observation). Each episode then gets "
                "an instance of its own."
            )

    def _ask(self, index: int, observation: Any, mask: Any) -> np.ndarray:
        given = self._open[index](observation, mask)
        return self._codec.join(fitted_action("The controller", given, self._space))


def find_rule(role: str, name: Any) -> Callable[..., Any]:
    """Imports a user's function or class, unless it is given itself. Messages use its `role`."""
    wanted = f"A {role} is a function from observation to action, as my_module:rule, or a class."
    wanted += " A baseline may also be random." if role == "baseline" else ""
    try:
        rule = pkgutil.resolve_name(name) if isinstance(name, str) else name
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot import the {role} {name}: {error}. {wanted}") from error
    if not callable(rule):
        raise UsageError(f"{name} is not a function. {wanted}")
    return rule


def copied_for_each_episode(rule: Any) -> Any:
    """Makes an object, which may have a state, into a class whose instances are copies of it."""
    if rule is None or inspect.isclass(rule) or inspect.isfunction(rule):
        return rule
    try:
        untouched = copy.deepcopy(rule)
    except TypeError as error:
        raise UsageError(
            f"Each episode needs a copy of the controller, which fails: {error}. Give a class."
        ) from None
    return type("Copies", (), {"__new__": lambda _: copy.deepcopy(untouched)})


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
    keywords = {MASK: None} if takes_mask else {}
    _check_takes(f"{who} is called with one observation", rule, None, **keywords)
    return functools.partial(_call, rule, takes_mask)  # which, unlike a closure, can be copied


def _call(rule: Any, takes_mask: bool, observation: Any, mask: Any) -> Any:
    return rule(observation, **({MASK: mask} if takes_mask else {}))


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
