"""One self-contained page about a folder of runs, with its figures and tables beside it."""

import base64
import html
import re
import warnings
from pathlib import Path

from matplotlib.figure import Figure

from tfrl.errors import UsageError
from tfrl.studies import figures, tables
from tfrl.studies.decision import decision_page, read_estimate
from tfrl.studies.results import ENOUGH_SEEDS, group_results, read_results

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="tfrl report">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 1100px; margin: 2em auto; }
body > * { margin-inline: 16px; }
h2 { margin-top: 1.8em; }
p { color: #555; }
img { max-width: calc(100% - 32px); }
div { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 10px; border-bottom: 1px solid #ddd; }
th { border-color: #555; white-space: nowrap; }
td:last-child { color: #a8480a; }
.l { text-align: left; }
.r { text-align: right; }
</style>
"""


def write_report(save_dir: Path, output: Path) -> Path:
    """Writes into `output`, which is new, empty or an earlier report's. Gives the page's path.

    Each run that has been estimated from a log gets a page of its own beside it.
    """
    results = read_results(save_dir)
    page = output / "index.html"
    try:
        _make_room(output, page)
        parts = _decisions(results, output) + _sections(results, output)
        title = html.escape(f"Report on {save_dir.resolve().name}")
        page.write_text(f"{_HEAD}<title>{title}</title>\n<h1>{title}</h1>\n{parts}\n", "utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write to {output}: {error.strerror or error}.") from error
    return page


def _make_room(output: Path, page: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    if any(output.iterdir()) and not (page.is_file() and b'"tfrl report"' in page.read_bytes()):
        raise UsageError(f"{output} holds files but no report. Choose another output.")
    page.write_text(_HEAD)  # marks the folder, should this report be cut short
    for stale in [
        *output.glob("curves-[0-9]*.png"),
        *output.glob("curves-[0-9]*.pdf"),
        *decision_pages(output),
    ]:
        stale.unlink()


def decision_pages(output: Path) -> list[Path]:
    """Those of a report."""
    return sorted([*output.glob("decision.html"), *output.glob("decision-[0-9]*.html")])


def _decisions(results: list, output: Path) -> str:
    estimates = {run.name: found for run in results if (found := read_estimate(run.directory))}
    items = []
    for index, (name, found) in enumerate(estimates.items(), start=1):
        file = f"decision-{index}.html" if len(estimates) > 1 else "decision.html"
        (output / file).write_text(_HEAD + decision_page(found, name), "utf-8")
        items.append(
            f'<li><a href="{file}">{html.escape(name)}</a>: {html.escape(found.sentence)}</li>'
        )
    return f"<h2>Verdicts from logs</h2>\n<ul>{''.join(items)}</ul>\n" if items else ""


def _sections(results: list, output: Path) -> str:
    groups = group_results(results)
    styles, tasks = figures.line_styles(groups), sorted({group.task for group in groups})
    unfinished = sum(not run.finished for run in results)
    parts = [
        f"<p>Runs: {len(results)}, of which unfinished: {unfinished}. Tasks: {len(tasks)}. "
        "A method is an agent with the settings that tell its runs apart. Only finished runs count "
        f"in means; fewer than {ENOUGH_SEEDS} are marked as too few, and intervals from fewer than "
        "ten tend to be too narrow.</p>",
    ]
    if tasks:
        parts += [
            "<h2>Learning curves</h2>",
            "<p>The mean over seeds, in its 95% bootstrap interval. Thin lines are unfinished.</p>",
        ]
    for index, task in enumerate(tasks, start=1):
        figure = figures.learning_curves([g for g in groups if g.task == task], styles)
        name = f"curves-{index}-" + re.sub(r"[^\w-]+", "_", task, flags=re.ASCII)[-60:]
        parts.append(_figure(figure, output / name, f"Learning curves on {task}"))
    means = tables.interquartile_means(groups)
    pairs = tables.improvements(groups, [str(row[0]) for row in means.rows])
    for table in (tables.final_scores(groups), means, pairs, tables.run_list(results, groups)):
        (output / f"{table.name}.csv").write_text(table.csv(), "utf-8", newline="")
        (output / f"{table.name}.tex").write_text(table.latex(), "utf-8")
        if table.rows:
            parts += [f"<h2>{table.title}</h2>", f"<p>{table.about}</p>"]
            if table is means:
                parts.append(_figure(figures.intervals(means, styles), output / means.name, ""))
            parts.append(f"<div>{table.html()}</div>")
    return "\n".join(parts)


def _figure(figure: Figure, stem: Path, description: str) -> str:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for suffix in (".pdf", ".png"):
            figure.savefig(stem.with_suffix(suffix), dpi=130)
    content = base64.b64encode(stem.with_suffix(".png").read_bytes()).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{content}">'
