"""An acceptance test: a policy and its baselines on the same episodes, with worst cases."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.envs.batch import TOTAL_COST, Episode
from tfrl.envs.stepper import Stepper
from tfrl.errors import UsageError
from tfrl.eval.episodes import summarize
from tfrl.eval.statistics import mean_interval
from tfrl.types import COST, Array
from tfrl.wrappers.spaces import leaf_at, leaves, path_name

POLICY = "policy"
_MOST_CONDITIONS = 1_000
_MOST_DRAWN = 16  # of an observation's numbers, and of an action's


def condition_grid(conditions: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Lists every combination of the values. One that is not in a list holds in all of them."""
    choices = [each if isinstance(each, list) else [each] for each in conditions.values()]
    if not (conditions and 0 < math.prod(map(len, choices)) <= _MOST_CONDITIONS):
        raise UsageError(
            f"conditions must make 1 to {_MOST_CONDITIONS:,} combinations of the environment's "
            """arguments, as in --conditions='{"gain": [0.8, 1, 1.25]}'."""
        )
    return [dict(zip(conditions, values, strict=True)) for values in itertools.product(*choices)]


def entry_names(space: spaces.Space, kind: str) -> list[str]:
    """Names each number of a space, as "action" or "valves[3]"."""
    return [
        (
            path_name(path)
            if isinstance(space, spaces.Dict)
            else kind + "".join(f"[{x}]" for x in path)
        )
        + (f"[{index}]" if math.prod(leaf.shape) > 1 else "")
        for path, leaf in leaves(space)
        for index in range(math.prod(leaf.shape))
    ]


class Recorder:
    """Watches `run_episodes`, for the actuators' travel in each episode, and the first one whole.

    Attributes:
        episodes: What `run_episodes` has returned, for its caller to set.
        travel: For each episode and each number of an action, the sum of its moves. A discrete one
            counts its changes.
        largest_move: The largest move of each number in one step.
        first: The first episode's "observations", "actions", "rewards" and any "costs".
    """

    def __init__(self, action_space: spaces.Space, count: int) -> None:
        self._is_discrete = np.concatenate(
            [[not isinstance(x, spaces.Box)] * math.prod(x.shape) for _, x in leaves(action_space)]
        ).astype(bool)
        self.episodes: Sequence[Episode] = ()
        self.travel = np.zeros((count, len(self._is_discrete)))
        self.largest_move = np.zeros(len(self._is_discrete))
        self.first: dict[str, list[Any]] = {"observations": [], "actions": [], "rewards": []}
        self._start = -1
        self._last_actions: Any = None

    def __call__(self, stepper: Stepper, start: int) -> None:
        envs, count = stepper.envs, min(stepper.num_envs, len(self.travel) - start)
        if start != self._start:
            self._start, self._last_actions, self._open = start, None, np.ones(count, bool)
        else:
            actions = _numbers(envs.action_space, stepper.last_action)[:count]
            moves = abs(actions - (actions if self._last_actions is None else self._last_actions))
            moves = np.where(self._is_discrete, moves > 0, moves) * self._open[:, None]
            self.travel[start : start + count] += moves
            self.largest_move = np.maximum(self.largest_move, moves.max(0))
            if not start and self._open[0]:
                self.first["actions"].append(actions[0, :_MOST_DRAWN].tolist())
                self.first["rewards"].append(float(stepper.last_step.reward[0]))
                if envs.has_costs:
                    self.first.setdefault("costs", []).append(float(stepper.last_cost[0]))
            self._last_actions, self._open = actions, self._open & ~stepper.last_step.ended[:count]
        if not start and self._open[0]:
            seen = _numbers(envs.observation_space, stepper.observed.observations)
            self.first["observations"].append(seen[0, :_MOST_DRAWN].tolist())


def compare(played: Mapping[str, Recorder]) -> dict[str, dict[str, Any]]:
    """Gives the figures of the policy and of each baseline, by name, in JSON values."""
    returns = {
        name: np.array([x.total_reward for x in each.episodes]) for name, each in played.items()
    }
    figures = {}
    for name, each in played.items():
        means = summarize(each.episodes)
        figures[name] = {
            "return": _interval(returns[name]),
            "policy_gain": None if name == POLICY else _interval(returns[POLICY] - returns[name]),
            "worst_return": returns[name].min(),
            "travel": each.travel.mean(0).tolist(),
            "largest_move": each.largest_move.tolist(),
            "info": {k.removeprefix("info/"): x for k, x in means.items() if k.startswith("info/")},
        }
        if "average cost" in means:
            figures[name][COST] = _interval([x.info[TOTAL_COST] for x in each.episodes])
    return figures


def table_of(figures: Mapping[str, Mapping[str, Any]], actions: Sequence[str]) -> list[list[str]]:
    """Lays out what `compare` gives, with a column for each who played, headings first."""
    rows = {name: _cells(each, actions) for name, each in figures.items()}
    labels = dict.fromkeys(label for cells in rows.values() for label in cells)
    body = [[label, *(cells.get(label, "") for cells in rows.values())] for label in labels]
    return [["", *rows], *(row for row in body if any(row[1:]))]


def _cells(figures: Mapping[str, Any], actions: Sequence[str]) -> dict[str, str]:
    cells = {
        "return": _text(figures["return"]),
        "the policy's gain": _text(figures["policy_gain"]),
        "worst episode": _number(figures["worst_return"]),
        "cost": _text(figures.get(COST)),
    }
    moves = list(zip(actions, figures["travel"], figures["largest_move"], strict=True))
    if len(moves) > _MOST_DRAWN // 2:
        moves = [("all actions", sum(figures["travel"]), max(figures["largest_move"]))]
    for name, travel, largest in moves:
        cells[f"travel of {name}"] = f"{_number(travel)} (largest move {_number(largest)})"
    return cells | {f"info/{name}": _number(mean) for name, mean in figures["info"].items()}


def _interval(samples: Any) -> list[float | None]:
    return [each if math.isfinite(each) else None for each in mean_interval(samples)]


def _text(interval: Sequence[float] | None) -> str:
    if not interval or interval[1] is None:
        return _number(interval[0]) if interval else ""
    value, low, high = map(_number, interval)
    return f"{value} ({low} to {high})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1_000 else f"{value:.4g}"


def _numbers(space: spaces.Space, batch: Array) -> np.ndarray:
    arrays = [np.asarray(leaf_at(batch, path), float) for path, _ in leaves(space)]
    return np.hstack([each.reshape(len(each), -1) for each in arrays])
