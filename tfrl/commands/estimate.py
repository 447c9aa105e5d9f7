"""`evaluate --dataset`: estimating a run's policies and any baselines from a log."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from tfrl.commands.policy_flags import EstimateConfig, ScoringConfig
from tfrl.config.fields import section
from tfrl.eval.baselines import baseline_names
from tfrl.eval.episodes import EvalConfig
from tfrl.eval.offline.intervals import Interval
from tfrl.policies.estimation import Estimation
from tfrl.policies.policy import load_policy
from tfrl.policies.saving import kept_steps


def estimate_policies(given: Mapping[str, Any]) -> dict[str, Any]:
    """Takes the flags of `evaluate --dataset`, and returns what `--json` prints."""
    choice, config = section(ScoringConfig, given), section(EstimateConfig, given)
    rules = baseline_names(EvalConfig(baselines=choice.baselines or ""))
    policy = None
    if choice.run_dir or not rules:
        policy = load_policy(choice.directory, best=choice.best, step=choice.step)
    estimation = Estimation(policy, given["dataset"], given)
    result: dict[str, Any] = {"method": "fitted Q evaluation"}
    result["discount"] = estimation.estimator.discount
    baselines = {name: dataclasses.asdict(estimation.of_rule(name)) for name in rules}
    if policy:
        found = estimation.of_policy()
        values = {policy.step: Interval(found.value, found.low, found.high)}
        if not choice.best and choice.step is None:
            steps = sorted({*kept_steps(choice.directory), policy.step})
            others = sorted(_spread_out(steps, config.max_policies) - {policy.step})
            for step in tqdm(others, unit="policy", disable=None, leave=False):
                values[step] = estimation.value_of(load_policy(choice.directory, step=step))
        result["policies"] = [
            {"step": step, "estimated_return": value, "low": low, "high": high}
            for step, (value, low, high) in sorted(values.items(), key=lambda x: -x[1].value)
        ]
        estimation.save(found, ranked=len(values) > 1)
        result |= dataclasses.asdict(found)
    return result | {"baselines": baselines}


def _spread_out(steps: list[int], count: int) -> set[int]:
    """Picks at most `count` evenly spaced steps, the last among them."""
    places = np.linspace(len(steps) - 1, 0, min(count, len(steps))).round().astype(int)
    return {steps[place] for place in places}
