"""Running a search for settings: its trials, and then the best of them on fresh seeds.

Optuna suggests each trial's values, and prunes poor trials. Its study is rebuilt from `search.json`
for each question, so that there is only one record to keep.
"""

import contextlib
import dataclasses
import functools
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from tfrl.config.fields import to_text
from tfrl.errors import RunFolderError, TfrlError, UsageError
from tfrl.files import replacing
from tfrl.runs.checkpoints import has_checkpoint
from tfrl.runs.metrics import read_lines
from tfrl.runs.summary import read_summary
from tfrl.studies.cluster import Cluster, open_cluster, progress_bar, train_all
from tfrl.studies.planning import PlannedRun
from tfrl.studies.search import DEFAULTS, SEARCH_FILE, TRIALS, Search, Trial
from tfrl.studies.search_plan import SearchPlan
from tfrl.training.display import return_text
from tfrl.types import SCORE, Record

_FAILURES_TO_GIVE_UP = 5  # in a row
_RANDOM_TRIALS = 6
_TRIALS_BEFORE_STOPPING = 3
_PATIENCE = 0.3  # the share of its steps that every trial gets


def run_search(plan: SearchPlan) -> None:
    """Begins or resumes a search, writes `best.toml`, and prints the result."""
    with _locked(plan.folder), contextlib.ExitStack() as closing:
        search = plan.search()
        wanted = max(plan.config.trials, len(search.trials))
        ended = len(search.trials) - len(search.in_state("open"))
        print(
            f"{wanted} {plan.base.mode} trials of {plan.base.run.agent}, "
            f"of {search.steps:,} steps each, in {plan.folder}. {ended} have ended. They search:"
        )
        for name, entry in search.space.items():
            if isinstance(entry, list):
                print(f"  {name}: {' or '.join(map(to_text, entry))}")
            else:
                print(f"  {name}: {entry['low']} to {entry['high']}")

        @functools.cache  # a search that has ended needs no Ray
        def cluster() -> Cluster:
            return closing.enter_context(open_cluster(plan.ray))

        if ended < wanted:
            _run_trials(plan, search, cluster(), ended, wanted)
        if not search.ranking():
            raise TfrlError(f"Every trial has failed. The last: {search.trials[-1].error}")
        values = search.best_values(plan.config.finalists)
        values[DEFAULTS] = {}
        runs = {name: plan.fresh_runs(search, name, each) for name, each in values.items()}
        every = [run for seeds in runs.values() for run in seeds]
        if not all(run.finished for run in every):
            print(f"Training {', '.join(runs)} on {plan.config.final_seeds} fresh seeds.")
            train_all(every, cluster())
        search.finalists = {name: list(map(_last_score, each)) for name, each in runs.items()}
        search.write(plan.folder)
        if not (means := search.fresh_means()):
            raise TfrlError("Every finalist failed on a fresh seed. The same command tries again.")
        with replacing(plan.folder / "best.toml") as file:
            file.write(plan.to_toml(values[next(iter(means))]).encode())
    _show_result(plan, search)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keeps other processes out of the folder, and removes a new one in which nothing began."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock", blocking=False).acquire()
    except filelock.Timeout:
        raise RunFolderError(f"Another process is searching in {folder}.") from None
    except OSError as error:
        raise RunFolderError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        with lock:
            yield
    finally:
        if is_new and not (folder / SEARCH_FILE).exists():
            shutil.rmtree(folder, ignore_errors=True)


