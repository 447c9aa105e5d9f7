"""Deciding from measured returns and costs who acts, and how far the learner may go."""

import dataclasses
from typing import Any

import numpy as np

from tfrl.agents.brisk.correction import BEST_ACTION, FIRST_WIDTH
from tfrl.envs.stepper import Choice, Stepper
from tfrl.training.safety.multiplier import Multiplier
from tfrl.training.safety.trial import BLOCK, CONTROLLER_TURN, POLICY_TURN, Period, Trial
from tfrl.types import Spec
from tfrl.wrappers.proposal import proposed_actions

_MOST_BLOCKS = 6  # that count toward a change of the width, for each four environments
_FACTOR = 1.4
_NARROWEST, _UNPROVEN, _WIDEST = 0.01, 0.3, 2.0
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
        self._blocks_at_width = 0
        self.penalty = None if cost_limit is None else 0.0

    def overrule(self, choice: Choice, observations: np.ndarray, spec: Spec) -> Choice:
        """Replaces the agent's exploring actions, where it is not their turn."""
        (actions, extras), turns = choice, self.trial.turns
        self.trial.note_starts(observations[:, spec.present])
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
        settings = {"width": self.width, "penalty": self.penalty, "blocks": self._blocks_at_width}
        return {"trial": self.trial.state(), "multiplier": multiplier, **settings}

    def restore(self, state: dict[str, Any]) -> None:
        """Takes up what `state` has returned."""
        self.trial.restore(state["trial"])
        self._multiplier = state["multiplier"] and Multiplier(**state["multiplier"])
        self.width, self.penalty = state["width"], state["penalty"]
        self._blocks_at_width = state["blocks"]

    def _weigh_cost(self, period: Period, updates_a_step: float) -> None:
        if self._multiplier:
            # No faster than the agent can follow, or than episodes can show the effect.
            gain = period.steps * updates_a_step / _UPDATES_A_UNIT
            gain = min(gain, 0.25, 0.5 / len(self.trial.turns))
            self._multiplier.update(self.trial.total(period.costs), gain)
            self.penalty = self._multiplier.value()

    def _adjust_width(self) -> None:
        """Goes by the learner's lead in the blocks that were played at the present width."""
        if self.width is None:
            return
        # Many environments end several blocks together, and those count as one.
        envs = min(max(len(self.trial.turns) // BLOCK, 1), 4)
        count = min(self._blocks_at_width + 1, len(self.trial.blocks), _MOST_BLOCKS * envs)
        self._blocks_at_width = count
        if count < 2 * envs:
            return
        window = 2 * _MOST_BLOCKS * envs
        costs = self.trial.totals("costs", window)
        merits = self.trial.fair_returns(window) - (self.penalty or 0) * costs
        leads = merits[POLICY_TURN:].mean(0) - merits[CONTROLLER_TURN]
        # From one block to the next, so that the learner's progress does not count as noise.
        error = np.sqrt(np.mean(np.diff(leads) ** 2) / 2 / count)
        lead, factor = leads[-count:].mean(), 1.0
        if lead < -1.65 * error:
            factor = 1 / _FACTOR
        elif lead > 2.5 * error:
            factor = _FACTOR**2
        elif lead >= (error if self.width > _UNPROVEN else -error):
            factor = _FACTOR
        if factor != 1:
            self.width = min(max(self.width * factor, _NARROWEST), _WIDEST)
            self._blocks_at_width = 0
