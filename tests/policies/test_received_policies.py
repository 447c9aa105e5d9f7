"""A policy from someone else only computes, and reads nothing outside its folder."""

import os
import shutil
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfrl
from tests.helpers import ROOT
from tfrl.files import replacing
from tfrl.policies.allowed_ops import forbidden_parts
from tfrl.policies.export.converters import to_onnx

GRAPH = "checkpoints/policy-graph"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/v2/off_policy", tmp_path / "received")


def test_ops_with_effects_are_refused_however_deep_they_lie(folder, tmp_path):
    marker = tmp_path / "marker"

    @tf.function
    def effects():
        tf.io.write_file(str(marker), tf.io.read_file(str(folder / "config.toml")))
        tf.print("text", output_stream=f"file://{marker}")
        tf.numpy_function(marker.touch, [], [])
        tf.raw_ops.RestoreV2(
            prefix=str(marker), tensor_names=["a"], shape_and_slices=[""], dtypes=[tf.float32]
        )
        tf.raw_ops.ImmutableConst(dtype=tf.float32, shape=[1], memory_region_name=str(marker))
        return tf.cast(tf.size(tf.io.matching_files(f"{tmp_path}/*")), tf.float32)

    module = tf.Module()
    module.act = tf.function(lambda x: tf.cond(x > 0, effects, lambda: x))
    module.act.get_concrete_function(tf.TensorSpec([]))
    shutil.rmtree(folder / GRAPH)
    tf.saved_model.save(module, str(folder / GRAPH))
    ops = ["ImmutableConst", "MatchingFiles", "PrintV2", "PyFunc", "ReadFile", "RestoreV2"]
    found = forbidden_parts((folder / GRAPH / "saved_model.pb").read_bytes())
    assert found == [f"the op {name}" for name in [*ops, "WriteFile"]]
    with pytest.raises(tfrl.RunFolderError, match="not loaded, as it has the op ImmutableConst"):
        tfrl.load_policy(folder)
    assert not marker.exists()


@pytest.mark.parametrize("change", ["asset", "resource", "saver in use", "TensorFlow 1"])
def test_what_loading_itself_would_run_or_read_is_refused(folder, change):
    file = folder / GRAPH / "saved_model.pb"
    model = SavedModel.FromString(file.read_bytes())
    [graph] = model.meta_graphs
    if change == "TensorFlow 1":
        graph.ClearField("object_graph_def")
    elif change == "saver in use":
        names = [function.signature.name for function in graph.graph_def.library.function]
        restore = next(name for name in names if "restore" in name)
        graph.object_graph_def.nodes.add().function.concrete_functions.append(restore)
    else:
        getattr(graph.object_graph_def.nodes.add(), change).SetInParent()
    file.write_bytes(model.SerializeToString())
    with pytest.raises(tfrl.RunFolderError, match="A policy may only compute"):
        tfrl.load_policy(folder)


@pytest.mark.parametrize(
    "name", [GRAPH, f"{GRAPH}/variables/variables.index", "checkpoints/policy-latest.zip"]
)
def test_a_link_out_of_the_folder_is_refused_and_one_to_the_folder_is_not(folder, tmp_path, name):
    (tmp_path / "link").symlink_to(folder)
    tfrl.load_policy(tmp_path / "link")
    (folder / name).symlink_to((folder / name).rename(tmp_path / "outside"))
    with pytest.raises(tfrl.RunFolderError, match="outside the run's folder"):
        tfrl.load_policy(folder)


def test_nothing_is_written_through_a_link(tmp_path):
    (tmp_path / "mine").write_text("kept")
    (tmp_path / ".partial").symlink_to(tmp_path / "mine")
    with replacing(tmp_path / "summary.json") as file:
        file.write(b"new")
    assert (tmp_path / "mine").read_text() == "kept"


def test_every_stored_graph_and_ordinary_layers_are_allowed(tmp_path):
    layers = keras.layers
    stack = [layers.Conv1D(4, 2, activation="gelu"), layers.MaxPool1D(1), layers.Dropout(0.1)]
    stack += [layers.BatchNormalization(), layers.GroupNormalization(2), layers.GRU(2)]
    network, attend = keras.Sequential(stack), layers.MultiHeadAttention(1, 2)
    embed = layers.Embedding(3, 2)

    def act(x):
        tf.print(tf.debugging.check_numerics(tf.cast(x, tf.float32), "x"))
        return network(attend(embed(x), embed(x)), training=True) + tf.random.normal([])

    module = tf.Module()
    module.act = tf.function(act, autograph=False)
    module.weights = list(module.act.get_concrete_function(np.zeros((1, 3), np.int32)).variables)
    tf.saved_model.save(module, str(tmp_path))
    for file in [tmp_path / "saved_model.pb", *ROOT.glob("tests/stored/**/saved_model.pb")]:
        assert forbidden_parts(file.read_bytes()) == [], file


@pytest.mark.parametrize(("given", "expected"), [(None, "1"), ("0", "0")])
def test_onnx_runtime_reports_no_usage_unless_the_user_says_so(monkeypatch, given, expected):
    own = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    monkeypatch.setattr(os, "environ", own | ({"ORT_DISABLE_TELEMETRY": given} if given else {}))
    monkeypatch.setitem(sys.modules, "onnx", None)  # so that the libraries are never imported
    with pytest.raises(tfrl.UsageError, match="extra `onnx`"):
        to_onnx(None, {}, {}, {})
    assert os.environ["ORT_DISABLE_TELEMETRY"] == expected
