"""Runs that begin on one device and resume on two, with the threads of a command on four cores.

`test_devices.py` runs this, as a step that spans two devices could hang.
"""

import json
import os
import shutil
import sys

os.environ["TF_NUM_INTEROP_THREADS"] = "4"

import numpy as np
import tensorflow as tf

import tfrl
from tests.helpers import TINY, TINY_ON_POLICY, curves, weights
from tests.toys import follow_log
from tests.training import placement
from tfrl.agents.catalogue import find_agent
from tfrl.policies.saving import PolicyWriter
from tfrl.runtime.devices import choose_device

SHORT = {"max_timesteps": 48, "checkpoint_interval": 4, "log_interval": 4, "eval_interval": 0}


def check(name, variant):
    from tests.agents.cases import ONLINE, TASKS, kind_and_settings  # which runs an op

    kind, own = kind_and_settings(name, variant)
    task = {"env_name" if key == "env" else key: value for key, value in TASKS[kind].items()}
    tiny = TINY_ON_POLICY if find_agent(name).on_policy else TINY
    settings = tiny | SHORT | {"agent": name, "quiet": True} | task | own
    if name in ONLINE:
        train, settings = tfrl.train_online, {"xla": False} | settings
    else:
        train, settings = tfrl.train_offline, settings | {"dataset": "log.npz"}

    # An XLA step has no graph to check, so it resumes only late, with a buffer to restore.
    resumed_at = [24] if settings.get("xla") else [24, 4] if "prioritized" in own else [4]

    def copy_as_if_killed(record):
        if record["step"] in resumed_at:
            shutil.copytree("runs/one", f"runs/from-{record['step']}")

    one = train(run_name="one", device="cpu", callbacks=[copy_as_if_killed], **settings)
    for step in resumed_at:
        with placement.collected_steps() as steps:
            two = train(run_name=f"from-{step}", device="cpu:1", **settings)
        assert (one.summary["device"], two.summary["device"]) == ("cpu:0", "cpu:1")
        assert weights(two.directory) == weights(one.directory)
        assert curves(two.directory) == curves(one.directory)
    shutil.rmtree("runs")
    if settings.get("xla"):
        return
    assert any(node.device.endswith(placement.DEVICE) for step in steps for node in step.node)
    for step in steps:
        assert not placement.without_gpu_kernel(step), placement.without_gpu_kernel(step)
        assert not placement.replay_on_device(step), placement.replay_on_device(step)
    print(json.dumps([name, max(len(placement.crossings(step)) for step in steps)]), flush=True)


if __name__ == "__main__":
    choose_device("cpu:1")
    tf.config.experimental.enable_op_determinism()  # as on a GPU
    tf.config.optimizer.set_experimental_options({"remapping": False})  # fusions for a CPU
    PolicyWriter.save_graph = lambda self: None  # slow, and `test_devices.py` loads a real one
    np.savez("log.npz", **follow_log())
    for name, variant in json.loads(sys.argv[1]):
        print(name, variant, file=sys.stderr, flush=True)
        check(name, variant)
