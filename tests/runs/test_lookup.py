"""A command finds its run after the defaults have changed, and after the folder has moved."""

import json
import shutil
import tomllib

import pytest
import tomli_w

import tfrl
from tests.helpers import weights
from tests.studies.test_sweep import plan
from tfrl.runs.folder import claim_folder, save_settings
from tfrl.runs.lookup import find_run
from tfrl.runs.summary import write_summary
from tfrl.training.request import Request
from tfrl.training.resolution import ONLINE, resolve
from tfrl.training.task_defaults import fit_intervals


@pytest.fixture
def release(monkeypatch):
    def release(**preset):
        monkeypatch.setattr("tfrl.training.resolution.presets_for", lambda agent, chosen: [preset])

    release()
    return release


@pytest.fixture
def start(tmp_path, release):
    """Does to the folder what training does, and gives the run's settings."""

    def start(**given):
        given = {"agent": "dqn", "env_name": "A", "save_dir": tmp_path} | given
        settings = find_run(resolve(ONLINE, given, None))
        with claim_folder(settings, resume=True) as directory:
            save_settings(directory, settings)
            write_summary(directory, [], {}, finished=False, **settings.for_summary())
        return settings

    return start


COMMANDS = [
    {},
    {"tau": 0.5},
    {"tau": 0.25},
    {"tau": 0.5, "discount": 0.9},
    {"lr_schedule": "linear"},
    {"lr_schedule": "linear", "max_timesteps": 77},
    {"run_name": "mine", "discount": 0.9},
]


def test_each_command_keeps_its_own_run_through_any_releases(start, release):
    began = [start(**command) for command in COMMANDS]
    assert len({settings.directory() for settings in began}) == len(COMMANDS)
    for preset in [
        {"tau": 0.5},
        {"tau": 0.25, "discount": 0.9, "lr_schedule": "linear"},
        {"max_timesteps": 77, "n_step": 3},
        {"schedule_timesteps": 5, "eval_interval": 1},
        {},
    ]:
        release(**preset)
        for command, then in zip(COMMANDS, began, strict=True):
            now = start(**command)
            assert (now.directory(), now.values) == (then.directory(), then.values), preset


def test_it_says_what_differs_from_todays_defaults(start, release, caplog):
    start(tau=0.5)
    start(tau=0.5)
    assert not caplog.text
    release(n_step=3, max_timesteps=9, tau=0.1)
    start(tau=0.5)
    [warning] = caplog.messages
    assert warning.splitlines()[1:-1] == [
        "  max_timesteps: 500000 there, 9 today",
        "  n_step: 1 there, 3 today",
    ]


def test_asking_for_todays_default_is_another_run_than_the_old_default(start, release):
    old = start()
    release(tau=0.5)
    new = start(tau=0.5)
    assert new.directory() != old.directory()
    for preset in ({"tau": 0.5}, {"tau": 0.1}):
        release(**preset)
        assert (start().directory(), start().values["tau"]) == (old.directory(), 1)
        assert start(tau=0.5).directory() == new.directory()
        assert start(tau=1).directory() == old.directory()


def test_a_new_run_gets_todays_defaults(start, release):
    start()
    release(n_step=3)
    assert start(tau=0.5).values["n_step"] == start(seed=4).values["n_step"] == 3


def test_a_setting_newer_than_the_run_has_its_declared_default(start, release):
    file = start().directory() / "config.toml"
    stored = tomllib.loads(file.read_text())
    del stored["n_step"]
    file.write_text(tomli_w.dumps(stored))
    release(n_step=3)
    assert start().values["n_step"] == 1


@pytest.mark.parametrize("content", [None, "", "[]"])
def test_the_summary_is_not_needed_where_the_name_is_the_same(start, release, content):
    summary = start(tau=0.5).directory() / "summary.json"
    summary.unlink() if content is None else summary.write_text(content)
    release(n_step=3)
    assert start(tau=0.5).values["n_step"] == 1
    assert json.loads(summary.read_text())["changed_settings"][-1] == "tau"


def test_a_sweep_finds_its_runs(start, release, tmp_path):
    began = [start(tau=tau).directory() for tau in (1, 0.5)]
    release(tau=0.5, n_step=3)
    flags = "--agents=dqn", "--env_names=A", '--grid={"tau": [1, 0.5]}', f"--save_dir={tmp_path}"
    runs = plan(*flags)
    assert [run.directory for run in runs] == began
    assert [start(**run.arguments).values["n_step"] for run in runs] == [1, 1]


def test_a_runs_own_file_resumes_the_folder_that_it_is_in(train, tmp_path, monkeypatch):
    whole, first = train(run_name="whole", max_timesteps=20), train(max_timesteps=15)
    before = weights(first.directory)
    copy = shutil.copytree(first.directory, tmp_path / "else where" / "renamed")
    assert tfrl.train_online(config=copy / "config.toml", max_timesteps=20).directory == copy
    assert (weights(copy), weights(first.directory)) == (weights(whole.directory), before)

    named = shutil.copytree(whole.directory, tmp_path / "else where" / "renamed too")
    assert by_file(named / "config.toml").directory() == named
    for folder in (copy, named):
        monkeypatch.chdir(folder)
        assert by_file("config.toml").directory() == folder


def by_file(file, **given):
    return Request.of_arguments(ONLINE, config=file, **given).as_stored().settings


def test_a_runs_own_file_with_other_settings_is_a_template(start):
    first = start(tau=0.5)
    other = by_file(first.directory() / "config.toml", seed=1)
    assert other.directory().parent == first.directory().parent
    assert "seed1" in other.directory().name
    assert other.values == first.values | {"seed": 1}


def test_a_setting_counts_as_given_even_if_it_equals_its_default(start):
    first = start(eval_interval=5_000)
    assert "eval_interval" not in first.changed()
    for settings in (first, by_file(first.directory() / "config.toml")):
        assert fit_intervals(settings, 16).values["eval_interval"] == 5_000
    assert fit_intervals(start(), 16).values["eval_interval"] == 80_000
