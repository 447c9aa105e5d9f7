import json
import re
import sys
from pathlib import Path

import pytest

from binaries import evaluate, export, train_online
from tests.helpers import ROOT, TINY, as_flags, run_python, start_python
from tfrl import TfrlError
from tfrl.commands import cli
from tfrl.training.resolution import ONLINE

BINARIES = sorted(path.stem for path in (ROOT / "binaries").glob("*.py"))


def test_training_shows_its_progress_and_no_noise(tmp_path, capsys):
    flags = as_flags(TINY | {"env_name": "HalfCheetah-v4", "max_episode_steps": 20})
    out, err = run_python("-m", "binaries.train_online", *flags, cwd=tmp_path)
    assert "tensorboard --logdir runs" in out
    assert re.findall(r"^step +(\d+) +return", out, re.MULTILINE) == ["30", "60", "90"]
    assert "90/90" in err
    assert all("step" in line and "%|" in line for line in err.splitlines() if line.strip())
    [run_dir] = tmp_path.glob("*/*")
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]

    evaluate.main(["evaluate", f"--run_dir={run_dir}", "--json", "--eval_episodes=3"])
    scores = json.loads(capsys.readouterr().out)
    assert (scores["step"], len(scores["returns"]), scores["mean_length"]) == (90, 3, 20)
    evaluate.main(["evaluate", f"--run_dir={run_dir}", "--eval_episodes=3"])
    assert f" {scores['mean_return']:.3f} +- " in capsys.readouterr().out


def test_evaluate_plays_as_the_runs_own_evaluations_did(train, capsys):
    own = {"max_episode_steps": 4, "g": 3.0}
    run = train("Pendulum-v1", "td3", max_timesteps=1, time_feature=True, eval_env_kwargs=own)
    capsys.readouterr()
    evaluate.main(["evaluate", f"--run_dir={run.directory}", "--json", '--eval_env_kwargs={"g":3}'])
    scores = json.loads(capsys.readouterr().out)
    assert scores["mean_return"] == pytest.approx(run.summary["last_score"], rel=1e-6)


def test_a_mistake_is_one_line_and_no_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train_online", "--env_name=HalfCheetah-v2"])
    monkeypatch.setattr(cli, "set_up_signals_and_warnings", lambda: None)
    monkeypatch.setattr(cli, "_reader_has_left", lambda: False)
    with pytest.raises(SystemExit) as stop:
        cli.run(train_online.main, tensorflow=False)
    message = "Error: HalfCheetah-v2 is retired, as it needs mujoco-py. Use HalfCheetah-v4."
    assert stop.value.code == message
    assert capsys.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


WITHOUT_TENSORFLOW = """
import os, runpy, sys
before = dict(os.environ)
import tfrl
assert before == dict(os.environ), "importing tfrl has set a variable"
for command in sys.argv[1:]:
    sys.argv = command.split()
    try:
        runpy.run_module(f"binaries.{sys.argv[0]}", run_name="__main__")
    except SystemExit as stop:
        print(stop.code)
    assert "tensorflow" not in sys.modules, command
"""


def test_neither_importing_tfrl_nor_help_nor_a_mistyped_flag_loads_tensorflow(tmp_path):
    commands = [f"{name} --help" for name in BINARIES]
    for flag in ("--taus=0.1", "--tau=2", "--agent=td8"):
        commands.append(f"train_online --env_name=Pendulum-v1 --agent=td7 {flag}")
    out, err = run_python("-c", WITHOUT_TENSORFLOW, *commands, cwd=tmp_path)
    assert all(f"python -m binaries.{name}" in out for name in BINARIES)
    assert (out.count("Error: "), err) == (3, "")


def test_help_shows_one_agents_flags_with_its_preset(capsys):
    with pytest.raises(SystemExit) as stop:
        train_online.main(["train_online", "--agent", "td3", "--env_name=Pendulum-v1", "--help"])
    assert stop.value.code == 0
    out = capsys.readouterr().out
    assert "--target_noise=0.2 " in out
    assert "--hidden_sizes=64,64 " in out
    assert "Agent td3:" in out and "tabular_q" in out
    assert "algae_alpha" not in out and "env_version" not in out
    assert "logtostderr" not in out


def test_flags_in_absls_forms_reach_the_library(tmp_path):
    (tmp_path / "flags").write_text("--tau=0.5\n")
    flags = ["--nouse_dqn", "--use_init_states=False", "--seed", "3", "--noresume"]
    flags += ["--env_name=Pendulum-v1", f"--flagfile={tmp_path / 'flags'}"]
    request = cli.parse_training_flags(["train_online", *flags], "", ONLINE)
    assert not request.resume
    assert request.settings.run.agent == "algae"
    assert request.settings.given == {
        "agent": "algae",
        "env_name": "Pendulum-v1",
        "use_dqn": False,
        "use_init_states": False,
        "seed": 3,
        "tau": 0.5,
    }


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        (train_online, ["--env-name=Pendulum-v1"], "Did you mean --env_name"),
        (train_online, ["--no_resume"], "Did you mean --noresume"),
        (train_online, ["--agent=sac", "--algae_alpha=1"], "Unknown flag --algae_alpha"),
        (train_online, ["--agent=tdd3"], "Did you mean td3"),
        (train_online, ["Pendulum-v1"], "Unexpected argument"),
        (train_online, ["--seed"], "Missing value"),
        (train_online, [], "Name an environment"),
        (evaluate, [], "Name the run"),
        (evaluate, ["--run_dir=nowhere"], "not the folder of a run"),
        (evaluate, ["--run_dir=nowhere", "--eval_episodes=0"], "at least 1"),
    ],
)
def test_a_mistyped_command_names_its_cure(command, flags, message):
    with pytest.raises(TfrlError, match=message):
        command.main(["command", *flags])


def test_a_tflite_name_is_not_given_to_a_saved_model():
    with pytest.raises(TfrlError, match="Add --format=tflite"):
        export.main(["export", "--run_dir=run", "--output=policy.tflite"])


@pytest.mark.parametrize("buffering", [[], ["-u"]])
def test_a_reader_that_leaves_early_gets_no_traceback(tmp_path, buffering):
    with start_python(*buffering, "-m", "binaries.evaluate", "--help", cwd=tmp_path) as process:
        process.stdout.close()
        assert process.stderr.read() == ""


def test_the_tfrl_command_lists_every_binary_and_finds_the_users_modules(tmp_path):
    script = Path(sys.executable).with_name("tfrl")
    listed = re.findall(r"(?m)^  (\w+)  ", run_python(script, cwd=tmp_path)[0])
    assert sorted(listed) == BINARIES
    assert "Did you mean export?" in run_python(script, "exprot", cwd=tmp_path, status=1)[1]
    (tmp_path / "mine.py").write_text("raise SystemExit(7)")
    run_python(script, "inspect_dataset", "--env_name=mine:make", cwd=tmp_path, status=7)
