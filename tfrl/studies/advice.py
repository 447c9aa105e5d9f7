"""What a search asks Optuna: which settings to try next, and whether to stop a trial.

The study is rebuilt from `search.json` for each question, so that there is one record to keep.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from tfrl.runs.metrics import read_lines
from tfrl.studies.search import Search
from tfrl.types import SCORE, Record

_RANDOM_TRIALS = 6
_TRIALS_BEFORE_STOPPING = 3
_PATIENCE = 0.3  # the share of its steps that every trial gets


def suggest(search: Search) -> dict[str, Any]:
    """The next trial's values, from the tree-structured Parzen estimator."""
    seed = (search.seed + len(search.trials)) % 2**32
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    values = _study(search, sampler).ask(_distributions(search)).params
    for name, value in values.items():
        if isinstance(value, float):  # digits beyond these only make best.toml hard to read
            entry = search.space[name]
            short = float(f"{value:.3g}")
            precise = abs(short - value) <= (entry["high"] - entry["low"]) / 100
            values[name] = short if precise and entry["low"] <= short <= entry["high"] else value
    return values


def is_poor(search: Search, curve: Sequence[Sequence[float]]) -> bool:
    """Whether a trial's best evaluation is below the complete trials' median at its last step."""
    if not _PATIENCE * search.steps <= curve[-1][0] < search.steps:
        return False
    trial = _study(search, optuna.samplers.RandomSampler(0)).ask()
    for rung, score in _by_rung(search, curve).items():
        trial.report(score, rung)
    return trial.should_prune()


def stop_if_poor(search_dir: Path, run_dir: Path, record: Record) -> bool:
    """A trial's callback, which runs in its own process."""
    return SCORE in record and is_poor(Search.read(search_dir), read_curve(run_dir))


def read_curve(run_dir: Path) -> list[list[float]]:
    """The step and the mean return of each of a run's evaluations."""
    return [[line["step"], line[SCORE]] for line in read_lines(run_dir) if line and SCORE in line]


def _study(search: Search, sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=_TRIALS_BEFORE_STOPPING)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    distributions = _distributions(search)
    # A failed trial counts as stopped at once. Optuna would ignore it, and try its like again.
    for trial in search.in_state("complete", "stopped", "failed"):
        complete = trial.state == "complete"
        study.add_trial(
            create_trial(
                state=TrialState.COMPLETE if complete else TrialState.PRUNED,
                value=trial.score if complete else None,
                params=trial.values,
                distributions=distributions,
                intermediate_values=_by_rung(search, trial.curve),
            )
        )
    return study


def _by_rung(search: Search, curve: Sequence[Sequence[float]]) -> dict[int, float]:
    """Trials whose environments or rollouts differ overshoot an interval by different amounts."""
    return {int(step // search.interval): score for step, score in curve}


def _distributions(search: Search) -> dict[str, Any]:
    return {
        name: CategoricalDistribution(entry)
        if isinstance(entry, list)
        else (IntDistribution if isinstance(entry["low"], int) else FloatDistribution)(**entry)
        for name, entry in search.space.items()
    }
