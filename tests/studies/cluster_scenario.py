"""A sweep on two nodes, then a sweep and a search on their own Ray. `test_sweep.py` runs this."""

import contextlib
import os
import time
from pathlib import Path

import psutil

import tfrl
from tests.helpers import STATED_UNITS, TINY, as_flags, run_python, start_python, weights
from tfrl.studies.cluster import private_environment

SETTINGS = TINY | STATED_UNITS | {"agent": "tests.toys:Probe"}
SWEEP = "-m", "binaries.sweep", *as_flags({k: v for k, v in SETTINGS.items() if k != "seed"})
NODE = {"num_cpus": 1, "object_store_memory": 80 * 2**20}


def kill(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    for process in [raylet, *raylet.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.2)


def check_loopback_only():
    found = {c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN}
    assert found and all("127.0.0.1" in a.ip or a.ip == "::1" for a in found), found


def sweep_on_two_nodes():
    from ray.cluster_utils import Cluster  # only now, as Ray reads the environment

    cluster = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False})
    second = cluster.add_node(**NODE)
    # Each run stalls at its step 40 while this file exists, so that the kill is in mid-run.
    Path("stall").touch()
    flags = "--env_names=tests.toys:Stalling-v0", "--seeds=0,1", f"--ray_address={cluster.address}"
    sweep = start_python(*SWEEP, *flags, cwd=".")
    wait_for(lambda: len([*Path().glob("stalled-*")]) == 2, sweep)
    check_loopback_only()
    kill(second)
    Path("stall").unlink()
    out, err = sweep.communicate()
    cluster.shutdown()
    assert (sweep.returncode, out.count("Finished")) == (0, 2), out + err


if __name__ == "__main__":
    before = dict(os.environ)
    os.environ.update(private_environment(Path.cwd()))
    os.environ.update(RAY_health_check_period_ms="1000", RAY_health_check_initial_delay_ms="0")
    sweep_on_two_nodes()
    for seed, directory in enumerate(sorted(Path("runs").iterdir())):
        alone = tfrl.train_online(
            "tests.toys:Stalling-v0", **SETTINGS | {"seed": seed, "save_dir": "alone"}
        )
        assert weights(directory) == weights(alone.directory)

    flags = "--env_names=Nothing-v0,tests.toys:Stalling-v0", "--seeds=1,2"
    out, err = run_python(*SWEEP, *flags, cwd=".", status=1)
    assert out.startswith("4 runs in") and "1 finished." in out, out
    assert (out.count("Unknown environment Nothing-v0"), out.count("Finished")) == (2, 1), out
    assert "2 of 4 runs failed" in err, err

    tune = "-m", "binaries.tune", *SWEEP[2:], "--env_name=tests.toys:Stalling-v0", "--save_dir=s"
    tune += "--trials=2", "--finalists=1", "--final_seeds=1", "--start_training_timesteps=1000"
    Path("stall").touch()
    for path in Path().glob("stalled-*"):
        path.unlink()
    os.environ.clear()
    os.environ.update(before)  # so that the search must set its Ray up by itself
    with start_python(*tune, cwd=".") as search:
        wait_for(lambda: any(Path().glob("stalled-*")), search)
        check_loopback_only()
        Path("stall").unlink()
        out, err = search.communicate()
    assert search.returncode == 0, out + err
    assert (out.count("Finished"), out.count("  Warning: ")) == (2, 1), out  # of no update
    assert tfrl.train_online(config="s/best.toml").summary["steps"] == TINY["max_timesteps"]
