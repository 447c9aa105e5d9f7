"""The tables of a report."""

import itertools
from collections.abc import Sequence

import numpy as np

from tfrl.config.fields import to_text
from tfrl.runs.redaction import redacted
from tfrl.studies import statistics
from tfrl.studies.results import ENOUGH_SEEDS, Group, Result
from tfrl.studies.search import Search
from tfrl.studies.table import Cell, Table, shown

_MOST_COMPARED = 30  # methods; each pair of them is a row
_INTERVAL = ("95% low", "95% high")


def _cells(estimate: statistics.Estimate, seeds: int) -> list[Cell]:
    """One seed gives no interval, rather than one of width zero."""
    value, *interval = map(float, estimate)
    return [value, *(interval if seeds > 1 else [None, None])]


def final_scores(groups: Sequence[Group]) -> Table:
    """Each group's last scores."""
    rows: list[list[Cell]] = []
    for group in groups:
        scores = group.scores
        figures: list[Cell] = [None] * 4
        if count := len(scores):
            deviation = float(scores.std(ddof=1)) if count > 1 else None
            figures = [*_cells(statistics.mean(scores), count), deviation]
        unit = "D4RL-normalised" if group.normalized else "return"
        rows.append([group.task, group.label, group.steps, unit, count, *figures, group.caveat])
    baselines = {(g.task, name): score for g in groups for name, score in g.baselines.items()}
    for (task, name), score in baselines.items():
        rows.append([task, name, None, "return", None, score, None, None, None, "baseline"])
    about = (
        "Each finished run's last evaluation, with a bootstrap interval for the mean over seeds."
    )
    columns = ["task", "method", "steps", "unit", "seeds", "mean", *_INTERVAL, "deviation", "note"]
    return Table("final_scores", "Final scores", about, columns, rows)


def _comparable(groups: Sequence[Group]) -> tuple[dict[str, dict[str, np.ndarray]], bool]:
    """Finished scores by method and task, and whether they had to be put on one scale."""
    groups = [group for group in groups if len(group.scores)]
    rescale = len({g.task for g in groups}) > 1 and not all(g.normalized for g in groups)
    methods: dict[str, dict[str, np.ndarray]] = {}
    for group in groups:
        scores = group.scores
        if rescale and not group.normalized:
            seen = np.hstack(
                [g.curve(run) for g in groups if g.task == group.task for run in g.runs]
            )
            scores = 100 * (scores - seen.min()) / (np.ptp(seen) or 1)
        methods.setdefault(group.label, {})[group.task] = scores
    return methods, rescale


def interquartile_means(groups: Sequence[Group]) -> Table:
    """Each method's, over its tasks."""
    methods, rescaled = _comparable(groups)
    count = len({task for tasks in methods.values() for task in tasks})
    rows: list[list[Cell]] = []
    for label, tasks in methods.items():
        scores = list(tasks.values())
        notes = [f"only {len(tasks)} of {count} tasks"] * (len(tasks) < count)
        notes += ["tasks with more seeds weigh more"] * (len(set(map(len, scores))) > 1)
        notes += sorted({g.caveat for g in groups if g.label == label} - {""})
        cells = _cells(statistics.interquartile_mean(scores), min(map(len, scores)))
        rows.append([label, len(tasks), sum(map(len, scores)), *cells, "; ".join(notes)])
    about = "The mean of the middle half of a method's runs, with a stratified bootstrap interval."
    if rescaled:
        about += (
            " Where a task has no D4RL scale, 0 and 100 are its lowest and highest evaluation in "
            "this report, so these figures compare only with each other."
        )
    columns = ["method", "tasks", "runs", "IQM", *_INTERVAL, "note"]
    rows.sort(key=lambda row: -row[3])  # type: ignore[operator]
    return Table("interquartile_means", "Interquartile mean", about, columns, rows)


def improvements(groups: Sequence[Group], ranking: Sequence[str]) -> Table:
    """For each pair of the first methods in `ranking`."""
    methods, _ = _comparable(groups)
    steps = {(group.label, group.task): group.steps for group in groups}
    rows: list[list[Cell]] = []
    for first, second in itertools.combinations(ranking[:_MOST_COMPARED], 2):
        if shared := [task for task in methods[first] if task in methods[second]]:
            ours, theirs = ([methods[label][task] for task in shared] for label in (first, second))
            seeds = min(map(len, ours + theirs))
            cells = _cells(statistics.probability_of_improvement(ours, theirs), seeds)
            notes = ["too few seeds"] * (seeds < ENOUGH_SEEDS)
            notes += ["unequal steps"] * any(steps[first, t] != steps[second, t] for t in shared)
            rows.append([first, second, len(shared), *cells, ", ".join(notes)])
    about = (
        "The chance that a run of A beats a run of B, on a task that both have. An interval that "
        "holds 0.5 settles nothing."
    )
    if len(ranking) > _MOST_COMPARED:
        about += f" Only the {_MOST_COMPARED} methods of highest interquartile mean are compared."
    columns = ["method A", "method B", "tasks", "P(A > B)", *_INTERVAL, "note"]
    return Table("improvement", "Probability of improvement", about, columns, rows)


def run_list(results: Sequence[Result], groups: Sequence[Group]) -> Table:
    """Every run, also those that count nowhere else."""
    labels = {run: group.label for group in groups for run in group.runs}
    rows: list[list[Cell]] = []
    for run in results:
        notes = [] if run.finished else ["unfinished"]
        last = float(run.evaluations[-1, 2]) if len(run.evaluations) else None
        if run not in labels:
            notes.append("not evaluated" if last is None else "repeats a seed; not counted")
        facts = run.settings["seed"], run.summary["steps"], run.summary["wall_time"] / 60, last
        label = labels.get(run, run.settings["agent"])
        rows.append([run.name, run.task, label, *facts, ", ".join(notes)])
    columns = ["run", "task", "method", "seed", "steps", "minutes", "last return", "note"]
    return Table("runs", "Runs", "", columns, rows)


def finalists(search: Search, name: str) -> Table:
    """A search's best trials and the defaults, on fresh seeds."""
    rows: list[list[Cell]] = [
        [*figures, "; ".join("failed" if score is None else shown(score) for score in scores)]
        for *figures, scores in search.standings()
    ]
    about = "A trial's score in the search is partly luck. Go by its mean on fresh seeds."
    columns = ["settings", "fresh seeds", "in the search", "each seed"]
    return Table(f"{name}-finalists", "Finalists", about, columns, rows)


def trial_list(search: Search, name: str) -> Table:
    """A search's trials: the complete ones first, and the best of each kind first."""
    stopped = sorted(search.in_state("stopped"), key=lambda trial: (-trial.steps, -trial.score))
    rows: list[list[Cell]] = []
    for trial in [*search.ranking(), *stopped, *search.in_state("open", "failed")]:
        values = (to_text(redacted(trial.values)[setting]) for setting in search.space)
        note = {"complete": "", "failed": f"failed: {redacted(trial.error)}"}.get(
            trial.state, trial.state
        )
        rows.append([trial.name, trial.score if trial.curve else None, trial.steps, *values, note])
    about = f"Stopping poor trials early saved {search.saved_share():.0%} of the steps."
    columns = ["trial", "last return", "steps", *search.space, "note"]
    return Table(f"{name}-trials", "Trials", about, columns, rows)
