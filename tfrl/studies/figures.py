"""The figures of a report. With `narrow`, each is laid out for a phone.

They use no `pyplot`, and so need no screen and change no global state.
"""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from tfrl.studies import statistics
from tfrl.studies.report_tables import ReportTable
from tfrl.studies.results import RunResult, SeedGroup
from tfrl.studies.search import Search

Styles: TypeAlias = Mapping[str, dict[str, Any]]  # the colour and dashes of each method's lines

_POINTS = 200
_WIDTHS = {False: 11, True: 4.4}  # in inches, by whether the figure is narrow
_LEGEND_WIDTHS = {False: 70, True: 42}  # in letters
_DASHES = ("-", "--", "-.", ":")


def line_styles(groups: Sequence[SeedGroup]) -> Styles:
    """Gives each method a style of line, which is the same in all figures."""
    colours = matplotlib.color_sequences["tab10"]
    return {
        label: {"color": colours[index % 10], "linestyle": _DASHES[index // 10 % len(_DASHES)]}
        for index, label in enumerate(sorted({group.label for group in groups}))
    }


def learning_curves(groups: Sequence[SeedGroup], styles: Styles, narrow: bool) -> Figure:
    """Draws one task's learning curves, by steps and by time."""
    # Baselines are returns, and have no place on the normalised scale.
    baselines = (
        {} if groups[0].normalized else {k: v for g in groups for k, v in g.baselines.items()}
    )
    names = [f"{g.label} ({_count(g)})" for g in groups] + [f"baseline {n}" for n in baselines]
    figure, (by_step, by_time) = _panels(2, narrow, names, sharey=True)
    for axes, column, unit in ((by_time, 1, 60), (by_step, 0, 1)):
        lines = []
        for group in groups:
            curves = {r: (r.evaluations[:, column] / unit, group.curve(r)) for r in group.runs}
            lines.append(_draw(axes, curves, styles[group.label]))
        for index, score in enumerate(baselines.values()):
            style: Any = {"color": "0.35", "linewidth": 1, "linestyle": _DASHES[1 + index % 3]}
            lines.append(axes.axhline(score, **style))
        axes.set_xlim(left=0)
    _label_steps(by_step, groups)
    by_step.set_ylabel("D4RL-normalised score" if groups[0].normalized else "evaluation return")
    by_time.set_xlabel("minutes of running")
    figure.suptitle(_literal(groups[0].task, 40 if narrow else 100))
    _add_legend(figure, lines, names, narrow)
    return figure


def detail_tags(groups: Sequence[SeedGroup]) -> list[str]:
    """Lists the `info` numbers and then the losses that one task's runs have logged."""
    return sorted({tag for group in groups for run in group.runs for tag in run.details})


def details(
    groups: Sequence[SeedGroup], tags: Sequence[str], styles: Styles, narrow: bool
) -> Figure:
    """Draws a panel for each of the metrics in `tags`."""
    figure, panels = _panels(len(tags), narrow, [group.label for group in groups], columns=3)
    lines = {}
    for axes, tag in zip(panels, tags, strict=True):
        drawn = []
        for group in groups:
            if curves := {run: run.details[tag].T for run in group.runs if tag in run.details}:
                lines[group.label] = _draw(axes, curves, styles[group.label])
                drawn += [values for _, values in curves.values()]
        if (values := np.hstack(drawn)).min() > 0 and values.max() > 100 * values.min():
            axes.set_yscale("log")
        axes.set_title(_literal(tag.partition("/")[2], 36), fontsize="medium")
        axes.set_xlim(left=0)
        _label_steps(axes, groups)
    _add_legend(figure, list(lines.values()), list(lines), narrow)
    return figure


def search_progress(search: Search, narrow: bool) -> Figure:
    """Draws each trial's curve, and the last scores in the order in which the trials began."""
    names = ["ran to the end", "stopped early", "best so far"]
    figure, (by_step, by_trial) = _panels(2, narrow, names, sharey=True)
    lines, ended = [], search.in_state("complete", "stopped")
    numbers = {trial.name: number for number, trial in enumerate(search.trials, start=1)}
    # A few disasters would otherwise flatten all the trials that matter.
    top = max(score for trial in ended for _, score in trial.curve)
    last = [trial.score for trial in ended]
    bottom = max(min(last), top - 8 * ((top - float(np.median(last))) or np.inf))
    for state, colour, marker in (("complete", "C0", "o"), ("stopped", "0.6", "x")):
        trials = search.in_state(state)
        for trial in trials:
            by_step.plot(*np.transpose(trial.curve), color=colour, linewidth=0.9)
        places, scores = [numbers[t.name] for t in trials], [t.score for t in trials]
        lines += by_trial.plot(places, scores, marker, color=colour)
    complete = search.in_state("complete")
    best = np.maximum.accumulate([trial.score for trial in complete])
    lines += by_trial.step([numbers[t.name] for t in complete], best, "C1", where="post")
    if below := [numbers[trial.name] for trial in ended if trial.score < bottom]:
        lines += by_trial.plot(below, [bottom] * len(below), "v", color="C3")
        names.append("below the chart")
    if margin := (top - bottom) / 20:
        by_step.set_ylim(bottom - margin, top + margin)
    by_step.set(xlabel="steps", ylabel="evaluation return", xlim=(0, search.steps))
    by_step.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_trial.set_xlabel("trial")
    by_trial.xaxis.set_major_locator(MaxNLocator(integer=True))
    _add_legend(figure, lines, names, narrow)
    return figure


def intervals(table: ReportTable, styles: Styles, narrow: bool) -> Figure:
    """Draws the table of interquartile means, with a bar for each interval."""
    rows: Any = table.rows
    figure = Figure(figsize=(_WIDTHS[narrow], 1 + 0.45 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, (label, _, _, value, low, high, _) in enumerate(rows):
        colour = styles[label]["color"]
        if low is not None:
            axes.plot([low, high], [place] * 2, color=colour, linewidth=8, alpha=0.4)
        axes.plot(value, place, "o", color=colour)
    labels = [_literal(f"{row[0]} *" if row[-1] else row[0], 24 if narrow else 60) for row in rows]
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    noted = " (* see the table's note)" if any(row[-1] for row in rows) else ""
    axes.set_xlabel(
        _literal(f"interquartile mean, with its 95% interval{noted}", 30 if narrow else 99)
    )
    _tidy(axes)
    return figure


def _panels(
    count: int, narrow: bool, legend: Sequence[str], columns: int = 2, sharey: bool = False
) -> tuple[Figure, list[Any]]:
    """Makes panels side by side or, for a phone, one below the other, with room for a legend."""
    columns = 1 if narrow else columns
    rows = -(-count // columns)
    legend_lines = sum(_literal(name, _LEGEND_WIDTHS[narrow]).count("\n") + 1 for name in legend)
    height = rows * (3.6 if columns == 2 else 2.6) + 0.3 + legend_lines * (0.22 if narrow else 0.11)
    figure = Figure(figsize=(_WIDTHS[narrow], height), layout="constrained")
    panels = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
    for axes in panels:
        _tidy(axes)
    for unused in panels[count:]:
        unused.set_axis_off()
    return figure, panels[:count]


def _add_legend(figure: Figure, lines: Sequence[Any], names: Sequence[str], narrow: bool) -> None:
    texts = [_literal(name, _LEGEND_WIDTHS[narrow]) for name in names]
    figure.legend(lines, texts, loc="outside lower center", ncols=1 if narrow else 2, frameon=False)


def _label_steps(axes: Any, groups: Sequence[SeedGroup]) -> None:
    offline = all(run.summary["mode"] == "offline" for group in groups for run in group.runs)
    axes.set_xlabel("updates" if offline else "environment steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw(axes: Any, curves: Mapping[RunResult, Any], style: dict[str, Any]) -> Any:
    """Draws the finished runs' mean where all their curves overlap, and others as thin lines."""
    counted = [curve for run, curve in curves.items() if run.finished]
    for run, (x, y) in curves.items():
        if not run.finished:
            [line] = axes.plot(x, y, ".-", color=style["color"], lw=0.6, ms=2)
    if not counted:
        return line
    end = min(x[-1] for x, _ in counted)
    grid = np.unique(np.linspace(min(max(x[0] for x, _ in counted), end), end, _POINTS))
    mean, low, high = statistics.mean(np.array([np.interp(grid, x, y) for x, y in counted]))
    if len(grid) == 1:
        axes.vlines(grid, low, high, color=style["color"], alpha=0.4, linewidth=4)
    axes.fill_between(grid, low, high, color=style["color"], alpha=0.18, linewidth=0)
    return axes.plot(grid, mean, marker="o" if len(grid) == 1 else "", **style)[0]


def _count(group: SeedGroup) -> str:
    count = len(group.scores)
    caveat = group.caveat.replace("too few seeds", "too few")
    seeds = "1 seed" if count == 1 else f"{count} seeds"
    return f"{seeds}, {caveat}" if caveat else seeds


def _tidy(axes: Any) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _literal(text: str, width: int) -> str:
    """Wraps text, and escapes the dollar signs that Matplotlib would take for a formula."""
    return textwrap.fill(text, width).replace("$", r"\$")
