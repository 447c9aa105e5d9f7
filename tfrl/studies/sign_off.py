"""The content of `acceptance.html`: a run's acceptance test, for whoever signs it off."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from tfrl.errors import RunFolderError
from tfrl.eval.acceptance import POLICY, table_of
from tfrl.files import check_version
from tfrl.runs.summary import ACCEPTANCE_FILE
from tfrl.studies.results import RunResult
from tfrl.types import CONTROLLER, COST, RANDOM


def sign_off_content(run: RunResult) -> dict[str, Any] | None:
    """Returns what the page shows of the run's last test, if it has a readable one."""
    if not (path := run.directory / ACCEPTANCE_FILE).is_file():
        return None
    try:
        test = json.loads(path.read_bytes())
        check_version(test["format_version"], path)
        conditions = [_describe(each, test) for each in test["conditions"]]
        return {
            "test": test,
            "conditions": conditions,
            "is_stale": test["run_steps"] != run.summary["steps"],
            **_conclusion(conditions, test),
        }
    except (OSError, ValueError, KeyError, TypeError, RunFolderError) as error:
        logging.getLogger(__name__).warning(f"Leaving out {path}: {error}")
        return None


def _rival(test: Mapping[str, Any]) -> str | None:
    """The baseline that the verdict is about: the first of the user's own, or else random."""
    names = [name for name in test["conditions"][0]["scores"] if name != POLICY]
    return min(names, key=RANDOM.__eq__, default=None)


def _describe(condition: Mapping[str, Any], test: Mapping[str, Any]) -> dict[str, Any]:
    scores, limit, rival = condition["scores"], test["cost_limit"], _rival(test)
    _, low, high = scores[rival]["policy_gain"] if rival else [None] * 3
    finding = "better" if low and low > 0 else "worse" if high and high < 0 else "unclear"
    if limit is not None and scores[POLICY][COST][0] > limit:
        finding = "over the cost limit"
    arguments = ", ".join(f"{k} = {json.dumps(v)}" for k, v in condition["arguments"].items())
    headings, *rows = table_of(scores, test["actions"])
    return {
        "name": arguments or "As in training",
        "finding": finding,
        "head": headings,
        "rows": rows,
    }


def _conclusion(conditions: list[dict[str, Any]], test: Mapping[str, Any]) -> dict[str, str]:
    findings, rival = [each["finding"] for each in conditions], _rival(test)
    rival = {CONTROLLER: "the controller", RANDOM: "random actions"}.get(rival or "", rival)
    words = {"better": f"better than {rival}", "worse": f"worse than {rival}"}
    words["unclear"] = f"not told apart from {rival}" if rival else "compared with no baseline"
    count = f"{len(findings)} condition{'s' * (len(findings) > 1)}"
    parts = [
        f"{words.get(finding, finding)} in {findings.count(finding)} of {count}"
        for finding in sorted(set(findings), reverse=True)
    ]
    fails = set(findings) - {"better", "unclear"}
    verdict = "worse" if fails else "better" if set(findings) == {"better"} else "unclear"
    headline = {
        "worse": "Falls short",
        "better": "Better throughout",
        "unclear": "Nowhere shown to be worse",
    }
    return {
        "verdict": verdict,
        "headline": headline[verdict] if rival or fails else "No baseline",
        "sentence": f"The policy is {', and '.join(parts)}.",
    }
