"""The tables of a report, and their forms for the page, CSV and LaTeX.

In every form, a name that a user chose stays plain text.
"""

import csv
import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from tfrl.config.fields import to_text
from tfrl.runs.redaction import redacted
from tfrl.studies import statistics
from tfrl.studies.results import ENOUGH_SEEDS, RunResult, SeedGroup
from tfrl.studies.search import Search

Cell: TypeAlias = str | int | float | None

_MOST_COMPARED = 30  # methods; each pair of them is a row
_INTERVAL = ("95% low", "95% high")
_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
}


@dataclasses.dataclass(frozen=True)
class ReportTable:
    """A table of a report. A cell is text, a number, or None where it is empty."""

    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def save(self, stem: str | Path) -> Self:
        """Writes the table as CSV with all digits, and as a LaTeX `tabular`, and returns it."""
        lines = [self.columns, *self.rows]
        with Path(f"{stem}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(map(_spreadsheet_cell, line) for line in lines)

        escapes = str.maketrans(_LATEX)
        head, *body = (
            " & ".join(_format_cell(cell).translate(escapes) for cell in line) + r" \\"
            for line in lines
        )
        alignments = "".join("l" if self._is_text(i) else "r" for i in range(len(self.columns)))
        begin, end = rf"\begin{{tabular}}{{{alignments}}}", r"\end{tabular}"
        latex = [begin, r"\hline", head, r"\hline", *body, r"\hline", end]
        Path(f"{stem}.tex").write_text("\n".join(latex) + "\n", "utf-8")
        return self

    def for_page(self) -> dict[str, Any]:
        """Returns the arguments of the templates' `table`, without columns that say nothing."""
        kept, classes = [], []
        for index, heading in enumerate(self.columns):
            texts = {_format_cell(row[index]) for row in self.rows}
            names_the_only_task = heading in ("task", "tasks") and len(texts) == 1
            if any(texts) and texts != {"return"} and not names_the_only_task:
                kept.append(index)
                kind = "text" if self._is_text(index) else "number"
                classes.append("note" if heading == "note" else kind)
        return {
            "headings": [self.columns[index] for index in kept],
            "classes": classes,
            "rows": [[_format_cell(row[index]) for index in kept] for row in self.rows],
        }

    def _is_text(self, column: int) -> bool:
        return any(isinstance(row[column], str) for row in self.rows)


def _format_cell(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:#.4g}".rstrip(".")
    return f"{cell:,}" if isinstance(cell, int) else cell or ""


def _spreadsheet_cell(cell: Cell) -> Cell:
    """Puts a quote mark before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def _interval_cells(interval: statistics.BootstrapInterval, seeds: int) -> list[Cell]:
    """One seed gives no interval, rather than one of width zero."""
    value, low, high = map(float, interval)
    return [value, low, high] if seeds > 1 else [value, None, None]


def final_scores(groups: Sequence[SeedGroup]) -> ReportTable:
    """Tabulates the last scores of each method on each task, and those of the baselines."""
    rows: list[list[Cell]] = []
    for group in groups:
        scores = group.scores
        figures: list[Cell] = [None] * 4
        if count := len(scores):
            deviation = float(scores.std(ddof=1)) if count > 1 else None
            figures = [*_interval_cells(statistics.mean(scores), count), deviation]
        unit = "D4RL-normalised" if group.normalized else "return"
        rows.append([group.task, group.label, group.steps, unit, count, *figures, group.caveat])
    baselines = {(g.task, name): score for g in groups for name, score in g.baselines.items()}
    for (task, name), score in baselines.items():
        rows.append([task, name, None, "return", None, score, None, None, None, "baseline"])
    caption = (
        "Each finished run's last evaluation, with a bootstrap interval for the mean over seeds."
    )
    columns = ["task", "method", "steps", "unit", "seeds", "mean", *_INTERVAL, "deviation", "note"]
    return ReportTable("Final scores", caption, columns, rows)


def _comparable(groups: Sequence[SeedGroup]) -> tuple[dict[str, dict[str, np.ndarray]], bool]:
    """Returns final scores by method and task, and whether they had to be put on one scale."""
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


def interquartile_means(groups: Sequence[SeedGroup]) -> ReportTable:
    """Tabulates each method's interquartile mean over its tasks, best first."""
    methods, rescaled = _comparable(groups)
    count = len({task for tasks in methods.values() for task in tasks})
    rows: list[list[Cell]] = []
    for label, tasks in methods.items():
        scores = list(tasks.values())
        notes = [f"only {len(tasks)} of {count} tasks"] if len(tasks) < count else []
        if len(set(map(len, scores))) > 1:
            notes.append("tasks with more seeds weigh more")
        notes += sorted({g.caveat for g in groups if g.label == label} - {""})
        cells = _interval_cells(statistics.interquartile_mean(scores), min(map(len, scores)))
        rows.append([label, len(tasks), sum(map(len, scores)), *cells, "; ".join(notes)])
    caption = (
        "The mean of the middle half of a method's runs, with a stratified bootstrap interval."
    )
    if rescaled:
        caption += (
            " Where a task has no D4RL scale, 0 and 100 are its lowest and highest evaluation in "
            "this report, so these figures compare only with each other."
        )
    columns = ["method", "tasks", "runs", "IQM", *_INTERVAL, "note"]
    rows.sort(key=lambda row: -row[3])  # type: ignore[operator]
    return ReportTable("Interquartile mean", caption, columns, rows)


def improvements(groups: Sequence[SeedGroup], ranking: Sequence[str]) -> ReportTable:
    """Tabulates the probability of improvement for each pair of `ranking`'s first methods."""
    methods, _ = _comparable(groups)
    steps = {(group.label, group.task): group.steps for group in groups}
    rows: list[list[Cell]] = []
    for first, second in itertools.combinations(ranking[:_MOST_COMPARED], 2):
        if shared := [task for task in methods[first] if task in methods[second]]:
            ours, theirs = ([methods[label][task] for task in shared] for label in (first, second))
            seeds = min(map(len, ours + theirs))
            cells = _interval_cells(statistics.probability_of_improvement(ours, theirs), seeds)
            notes = ["too few seeds"] if seeds < ENOUGH_SEEDS else []
            if any(steps[first, task] != steps[second, task] for task in shared):
                notes.append("unequal steps")
            rows.append([first, second, len(shared), *cells, ", ".join(notes)])
    caption = (
        "The chance that a run of A beats a run of B, on a task that both have. An interval that "
        "holds 0.5 settles nothing."
    )
    if len(ranking) > _MOST_COMPARED:
        caption += f" Only the {_MOST_COMPARED} methods of highest interquartile mean are compared."
    columns = ["method A", "method B", "tasks", "P(A > B)", *_INTERVAL, "note"]
    return ReportTable("Probability of improvement", caption, columns, rows)


def run_list(results: Sequence[RunResult], groups: Sequence[SeedGroup]) -> ReportTable:
    """Tabulates every run, including those that count in no other table."""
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
    return ReportTable("Runs", "", columns, rows)


def finalists(search: Search) -> ReportTable:
    """Tabulates the returns of a search's best trials and of the defaults on fresh seeds."""
    rows: list[list[Cell]] = [
        [
            *figures,
            "; ".join("failed" if score is None else _format_cell(score) for score in scores),
        ]
        for *figures, scores in search.standings()
    ]
    caption = "A trial's score in the search is partly luck. Go by its mean on fresh seeds."
    columns = ["settings", "fresh seeds", "in the search", "each seed"]
    return ReportTable("Finalists", caption, columns, rows)


def trial_list(search: Search) -> ReportTable:
    """Tabulates a search's trials: the complete ones first, and the best of each kind first."""
    stopped = sorted(search.in_state("stopped"), key=lambda trial: (-trial.steps, -trial.score))
    rows: list[list[Cell]] = []
    for trial in [*search.ranking(), *stopped, *search.in_state("open", "failed")]:
        values = (to_text(redacted(trial.values)[setting]) for setting in search.space)
        notes = {"complete": "", "failed": f"failed: {redacted(trial.error)}"}
        note = notes.get(trial.state, trial.state)
        rows.append([trial.name, trial.score if trial.curve else None, trial.steps, *values, note])
    caption = f"Stopping poor trials early saved {search.saved_share():.0%} of the steps."
    columns = ["trial", "last return", "steps", *search.space, "note"]
    return ReportTable("Trials", caption, columns, rows)
