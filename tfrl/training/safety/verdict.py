"""Which policy a run keeps: its learner, its controller, or under a cost limit perhaps neither."""

import copy
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.envs.batch import TOTAL_COST, Episode
from tfrl.eval.baselines import CONTROLLER, controller_policy
from tfrl.eval.evaluation import Evaluation
from tfrl.eval.statistics import Interval, mean_interval
from tfrl.training.display import return_text
from tfrl.training.safety.trial import Trial

LEARNER = "learner"
_CONFIDENCE = 0.99  # as a run tests several policies
_FEWEST_PAIRS = 6
# Each round doubles the fresh episodes. None is kept on the first two, as they may miss a trip.
_ROUNDS, _FIRST_TO_KEEP = 5, 2


class Evidence(NamedTuple):
    """The returns and summed costs [2, N] of the controller and the learner, in pairs.

    Attributes:
        source: What they were measured on, to follow "on".
    """

    returns: np.ndarray
    costs: np.ndarray
    source: str


class Judge:
    """Tests the current policy on fresh episodes or, where there is only the plant, by its trial.

    A verdict is plain data: whom it has "kept", at which "step", and its "sentence". It may have
    the learner's "return", its "gain" over the controller and its "cost", each with an interval.
    """

    def __init__(
        self, evaluation: Evaluation | None, trial: Trial, has_controller: bool, limit: float | None
    ) -> None:
        self._evaluation, self._trial = evaluation, trial
        self._has_controller, self._limit = has_controller, limit
        self._controller_episodes: list[list[Episode]] = []
        if evaluation and has_controller and not evaluation.borrows_training_envs:
            self._of_controller(0)  # which refuses a function with a state before training does

    def first_verdict(self) -> dict[str, Any]:
        """The verdict before anything has been measured."""
        return self._weigh(Evidence(np.zeros((2, 0)), np.zeros((2, 0)), ""), 0)

    def __call__(self, step: int, standing: dict[str, Any]) -> dict[str, Any] | None:
        """Returns a verdict on the current policy, unless the `standing` one is to stay."""
        evaluation = self._evaluation
        if not evaluation:  # The plant may have changed, so only recent evidence counts.
            return self._weigh(self._from_trial(), step)
        to_beat = standing["merit"] if standing["kept"] == LEARNER else -math.inf
        if evaluation.borrows_training_envs:
            ours = evaluation.latest
            theirs = evaluation.episodes_of(CONTROLLER) if self._has_controller else ours
            verdict = self._weigh(_paired(theirs, ours, "evaluation episodes"), step)
        else:
            verdict = self._on_fresh_episodes(step, to_beat)
        wins = verdict["kept"] == LEARNER and verdict["merit"] > to_beat
        return verdict if wins or standing["kept"] != LEARNER else None

    def _on_fresh_episodes(self, step: int, to_beat: float) -> dict[str, Any]:
        assert self._evaluation
        theirs, ours = list[Episode](), list[Episode]()
        for round_ in range(_ROUNDS):
            for draw in range(2**round_ // 2, 2**round_):
                ours += self._evaluation.fresh_episodes(draw)
                theirs += self._of_controller(draw) if self._has_controller else []
            evidence = _paired(theirs or ours, ours, "fresh episodes")
            verdict = self._weigh(evidence, step, may_keep=round_ >= _FIRST_TO_KEEP)
            if verdict["kept"] == LEARNER or self._is_hopeless(evidence, to_beat):
                break
        return verdict

    def _of_controller(self, draw: int) -> list[Episode]:
        assert self._evaluation
        if draw == len(self._controller_episodes):
            played = self._evaluation.fresh_episodes(draw, controller_policy)
            self._controller_episodes.append(played)
        return self._controller_episodes[draw]

    def _from_trial(self) -> Evidence:
        trial = copy.copy(self._trial)  # as a plant's thread may go on recording
        count = max(len(trial.blocks) // 2, _FEWEST_PAIRS)
        # Earlier blocks help to tell how much of a return is due to the episode's start.
        returns, costs = (
            trial.fair_returns(2 * count)[:2, -count:],
            trial.totals("costs", count)[:2],
        )
        source = f"its last {returns.shape[1]} periods of training, summed over {trial.unit()}"
        return Evidence(returns, costs, source)

    def _is_hopeless(self, evidence: Evidence, to_beat: float) -> bool:
        """Whether even a standard error of bad luck does not explain why it falls short."""
        if self._limit is not None and mean_interval(evidence.costs[1], 0.68).low > self._limit:
            return True
        must_gain = self._has_controller and self._controller_meets_limit(evidence)
        merit = mean_interval(self._merits(evidence), 0.68)
        return merit.high <= max(to_beat, 0 if must_gain else -math.inf)

    def _merits(self, evidence: Evidence) -> np.ndarray:
        return evidence.returns[1] - self._has_controller * evidence.returns[0]

    def _controller_meets_limit(self, evidence: Evidence) -> bool:
        costs = evidence.costs[0]
        return self._limit is None or bool(len(costs) and costs.mean() <= self._limit)

    def _weigh(self, evidence: Evidence, step: int, may_keep: bool = True) -> dict[str, Any]:
        fallback = self._has_controller and self._controller_meets_limit(evidence)
        verdict: dict[str, Any] = {"kept": CONTROLLER if fallback else None, "step": step}
        if evidence.returns.shape[1] < _FEWEST_PAIRS:
            return verdict | {"sentence": f"{self._outcome(verdict)} Too little has been measured."}
        merit, cost = (
            mean_interval(x, _CONFIDENCE) for x in (self._merits(evidence), evidence.costs[1])
        )
        if (
            may_keep
            and (merit.low > 0 or not fallback)
            and (self._limit is None or cost.high <= self._limit)
        ):
            verdict["kept"] = LEARNER
        verdict |= {"merit": merit.value, "gain" if self._has_controller else "return": [*merit]}
        found = f"scores {_text(merit)}"
        if self._has_controller:
            theirs = return_text(evidence.returns[0].mean())
            found = f"gains {_text(merit)} over the controller's {theirs}"
        if self._limit is not None:
            verdict["cost"] = [*cost]
            found += f", at a cost of {_text(cost)} against the limit of {self._limit:g}"
        who = "it" if verdict["kept"] == LEARNER else f"the learner of step {step:,}"
        sentence = f"{self._outcome(verdict)} On {evidence.source}, {who} {found}."
        return verdict | {"sentence": sentence}

    def _outcome(self, verdict: dict[str, Any]) -> str:
        if verdict["kept"] == LEARNER:
            return f"The saved policy is the learner of step {verdict['step']:,}."
        if verdict["kept"] == CONTROLLER:
            return "The saved policy is the controller itself."
        return "No policy has been shown to meet the cost limit, so export refuses this run."


def _paired(theirs: Sequence[Episode], ours: Sequence[Episode], kind: str) -> Evidence:
    figures = operator.attrgetter("total_reward"), lambda x: x.info.get(TOTAL_COST, 0.0)
    returns, costs = (np.array([[*map(read, x)] for x in (theirs, ours)]) for read in figures)
    return Evidence(returns, costs, f"{len(ours)} {kind}")


def _text(interval: Interval) -> str:
    value, low, high = map(return_text, interval)
    return f"{value} ({_CONFIDENCE:.0%} interval {low} to {high})"
