import csv
import json
import re

import gymnasium
import numpy as np
import pytest
import tomli_w

import tfrl
from tests.helpers import run_python
from tfrl.studies import figures, report, statistics
from tfrl.studies.report import write_report
from tfrl.studies.results import group_results, read_results


def fake_run(folder, scores, steps=None, changed=(), d4rl=False, extra=(), **settings):
    folder.mkdir(parents=True)
    settings = {"agent": "sac", "env_name": "A", "seed": 0, "max_timesteps": 20} | settings
    (folder / "config.toml").write_text(tomli_w.dumps(settings))
    summary = {
        "format_version": 1,
        "finished": steps is None,
        "steps": steps or settings["max_timesteps"],
        "wall_time": 60.0,
        "mode": "online",
        "objects": {},
        "changed_settings": list(changed),
        "incidental_settings": ["max_timesteps", "log_interval"],
    }
    (folder / "summary.json").write_text(json.dumps(summary))
    records = [
        {"step": 10 * i, "wall_time": 3.0 * i, "eval/average returns": score}
        | ({"eval/normalized score": score / 10} if d4rl else {})
        | dict(extra)
        for i, score in enumerate(scores, start=1)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records) + '{"st')


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing takes nearly all of a report's time."""
    monkeypatch.setattr(report, "_write_figure", lambda *_: {"wide": "", "narrow": ""})


