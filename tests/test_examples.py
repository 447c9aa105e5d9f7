"""The examples run as they stand, and learn."""

import json
import re
import runpy

import numpy as np
import pytest

import tfrl
from tests.helpers import ROOT, loop_state, records

pytestmark = pytest.mark.long


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Runs an example as a script, and returns what it printed, and its globals."""

    def run(name, *flags):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [name, *flags])
        names = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out, names

    return run


def test_the_heater_heats_a_cold_room_and_not_a_hot_one(run_example):
    cold, right, hot = map(float, re.findall(r"(\S+) kW", run_example("own_environment")[0]))
    assert cold > right > hot
    assert right == pytest.approx(0.2 * (21 - 5), abs=1)  # what the room loses


@pytest.mark.parametrize("name", ["own_agent", "own_networks"])
def test_the_pendulum_swings_up(run_example, tmp_path, name):
    run_example(name)
    [summary] = tmp_path.glob("runs/*/summary.json")
    assert json.loads(summary.read_text())["best_score"] > -600  # at random, about -1,200


def test_the_agent_that_learns_from_sequences_balances_the_pole(run_example, tmp_path):
    run_example("sequence_agent")
    [summary] = tmp_path.glob("runs/*/summary.json")
    assert json.loads(summary.read_text())["best_score"] > 150  # at random, about 22


def test_each_use_of_a_live_trainer_works(run_example):
    _, got = run_example("live_run")
    assert min(got["first_return"], got["second_return"], got["shared_return"]) > -700
    assert got["values"][0] > got["values"][1]
    assert len({float(action[0]) for action in got["samples"]}) == 3
    assert got["actions"].shape == (2, 1)
    assert got["gravity"][0] > 10
    directory = got["trainer"].directory
    assert "mine/value of standing" in records(directory)[-1]
    [change] = json.loads((directory / "summary.json").read_text())["changes"]
    assert change == {"step": 6_000, "settings": {"actor_lr": 1e-4, "critic_lr": 1e-4}}


def test_ppo_in_a_custom_loop_balances_the_pole(run_example):
    assert int(run_example("own_loop")[0].split()[-1]) > 150  # at random, about 22


def test_tic_tac_toe_is_learned_and_a_saved_policy_can_be_the_opponent(run_example):
    out, names = run_example("tic_tac_toe", "--steps=5000")
    assert float(re.search(r"Won (\S+)%", out)[1]) > 60  # at random, 44

    env, policy = names["TicTacToe"]("runs/tic-tac-toe-0"), tfrl.load_policy("runs/tic-tac-toe-0")
    for cell in range(9):
        env.board, as_it_sees = np.zeros(9, np.float32), -np.eye(9)[cell]
        board, *_ = env.step(cell)
        assert board[policy(as_it_sees, action_mask=as_it_sees == 0)] == -1


def test_the_quick_settings_make_one_update_for_four_steps(tmp_path):
    short = {"max_timesteps": 80, "start_training_timesteps": 40, "eval_max_steps": 2}
    config = ROOT / "examples/quick_halfcheetah.toml"
    run = tfrl.train_online(config=config, save_dir=tmp_path, **short)
    assert loop_state(run.directory)["variables"]["updates"] == 10
