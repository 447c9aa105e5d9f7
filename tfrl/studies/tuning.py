"""Running a search for settings: its trials, and then the best of them on fresh seeds."""

import contextlib
import dataclasses
import functools
import shlex
import shutil
from collections.abc import Iterator
from typing import Any

import filelock

from tfrl.config import to_text
from tfrl.errors import RunFolderError, TfrlError, UsageError
from tfrl.files import replacing
from tfrl.runs.summary import read_summary
from tfrl.studies import advice
from tfrl.studies.cluster import Cluster, open_cluster
from tfrl.studies.planning import PlannedRun
from tfrl.studies.search import DEFAULTS, SEARCH_FILE, TRIALS, Search, Trial
from tfrl.studies.search_plan import SearchPlan
from tfrl.studies.sweep import progress_bar, train_all
from tfrl.training.display import return_text

_FAILURES_TO_GIVE_UP = 4  # if no trial has got anywhere


def run_search(plan: SearchPlan) -> None:
    """Begins it or goes on with it, writes `best.toml`, and prints the result."""
    with _claimed(plan), contextlib.ExitStack() as closing:
        search = plan.search()
        wanted = max(plan.config.trials, len(search.trials))
        ended = len(search.trials) - len(search.in_state("open"))
        print(f"{wanted} trials of {search.steps:,} steps in {plan.folder}, {ended} ended.")
        for name, entry in search.space.items():
            choices = isinstance(entry, list)
            print(
                f"  {name}: "
                + (
                    " or ".join(map(to_text, entry))
                    if choices
                    else "{low} to {high}".format(**entry)
                )
            )

        @functools.cache  # a search that has ended needs no Ray
        def cluster() -> Cluster:
            return closing.enter_context(open_cluster(plan.ray))

        # If the first trials all failed while a slower one went on to succeed, there is a rest.
        while search.in_state("open") or len(search.trials) < plan.config.trials:
            _run_trials(plan, search, cluster())
        values = {trial.name: trial.values for trial in search.ranking()[: plan.config.finalists]}
        values[DEFAULTS] = {}
        runs = {name: plan.fresh_runs(search, name, own) for name, own in values.items()}
        every = [run for own in runs.values() for run in own]
        if not all(run.finished for run in every):
            print(f"Training {', '.join(runs)} on {plan.config.final_seeds} fresh seeds.")
            train_all(every, cluster())
        search.finalists = {name: list(map(_last_score, own)) for name, own in runs.items()}
        search.write(plan.folder)
        if not (means := search.fresh_means()):
            raise TfrlError("Every finalist failed on a fresh seed. The same command tries again.")
        with replacing(plan.folder / "best.toml") as file:
            file.write(plan.to_toml(values[next(iter(means))]).encode())
    _show_result(plan, search)


@contextlib.contextmanager
def _claimed(plan: SearchPlan) -> Iterator[None]:
    folder = plan.folder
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


def _run_trials(plan: SearchPlan, search: Search, cluster: Cluster) -> None:
    due, wanted = _trials_due(plan, search), max(plan.config.trials, len(search.trials))
    # Trials that start together cannot learn from each other, nor be stopped by each other.
    at_once = max(min(cluster.capacity(), max(wanted // 4, 2)), 1)
    with progress_bar(wanted, len(search.trials) - len(search.in_state("open")), "trial") as bar:

        def end(trial: Trial, outcome: dict[str, Any] | str) -> None:
            if isinstance(outcome, str):
                trial.state, trial.error = "failed", outcome
            else:
                trial.curve = advice.read_curve(plan.folder / TRIALS / trial.name)
                trial.state = "complete" if outcome["steps"] >= search.steps else "stopped"
            search.write(plan.folder)
            bar.write(_line_of(trial))
            bar.update()

        while True:
            while len(cluster.open_runs) < at_once and (trial := next(due, None)):
                try:
                    cluster.start(_with_stopping(plan, plan.trial(search, trial)))
                except UsageError as error:  # of values that do not go together
                    end(trial, str(error))
            if not cluster.open_runs:
                break
            by_name = {trial.name: trial for trial in search.trials}
            for run, outcome in cluster.ended():
                end(by_name[run.directory.name], outcome)
    if not search.in_state("complete", "stopped"):  # so the command is at fault, and may be mended
        (plan.folder / SEARCH_FILE).unlink()
        shutil.rmtree(plan.folder / TRIALS, ignore_errors=True)
        raise TfrlError(f"Every trial has failed. The last one's error: {search.trials[-1].error}")


def _trials_due(plan: SearchPlan, search: Search) -> Iterator[Trial]:
    """Those that an earlier process left open, and then new ones, each chosen when it is due."""
    yield from search.in_state("open")
    while len(search.trials) < plan.config.trials:
        failures = len(search.in_state("failed"))
        if failures >= _FAILURES_TO_GIVE_UP and not search.in_state("complete", "stopped"):
            return
        search.trials.append(Trial(f"trial-{len(search.trials) + 1}", advice.suggest(search)))
        search.finalists = {}
        search.write(plan.folder)
        yield search.trials[-1]


def _with_stopping(plan: SearchPlan, run: PlannedRun) -> PlannedRun:
    stop = functools.partial(advice.stop_if_poor, plan.folder.absolute(), run.directory)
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
    means, in_search = search.fresh_means(), {t.name: t.score for t in search.ranking()}
    print(
        f"\n{len(search.in_state('stopped'))} of {len(search.trials)} trials were stopped early, "
        f"which saved {search.saved_share():.0%} of their steps.\n"
        f"{'':12}{'in the search':>14}{'on fresh seeds':>16}   each seed"
    )
    for name in dict.fromkeys([*means, *search.finalists]):
        lucky, mean = (return_text(of[name]) if name in of else "" for of in (in_search, means))
        each = ("failed" if s is None else return_text(s) for s in search.finalists[name])
        print(f"{name:12}{lucky:>14}{mean:>16}   {', '.join(each)}")
    folder, file = (shlex.quote(str(path)) for path in (plan.folder, plan.folder / "best.toml"))
    print(
        f"{search.verdict()}\n"
        f"Train with these settings: python -m binaries.train_{plan.base.mode} --config={file}\n"
        f"See the search: python -m binaries.report --save_dir={folder}"
    )
