"""Against MLflow's local database and the offline mode of Weights & Biases."""

import importlib
import json
import os
import shutil
import sys
import threading
from unittest import mock

import pytest

import tfrl
from tests.helpers import records
from tests.training.idle import IDLE
from tfrl.runs import trackers
from tfrl.runs.folder import save_settings
from tfrl.training.resolution import ONLINE, resolve
from tfrl.types import SCORE

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def local_services(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr(trackers, "_SECONDS_BETWEEN_SENDS", 0)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    yield
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()  # or it would keep this test's folders


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to make its tables, so each test starts from a copy."""
    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        importlib.import_module("mlflow").MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def mlflow(empty_database, tmp_path):
    shutil.copy(empty_database, tmp_path)
    return importlib.import_module("mlflow")


def die_at_step_60(line):
    """Its last checkpoint is that of step 50, so the line of step 60 is logged twice."""
    if line["step"] == 60:
        raise SystemExit


def scores(directory):
    return [(line["step"], line[SCORE]) for line in records(directory) if SCORE in line]


def test_mlflow_has_one_record_of_a_run_that_was_killed_had_an_outage_and_was_extended(
    train, mlflow, monkeypatch, caplog, tmp_path
):
    with pytest.raises(SystemExit):
        train(agent=IDLE, mlflow=True, baselines="random", callbacks=[die_at_step_60])
    with monkeypatch.context() as outage:
        outage.setattr(trackers._MLflow, "send", lambda self, lines: 1 / 0)
        assert train(agent=IDLE, mlflow=True, baselines="random").summary["finished"]
    assert caplog.text.count("mlflow has failed") == 1
    run = train(agent=IDLE, mlflow=True, baselines="random", max_timesteps=120)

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
        train(agent=IDLE, wandb=True, callbacks=[die_at_step_60])
    first = set(tmp_path.glob("wandb/offline-run-*"))
    run = train(agent=IDLE, wandb=True)
    [newest] = set(tmp_path.glob("wandb/offline-run-*")) - first
    # The file is named by the run's id. So is the folder, but within one second it gets a suffix.
    assert len({file.name for x in [*first, newest] for file in x.glob("*.wandb")}) == 1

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
        train(agent=IDLE, **{name: True})
    assert not list(tmp_path.glob("runs/*"))


def mirror(folder, *lines, tracker="mlflow", **given):
    """Logs lines as a run would, and gives the id of its record."""
    given |= {"env_name": "A", "agent": "sac", "quiet": True, tracker: True}
    folder.mkdir(exist_ok=True)
    save_settings(folder, settings := resolve(ONLINE, given, None))
    (folder / "metrics.jsonl").touch()
    with trackers.Trackers(folder, settings) as opened:
        opened.open()
        for line in lines:
            with (folder / "metrics.jsonl").open("a") as file:
                print(json.dumps(line), file=file)
            opened.write(line)
    return json.loads((folder / "trackers.json").read_text())[tracker]


def line(step, value):
    return {"step": step, "wall_time": float(step), SCORE: value}


def test_each_mlflow_record_holds_the_lines_of_one_folder(mlflow, tmp_path):
    def history(record):
        points = mlflow.MlflowClient().get_metric_history(record, SCORE)
        return [point.value for point in sorted(points, key=lambda point: point.step)]

    first = mirror(tmp_path / "first", line(1, 1.0))
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    shutil.copytree(tmp_path / "first", tmp_path / "elsewhere")
    assert history(mirror(tmp_path / "copy", line(2, 7.0), line(3, 8.0))) == [1, 7, 8]
    assert mirror((tmp_path / "first").rename(tmp_path / "moved"), line(2, 2.0)) == first
    # As on another machine, this copy cannot see that its original remains.
    assert history(mirror(tmp_path / "elsewhere", line(2, 5.0))) == [1, 5]
    assert history(first) == [1, 2]
    for damage in ("", "[1]", '{"mlflow": "gone"}'):
        (tmp_path / "moved/trackers.json").write_text(damage)
        assert history(mirror(tmp_path / "moved")) == [1, 2]


def test_mlflow_gets_its_experiment_and_long_names_but_no_secrets(mlflow, tmp_path, monkeypatch):
    chosen = mlflow.create_experiment("pumps")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", chosen)
    long = {f"eval/info/{'x' * 300}{end}": 1.0 for end in "ab"}
    given = {"env_kwargs": {"plant": {"api_token": "s3cr3t"}}, "eval_env_kwargs": {"pwd": "s3cr3t"}}
    record = mlflow.get_run(mirror(tmp_path / ("n" * 255), line(1, 1.0) | long, **given))
    assert (record.info.experiment_id, len(record.data.metrics)) == (chosen, 4)
    [uploaded] = tmp_path.glob("mlruns/**/config.toml")
    for text in (str(record.data), uploaded.read_text()):
        assert "api_token" in text and "s3cr3t" not in text


def test_training_goes_on_while_a_tracker_hangs_and_no_line_is_lost(tmp_path, monkeypatch, caplog):
    written, got = threading.Event(), []

    class Hanging(trackers._MLflow):
        id, last_step, end = "a", -1, mock.Mock()

        def connect(self, *_):
            self.failures = [ConnectionError("503")]

        def send(self, lines):
            if self.failures:
                assert written.wait(30)
                raise self.failures.pop()
            got.extend(lines)

    monkeypatch.setattr(trackers, "_MLflow", Hanging)
    (tmp_path / "metrics.jsonl").touch()
    with trackers.Trackers(tmp_path, resolve(ONLINE, {"mlflow": True}, None)) as opened:
        opened.open()
        for each in (lines := [line(step, 0.0) for step in range(3)]):
            opened.write(each)
        written.set()
    assert got == lines and Hanging.end.called
    assert caplog.text.count("mlflow has failed (503)") == 1


def test_a_deleted_wandb_run_gets_a_new_record_without_secrets(tmp_path, monkeypatch):
    import wandb

    deleted, init = mirror(tmp_path / "run", line(1, 1.0), tracker="wandb"), wandb.init

    def refusing(**options):
        if options["id"] == deleted:
            raise wandb.errors.CommError("This run has been deleted.")
        return init(**options)

    monkeypatch.setattr(wandb, "init", refusing)
    new = mirror(tmp_path / "run", tracker="wandb", env_kwargs={"token": "s3cr3t"})
    [folder] = tmp_path.glob(f"wandb/offline-run-*-{new}")
    found = list(wandb_records(folder))
    assert new != deleted and sum(each.HasField("history") for each in found) == 1
    assert "s3cr3t" not in str(found)


@pytest.mark.parametrize(
    ("name", "variable", "off", "on"),
    [
        ("mlflow", "MLFLOW_DISABLE_TELEMETRY", "true", "false"),
        ("wandb", "WANDB_ERROR_REPORTING", "false", "true"),
    ],
)
def test_usage_reporting_is_off_unless_chosen(tmp_path, monkeypatch, name, variable, off, on):
    monkeypatch.setitem(sys.modules, name, None)  # so the library itself never sees the variable
    for chosen in ({}, {variable: on}):
        with mock.patch.dict(os.environ):
            del os.environ[variable]
            os.environ.update(chosen)
            with pytest.raises(tfrl.UsageError):
                mirror(tmp_path / "run", tracker=name)
            assert os.environ[variable] == chosen.get(variable, off)
