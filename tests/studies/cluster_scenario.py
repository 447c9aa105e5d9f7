"""A sweep on a head and a second node, then on a Ray of its own. `test_sweep.py` runs this."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

import tfrl
from tests.helpers import TINY, as_flags, run_python, start_python, weights
from tfrl.studies.sweep import private_environment

ADDRESS = "127.0.0.1:6390"
SETTINGS = TINY | {"agent": "tests.toys:Probe"}
SWEEP = "-m", "binaries.sweep", *as_flags({k: v for k, v in SETTINGS.items() if k != "seed"})


def start_node(*flags):
    command = "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1", *flags
    memory = f"--object-store-memory={80 * 2**20}"
    return psutil.Popen([sys.executable, *command, memory], stdout=subprocess.DEVNULL)


def kill(node):
    for process in [*node.children(recursive=True), node] if node.is_running() else []:
        process.kill()


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.2)


def listeners():
    return {c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN}


def sweep_on_two_nodes():
    head = start_node("--head", "--port=6390", "--include-dashboard=false")
    nodes = [head]
    try:
        wait_for(lambda: any(address.port == 6390 for address in listeners()), head)
        nodes.append(start_node(f"--address={ADDRESS}"))
        # Each run stalls at its step 40 while this file exists, so that the kill is in mid-run.
        Path("stall").touch()
        flags = "--env_names=tests.toys:Stalling-v0", "--seeds=0,1", f"--ray_address={ADDRESS}"
        with start_python(*SWEEP, *flags, cwd=".") as sweep:
            wait_for(lambda: len([*Path().glob("stalled-*")]) == 2, sweep)
            assert all("127.0.0.1" in a.ip or a.ip == "::1" for a in listeners()), listeners()
            kill(nodes.pop())
            Path("stall").unlink()
            out, err = sweep.communicate()
        assert (sweep.returncode, out.count("Finished")) == (0, 2), out + err
    finally:
        for node in nodes:
            kill(node)


if __name__ == "__main__":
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
