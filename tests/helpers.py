"""Short runs, and reading what they leave behind."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tfrl.envs.factory import EnvConfig, open_envs, pipeline_for
from tfrl.envs.resume import resumable_runner
from tfrl.runs.checkpoints import load_checkpoint
from tfrl.runtime.variables import named_variables
from tfrl.types import ActionSpec, Transition
from tfrl.wrappers.checks import checked
from tfrl.wrappers.config import PipelineConfig
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.spaces import stack

ROOT = Path(__file__).parent.parent

TINY = {
    "hidden_sizes": "8",
    "sample_batch_size": 8,
    "replay_capacity": 50,
    "num_random_actions": 10,
    "start_training_timesteps": 10,
    "max_timesteps": 90,
    "log_interval": 20,
    "eval_interval": 30,
    "checkpoint_interval": 25,
    "eval_episodes": 2,
    "seed": 0,
}

# With these, a new run plays no steps to measure its units, which a toy would count as its own.
STATED_UNITS = {"normalize_observations": False, "reward_scale": 1}

_OF_REPLAY = (
    "sample_batch_size",
    "replay_capacity",
    "num_random_actions",
    "start_training_timesteps",
)
TINY_ON_POLICY = {k: v for k, v in TINY.items() if k not in _OF_REPLAY} | {
    "rollout_length": 8,
    "num_envs": 1,
    "xla": False,
}


def records(directory):
    return [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]


def curves(directory):
    """Every figure but the timings, from each of the three files that hold figures."""
    lines = [
        {tag: value for tag, value in record.items() if tag not in ("wall_time", "train/FPS")}
        for record in records(directory)
    ]
    events = EventAccumulator(str(directory / "tb"), purge_orphaned_data=False).Reload()
    scalars = {
        tag: [(event.step, event.value) for event in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
        if tag != "train/FPS"
    }
    return lines, scalars, np.load(directory / "eval_returns.npy").tolist()


def loop_state(directory):
    """The loop's part of the newest checkpoint."""
    return list(load_checkpoint(directory))[1]


def weights(directory):
    return {name: value.tobytes() for name, value in loop_state(directory)["variables"].items()}


def live_weights(trainer):
    return {name: v.numpy().tobytes() for name, v in named_variables(trainer.agent).items()}


def stored_rows(directory):
    """The buffer's fields, in the order of `Transition`, each of shape [T, num_envs, ...]."""
    [block] = [d for d in load_checkpoint(directory) if d.get("buffer") == "transitions"]
    return tf.nest.flatten(block["fields"])


def as_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def start_python(*arguments, cwd, prefix=(), **options):
    """A fresh interpreter that sees the checkout and nothing of the tests' set-up."""
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    return subprocess.Popen(
        [*prefix, sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def run_isolated(script, cwd):
    """Runs a script in a network namespace that has only a loopback interface.

    TensorFlow's servers listen on every interface, whatever address they are given. With process
    ids of its own too, the script can kill only what it started, and none of that outlives it.
    """
    unshare = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs Linux's user namespaces")
    reaper = ["sh", "-c", 'timeout 600 "$@"; exit', "sh"]  # process 1 must wait for orphans
    # As `ip link set lo up`.
    request = b"lo".ljust(16, b"\0") + b"A".ljust(24, b"\0")
    up = f"import fcntl, socket; own = socket.socket(); fcntl.ioctl(own, 0x8914, {request})"
    code = f"{up}; import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    return run_python("-c", code, cwd=cwd, prefix=[*unshare, *reaper])


def run_python(*arguments, cwd, status=0, **options):
    with start_python(*arguments, cwd=cwd, **options) as process:
        out, err = process.communicate()
    assert process.returncode == status, out + err
    return out, err


def bounded(size):
    return ActionSpec(bounds=((-1.0, 1.0),) * size)


def discrete(count):
    return ActionSpec((count,), scalar=True)


def pipeline_of(observations, actions, time_limit=None, **settings):
    return Pipeline(observations, actions, PipelineConfig(**settings), time_limit)


def encode_episode(pipeline, observations, mask=None):
    """What the agent sees at each step of an episode with these observations."""
    state, encoded, space = pipeline.initial_state(1), [], pipeline.observation_space
    for observation in observations:
        batch = stack(space, [checked(space, observation)])
        row, state = pipeline.observe(batch, mask and [mask], state)
        encoded.append(row[0])
    return np.array(encoded)


@contextlib.contextmanager
def running(source, count=1, seed=0, subprocesses=False, **settings):
    """Environments as training steps them."""
    config = EnvConfig(**settings)
    with open_envs(source, config, count, subprocesses) as envs:
        yield resumable_runner(envs, pipeline_for(envs, config), seed)


def play(runner, policy, steps):
    """So many steps of each sub-environment, of shape [steps, num_envs, ...]."""
    rows = []
    while len(rows) < steps:
        step = runner.step(np.asarray(policy(runner.observation)))
        rows += [] if step is None else [step]
    return Transition.stack(rows)
