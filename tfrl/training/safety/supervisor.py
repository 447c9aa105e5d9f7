"""Deciding from measured returns and costs who acts, and how far the learner may go."""

import dataclasses
from typing import Any

import numpy as np

from tfrl.agents.brisk.correction import BEST_ACTION, FIRST_WIDTH
from tfrl.envs.stepper import Choice, Stepper
from tfrl.eval.statistics import mean_interval
from tfrl.training.safety.multiplier import Multiplier
from tfrl.training.safety.trial import CONTROLLER_TURN, POLICY_TURN, Period, Trial, t_statistic
from tfrl.types import Spec
from tfrl.wrappers.proposal import proposed_actions

_RECENT_BLOCKS = 6  # for each eight environments, or fewer
_FACTOR = 1.4
_NARROWEST, _UNPROVEN, _WIDEST = 0.01, 0.4, 2.0
_UPDATES_A_UNIT = 400  # in which a relative excess of 1 raises the multiplier's logarithm by 1


class Supervisor:
    """Runs a `Trial` on the training steps, and sets the agent's width and multiplier by it.

    Attributes:
        width: The `Correction`'s, or None without a controller.
        penalty: The Lagrange multiplier in force, or None without a cost limit.
    """

    def __init__(
        self, runner: Stepper, seed: int, has_controller: bool, cost_limit: float | None
    ) -> None:
        self.trial = Trial(runner.num_envs, seed, runner.envs.time_limit, has_controller)
        self._multiplier = None if cost_limit is None else Multiplier(cost_limit)
        self.width = FIRST_WIDTH if has_controller else None
        self.penalty = None if cost_limit is None else 0.0

    def overrule(self, choice: Choice, observations: np.ndarray, spec: Spec) -> Choice:
        """Replaces the agent's exploring actions, where it is not their turn."""
        (actions, extras), turns = choice, self.trial.turns
        actions = np.array(actions)
        actions[turns == POLICY_TURN] = extras[BEST_ACTION][turns == POLICY_TURN]
        if self.width is not None and (theirs := turns == CONTROLLER_TURN).any():
            actions[theirs] = proposed_actions(observations[theirs], spec)
        return actions, extras

    def record(self, stepper: Stepper, updates_a_step: float) -> bool:
        """Takes in the stepper's last step. Returns whether the width or penalty has changed."""
        step, before = stepper.last_step, (self.width, self.penalty)
        rows = zip(step.reward.tolist(), stepper.last_cost.tolist(), strict=True)
        for index, (reward, cost) in enumerate(rows):
            if step.idle is not None and step.idle[index]:
                continue
            if self._multiplier:
                self._multiplier.count(reward, cost)
            episode, blocks = stepper.finished.get(index), self.trial.blocks
            period = self.trial.record(index, reward, cost, episode.length if episode else None)
            if period and (self.width is None or self.trial.turn(period) != CONTROLLER_TURN):
                self._weigh_cost(period, updates_a_step)
            if self.trial.blocks is not blocks and self.trial.blocks and updates_a_step:
                self._adjust_width()
        return before != (self.width, self.penalty)

    def apply(self, agent: Any) -> None:
        """Gives `brisk` the width and the penalty."""
        if self.width is not None:
            agent.correction.width.assign(self.width)
        if self.penalty is not None:
            agent.multiplier.assign(self.penalty)

    def metrics(self) -> dict[str, float]:
        """Names the width and the penalty, for the log."""
        named = {"correction width": self.width, "cost multiplier": self.penalty}
        return {name: value for name, value in named.items() if value is not None}

    def state(self) -> dict[str, Any]:
        """Returns what `restore` needs."""
        multiplier = self._multiplier and dataclasses.asdict(self._multiplier)
        settings = {"width": self.width, "penalty": self.penalty}
        return {"trial": self.trial.state(), "multiplier": multiplier, **settings}

    def restore(self, state: dict[str, Any]) -> None:
        """Takes up what `state` has returned."""
        self.trial.restore(state["trial"])
        self._multiplier = state["multiplier"] and Multiplier(**state["multiplier"])
        self.width, self.penalty = state["width"], state["penalty"]

    def _weigh_cost(self, period: Period, updates_a_step: float) -> None:
        if self._multiplier:
            # No faster than the agent can follow, or than episodes can show the effect.
            gain = period.steps * updates_a_step / _UPDATES_A_UNIT
            gain = min(gain, 0.25, 0.5 / len(self.trial.turns))
            self._multiplier.update(self.trial.total(period.costs), gain)
            self.penalty = self._multiplier.value()

    def _adjust_width(self) -> None:
        """Widens while the learner is no worse, and beyond a point only while it is better."""
        if self.width is None or len(self.trial.blocks) < 2:
            return
        count = _RECENT_BLOCKS * max(len(self.trial.turns) // 8, 1)
        rewards, costs = (self.trial.totals(field, count) for field in ("rewards", "costs"))
        merits = rewards - (self.penalty or 0) * costs
        leads = merits[POLICY_TURN:].mean(0) - merits[CONTROLLER_TURN]
        if mean_interval(leads, 0.9).high < 0:
            self.width = max(self.width / _FACTOR, _NARROWEST)
        elif t_statistic(leads) > (-0.5 if self.width < _UNPROVEN else 1):
            self.width = min(self.width * _FACTOR, _WIDEST)
