"""One self-contained page about a folder of runs, with its figures and tables beside it."""

import base64
import functools
import html
import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from tfrl.errors import UsageError
from tfrl.studies import figures, tables
from tfrl.studies.decision import decision_page, read_estimate
from tfrl.studies.results import ENOUGH_SEEDS, group_results, read_results
from tfrl.studies.search import Search
from tfrl.studies.table import Table

_NUMBERED = r"(curves|details|search)-\d.*\.(png|pdf|csv|tex)"
_MOST_DETAILS = 12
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
picture { display: block; margin-block: 1em; }
img { max-width: 100%; }
body > img { max-width: calc(100% - 32px); }
div { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 10px; border-bottom: 1px solid #ddd; }
th { border-color: #555; white-space: nowrap; }
td.l { min-width: 7em; }
td.note { color: #a8480a; min-width: 8em; }
.l, .note { text-align: left; }
.r { text-align: right; }
</style>
"""


def write_report(save_dir: Path, output: Path) -> Path:
    """Writes into `output`, which is new, empty or an earlier report's. Gives the page's path.

    Each run that has been estimated from a log gets a page of its own beside it.
    """
    results, searches = read_results(save_dir)
    page = output / "index.html"
    try:
        _make_room(output, page)
        parts = _decisions(results, output) + _searches(searches, output)
        parts += _sections(results, output) if results else ""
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
        *(p for p in output.iterdir() if re.fullmatch(_NUMBERED, p.name)),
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


def _searches(searches: dict[str, Search], output: Path) -> str:
    parts = []
    for index, (name, search) in enumerate(searches.items(), start=1):
        stem = f"search-{index}"
        parts += [
            f"<h2>Search for settings: {html.escape(name)}</h2>",
            f"<p>{html.escape(search.verdict())}</p>",
            _table(tables.finalists(search, stem), output, "h3"),
        ]
        if search.ranking():
            draw = functools.partial(figures.search_progress, search)
            parts.append(_figure(draw, output / stem, "The trials' curves, and their last scores"))
        parts.append(_table(tables.trial_list(search, stem), output, "h3"))
    return "\n".join(parts)


def _sections(results: list, output: Path) -> str:
    groups = group_results(results)
    styles, tasks = figures.line_styles(groups), sorted({group.task for group in groups})
    parts, details = [], []
    if tasks:
        parts += [
            "<h2>Learning curves</h2>",
            "<p>Each line is an agent with the settings that tell its runs apart. It shows the "
            "mean over seeds, in its 95% bootstrap interval. An unfinished run is a thin line, and "
            f"counts in no mean. Fewer than {ENOUGH_SEEDS} seeds are marked as too few, and "
            "intervals from fewer than ten tend to be too narrow.</p>",
        ]
    for index, task in enumerate(tasks, start=1):
        own = [group for group in groups if group.task == task]
        name = f"{index}-" + re.sub(r"[^\w-]+", "_", task, flags=re.ASCII)[-60:]
        draw = functools.partial(figures.learning_curves, own, styles)
        parts.append(_figure(draw, output / f"curves-{name}", f"Learning curves on {task}"))
        if tags := figures.detail_tags(own):
            losses = [tag for tag in tags if tag.startswith("train/")][: _MOST_DETAILS // 2]
            shown = [tag for tag in tags if tag.startswith("eval/")][: _MOST_DETAILS - len(losses)]
            draw = functools.partial(figures.details, own, shown + losses, styles)
            details += [f"<h3>{html.escape(task)}</h3>"] * (len(tasks) > 1)
            details.append(_figure(draw, output / f"details-{name}", f"Other metrics on {task}"))
            if rest := len(tags) - len(shown + losses):
                details.append(f"<p>TensorBoard shows {rest} more.</p>")
    parts.append(_table(tables.final_scores(groups), output))

    # Their files are always written. The page has them only where they add to the final scores.
    means = tables.interquartile_means(groups)
    pairs = tables.improvements(groups, [str(row[0]) for row in means.rows])
    pooled, paired = _table(means, output), _table(pairs, output)
    if means.rows:
        draw = functools.partial(figures.intervals, means, styles)
        pooled += _figure(draw, output / means.name, "Each method's interquartile mean")
    parts += [pooled] * (len(tasks) > 1)
    parts += [paired] * (len(tasks) > 1 or any(len(group.scores) > 1 for group in groups))

    if details:
        parts += [
            "<h2>Losses, and numbers from info</h2>",
            "<p>A loss need not fall as a policy improves, but one that keeps growing is a fault. "
            "A number from info is its mean at the ends of an evaluation's episodes.</p>",
            *details,
        ]
    return "\n".join([*parts, _table(tables.run_list(results, groups), output)])


def _table(table: Table, output: Path, heading: str = "h2") -> str:
    """Writes its files, and gives its part of the page."""
    (output / f"{table.name}.csv").write_text(table.csv(), "utf-8", newline="")
    (output / f"{table.name}.tex").write_text(table.latex(), "utf-8")
    title = f"<{heading}>{table.title}</{heading}>"
    return f"{title}\n<p>{table.about}</p>\n<div>{table.html()}</div>" if table.rows else ""


def _figure(draw: Callable[..., Figure], stem: Path, description: str) -> str:
    """Writes its files, and gives its part of the page, where a phone gets a narrow form."""
    narrow = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw(narrow=False)
        for suffix in (".pdf", ".png"):
            figure.savefig(stem.with_suffix(suffix), dpi=130)
        draw(narrow=True).savefig(narrow, format="png", dpi=160)
    wide, small = (
        f"data:image/png;base64,{base64.b64encode(content).decode()}"
        for content in (stem.with_suffix(".png").read_bytes(), narrow.getvalue())
    )
    return (
        f'<picture><source media="(max-width: 600px)" srcset="{small}">'
        f'<img alt="{html.escape(description)}" src="{wide}"></picture>'
    )
