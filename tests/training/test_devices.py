"""There is no GPU here. A second logical CPU stands in for one, and mocks for its discovery."""

import json

import pytest
import tensorflow as tf

import tfrl
from tests.helpers import TINY, as_flags, run_python, start_python
from tests.studies.test_sweep import plan
from tests.training import placement
from tfrl.agents.catalogue import AGENTS
from tfrl.runtime import devices
from tfrl.studies.cluster import _needs
from tfrl.studies.planning import RayConfig

OWN = {"lenient_dqn": {"num_envs": 2, "update_interval": 4}}
OWN |= {
    name: {"env_name": "Follow-v0", "env_kwargs": {}, "action_bins": 3}
    for name in ("discrete_cql", "discrete_iql")
}
CASES = [
    *((name, OWN.get(name, {})) for name in AGENTS),
    ("dqn", {"env_name": "Spot-v0", "env_kwargs": {}, "image_features": 4, "prioritized": True}),
    ("ppo", {"recurrent": True, "sequence_length": 4, "normalize_observations": True}),
    ("dqn", {"xla": True, "n_step": 2, "update_interval": 4}),
    ("sac", {"xla": True, "normalize_observations": True, "normalize_rewards": True}),
    ("ppo", {"xla": True}),
    ("td3", {"update_interval": 8, "normalize_observations": True}),  # which acts in NumPy
]
# docs/devices.md states these. They count each copy once, also where it lies in a loop.
MOST_CROSSINGS, MOST_WITH_MANY_LOOPS = 30, 60
WITH_MANY_LOOPS = "ppo", "prolonet", "lenient_dqn"


@pytest.mark.long
def test_on_two_devices_every_agent_ends_with_the_same_bits_and_fits_a_gpu(tmp_path):
    arguments = "-m", "tests.training.devices_scenario", json.dumps(CASES)
    with start_python(*arguments, cwd=tmp_path) as process:
        try:
            out, err = process.communicate(timeout=1_200)  # only so that a hang ends
        finally:
            process.kill()
    assert process.returncode == 0, err[-3_000:]
    counts = [*map(json.loads, out.splitlines())]
    print(counts)
    assert len(counts) == sum("xla" not in variant for _, variant in CASES)
    for name, count in counts:
        assert 0 < count <= (MOST_WITH_MANY_LOOPS if name in WITH_MANY_LOOPS else MOST_CROSSINGS)


def test_the_registry_check_finds_an_op_without_a_gpu_kernel():
    with tf.Graph().as_default() as graph, tf.device(placement.DEVICE):
        tf.split(tf.zeros([3], tf.uint8), [1, 2], name="bytes")
        tf.split(tf.zeros([3]), [1, 2], name="floats")
    assert placement.without_gpu_kernel(graph.as_graph_def()) == {"SplitV bytes"}


@pytest.mark.long
def test_the_command_names_its_device_and_its_policy_loads_without_it(tmp_path):
    settings = TINY | {"env_name": "Pendulum-v1", "agent": "ddpg", "max_timesteps": 14}
    flags = as_flags(settings | {"run_name": "run", "device": "cpu:1", "max_episode_steps": 5})
    out, _ = run_python("-m", "binaries.train_online", *flags, cwd=tmp_path)
    assert "\nDevice: cpu:1\n" in out
    assert abs(tfrl.load_policy(tmp_path / "runs/run")([1.0, 0.0, 0.0])) <= 2


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """One with an NVIDIA card that TensorFlow does not see."""
    card = tmp_path / "pci" / "0000:01:00.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    monkeypatch.setattr(devices, "_PCI_DEVICES", card.parent)
    monkeypatch.setattr(devices, "_DRIVER", tmp_path / "nvidiactl")
    monkeypatch.setattr(devices, "_cards", list)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [kind] * (kind == "CPU"))
    monkeypatch.setattr(devices, "_split_cpu", lambda count: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return tmp_path


def test_a_card_that_cannot_be_used_is_explained(machine, monkeypatch, caplog):
    assert devices.choose_device("cpu").name == "cpu:0"
    assert not caplog.text
    assert devices.choose_device("auto").name == "cpu:0"
    assert "driver is not loaded" in caplog.text
    (machine / "nvidiactl").touch()
    with pytest.raises(tfrl.UsageError, match=r"\[(and-)?cuda\].*--device=cpu"):
        devices.choose_device("gpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(tfrl.UsageError, match="CUDA_VISIBLE_DEVICES hides it"):
        devices.choose_device("gpu")


def test_a_command_takes_one_card_and_makes_it_grow_and_repeat(monkeypatch):
    visible, done = ["first", "second"], []
    monkeypatch.setattr(devices, "owns_process", True)
    monkeypatch.setattr(devices, "_cards", visible.copy)
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda cards, _: visible.__init__(cards))
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda *a: done.append(a))
    monkeypatch.setattr(
        tf.config.experimental, "enable_op_determinism", lambda: done.append("same")
    )
    monkeypatch.setattr(tf.random, "set_seed", lambda seed: None)
    with pytest.raises(tfrl.UsageError, match="sees only 2"):
        devices.choose_device("gpu:2")
    assert devices.choose_device("gpu:1") == devices.Device("gpu:1", "/device:GPU:0")
    assert (visible, done) == (["second"], [("first", True), ("second", True), "same"])
    devices.choose_device("cpu")
    assert not visible


def test_workers_get_a_card_each_or_none(monkeypatch, caplog):
    monkeypatch.setattr(devices, "_cards", lambda: ["card"] * 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,2,7")
    assert devices.cards_for_workers("auto", 2) == ["4", "2"]
    assert devices.cards_for_workers("cpu", 2) == devices.cards_for_workers("auto", 4) == []
    assert "so all run on the CPU" in caplog.text
    with pytest.raises(tfrl.UsageError, match="Lower num_workers"):
        devices.cards_for_workers("gpu", 4)


def test_a_sweeps_runs_use_only_the_gpus_that_they_reserve():
    assert plan("--env_names=A")[0].arguments["device"] == "cpu"
    assert "device" not in plan("--env_names=A", "--gpus_per_run=0.5")[0].arguments
    assert [_needs(RayConfig(gpus_per_run=0.5), workers)["GPU"] for workers in (1, 3)] == [0.5, 3]
    with pytest.raises(tfrl.UsageError, match="Use --gpus_per_run"):
        plan("--env_names=A", "--device=gpu")


@pytest.mark.parametrize(("device", "message"), [("cuda", "must be auto"), ("gpu:99", "no GPU")])
def test_a_device_that_is_not_there_leaves_no_folder(train, tmp_path, device, message):
    with pytest.raises(tfrl.UsageError, match=message):
        train(device=device)
    assert not (tmp_path / "runs").exists()
