"""The search, with runs that train in this process. `cluster_scenario.py` runs it on Ray."""

import contextlib
import csv
import html
import shutil
import tomllib

import pytest

import tfrl
from tests.helpers import ROOT
from tfrl.agents.catalogue import AGENTS, find_agent
from tfrl.config.fields import section
from tfrl.config.flags import parse_sections
from tfrl.runs.folder import save_settings
from tfrl.runs.metrics import MetricsLog
from tfrl.runs.summary import write_summary
from tfrl.studies import tuning
from tfrl.studies.planning import RayConfig
from tfrl.studies.report import write_report
from tfrl.studies.search import Search, Trial
from tfrl.studies.search_plan import SearchPlan, TuneConfig
from tfrl.training.resolution import ONLINE, resolve
from tfrl.types import SCORE

SPACE = '--space={"discount": {"low": 0.1, "high": 0.9}, "hidden_sizes": [[4], [8, 8]]}'


def plan(*flags):
    argv = ["tune", *flags]
    given = parse_sections(argv, "", [TuneConfig, RayConfig], True)
    return SearchPlan(section(TuneConfig, given), section(RayConfig, given), argv)


class Formula:
    """Stands in for the cluster. A run's return rises toward `score` of its settings."""

    def __init__(self):
        self.open_runs, self.started, self.dies_after = [], [], float("inf")
        self.score = lambda values: -abs(values["discount"] - 0.3)

    def capacity(self):
        return 2

    def start(self, run):
        self.open_runs.append(run)
        self.started.append(run.directory.name)

    def ended(self):
        if len(self.started) > self.dies_after:
            self.open_runs, self.dies_after = [], float("inf")
            raise KeyboardInterrupt
        run = self.open_runs.pop(0)
        values = dict(run.arguments)
        callbacks = values.pop("callbacks", [])
        values = resolve(ONLINE, values, None).values
        if isinstance(score := self.score(values), str):
            return [(run, score)]
        run.directory.mkdir(parents=True, exist_ok=True)
        save_settings(run.directory, settings := resolve(ONLINE, values, None))
        log = MetricsLog(run.directory, 0, 0, 0.0)
        for step in range(values["eval_interval"], run.steps + 1, values["eval_interval"]):
            log.write(
                record := {"step": step, "wall_time": step, SCORE: score - 1 + step / run.steps}
            )
            if any(callback(record) for callback in callbacks):
                break
        facts = {"finished": True, "steps": step, "wall_time": 1.0, "mode": "online"}
        summary = write_summary(run.directory, [record], {}, **facts, **settings.for_summary())
        return [(run, summary | {"warnings": []})]


@pytest.fixture
def cluster(monkeypatch):
    made = Formula()
    monkeypatch.setattr(tuning, "open_cluster", lambda config: contextlib.nullcontext(made))
    return made


@pytest.fixture
def tune(cluster, tmp_path):
    def tune(*flags):
        own = "--agent=sac", "--env_name=A", "--max_timesteps=100", f"--save_dir={tmp_path / 's'}"
        tuning.run_search(plan(*own, SPACE, *flags))
        best = tomllib.loads((tmp_path / "s/best.toml").read_text())
        return Search.read(tmp_path / "s"), best

    return tune


def test_it_finds_a_known_optimum_stops_poor_trials_and_is_reported(tune, tmp_path, capsys):
    search, best = tune("--tau=0.5")
    assert best["discount"] == pytest.approx(0.3, abs=0.03)
    assert best.keys() == {"agent", "env_name", "max_timesteps", "tau", "discount", "hidden_sizes"}
    assert resolve(ONLINE, {}, tmp_path / "s/best.toml").values["tau"] == 0.5
    assert {trial.steps for trial in search.in_state("stopped")} == {30}
    assert search.saved_share() == pytest.approx(0.7 * len(search.in_state("stopped")) / 20)
    assert search.saved_share() > 0.2
    assert search.finalists["defaults"] == [pytest.approx(-0.69)] * 3
    assert "whose worst fresh seed beat the defaults' best" in capsys.readouterr().out

    page = write_report(tmp_path, tmp_path / "report").read_text()
    assert search.verdict() in html.unescape(page)
    trials, finals = (
        list(csv.DictReader((tmp_path / f"report/{name}.csv").read_text().splitlines()))
        for name in ("search-1-trials", "final_scores")
    )
    assert (len(trials), float(trials[0]["discount"])) == (20, best["discount"])
    assert {row["method"] for row in finals} == {f"sac {name}" for name in search.finalists}


def test_a_trial_that_was_only_lucky_does_not_win(tune, cluster):
    # On the search's own seed, a lower discount is better. On all others, the default is.
    cluster.score = lambda values: values["discount"] * (-1 if values["seed"] == 42 else 1)
    search, best = tune("--trials=5")
    assert "discount" not in best
    assert "No trial beat the defaults" in search.verdict()


