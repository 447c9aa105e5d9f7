"""The `Estimator`, which holds one log and estimates any number of policies from it."""

from typing import Any

from tfrl.datasets.dataset import Dataset
from tfrl.eval.offline.evidence import weigh_evidence
from tfrl.eval.offline.logged_steps import Choose, read_log, with_policy
from tfrl.eval.offline.practice import action_names, compare_practice, constant_action
from tfrl.eval.offline.verdict import Estimate, judge
from tfrl.eval.statistics import Interval
from tfrl.wrappers.pipeline import Pipeline


class Estimator:
    """Encodes a log once, and estimates policies that take the agent's observations.

    Attributes:
        dataset: The transitions that estimates rest on.
        pipeline: Encodes them as the policies see them.
        discount: The discount of the estimated returns.
    """

    def __init__(self, dataset: Dataset, pipeline: Pipeline, discount: float, seed: int) -> None:
        self.dataset = dataset
        self.pipeline = pipeline
        self.discount = discount
        self._seed = seed
        self._steps = read_log(dataset, pipeline, seed)

    def value(self, choose: Choose) -> Interval:
        """Returns only a policy's estimated return, by which policies can be ranked."""
        steps = with_policy(self._steps, choose, self.dataset, self.pipeline)
        return weigh_evidence(steps, self.dataset.propensities, self.discount, self._seed).value

    def estimate(
        self, choose: Choose, doubts: dict[str, str], warnings: list[str], details: dict[str, Any]
    ) -> Estimate:
        """Returns the whole estimate of a policy. The other arguments are those of `judge`."""
        dataset, propensities = self.dataset, self.dataset.propensities
        steps = with_policy(self._steps, choose, dataset, self.pipeline)
        evidence = weigh_evidence(steps, propensities, self.discount, self._seed)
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
        facts = {"discount": self.discount, "steps": len(dataset), "propensities": source}
        details = details | facts | compare_practice(steps, dataset, self.pipeline)
        return judge(evidence, doubts, warnings, details)