def _run_trials(
    plan: SearchPlan, search: Search, cluster: Cluster, ended: int, wanted: int
) -> None:
    due = _trials_due(plan, search)
    # Trials that start together cannot learn from each other, nor be stopped by each other.
    at_once = max(min(cluster.capacity(), max(wanted // 4, 2)), 1)
    failures: list[Trial] = []  # since the last trial that did not fail
    with progress_bar(wanted, ended, "trial") as bar:

        def end(trial: Trial, outcome: dict[str, Any] | str) -> None:
            curve = _read_curve(plan.folder / TRIALS / trial.name)
            if isinstance(outcome, str) or not curve:
                trial.state = "failed"
                trial.error = outcome if isinstance(outcome, str) else "No environment scored it."
                failures.append(trial)
            else:
                trial.curve = curve
                trial.state = "complete" if outcome["steps"] >= search.steps else "stopped"
                failures.clear()
            search.write(plan.folder)
            bar.write(_line_of(trial))
            bar.update()

        def has_room() -> bool:
            return len(cluster.open_runs) < at_once and len(failures) < _FAILURES_TO_GIVE_UP

        while True:
            while has_room() and (trial := next(due, None)):
                try:
                    cluster.start(_with_pruning(plan, plan.trial(search, trial)))
                except UsageError as error:  # of values that do not go together
                    end(trial, str(error))
            if not cluster.open_runs:
                break
            by_name = {trial.name: trial for trial in search.trials}
            for run, outcome in cluster.ended():
                end(by_name[run.directory.name], outcome)
    if len(failures) >= (_FAILURES_TO_GIVE_UP if search.ranking() else 1):
        _give_up(plan, search, failures)


def _give_up(plan: SearchPlan, search: Search, failures: list[Trial]) -> None:
    """The fault may not lie in the trials' values, so the same command tries them once more."""
    if not any(map(has_checkpoint, (plan.folder / TRIALS).glob("*"))) and not search.ranking():
        (plan.folder / SEARCH_FILE).unlink()  # nothing is lost, and a mended command may begin
        shutil.rmtree(plan.folder / TRIALS, ignore_errors=True)
    else:
        for trial in failures:
            trial.state = "failed" if trial.retried else "open"
            trial.retried = True
        search.write(plan.folder)
    raise TfrlError(f"Trial after trial has failed. The last one's error: {failures[-1].error}")


def _trials_due(plan: SearchPlan, search: Search) -> Iterator[Trial]:
    """Yields the trials that were left open, and then new ones, each chosen when it is due."""
    yield from search.in_state("open")
    while len(search.trials) < plan.config.trials:
        search.trials.append(Trial(f"trial-{len(search.trials) + 1}", suggest(search)))
        search.finalists = {}
        search.write(plan.folder)
        yield search.trials[-1]


def _with_pruning(plan: SearchPlan, run: PlannedRun) -> PlannedRun:
    stop = functools.partial(stop_if_poor, plan.folder.absolute(), run.directory)
    return dataclasses.replace(run, arguments=run.arguments | {"callbacks": [stop]})


def _last_score(run: PlannedRun) -> float | None:
    summary = read_summary(run.directory)
    return summary["last_score"] if summary and summary["finished"] else None


def _line_of(trial: Trial) -> str:
    values = " ".join(f"{name}={to_text(value)}" for name, value in trial.values.items())
    if trial.state == "failed":
        return f"{trial.name} failed with {values}: {trial.error}"
    stopped = f", stopped at step {trial.steps:,}" if trial.state == "stopped" else ""
    return f"{trial.name}: {return_text(trial.score)}{stopped}, with {values}"


def _show_result(plan: SearchPlan, search: Search) -> None:
    failed = f" {count} failed." if (count := len(search.in_state("failed"))) else ""
    print(
        f"\n{len(search.in_state('stopped'))} of {len(search.trials)} trials were stopped early, "
        f"which saved {search.saved_share():.0%} of the steps.{failed}\n"
        f"{'':12}{'in the search':>14}{'on fresh seeds':>16}   each seed"
    )
    for name, *figures, scores in search.standings():
        mean, lucky = ("" if each is None else return_text(each) for each in figures)
        seeds = ", ".join("failed" if score is None else return_text(score) for score in scores)
        print(f"{name:12}{lucky:>14}{mean:>16}   {seeds}")
    folder, file = (shlex.quote(str(path)) for path in (plan.folder, plan.folder / "best.toml"))
    print(
        f"{search.verdict()}\n"
        f"Train with these settings: python -m binaries.train_{plan.base.mode} --config={file}\n"
        f"See the search: python -m binaries.report --save_dir={folder}"
    )


def suggest(search: Search) -> dict[str, Any]:
    """Returns the next trial's values, from the tree-structured Parzen estimator."""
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


def stop_if_poor(search_dir: Path, run_dir: Path, record: Record) -> bool:
    """Stops a trial whose best evaluation is below the complete trials' median at its step.

    This is the trial's callback, and runs in the trial's process.
    """
    if SCORE not in record:
        return False
    search = Search.read(search_dir)
    curve = _read_curve(run_dir)
    if not _PATIENCE * search.steps <= curve[-1][0] < search.steps:
        return False
    trial = _study(search, optuna.samplers.RandomSampler(0)).ask()
    for rung, score in _by_rung(search, curve).items():
        trial.report(score, rung)
    return trial.should_prune()


def _read_curve(run_dir: Path) -> list[list[float]]:
    """Reads the step and the mean return of each of a run's evaluations."""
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
    """Keys scores by evaluation, as trials overshoot an interval by different numbers of steps."""
    return {int(step // search.interval): score for step, score in curve}


def _distributions(search: Search) -> dict[str, Any]:
    return {
        name: CategoricalDistribution(entry)
        if isinstance(entry, list)
        else (IntDistribution if isinstance(entry["low"], int) else FloatDistribution)(**entry)
        for name, entry in search.space.items()
    }
