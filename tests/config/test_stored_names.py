"""Names in files that someone else may have written."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import pytest

import tfrl
from tests.helpers import ROOT
from tfrl.commands import cli
from tfrl.commands.evaluate import run_environment
from tfrl.commands.policy_flags import ScoringConfig
from tfrl.config import stored_names
from tfrl.config.stored_names import NAMING, check_file, check_stored
from tfrl.datasets.readers.minari import may_make
from tfrl.runs.folder import save_settings
from tfrl.runs.lookup import find_run
from tfrl.training.resolution import ONLINE, resolve
from tfrl.training.warm_start import _successor_of

RUN = Path("sent/runs/first")
OWN = """
import functools, gymnasium
from os import mkdir
from gymnasium import make
def build(): return make("CartPole-v1")
short = functools.partial(make, "CartPole-v1")
"""


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    """A working folder with the user's module, and a study that was sent with code in it."""
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    (RUN / "checkpoints/policy-graph").mkdir(parents=True)
    for path in ("sent/__init__.py", "sent/code.py", RUN / "inner.py"):
        Path(path).write_text("raise SystemExit('The code ran.')")
    Path("tower.py").write_text(OWN)
    monkeypatch.syspath_prepend(work)
    yield
    for name in ("tower", "installed", "project"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("key", NAMING)
@pytest.mark.parametrize(
    "name",
    [
        *["sent:make", "sent.code:Own-v0", "sent.runs.first.inner:make"],
        *["os:mkdir", "builtins:exec", "subprocess:Popen", "this:Own-v0", "numpy:save"],
        *[
            "gymnasium:make",
            "tfrl:train_online",
            "tfrl.__main__:main",
            "tfrl.config.fields:Setting",
        ],
        *["tower:mkdir", "tower:make", "tower:gymnasium.make"],
    ],
)
def test_code_that_came_with_it_and_other_functions_of_libraries_are_refused(key, name):
    with pytest.raises(tfrl.UsageError, match=f"give --{key}={name} yourself"):
        check_stored({key: name}, RUN)
    check_stored({key: name}, RUN, given=[key])


def test_from_inside_the_folder_through_a_link_and_in_a_list(monkeypatch):
    Path("link").symlink_to(RUN)
    with pytest.raises(tfrl.UsageError, match="came with it"):
        check_stored({"baselines": "random, tower:build, sent.code.rule"}, Path("link"))
    monkeypatch.chdir(RUN)
    with pytest.raises(tfrl.UsageError, match="came with it"):
        check_file({"env_name": "inner:make"}, "config.toml")


@pytest.mark.parametrize(
    "name",
    [
        *["CartPole-v1", "tower:build", "tower:short", "tower:Own-v0", "missing:make"],
        *["tfrl.envs.tasks.platform:Platform", "tfrl.agents.sac:SAC", "ale_py:ALE/Pong-v5"],
        *["gymnasium.envs.classic_control:CartPoleEnv", "gymnasium_robotics:PointMaze_UMaze-v3"],
    ],
)
def test_the_users_code_and_environments_pass(name):
    check_stored({"env_name": name}, RUN)


def test_the_users_file_may_lie_among_their_code():
    Path("project/configs").mkdir(parents=True)
    Path("project/__init__.py").write_text(OWN)
    check_file({"env_name": "tower:build"}, "config.toml")
    check_file({"env_name": "project:build"}, "project/configs/base.toml")


def test_a_package_that_the_user_installed_from_a_folder_is_their_own(tmp_path, monkeypatch):
    (facts := tmp_path / "site-packages/installed-1.dist-info").mkdir(parents=True)
    (facts / "METADATA").write_text("Name: installed\n")
    (facts.parent / "installed.py").write_text(OWN)
    monkeypatch.syspath_prepend(facts.parent)
    monkeypatch.setattr(stored_names, "_distributions", lambda: {"installed": ["installed"]})
    with pytest.raises(tfrl.UsageError, match="library's"):
        check_stored({"env_name": "installed:build"}, RUN)
    (facts / "direct_url.json").write_text("{}")
    check_stored({"env_name": "installed:build"}, RUN)


def test_arguments_name_nothing_that_came_with_it_and_no_far_file_for_a_library(tmp_path):
    for path in (far := tmp_path / "far.xml", Path("near.xml")):
        path.touch()
    for text in (str(far), "../far.xml", "../../../x.xml", f"{RUN}/inner.py", "sent.code:Own"):
        with pytest.raises(tfrl.UsageError, match="--env_kwargs yourself"):
            check_stored({"env_name": "Ant-v5", "env_kwargs": json.dumps({"a": [text]})}, RUN)
    check_stored({"env_name": "Ant-v5", "env_kwargs": {"a": "./near.xml", "b": "dense"}}, RUN)
    check_stored({"env_name": "tower:build", "env_kwargs": {"prices": str(far)}}, RUN)


def test_a_minari_folder_cannot_name_itself():
    assert not may_make("sent:Own-v0", {}, Path("sent/data"))
    assert not may_make("Ant-v5", {"xml_file": "./sent/code.py"}, Path("sent/data"))
    assert may_make("tower:Own-v0", {"size": 3}, Path("sent/data"))


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_evaluation_takes_such_a_name_only_from_the_user(mode):
    (RUN / "config.toml").write_text('agent = "sac"\ndiscount = 0.9\nenv_name = "sent.code:make"')
    shutil.copy(next(ROOT.glob("tests/stored/**/summary.json")), file := RUN / "summary.json")
    facts = {"mode": mode, "dataset": {"task": {"env_name": "sent.code:make"}}}
    file.write_text(json.dumps(json.loads(file.read_text()) | facts))
    with pytest.raises(tfrl.UsageError, match="came with it"):
        run_environment(ScoringConfig(run_dir=str(RUN)))
    env, _ = run_environment(ScoringConfig(run_dir=str(RUN), env_name="sent.code:make"))
    assert env.env_name == "sent.code:make"


@pytest.mark.parametrize("key", NAMING)
def test_training_takes_such_a_name_only_from_the_user(key, monkeypatch):
    monkeypatch.setattr(cli, "set_up_tensorflow", lambda: None)
    own = {"agent": "a2c", "env_name": "A", "save_dir": str(RUN.parent), "run_name": RUN.name}
    if key == "controller":
        own |= {"agent": "brisk", "burst_timesteps": 0}
    settings = resolve(ONLINE, own, None)
    save_settings(RUN, settings.with_given({key: "sent.code:make"}))
    command = ["train_online", f"--config={RUN}/config.toml"]
    with pytest.raises(tfrl.UsageError, match="came with it"):
        cli.parse_training_flags(command, "", ONLINE)
    assert _successor_of("sent.code:make", RUN) is None  # as for init_from
    if key != "agent":
        request = cli.parse_training_flags([*command, f"--{key}=sent.code:make"], "", ONLINE)
        assert request.as_stored().settings.values[key] == "sent.code:make"
    if key == "teacher":  # which a command that finds the run takes from there
        with pytest.raises(tfrl.UsageError, match="came with it"):
            find_run(settings)


def test_a_run_cannot_have_a_file_read_as_its_rules():
    Path("private.txt").write_text("private words")
    settings = resolve(ONLINE, {"agent": "prolonet"}, None)
    unchecked = settings.given | {"rules": "private.txt"}
    save_settings(RUN, dataclasses.replace(settings, given=unchecked))
    assert "words" not in resolve(ONLINE, {}, RUN / "config.toml").values["rules"]
    assert "words" not in settings.differences({"rules": "private.txt"})["rules"]
