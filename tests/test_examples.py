"""The examples run as they stand, and learn."""

import json
import re

import pytest

from tests.helpers import ROOT, run_python


def run_example(name, cwd):
    return run_python(ROOT / "examples" / f"{name}.py", cwd=cwd)[0]


def test_the_heater_heats_a_cold_room_and_not_a_hot_one(tmp_path):
    cold, right, hot = map(float, re.findall(r"(\S+) kW", run_example("own_environment", tmp_path)))
    assert cold > right > hot
    assert right == pytest.approx(0.2 * (21 - 5), abs=1)  # what the room loses


@pytest.mark.parametrize("name", ["own_agent", "own_networks"])
def test_the_pendulum_swings_up(tmp_path, name):
    run_example(name, tmp_path)
    [summary] = tmp_path.glob("runs/*/summary.json")
    assert json.loads(summary.read_text())["best_score"] > -600  # at random, about -1,200


def test_ppo_in_a_loop_of_ones_own_balances_the_pole(tmp_path):
    assert int(run_example("own_loop", tmp_path).split()[-1]) > 150  # at random, about 22


def test_tic_tac_toe_is_learned_and_a_saved_policy_can_be_the_opponent(tmp_path):
    script = ROOT / "examples" / "tic_tac_toe.py"
    out, _ = run_python(script, "--steps=5000", cwd=tmp_path)
    assert float(re.search(r"Won (\S+)%", out)[1]) > 60  # at random, 44
    out, _ = run_python(script, "--steps=1100", "--opponent=runs/tic-tac-toe-0", cwd=tmp_path)
    assert float(re.search(r"Won (\S+)%", out)[1]) < 44
