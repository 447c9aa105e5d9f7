"""The content of `decision.html`: what a log says of a policy, for whoever decides on it."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfrl.errors import RunFolderError
from tfrl.eval.offline.estimate import Estimate, number_within
from tfrl.files import check_version
from tfrl.runs.summary import ESTIMATE_FILE

_MOST_ACTIONS = 10


def read_estimate(run_dir: Path) -> Estimate | None:
    """Returns the run's last estimate, if any. An unreadable one is skipped with a warning."""
    if not (path := run_dir / ESTIMATE_FILE).is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        check_version(stored["format_version"], path)
        return Estimate(**stored["estimate"])
    except (OSError, ValueError, KeyError, TypeError, RunFolderError) as error:
        logging.getLogger(__name__).warning(f"Leaving out {path}: {error}")
        return None


def decision_content(estimate: Estimate) -> dict[str, Any]:
    """Returns the variables that the page's template shows."""
    details = estimate.details
    returns = {
        "Today's practice": (estimate.logged, estimate.logged_low, estimate.logged_high),
        "The policy": (estimate.value, estimate.low, estimate.high),
    }
    gains = {name[0].upper() + name[1:]: x["gain"] for name, x in details["estimators"].items()}
    discrete = bool(details["propensities"])
    actions = details["actions"]
    if discrete:
        actions = sorted(actions, key=lambda action: -action["log"] - action["policy"])
    choices = {action["name"] for action in actions if "log_std" not in action}
    halves = [_row_of_halves(x) for x in details.get("halves", [])]
    if halves and (simulated := details["simulator"]) and not simulated["fault"]:
        halves.insert(1, ["The policy's gain", *(f"{x:.3g}" for x in simulated["halves"])])
    return {
        "details": details,
        "verdict": estimate.verdict,
        "sentence": estimate.sentence,
        "consequences": estimate.consequences(),
        "halves": halves,
        "basis": estimate.basis(),
        "returns": _interval_chart(estimate, returns, with_zero=False),
        "gains": _interval_chart(estimate, gains, with_zero=True),
        "discrete": discrete,
        "actions": actions,
        "action_rows": [
            [
                x["name"],
                *(format(x[who], ".4g" if "log_std" in x else ".0%") for who in ("log", "policy")),
            ]
            for x in actions[:_MOST_ACTIONS]
        ],
        "segments": [_describe_segment(x, x["action"] in choices) for x in details["segments"]],
        "assumptions": estimate.assumptions(),
        "warnings": estimate.warnings,
        "notes": estimate.notes(),
    }


def _row_of_halves(means: Mapping[str, Any]) -> list[str]:
    both = means["earlier"], means["later"]
    return [means["name"], *(number_within(each, abs(both[1] - both[0])) for each in both)]


def _interval_chart(
    estimate: Estimate, intervals: Mapping[str, Sequence[float]], with_zero: bool
) -> dict[str, Any]:
    """Lays each value, with its low and high end, on a common axis from 0% to 100%."""
    numbers = [number for interval in intervals.values() for number in interval]
    if with_zero:
        numbers.append(0.0)
    start = min(numbers)
    width = (max(numbers) - start) or 1.0

    def position(number: float) -> str:
        return f"{(number - start) / width:.1%}"

    return {
        "rows": [
            [name, estimate.number(value), f"{estimate.number(low)} to {estimate.number(high)}"]
            for name, (value, low, high) in intervals.items()
        ],
        "positions": [list(map(position, interval)) for interval in intervals.values()],
        "zero": position(0) if with_zero else None,
    }


def _describe_segment(segment: Mapping[str, Any], discrete: bool) -> str:
    action, policy, logged = segment["action"], segment["policy"], segment["log"]
    if discrete:
        change = f"chooses {action} in {policy:.0%} of steps, against {logged:.0%}"
    else:
        change = f"sets {action} to {policy:.4g} on average, against {logged:.4g}"
    return f"Where {segment['where']} ({segment['share']:.0%} of steps), it {change} today."
