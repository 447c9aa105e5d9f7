"""Against MLflow's local database and the offline mode of Weights & Biases."""

import json
import sys

import pytest

import tfrl
from tests.helpers import records
from tfrl.runs import trackers
from tfrl.types import SCORE

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def local_services(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trackers, "_SECONDS_BETWEEN_SENDS", 0)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))


def die_at_step_60(line):
    """Its last checkpoint is that of step 50, so the line of step 60 is logged twice."""
    if line["step"] == 60:
        raise SystemExit


def scores(directory):
    return [(line["step"], line[SCORE]) for line in records(directory) if SCORE in line]


def test_mlflow_has_one_record_of_a_run_that_was_killed_had_an_outage_and_was_extended(
    train, monkeypatch, caplog, tmp_path
):
    import mlflow

    with pytest.raises(SystemExit):
        train(mlflow=True, baselines="random", callbacks=[die_at_step_60])
    with monkeypatch.context() as outage:
        outage.setattr(trackers._MLflow, "send", lambda self, lines: 1 / 0)
        assert train(mlflow=True, baselines="random").summary["finished"]
    assert caplog.text.count("mlflow has failed") == 1
    run = train(mlflow=True, baselines="random", max_timesteps=120)

    client = mlflow.MlflowClient()
    [record] = client.search_runs([client.get_experiment_by_name("tfrl").experiment_id])
    history = client.get_metric_history(record.info.run_id, SCORE)
    assert sorted((point.step, point.value) for point in history) == scores(run.directory)
    assert len(history) == 4
    assert record.data.metrics["baseline/random"] == run.summary["baselines"]["random"]
    assert (record.data.params["discount"], record.data.tags["max_timesteps"]) == ("0.99", "120")
    assert (record.info.run_name, record.info.status) == (run.directory.name, "FINISHED")
    (tmp_path / "copy").mkdir()
    copy = client.download_artifacts(record.info.run_id, "policy", str(tmp_path / "copy"))
    assert tfrl.load_policy(copy).step == 120


def wandb_records(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    [path] = folder.glob("*.wandb")
    content, place, parts = path.read_bytes(), 7, b""  # LevelDB's log, after a header
    while place + 7 <= len(content):
        if (room := -place % 32_768) in range(1, 7):
            place += room
        size, kind = int.from_bytes(content[place + 4 : place + 6], "little"), content[place + 6]
        parts, place = parts + content[place + 7 : place + 7 + size], place + 7 + size
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(parts)
            parts = b""


def test_the_newest_offline_folder_of_wandb_has_the_whole_run(train, tmp_path):
    with pytest.raises(SystemExit):
        train(wandb=True, callbacks=[die_at_step_60])
    first = set(tmp_path.glob("wandb/offline-run-*"))
    run = train(wandb=True)
    [newest] = set(tmp_path.glob("wandb/offline-run-*")) - first
    assert len({folder.name.rpartition("-")[2] for folder in [*first, newest]}) == 1  # the id

    def as_dict(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    found = list(wandb_records(newest))
    lines = [as_dict(each.history.item) for each in found if each.HasField("history")]
    assert [(line["step"], line[SCORE]) for line in lines if SCORE in line] == scores(run.directory)
    assert as_dict(item for each in found for item in each.config.update)["discount"] == 0.99
    [artifact] = [each.artifact for each in found if each.artifact.type == "model"]
    assert "checkpoints/policy-latest.zip" in {entry.path for entry in artifact.manifest.contents}


@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_a_missing_library_names_its_extra_and_leaves_no_folder(train, tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(tfrl.UsageError, match=f"extra `{name}`"):
        train(**{name: True})
    assert not list(tmp_path.glob("runs/*"))
