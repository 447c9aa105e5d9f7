"""The tutorials, followed as they are written, in an empty folder."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, run_python

pytestmark = pytest.mark.long


def follow(name, folder):
    """Saves each titled block and runs each command, and then all other Python as one script."""
    page, script, printed = (ROOT / f"docs/tutorials/{name}.md").read_text(), "", ""
    for language, title, text in re.findall(r'(?ms)^```(\w+)(?: title="(.+?)")?\n(.*?)^```', page):
        if title:
            (folder / title).write_text(text)
        elif language == "python":
            script += text
        elif language == "sh":
            for program, *words in map(shlex.split, text.replace("\\\n", "").splitlines()):
                command = {"python": [], "tfrl": [Path(sys.executable).with_name("tfrl")]}[program]
                out, err = run_python(*command, *words, cwd=folder)
                # Whether the last policy is a little worse than the best is a matter of rounding.
                assert not re.search(r"Warning: (?!On \d+ fresh episodes)", err), err
                printed += out
    return printed + run_python("-c", script, cwd=folder)[0]


def number_after(label, printed):
    return float(re.findall(rf"{label} +(-?[\d,.]+\d)", printed)[-1].replace(",", ""))


def test_the_tower_costs_less_than_with_its_float_switch(tmp_path):
    printed = follow("simulator", tmp_path)
    assert number_after("  return", printed) > 0.8 * number_after("float_switch: return", printed)
    assert "history=on" in printed
    assert re.search(r"At [01]:00 it pumps \d\d,\d+ litres", printed)
    assert (tmp_path / "report/index.html").is_file()


def test_the_presses_and_the_dryer_get_better_policies(tmp_path):
    printed = follow("log", tmp_path)
    assert printed.count("The policy is better") == 2
    assert re.search(r"2.2 wait\n5.0 \w+\n10.0 overhaul\nBurner 8[5-9]\d kW, fan slow\n$", printed)
    assert (tmp_path / "report/decision.html").is_file()


def test_munchausen_balances_the_pole(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    printed = follow("algorithm", tmp_path)
    assert number_after("Mean return:", printed) > 60  # at random, about 22
    left, right = map(float, re.findall(r"worth \[ *(\S+) +(\S+?) *\]", printed)[0])
    assert right > left


def test_the_oven_beats_its_controller_within_its_limits(tmp_path):
    printed = follow("plant", tmp_path)
    assert "The saved policy is the learner" in printed
    proposed, valve = map(
        float, re.findall(r"proposes (\S+)%, and the valve gets (\S+)%", printed)[0]
    )
    assert proposed < valve <= proposed + 10.1
    assert "of 3 conditions" in (tmp_path / "report/acceptance.html").read_text()
