"""A sweep on two nodes, and then a search that starts its own Ray. `test_sweep.py` runs this.

Most of the time goes to importing TensorFlow, so this starts as few processes as it can.
"""

import concurrent.futures
import contextlib
import io
import os
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest

import tfrl
from binaries import sweep
from tests.helpers import STATED_UNITS, TINY, as_flags, start_python, weights
from tfrl.studies.cluster import private_environment

ENV = "tests.toys:Stalling-v0"  # which waits at its step 40 while the file `stall` exists
SETTINGS = TINY | STATED_UNITS | {"agent": "tests.toys:Probe"}
FLAGS = as_flags({name: value for name, value in SETTINGS.items() if name != "seed"})
NODE = {"num_cpus": 1, "object_store_memory": 80 * 2**20}


def kill(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    for process in [raylet, *raylet.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@contextlib.contextmanager
def stalled(runs, has_ended):
    """Waits until so many runs stand still in mid-run, and lets them go on afterwards."""
    while len([*Path().glob("stalled-*")]) < runs and not has_ended():
        time.sleep(0.2)
    try:
        yield
    finally:
        for path in Path().glob("stall*"):
            path.unlink()


def check_loopback_only():
    found = {c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN}
    assert found and all("127.0.0.1" in a.ip or a.ip == "::1" for a in found), found


def train_alone(seed, save_dir):
    return tfrl.train_online(ENV, **SETTINGS | {"seed": seed, "save_dir": save_dir}).directory


def sweep_on_two_nodes():
    from ray.cluster_utils import Cluster  # only now, as Ray reads the environment

    train_alone(2, "runs")  # which the sweep must find, and not train again
    cluster = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False})
    second = cluster.add_node(**NODE)
    flags = f"--env_names=Nothing-v0,{ENV}", "--seeds=0,1,2", f"--ray_address={cluster.address}"

    def kill_the_second_node():
        with stalled(2, has_ended=lambda: printed.closed):
            check_loopback_only()
            kill(second)

    Path("stall").touch()
    with concurrent.futures.ThreadPoolExecutor() as pool, io.StringIO() as printed:
        killing = pool.submit(kill_the_second_node)
        with contextlib.redirect_stdout(printed), pytest.raises(tfrl.TfrlError) as failure:
            sweep.main(["sweep", *FLAGS, *flags])
        out = printed.getvalue()
    cluster.shutdown()
    assert "3 of 6 runs failed" in str(failure.value), out
    killing.result()
    assert out.startswith("6 runs in") and "1 finished." in out, out
    assert (out.count("Unknown environment Nothing-v0"), out.count("Finished")) == (3, 2), out
    for seed in (0, 1):
        [directory] = Path("runs").glob(f"*Stalling-v0-seed{seed}*")
        assert weights(directory) == weights(train_alone(seed, "alone"))


def search_on_a_private_ray():
    flags = f"--env_name={ENV}", "--save_dir=s", "--start_training_timesteps=1000"
    sizes = "--trials=2", "--finalists=1", "--final_seeds=1"
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # so that Ray starts one worker
    Path("stall").touch()
    with start_python("-m", "binaries.tune", *FLAGS, *flags, *sizes, cwd=".") as search:
        with stalled(1, has_ended=lambda: search.poll() is not None):
            assert search.poll() is None, search.communicate()
            check_loopback_only()
        out, err = search.communicate()
    assert search.returncode == 0, out + err
    assert (out.count("Finished"), out.count("  Warning: ")) == (2, 1), out  # of no update
    assert tfrl.train_online(config="s/best.toml").summary["steps"] == TINY["max_timesteps"]


if __name__ == "__main__":
    variables = private_environment(Path.cwd())
    variables |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "0"}
    with mock.patch.dict(os.environ, variables):  # which the search must set by itself
        sweep_on_two_nodes()
    search_on_a_private_ray()
