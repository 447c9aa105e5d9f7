"""Runs of each loop in each format version. They stand for users' folders: never write them anew.

`expected.json` has what the release that wrote a run gave: an action, and the weights' size after
resuming to step 96. `v1_default_names` has runs under the names that their commands made, and
`checkpoint_keys.jsonl` the name and shape of every variable in each agent's checkpoints.
`v1_own_layers` has a critic with dropout and the like, `v2_live` all that a `Trainer` adds,
`v2_table` runs on a table with labels, gaps, held-out episodes and an estimate, and `v2_commands`
runs beside the commands that began them, several of which would begin another kind of run today.
`v2_controller` has a controller and both limits, and `v2_lagged` an actor that is updates behind.
"""

import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.helpers import ROOT, loop_state, records
from tests.networks.test_custom import moody
from tfrl.commands.evaluate import score_policy
from tfrl.commands.policy_flags import ScoringConfig
from tfrl.files import FORMAT_VERSION
from tfrl.runs.checkpoints import load_checkpoint
from tfrl.runs.folder import stored_settings
from tfrl.studies.decision import read_estimate
from tfrl.studies.results import read_results

NAMED = ROOT / "tests/stored/v1_default_names"
COMMANDS = json.loads((NAMED / "commands.json").read_text())
BY_COMMAND = json.loads((ROOT / "tests/stored/v2_commands/expected.json").read_text())
KEYS = [*map(json.loads, (ROOT / "tests/stored/checkpoint_keys.jsonl").read_text().splitlines())]


def weights_size(directory):
    variables = loop_state(directory)["variables"].values()
    return sum(float(abs(value).sum()) for value in variables if value.dtype == np.float32)