def test_it_goes_on_after_a_stop_and_is_extended_but_takes_no_other_settings(tune, cluster):
    cluster.dies_after = 4
    with pytest.raises(KeyboardInterrupt):
        tune("--trials=6")
    cluster.started.clear()
    first, _ = tune("--trials=6", "--final_seeds=1")
    assert cluster.started[:3] == ["trial-4", "trial-5", "trial-6"]
    cluster.started.clear()
    assert tune("--trials=6", "--final_seeds=1")[0] == first
    assert not cluster.started
    assert tune("--trials=7", "--final_seeds=1")[0].trials[:6] == first.trials
    assert cluster.started[0] == "trial-7"
    with pytest.raises(tfrl.RunFolderError, match=r"tau: not given there, 0\.1 here"):
        tune("--tau=0.1")
    with pytest.raises(tfrl.RunFolderError, match="mode: online there, offline here"):
        tune("--offline")


def test_a_stored_search_goes_on(tune, tmp_path):
    stored = Search.read(shutil.copytree(ROOT / "tests/stored/v2_search", tmp_path / "s"))
    search, _ = tune("--trials=7", "--final_seeds=1")
    assert (search.trials[:6], len(search.trials)) == (stored.trials, 7)


def test_failed_trials_do_not_end_it_unless_all_fail(tune, cluster, tmp_path):
    cluster.score = lambda values: "No such environment."
    with pytest.raises(tfrl.TfrlError, match="No such environment"):
        tune()
    assert len(cluster.started) < 8
    assert not (tmp_path / "s").exists()
    cluster.score = lambda values: "NaN" if values["discount"] > 0.6 else values["discount"]
    search, best = tune("--trials=10")
    assert search.in_state("failed")
    assert best["discount"] <= 0.6
    assert "The defaults failed" in search.verdict()


def test_a_passing_fault_uses_up_no_trials(tune, cluster):
    tune("--trials=3")
    working, cluster.score = cluster.score, lambda values: "The licence server is down."
    with pytest.raises(tfrl.TfrlError, match="licence server"):
        tune()
    cluster.score = working
    assert not tune()[0].in_state("failed")


def test_finalists_differ_and_the_presets_own_discount_is_in_the_space(tune):
    search, _ = tune('--space={"discount": [0.3, 0.9]}', "--trials=8", "--final_seeds=1")
    assert [v["discount"] for v in search.best_values(3).values()] == ["0.3", "0.9"]
    own = plan("--agent=ppo", "--env_name=Swimmer-v4")
    assert str(own.base.values["discount"]) in own.search().space["discount"]


@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_has_a_space_whose_values_it_takes(agent, tmp_path):
    own = plan(
        f"--agent={agent}",
        "--env_name=A",
        *["--dataset=x"] * ("online" not in find_agent(agent).modes),
    )
    search = own.search()
    assert 1 <= len(search.space) <= 9
    for index in range(3):
        search.trials.append(trial := Trial(f"trial-{index}", tuning.suggest(search)))
        arguments = own.trial(search, trial).arguments
        assert all(own.base.declared[k].parse(v) == arguments[k] for k, v in trial.values.items())


def test_a_flag_takes_its_setting_out_of_the_space():
    def space(*flags):
        return plan("--agent=ppo", "--env_name=A", *flags).search().space

    assert space().keys() - space("--discount=0.9").keys() == {"discount"}
    assert space()["learning_rate"] == {"low": 3e-5, "high": 3e-3, "log": True}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ('--space={"actor_rl": [1]}', "Did you mean actor_lr"),
        ('--space={"tau": {"low": 0.1, "high": 2}}', "at most 1"),
        ('--space={"tau": {"low": 0.5, "high": 0.1}}', "below"),
        ('--space={"tau": {"low": 0.1, "hihg": 0.5}}', "a list of choices, or a range"),
        ('--space={"discount": {"low": 0, "high": 1, "log": true}}', "above 0"),
        ('--space={"hidden_sizes": {"low": 8, "high": 64}}', "list of its choices"),
        ('--space={"seed": [1, 2]}', "cannot vary seed"),
        ('--space={"max_timesteps": [1, 2]}', "cannot vary max_timesteps"),
        ('--space={"max_episode_steps": [1, 2]}', "the easiest would win"),
        ("--stop_at_return=3", "drop --stop_at_return"),
        ("--env_name=", "Name it with --env_name"),
        ("--trails=3", "Did you mean --trials"),
    ],
)
def test_a_mistake_ends_it_before_any_run(flag, message):
    with pytest.raises(tfrl.UsageError, match=message):
        plan("--agent=sac", "--env_name=A", flag)


@pytest.mark.parametrize(
    "trial",
    [
        Trial("trial-1", {"env_name": "os:mkdir"}),
        Trial("trial-1", {"env_kwargs": {"xml_file": "/other.xml"}}),
        Trial("../elsewhere", {}),
    ],
)
def test_a_stored_search_names_no_code_file_or_place(tmp_path, trial):
    planned = plan("--env_name=A", SPACE, f"--save_dir={tmp_path}")
    (search := planned.search()).trials.append(trial)
    search.write(tmp_path)
    with pytest.raises(tfrl.RunFolderError, match="cannot have chosen"):
        planned.search()
