"""Runs of each loop in each format version. They stand for users' folders: never write them anew.

`expected.json` has what the release that wrote a run gave: an action, and the weights' size after
resuming to step 96.
"""

import json
import shutil

import numpy as np
import pytest

import tfrl
from tests.helpers import ROOT, loop_state, records
from tfrl.runs.choices import ScoringConfig
from tfrl.runs.files import FORMAT_VERSION
from tfrl.runs.scoring import score_policy
from tfrl.studies.results import read_results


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
    assert read_results(folder)[0].finished

    train = tfrl.train_offline if loop == "offline" else tfrl.train_online
    run = train(config=folder / "config.toml", max_timesteps=96)
    assert f"Resuming {loop} at step 60" in capsys.readouterr().out
    assert run.summary["steps"] == 96
    assert records(folder)[: len(before) - 1] == before[:-1]  # the last closed the shorter run
    assert weights_size(folder) == pytest.approx(expected["weights_size"], rel=1e-4)
