"""Two workers against one, and the loss of a worker. `test_workers.py` runs this."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

from tests.training.forks import Command  # first, as it sets up TensorFlow

# isort: split
import numpy as np
import psutil

import tfrl
from tests.helpers import STATED_UNITS, TINY_ON_POLICY, as_flags, curves
from tfrl.runs.checkpoints import load_checkpoint
from tfrl.training.loops.on_policy import OnPolicyLoop

SETTINGS = (
    TINY_ON_POLICY
    | STATED_UNITS
    | {
        "agent": "ppo",
        "env_name": "tests.toys:Stalling-v0",
        "max_timesteps": 112,
        "num_epochs": 2,
        "normalize_observations": True,
        "normalize_rewards": True,
        "lr_schedule": "linear",
    }
)
FLAGS = as_flags(SETTINGS)
QUICK_FLAGS = as_flags(
    TINY_ON_POLICY | STATED_UNITS | {"env_name": SETTINGS["env_name"], "agent": "a2c"}
)


def start_by_hand(rank, port, flags, keep_rollouts=False):
    complete = OnPolicyLoop._complete

    def complete_and_keep(loop, rollout):
        rollout = complete(loop, rollout)
        np.savez(f"rollout-{rank}-{loop.step:03}.npz", *rollout.arrays())
        return rollout

    def prepare():
        cluster = {"worker": [f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}"]}
        task = {"type": "worker", "index": rank}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
        if keep_rollouts:
            OnPolicyLoop._complete = complete_and_keep

    return Command(flags, prepare)


def variables(run_name):
    _, *documents = load_checkpoint(Path("runs", run_name))
    return [d["worker"][0]["variables"] for d in documents if "worker" in d] or documents[0][
        "variables"
    ]


def wait_for_stall(command):
    while len([*Path().glob("stalled-*")]) < 2:
        assert command.is_running(), command.wait()
        time.sleep(0.2)
    pids = sorted(int(path.name.partition("-")[2]) for path in Path().glob("stalled-*"))
    for path in Path().glob("stalled-*"):
        path.unlink()
    return pids


def two_workers_finish_together():
    """On the way, their folder is copied as a kill would leave it."""
    Path("stall").touch()
    flags = [*FLAGS, "--run_name=whole"]
    workers = [start_by_hand(rank, 7100, flags, keep_rollouts=True) for rank in range(2)]
    wait_for_stall(workers[0])
    shutil.copytree("runs/whole", "runs/broken")
    Path("stall").unlink()
    (chief_says, _), others_say = (worker.wait() for worker in workers)
    assert "Finished" in chief_says and not others_say[0], others_say
    assert "opens its port" in others_say[1] and others_say[1].count("\n") == 1, others_say


def two_workers_equal_one_on_the_joined_batch():
    def joined(loop, rollout):
        first, second = (np.load(f"rollout-{r}-{loop.step // 2:03}.npz").values() for r in range(2))
        fields = [np.concatenate(pair, axis=1) for pair in zip(first, second, strict=True)]
        assert (fields[0][:, 0] != fields[0][:, 1]).all()  # each has episodes of its own
        return type(rollout)(
            *fields[:6], dict(zip(sorted(loop._spec.extras), fields[6:], strict=True))
        )

    OnPolicyLoop._complete = joined
    tfrl.train_online(**SETTINGS | {"num_envs": 2, "run_name": "alone"})
    (chief, other), alone = variables("whole"), variables("alone")
    for name in chief.keys() - {"reward_scaler/sums"}:
        assert (chief[name] == other[name]).all(), name
        np.testing.assert_allclose(chief[name], alone[name], rtol=1e-3, atol=1e-6, err_msg=name)


def a_lost_worker_stops_the_other():
    Path("stall").touch()
    workers = [start_by_hand(rank, 7200, [*QUICK_FLAGS, "--run_name=lost"]) for rank in range(2)]
    wait_for_stall(workers[0])
    workers[1].process.kill()
    Path("stall").unlink()
    _, err = workers[0].wait(status=1)
    assert "Another worker has stopped" in err, err


def the_launcher_resumes_them_to_the_bit():
    out, _ = Command([*FLAGS, "--run_name=broken", "--num_workers=2"]).wait()
    assert "Resuming runs/broken at step" in out, out
    for name, value in variables("whole")[1].items():
        assert (variables("broken")[1][name] == value).all(), name
    assert curves(Path("runs/broken")) == curves(Path("runs/whole"))


def the_launcher_opens_no_port_and_a_signal_to_every_process_saves_the_run():
    """A job scheduler sends its signal in this way."""
    Path("stall").touch()
    launcher = Command([*QUICK_FLAGS, "--run_name=ended", "--num_workers=2"])
    pids = wait_for_stall(launcher)
    # The closed connections of the runs before linger for a minute.
    connections = [c for c in psutil.net_connections() if c.status != psutil.CONN_TIME_WAIT]
    for pid in [*pids, launcher.process.pid]:
        psutil.Process(pid).terminate()
    Path("stall").unlink()
    _, err = launcher.wait(status=128 + signal.SIGTERM)
    assert not connections, connections
    assert next(load_checkpoint(Path("runs/ended")))["step"] == 80, err
    assert "Error" not in err and "network interface" not in err, err


if __name__ == "__main__":
    two_workers_finish_together()
    a_lost_worker_stops_the_other()
    the_launcher_resumes_them_to_the_bit()
    the_launcher_opens_no_port_and_a_signal_to_every_process_saves_the_run()
    two_workers_equal_one_on_the_joined_batch()  # last, as it runs TensorFlow in this process
