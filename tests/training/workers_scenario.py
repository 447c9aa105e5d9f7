"""Two workers against one, and the loss of a worker. `test_workers.py` runs this."""

import json
import os
import time
from pathlib import Path

import numpy as np
import psutil

import tfrl
from tests.helpers import STATED_UNITS, TINY_ON_POLICY, as_flags, curves, run_python, start_python
from tfrl.runs.checkpoints import load_checkpoint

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
COMMAND = "-m", "binaries.train_online", *as_flags(SETTINGS)

# The command, in a worker that keeps its rollouts.
KEEPING = """
import json, os, numpy as np
from binaries.train_online import main
from tfrl.commands import cli

def keeping(argv):
    from tfrl.training.loops.on_policy import OnPolicyLoop
    complete, rank = OnPolicyLoop._complete, json.loads(os.environ["TF_CONFIG"])["task"]["index"]
    def keep(loop, rollout):
        rollout = complete(loop, rollout)
        np.savez(f"rollout-{rank}-{loop.step:03}.npz", *rollout.arrays())
        return rollout
    OnPolicyLoop._complete = keep
    main(argv)

cli.run(keeping)
"""


def start_by_hand(rank, port, *arguments):
    place = {"worker": [f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}"]}
    os.environ["TF_CONFIG"] = json.dumps(
        {"cluster": place, "task": {"type": "worker", "index": rank}}
    )
    worker = start_python(*arguments, cwd=".")
    del os.environ["TF_CONFIG"]
    return worker


def variables(run_name):
    _, *documents = load_checkpoint(Path("runs", run_name))
    return [d["worker"][0]["variables"] for d in documents if "worker" in d] or documents[0][
        "variables"
    ]


def wait_for_stall(process):
    while len([*Path().glob("stalled-*")]) < 2:
        assert process.poll() is None, process.communicate()
        time.sleep(0.2)
    pids = sorted(int(path.name.partition("-")[2]) for path in Path().glob("stalled-*"))
    for path in Path().glob("stalled-*"):
        path.unlink()
    return pids


def two_workers_equal_one_on_the_joined_batch():
    from tfrl.training.loops.on_policy import OnPolicyLoop

    arguments = "-c", KEEPING, *COMMAND[2:], "--run_name=whole"
    workers = [start_by_hand(rank, 7100, *arguments) for rank in range(2)]
    (chief_says, _), others_say = (worker.communicate() for worker in workers)
    assert [worker.returncode for worker in workers] == [0, 0], others_say
    assert "Finished" in chief_says and not others_say[0], others_say
    assert "opens its port" in others_say[1] and others_say[1].count("\n") == 1, others_say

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


def a_lost_worker_stops_the_other_and_the_command_resumes():
    Path("stall").touch()
    workers = [start_by_hand(rank, 7200, *COMMAND, "--run_name=broken") for rank in range(2)]
    wait_for_stall(workers[0])
    workers[1].kill()
    Path("stall").unlink()
    _, err = workers[0].communicate()
    assert workers[0].returncode and "Another worker has stopped" in err, err

    out, _ = run_python(*COMMAND, "--run_name=broken", "--num_workers=2", cwd=".")
    assert "Resuming runs/broken at step" in out, out
    for name, value in variables("whole")[1].items():
        assert (variables("broken")[1][name] == value).all(), name
    assert curves(Path("runs/broken")) == curves(Path("runs/whole"))


def the_launcher_stops_all_when_one_dies():
    Path("stall").touch()
    flags = as_flags(
        TINY_ON_POLICY | STATED_UNITS | {"env_name": SETTINGS["env_name"], "agent": "a2c"}
    )
    with start_python(*COMMAND[:2], *flags, "--num_workers=2", cwd=".") as launcher:
        pids = wait_for_stall(launcher)
        # The closed connections of the runs before linger for a minute.
        connections = [c for c in psutil.net_connections() if c.status != psutil.CONN_TIME_WAIT]
        psutil.Process(pids[0]).kill()
        _, err = launcher.communicate()
    assert not connections, connections
    assert "network interface" not in err, err
    assert launcher.returncode == 1 and "so all have stopped" in err, err
    assert not any(map(psutil.pid_exists, pids))


def a_signal_to_every_process_saves_the_run():
    """As a job scheduler sends it."""
    Path("stall").touch()
    with start_python(*COMMAND, "--run_name=ended", "--num_workers=2", cwd=".") as launcher:
        for pid in [*wait_for_stall(launcher), launcher.pid]:
            psutil.Process(pid).terminate()
        Path("stall").unlink()
        _, err = launcher.communicate()
    assert next(load_checkpoint(Path("runs/ended")))["step"] == 80, err
    assert "Error" not in err, err


if __name__ == "__main__":
    two_workers_equal_one_on_the_joined_batch()
    a_lost_worker_stops_the_other_and_the_command_resumes()
    the_launcher_stops_all_when_one_dies()
    a_signal_to_every_process_saves_the_run()