@pytest.mark.parametrize("loop", ["off_policy", "on_policy", "offline"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_it_opens_scores_and_resumes(version, loop, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(ROOT / f"tests/stored/v{version}", tmp_path / "copy"))
    folder = tmp_path / "copy" / loop
    expected = json.loads((folder.parent / "expected.json").read_text())[loop]
    before = records(folder)

    assert tfrl.load_policy(folder)([0.6, 0.8, -1.0]) == pytest.approx(expected["action"], abs=1e-5)
    score = score_policy(ScoringConfig(run_dir=loop))["mean_return"]
    assert score == pytest.approx(before[-1]["eval/average returns"], rel=1e-4)
    assert read_results(folder)[0][0].finished

    train = tfrl.train_offline if loop == "offline" else tfrl.train_online
    run = train(config=f"{loop}/config.toml", max_timesteps=96)
    assert f"Resuming {loop} at step 60" in capsys.readouterr().out
    assert run.summary["steps"] == 96
    assert records(folder)[: len(before) - 1] == before[:-1]  # the last closed the shorter run
    assert weights_size(folder) == pytest.approx(expected["weights_size"], rel=1e-4)


def test_a_run_whose_layers_had_no_training_mode_goes_on_as_it_began(tmp_path, caplog):
    folder = shutil.copytree(ROOT / "tests/stored/v1_own_layers", tmp_path / "own_layers")
    for steps in (30, 40):
        own = {"networks": {"critic": moody}, "max_timesteps": steps}
        tfrl.train_online(config=folder / "config.toml", **own)
    assert weights_size(folder) == pytest.approx(289.40256, rel=1e-5)  # as version 1 goes on
    assert caplog.text.count("This run goes on as it began") == 1  # later, config.toml says so


def test_a_live_run_keeps_its_change_callback_calls_lines_and_values(tmp_path, caplog):
    class Counting(tfrl.Callback):
        pass

    folder, counting = tmp_path / "live", Counting()
    shutil.copytree(ROOT / "tests/stored/v2_live", folder)
    assert tfrl.load_policy(folder).values([0.6, 0.8, -1.0]) == pytest.approx(-0.008524, abs=1e-5)
    with tfrl.Trainer.online(config=folder / "config.toml", callbacks=[counting]) as trainer:
        assert (trainer.envs.get_attr("g"), trainer.agent.config.actor_lr) == ((5.0,), 0.05)
        trainer.learn(24)
    assert (counting.state["lengths"].tolist(), records(folder)[0]["mine"]) == ([10], 1)
    assert weights_size(folder) == pytest.approx(190.62345, rel=1e-4)
    assert not caplog.records


def test_a_run_with_a_controller_keeps_its_verdict_limits_and_trial(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/v2_controller/run", tmp_path / "run")
    assert tfrl.load_policy(folder)([1.5]) == pytest.approx([23.7])
    assert tfrl.load_policy(folder, step=100)([1.5]) == pytest.approx([23.733315])
    tfrl.train_online(config=folder / "config.toml", max_timesteps=160)
    state = list(load_checkpoint(folder))[2]["supervisor"]
    assert (len(state["trial"]["periods"][2]), state["multiplier"]["steps"]) == (12, 160)


def test_a_lagged_run_goes_on_from_the_middle_of_a_block(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/v2_lagged/run", tmp_path / "run")
    assert tfrl.load_policy(folder)([0.6, 0.8, -1.0]) == pytest.approx([-0.01984832], abs=1e-5)
    tfrl.train_online(config=folder / "config.toml", max_timesteps=96)
    assert weights_size(folder) == pytest.approx(2278.2693, rel=1e-5)


def test_a_run_on_a_stream_keeps_its_practice_labels_history_and_holdout(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/v2_stream", tmp_path / "copy"))
    expected, policy = json.loads(Path("expected.json").read_text()), tfrl.load_policy("run")
    answers = [policy({"level": level, "price": 0}) for level in (5.0, 5.1)]
    for found, wanted in zip(answers, expected, strict=True):
        assert (found["fan"], found["feed"]) == (wanted["fan"], pytest.approx(wanted["feed"], 1e-5))
    assert policy.pipeline.history and "blocks of time" in read_estimate(Path("run")).basis()
    assert (
        tfrl.train_offline(config="run/config.toml", max_timesteps=6, eager=True).summary["steps"]
        == 6
    )
    assert tfrl.estimate("run", "log.csv").details["steps"] == 359


@pytest.mark.parametrize("agent", ["discrete_cql", "discrete_iql"])
def test_a_run_on_a_table_keeps_its_labels_and_what_it_learned_from(agent, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/v2_table", tmp_path / "copy"))
    folder = tmp_path / "copy" / agent
    expected = json.loads((folder.parent / "expected.json").read_text())[agent]
    row = {"region": "south", "level": None}
    assert tfrl.load_policy(folder).values(row) == pytest.approx(expected["values"], rel=1e-5)
    assert read_estimate(folder).details["episodes"] == 30
    lines = (folder.parent / "log.csv").read_text().splitlines(keepends=True)
    (folder.parent / "part.csv").write_text("".join(lines[:80]))
    assert "chosen on these same" in tfrl.estimate(folder, "part.csv").sentence
    tfrl.train_offline(config=folder / "config.toml", max_timesteps=96)
    assert weights_size(folder) == pytest.approx(expected["weights_size"], rel=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_that_began_a_run_resumes_it_under_other_presets(
    name, tmp_path, monkeypatch, capsys, caplog
):
    monkeypatch.chdir(shutil.copytree(NAMED, tmp_path / "copy"))
    # One changes a default, and the others make a default of what some commands give.
    later = {"discount": 0.5, "max_timesteps": 7}
    if "--hidden_sizes" in COMMANDS[name]:
        later["hidden_sizes"] = [4]
    monkeypatch.setattr("tfrl.training.resolution.presets_for", lambda agent, chosen: [later])
    command = COMMANDS[name].split()
    main = importlib.import_module(f"binaries.{command[0]}").main

    main(command)
    assert f"runs/{name} has finished already" in capsys.readouterr().out
    assert "discount: 0.99 there, 0.5 today" in caplog.text
    if "iql" not in name:  # whose schedule has ended
        main([*command, "--max_timesteps=96"])
        assert f"Resuming runs/{name} at step 64" in capsys.readouterr().out
        main([*command, "--max_timesteps=96"])
        assert f"runs/{name} has finished already" in capsys.readouterr().out
    assert {path.name for path in (tmp_path / "copy/runs").iterdir()} == COMMANDS.keys()


@pytest.mark.parametrize("released", KEYS, ids=lambda released: released["settings"]["agent"])
def test_checkpoints_keep_their_keys_and_shapes(released, train, train_offline):
    settings = released["settings"] | {"max_timesteps": 1, "eager": True, "eval_episodes": 1}
    if released["mode"] == "online":
        run = train(settings.pop("env_name"), **settings)
    else:
        run = train_offline(**settings)
    keys = {
        f"{group}/{name}": list(value.shape)
        for document in load_checkpoint(run.directory)
        for group in ("variables", "draws", "frames")
        if isinstance(document.get(group), dict)
        for name, value in document[group].items()
    }
    assert keys == released["keys"]


@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=[pytest.mark.long] * ("no_agent" not in x)) for x in BY_COMMAND]
)
def test_a_run_acts_the_same_and_resumes_by_its_command_as_the_agent_that_it_was(
    case, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/v2_commands", tmp_path / "copy"))
    monkeypatch.syspath_prepend(tmp_path / "copy")
    monkeypatch.setattr(
        "tfrl.datasets.tables.transitions.settle_flags", None
    )  # one of today's rules
    expected, folders = BY_COMMAND[case], set(Path("runs").iterdir())
    folder, command = Path(expected["folder"]), expected["command"].split()

    action = tfrl.load_policy(folder)(expected["observation"], **expected["arguments"])
    then = expected["action"]
    assert action == (then if isinstance(then, str) else pytest.approx(then, rel=1e-4, abs=1e-5))

    importlib.import_module(f"binaries.{command[0]}").main([*command, "--max_timesteps=96"])
    assert f"Resuming {folder} at step 64" in capsys.readouterr().out
    assert set(Path("runs").iterdir()) == folders
    assert stored_settings(folder)["agent"] == expected["agent"]
    # `brisk` goes on with today's lag and order of updates, so only near where it would have gone.
    near = 1e-3 if expected["agent"] == "brisk" else 1e-4
    assert weights_size(folder) == pytest.approx(expected["weights_size"], rel=near)
