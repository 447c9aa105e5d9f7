"""Writing a report on a folder of runs: a self-contained page, with its figures and tables."""

import base64
import functools
import io
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from tfrl.errors import UsageError
from tfrl.eval.episode_plot import draw_episode
from tfrl.studies import figures, report_tables
from tfrl.studies.decision import decision_content, read_estimate
from tfrl.studies.results import ENOUGH_SEEDS, RunResult, SeedGroup, group_results, read_results
from tfrl.studies.search import Search
from tfrl.studies.sign_off import sign_off_content

_NUMBERED_FILE = r"(curves|details|search|episode)-\d.*\.(png|pdf|csv|tex)"
_VERDICT_PAGE = r"(decision|acceptance)(-\d+)?\.html"
_MOST_DETAILS = 12
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfrl.studies"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_report(save_dir: Path, output: Path) -> Path:
    """Writes a report into `output`, and returns the path of its main page.

    `output` must be new, empty or an earlier report's. Each run that has been estimated from a
    log, or has had an acceptance test, also gets a page with its verdict.
    """
    results, searches = read_results(save_dir)
    page = output / "index.html"
    try:
        _clear_earlier_report(output, page)
        _render(
            "report.html",
            page,
            title=f"Report on {save_dir.resolve().name}",
            verdicts=_write_decisions(results, output) + _write_sign_offs(results, output),
            searches=[
                _write_search(name, search, output / f"search-{number}")
                for number, (name, search) in enumerate(searches.items(), start=1)
            ],
            comparison=_write_comparison(results, output) if results else None,
            enough_seeds=ENOUGH_SEEDS,
        )
    except OSError as error:
        raise UsageError(f"Cannot write to {output}: {error.strerror or error}.") from error
    return page


def decision_pages(output: Path) -> list[Path]:
    """Returns a report's pages with verdicts on policies."""
    return sorted(x for x in output.iterdir() if re.fullmatch(_VERDICT_PAGE, x.name))


def _render(template: str, page: Path, **variables: Any) -> None:
    page.write_text(_TEMPLATES.get_template(template).render(variables), "utf-8")


def _clear_earlier_report(output: Path, page: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    if any(output.iterdir()) and not (page.is_file() and b'"tfrl report"' in page.read_bytes()):
        raise UsageError(f"{output} holds files but no report. Choose another output.")
    _render("base.html", page, title="")  # marks the folder, should this report be cut short
    numbered = [path for path in output.iterdir() if re.fullmatch(_NUMBERED_FILE, path.name)]
    for path in numbered + decision_pages(output):
        path.unlink()


# Each function below writes the files of one part, and returns what the template shows of it.


def _write_decisions(results: Sequence[RunResult], output: Path) -> list[dict[str, str]]:
    estimates = {run.name: found for run in results if (found := read_estimate(run.directory))}
    verdicts = []
    for number, (name, estimate) in enumerate(estimates.items(), start=1):
        file = f"decision-{number}.html" if len(estimates) > 1 else "decision.html"
        _render("decision.html", output / file, run_name=name, **decision_content(estimate))
        verdicts.append({"file": file, "run": name, "sentence": estimate.sentence})
    return verdicts


def _write_sign_offs(results: Sequence[RunResult], output: Path) -> list[dict[str, str]]:
    tested = {run.name: found for run in results if (found := sign_off_content(run))}
    verdicts = []
    for number, (name, content) in enumerate(tested.items(), start=1):
        file = f"acceptance-{number}.html" if len(tested) > 1 else "acceptance.html"
        draw = functools.partial(draw_episode, content["test"])
        episode = _write_figure(draw, output / f"episode-{number}")
        _render("acceptance.html", output / file, run_name=name, episode=episode, **content)
        verdicts.append({"file": file, "run": name, "sentence": content["sentence"]})
    return verdicts


def _write_search(name: str, search: Search, stem: Path) -> dict[str, Any]:
    draw = functools.partial(figures.search_progress, search)
    return {
        "name": name,
        "verdict": search.verdict(),
        "finalists": report_tables.finalists(search).save(f"{stem}-finalists"),
        "progress": _write_figure(draw, stem) if search.ranking() else None,
        "trials": report_tables.trial_list(search).save(f"{stem}-trials"),
    }


def _write_comparison(results: Sequence[RunResult], output: Path) -> dict[str, Any]:
    groups = group_results(results)
    styles = figures.line_styles(groups)
    tasks = [
        _write_task([group for group in groups if group.task == task], number, styles, output)
        for number, task in enumerate(sorted({group.task for group in groups}), start=1)
    ]
    means = report_tables.interquartile_means(groups)
    ranking = [str(row[0]) for row in means.rows]
    draw = functools.partial(figures.intervals, means, styles)
    return {
        "tasks": tasks,
        "has_several_seeds": any(len(group.scores) > 1 for group in groups),
        "final_scores": report_tables.final_scores(groups).save(output / "final_scores"),
        "means": means.save(output / "interquartile_means"),
        "intervals": _write_figure(draw, output / "interquartile_means") if ranking else None,
        "improvements": report_tables.improvements(groups, ranking).save(output / "improvement"),
        "runs": report_tables.run_list(results, groups).save(output / "runs"),
    }


def _write_task(
    groups: Sequence[SeedGroup], number: int, styles: figures.Styles, output: Path
) -> dict[str, Any]:
    task = groups[0].task
    name = f"{number}-" + re.sub(r"[^\w-]+", "_", task, flags=re.ASCII)[-60:]
    tags = figures.detail_tags(groups)
    losses = [tag for tag in tags if tag.startswith("train/")][: _MOST_DETAILS // 2]
    from_info = [tag for tag in tags if tag.startswith("eval/")][: _MOST_DETAILS - len(losses)]
    draw_curves = functools.partial(figures.learning_curves, groups, styles)
    draw_details = functools.partial(figures.details, groups, from_info + losses, styles)
    return {
        "name": task,
        "curves": _write_figure(draw_curves, output / f"curves-{name}"),
        "details": _write_figure(draw_details, output / f"details-{name}") if tags else None,
        "metrics_left_out": len(tags) - len(from_info) - len(losses),
    }


def _write_figure(draw: Callable[..., Figure], stem: Path) -> dict[str, str]:
    """Saves a figure as PDF and PNG. The page embeds that PNG, and a narrow one for phones."""
    narrow = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw(narrow=False)
        for suffix in (".pdf", ".png"):
            figure.savefig(stem.with_suffix(suffix), dpi=130)
        draw(narrow=True).savefig(narrow, format="png", dpi=160)
    images = {"wide": stem.with_suffix(".png").read_bytes(), "narrow": narrow.getvalue()}
    return {form: base64.b64encode(image).decode() for form, image in images.items()}