def table(folder, name):
    with (folder / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_estimates_on_worked_numbers():
    tasks = [np.array([0.0, 1, 2, 100]), np.array([3.0, 4, 5, 6])]
    assert statistics.interquartile_mean(tasks).value == 3.5
    ours, theirs = [np.array([1.0, 3]), np.array([5.0])], [np.array([1.0, 2]), np.array([4.0])]
    assert statistics.probability_of_improvement(ours, theirs) == pytest.approx((0.8125, 0.5, 1))
    # Stratified: a task without spread gives none, however far it lies from the others.
    assert statistics.interquartile_mean([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)
    scores = np.random.default_rng(0).normal(size=400)
    _, low, high = statistics.mean(scores)
    assert high - low == pytest.approx(2 * 1.96 * scores.std() / 20, rel=0.1)


def test_runs_are_grouped_by_what_differs_and_doubtful_ones_are_marked(tmp_path):
    runs, output = tmp_path / "runs", tmp_path / "report"
    for seed in range(3):
        fake_run(runs / f"a{seed}", [0, 10 + seed], seed=seed, rate=1, log_interval=seed)
        fake_run(
            runs / "deep" / f"b{seed}", [0, 20], seed=seed, rate=2, steps=10 * (not seed) or None
        )
        fake_run(runs / f"c{seed}", [0, 500], seed=seed, agent="iql", env_name="B", d4rl=True)
    fake_run(runs / "again", [99], steps=10, rate=1, log_interval=0)
    fake_run(runs / "new", [], steps=1, seed=7, rate=1, log_interval=0)
    fake_run(runs / "broken", [1])
    (runs / "broken" / "summary.json").write_text("{")
    write_report(runs, output)

    finals = [
        [row[k] for k in ("method", "seeds", "mean", "unit", "note")]
        for row in table(output, "final_scores")
    ]
    assert finals == [
        ["sac rate=1", "3", "11.0", "return", ""],
        ["sac rate=2", "2", "20.0", "return", "1 unfinished, too few seeds"],
        ["iql", "3", "50.0", "D4RL-normalised", ""],
    ]
    [pair] = table(output, "improvement")
    assert (pair["method A"], pair["P(A > B)"]) == ("sac rate=2", "1.0")
    assert [row["IQM"] for row in table(output, "interquartile_means")] == ["100.0", "55.0", "50.0"]
    notes = {row["run"]: row["note"] for row in table(output, "runs")}
    assert ("repeats a seed" in notes["again"], "not evaluated" in notes["new"]) == (True, True)
    assert len([*output.glob("*.png"), *output.glob("*.pdf")]) == 6


def test_names_stay_text_and_other_files_are_not_overwritten(tmp_path):
    name = r"=<script>$a_b^$ & \input 50%"
    fake_run(tmp_path / "runs" / name, [1.0], env_name=name, agent=name)
    page = write_report(tmp_path / "runs", tmp_path / "report").read_text()
    assert "<script>" not in page
    assert "=&lt;script&gt;" in page
    assert page.count("src=") == page.count('src="data:') == 1
    assert table(tmp_path / "report", "runs")[0]["run"] == "'" + name
    latex = (tmp_path / "report" / "runs.tex").read_text()
    assert r"\$a\_b\textasciicircum{}\$ \& \textbackslash{}input 50\%" in latex
    with pytest.raises(tfrl.UsageError, match="holds files but no report"):
        write_report(tmp_path / "runs", tmp_path)


@pytest.mark.usefixtures("without_figures")
def test_what_is_one_method_and_what_is_another_task(tmp_path):
    runs = tmp_path / "runs"
    for seed in range(2):
        start = {"seed": seed, "init_from": f"pre-seed{seed}", "changed": ["init_from"]}
        fake_run(runs / f"a{seed}", [1], schedule_timesteps="none", **start)
    start["changed"] += ["schedule_timesteps", "env_kwargs"]
    fake_run(tmp_path / "linked", [1], schedule_timesteps=20, env_kwargs='{"g": 2}', **start)
    (runs / "link").symlink_to(tmp_path / "linked")
    (runs / "circle").symlink_to(runs)
    fake_run(runs / "long", [2], agent="td3", max_timesteps=40)
    write_report(runs, tmp_path / "report")
    finals = [
        (r["task"], r["method"], r["seeds"]) for r in table(tmp_path / "report", "final_scores")
    ]
    assert finals == [("A", "sac", "2"), ("A", "td3", "1"), ('A env_kwargs={"g": 2}', "sac", "1")]
    assert "unequal steps" in table(tmp_path / "report", "improvement")[0]["note"]


@pytest.mark.usefixtures("without_figures")
def test_one_variant_leaves_the_presets_of_two_tasks_one_method(tmp_path):
    fake_run(tmp_path / "runs/a", [1], rate=1)
    fake_run(tmp_path / "runs/b", [1], rate=2, env_name="B")
    fake_run(tmp_path / "runs/c", [1], rate=3, changed=["rate"])
    write_report(tmp_path / "runs", tmp_path / "report")
    rows = table(tmp_path / "report", "interquartile_means")
    assert {row["method"]: row["tasks"] for row in rows} == {"sac": "2", "sac rate=3": "1"}


@pytest.mark.usefixtures("without_figures")
def test_a_real_run_is_read(train, tmp_path):
    def custom_task():
        return gymnasium.make("Follow-v0")

    run = train(custom_task)
    write_report(tmp_path / "runs", tmp_path / "report")
    [row] = table(tmp_path / "report", "final_scores")
    assert row["task"].endswith("custom_task: Follow-v0")
    assert (row["method"], float(row["mean"])) == ("tests.toys:Probe", run.summary["last_score"])


@pytest.mark.usefixtures("without_figures")
def test_one_task_has_its_losses_and_info_and_nothing_that_repeats_its_scores(tmp_path):
    runs, output = tmp_path / "runs", tmp_path / "report"
    fake_run(runs / "a", [1, 2], extra={"train/critic_loss": 3.0, "eval/info/is_success": 0.5})
    fake_run(runs / "b", [1, 3], agent="td3", extra={"train/FPS": 9.0})
    results, _ = read_results(runs)
    groups = group_results(results)
    tags = figures.detail_tags(groups)
    panels = figures.details(groups, tags, figures.line_styles(groups), narrow=True).axes
    drawn = {axes.get_title(): set(axes.lines[0].get_ydata()) for axes in panels}
    assert drawn == {"info/is_success": {0.5}, "critic_loss": {3.0}}

    def headings():
        return re.findall("<h2>(.*?)</h2>", write_report(runs, output).read_text())

    of_one_task = ["Learning curves", "Final scores", "Losses, and numbers from info", "Runs"]
    assert headings() == of_one_task
    fake_run(runs / "c", [1, 3], env_name="B")
    assert set(headings()) - set(of_one_task) == {
        "Interquartile mean",
        "Probability of improvement",
    }


def test_a_report_needs_no_tensorflow(tmp_path):
    check = "import sys, tfrl.studies.report; print('tensorflow' in sys.modules)"
    assert run_python("-c", check, cwd=tmp_path)[0] == "False\n"
