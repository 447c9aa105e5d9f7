"""The `Estimator`, which holds one log and estimates any number of policies from it."""

import dataclasses
from typing import Any

import numpy as np

from tfrl.datasets import streams
from tfrl.datasets.dataset import Dataset
from tfrl.eval.offline.estimate import Estimate
from tfrl.eval.offline.evidence import Evidence, weigh_evidence, with_simulator
from tfrl.eval.offline.importance import unexplained_actions
from tfrl.eval.offline.logged_steps import Choose, LoggedSteps, read_log, with_policy
from tfrl.eval.offline.practice import (
    action_names,
    compare_halves,
    compare_practice,
    constant_action,
    in_own_units,
)
from tfrl.eval.offline.simulated_gain import SimulatedGains
from tfrl.eval.offline.simulator import why_no_simulator
from tfrl.eval.offline.trials import noise_needed, trial_length
from tfrl.eval.offline.verdict import judge
from tfrl.eval.statistics import Interval
from tfrl.types import unit_span
from tfrl.wrappers.pipeline import Pipeline


class _Unfit(Exception):
    """A rule, which has answered for every logged row, has failed on a simulated one."""


def _guarded(choose: Choose) -> Choose:
    def guarded(observation: np.ndarray) -> np.ndarray:
        try:
            return choose(observation)
        except Exception as error:  # of any type, as the rule is the user's
            raise _Unfit(f"{type(error).__name__}: {str(error).rstrip('.')}") from error

    return guarded


class Estimator:
    """Encodes a log once, and estimates policies that take the agent's observations.

    Attributes:
        dataset: The transitions that estimates rest on.
        pipeline: Encodes them as the policies see them.
        discount: The discount of the estimated returns.
    """

    def __init__(
        self,
        dataset: Dataset,
        pipeline: Pipeline,
        discount: float,
        seed: int,
        is_stream: bool = False,
    ) -> None:
        """With `is_stream`, blocks of time take the place of units."""
        self.dataset = dataset
        self.pipeline = pipeline
        self.discount = discount
        self._seed = seed
        self._steps = read_log(dataset, pipeline, seed, is_stream)
        self._memory = streams.memory(dataset) if is_stream else None
        self._simulate = None
        if not why_no_simulator(dataset, pipeline):
            self._simulate = SimulatedGains(dataset, pipeline, discount, is_stream, seed)

    def value(self, choose: Choose) -> Interval:
        """Returns only a policy's estimated return, by which policies can be ranked."""
        return self._weigh(choose)[1].value

    def estimate(
        self, choose: Choose, doubts: dict[str, str], warnings: list[str], details: dict[str, Any]
    ) -> Estimate:
        """Returns the whole estimate of a policy. The other arguments are those of `judge`."""
        dataset, propensities = self.dataset, self.dataset.propensities
        steps, evidence = self._weigh(choose)
        source = None
        if steps.num_actions:
            source = "estimated" if propensities is None else "logged"
        if source == "estimated":
            warnings = [
                "The log has no propensities, so they were estimated from the observations. That "
                "is right only if these hold all that the logged choices depended on. If the "
                "probabilities were logged, give --propensity_column.",
                *warnings,
            ]
        names = action_names(dataset, self.pipeline)
        if constant := constant_action(steps.chosen, steps.action, names):
            warnings = [constant, *warnings]
        # Logged propensities settle one-step decisions, whatever the observations lose.
        if steps.projected and (propensities is None or not dataset.terminals.all()):
            doubts = doubts | {
                "the observations are too wide": "The estimate sees only a random projection of "
                "the observations, which may lose what the logged choices went by. Name fewer "
                "with --observation_columns."
            }
        per_step = Interval(*(each / evidence.horizon for each in evidence.gain))
        details = details | compare_practice(steps, dataset, self.pipeline) | self._noise(steps)
        details |= {
            "discount": self.discount,
            "steps": len(dataset),
            "propensities": source,
            "memory": self._memory,
            "halves": compare_halves(steps, dataset, self.pipeline),
            "trial": trial_length(steps, per_step, self._memory),
        }
        return judge(evidence, per_step, doubts, warnings, details)

    def _weigh(self, choose: Choose) -> tuple[LoggedSteps, Evidence]:
        steps = with_policy(self._steps, choose, self.dataset, self.pipeline)
        evidence = weigh_evidence(steps, self.dataset.propensities, self.discount, self._seed)
        reason = None if steps.num_actions else why_no_simulator(self.dataset, self.pipeline)
        if self._simulate:
            try:
                return steps, with_simulator(evidence, self._simulate(_guarded(choose)))
            except _Unfit as error:
                reason = f"the rule fails on a state that the log lacks ({error})"
        return steps, dataclasses.replace(evidence, no_simulator=reason)

    def _noise(self, steps: LoggedSteps) -> dict[str, Any]:
        """Returns what `noise_needed` says of any continuous entries."""
        actions = self.pipeline.spec.actions
        if not (count := len(actions.bounds)):
            return {"fixed": [], "noise": {}}
        simulator = self._simulate and self._simulate.simulator
        if simulator and len(simulator.log) == len(steps.action):
            surprises = simulator.practice.residuals  # from a better fit, which has any history
        else:
            surprises = unexplained_actions(steps, self._seed)[:, -count:]
        logged, chosen = (
            in_own_units(x, self.pipeline)[:, -count:] for x in (steps.action, steps.chosen)
        )
        radius = unit_span(*np.transpose(actions.bounds))[1]
        names = action_names(self.dataset, self.pipeline)[-count:]
        return noise_needed(names, steps.state, logged, chosen, radius * surprises)
