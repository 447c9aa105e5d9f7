"""What `evaluate --dataset` does: estimating saved policies and rules from a log, and printing."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from tfrl.commands.policy_flags import EstimateConfig, ScoringConfig
from tfrl.config.fields import section
from tfrl.eval.baselines import baseline_names
from tfrl.eval.episodes import EvalConfig
from tfrl.eval.offline.estimate import Estimate
from tfrl.eval.statistics import Interval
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


def print_estimates(result: dict[str, Any]) -> None:
    """Prints what `estimate_policies` returns."""
    parts = [f"Baseline {name}\n{_estimate(each)}" for name, each in result["baselines"].items()]
    if "policies" in result:
        found = _estimate(result)
        if len(result["policies"]) > 1:
            lines = [
                f"  step {p['step']:>9,}{found.number(p['estimated_return']):>12}   "
                f"{found.number(p['low'])} to {found.number(p['high'])}"
                for p in result["policies"]
            ]
            title = "The run's policies by estimated return, best first, with 95% intervals:"
            parts.append("\n".join([title, *lines]))
        parts.append(f"Policy of step {found.details['step']:,}\n{found}")
    print("\n\n".join(parts))


def _estimate(fields: dict[str, Any]) -> Estimate:
    return Estimate(**{field.name: fields[field.name] for field in dataclasses.fields(Estimate)})
