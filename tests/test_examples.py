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
