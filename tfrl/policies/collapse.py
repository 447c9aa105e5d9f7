"""Which of a run's policies is the default: the last, unless it is clearly worse than the best.

The best score is the highest of many on the same episodes, and so is partly luck. A run that
finishes therefore plays both policies on fresh episodes. Any other is judged by its evaluations.
"""

import contextlib
import json
import math
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtr

from tfrl.errors import NumericalError, RunFolderError
from tfrl.eval.evaluation import SPREAD, Evaluation
from tfrl.files import inside, replacing
from tfrl.policies.saving import load_graph, read_facts, read_snapshot
from tfrl.types import SCORE, Record

_FINDING = "checkpoints/last-against-best.json"
_SIGNIFICANCE = 0.01
_MOST_ROUNDS = 3  # of fresh episodes
_FEWEST_EPISODES = 5  # in a stored evaluation; a few can be equal by chance
_FEWEST_STEPS = 1_000  # a shorter run only tries a command, and its scores wander


def compare_last_with_best(
    run_dir: Path, evaluation: Evaluation, evaluations: Sequence[Record]
) -> None:
    """As a run finishes with a low score, plays both on fresh episodes and stores the finding."""
    if not (margin := _margin_missed(evaluations)) or evaluation.borrows_training_envs:
        return
    returns = np.zeros((2, 0))
    try:
        graph, pipeline, _ = load_graph(run_dir, "best")
        for round_ in range(_MOST_ROUNDS):
            play = evaluation.fresh_episodes
            fresh = play(round_), play(round_, graph.player(), pipeline)
            returns = np.hstack([returns, [[x.total_reward for x in each] for each in fresh]])
            gaps = returns[1] - returns[0]
            error = gaps.std(ddof=1) / math.sqrt(len(gaps))
            worse = gaps.mean() > margin and _p_value(gaps.mean(), error, len(gaps)) < _SIGNIFICANCE
            if worse or gaps.mean() + error < margin:
                break
    except (NumericalError, RunFolderError):  # the run must finish all the same
        return
    last, best = (read_snapshot(run_dir, which) for which in ("latest", "best"))
    finding = {"step": last["step"], "policies": _checksums(last, best), "worse": bool(worse)}
    finding |= {"episodes": len(gaps), "mean_returns": returns.mean(axis=1).tolist()}
    with replacing(run_dir / _FINDING) as file:
        file.write(json.dumps(finding).encode())


def why_best(run_dir: Path) -> str | None:
    """Says why the run's best policy is its default, or gives None if the last one is."""
    if not _margin_missed(evaluations := _read_evaluations(run_dir)):
        return None
    try:
        last, best = (read_snapshot(run_dir, which) for which in ("latest", "best"))
    except RunFolderError:  # which loading the policy reports, if it matters
        return None
    finding, recent = read_facts(run_dir / _FINDING), evaluations[-1]
    if finding.get("step", -1) >= recent["step"]:
        if not (finding.get("worse") and finding.get("policies") == _checksums(last, best)):
            return None
        low, high = finding["mean_returns"]
        evidence = f"On {finding['episodes']} fresh episodes the last policy scores {low:.4g}"
    else:
        top = max(evaluations, key=lambda record: record[SCORE])
        count = read_facts(run_dir / "config.toml").get("eval_episodes", 0)
        spreads = [record.get(f"eval/{SPREAD}", math.inf) for record in (recent, top)]
        if count < _FEWEST_EPISODES or top["step"] != best["step"]:
            return None
        low, high, error = recent[SCORE], top[SCORE], math.hypot(*spreads) / math.sqrt(count - 1)
        # Any of the evaluations could have been the lucky one.
        if _p_value(high - low, error, count) * (len(evaluations) - 1) >= _SIGNIFICANCE:
            return None
        evidence = f"The run's last evaluation scored {low:.4g}"
    return (
        f"{evidence}, against {high:.4g} for the best policy, of step {best['step']:,}. So "
        "evaluate, collect, export and load_policy take the best. For the last, give "
        f"--step={last['step']}, or step={last['step']} in Python."
    )


def _margin_missed(evaluations: Sequence[Record]) -> float | None:
    """Returns the least loss that matters, if the last score is below the best by more."""
    if not (scores := [record[SCORE] for record in evaluations]):
        return None
    best, span = max(scores), max(scores) - min(scores)
    if evaluations[-1]["step"] < _FEWEST_STEPS:
        margin = max(abs(best), abs(scores[-1])) * 2 / 3
    else:  # the range too, as a return's size says little where rewards have an offset
        margin = max(min(abs(best), span) / 10, max(abs(best), span) / 50)
    return margin if best - scores[-1] > margin else None


def _p_value(gap: float, error: float, episodes: int) -> float:
    """Returns the p-value of a one-sided t-test of a mean gap with that standard error."""
    return float(stdtr(episodes - 1, -gap / error)) if error else float(gap <= 0)


def _checksums(*snapshots: Mapping[str, Any]) -> list[int]:
    weights = [sorted(snapshot["weights"].items()) for snapshot in snapshots]
    return [zlib.crc32(b"".join(np.asarray(x).tobytes() for _, x in each)) for each in weights]


def _read_evaluations(run_dir: Path) -> list[Record]:
    evaluations = []
    with (
        contextlib.suppress(OSError, RunFolderError),
        inside(run_dir, run_dir / "metrics.jsonl").open("rb") as lines,
    ):
        for line in lines:
            with contextlib.suppress(ValueError):  # a kill may have cut it short
                evaluations += [json.loads(line)] if f'"{SCORE}"'.encode() in line else []
    return evaluations
