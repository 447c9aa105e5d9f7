"""One run that is stopped in every way, against an unbroken one. `test_kills.py` runs this."""

import functools
import importlib
import os
import resource
import signal
from pathlib import Path

from tests.training.forks import Command  # first, as it sets up TensorFlow

# isort: split
from tests.helpers import TINY, as_flags, curves, run_python, weights
from tfrl.training.loops.off_policy import OffPolicyLoop

FLAGS = as_flags(
    TINY
    | {
        "env_name": "Hopper-v4",
        "agent": "ddpg",
        "num_envs": 2,
        "subprocess_envs": True,
        "normalize_observations": True,
        "normalize_rewards": True,
        "num_stack_frames": 2,
        "checkpoint_interval": 50,
        "max_timesteps": 260,
    }
)


def arrange(mishap, step):
    advance, state = OffPolicyLoop.advance, OffPolicyLoop.state

    def advance_with_mishap(loop, until, by_episode):
        if loop.step == step and mishap.startswith("SIG"):
            send = os.kill if mishap == "SIGKILL" else os.killpg
            send(os.getpid(), getattr(signal, mishap))
        if loop.step == step and mishap == "disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))  # less than a checkpoint
        advance(loop, loop.step + 1, by_episode)

    def state_with_mishap(loop):
        for part in state(loop):
            yield part
            if loop.step == step and mishap == "checkpoint":
                os.kill(os.getpid(), signal.SIGKILL)

    OffPolicyLoop.advance, OffPolicyLoop.state = advance_with_mishap, state_with_mishap


def train_until(mishap, step, status):
    prepare = functools.partial(arrange, mishap, step)
    return Command([*FLAGS, "--run_name=broken"], prepare).wait(status)


if __name__ == "__main__":
    importlib.import_module("gymnasium.envs.mujoco")  # once, for all the forks
    Command([*FLAGS, "--run_name=whole"]).wait()

    out, err = train_until("SIGINT", 32, 128 + signal.SIGINT)
    assert "Saved at step 34" in out, out
    assert "Traceback" not in err, err

    out, err = train_until("SIGTERM", 58, 128 + signal.SIGTERM)
    assert out.startswith("Resuming runs/broken at step 34."), out
    assert "Traceback" not in err, err

    out, _ = train_until("SIGKILL", 142, -signal.SIGKILL)
    assert out.startswith("Resuming runs/broken at step 60."), out

    out, _ = train_until("checkpoint", 200, -signal.SIGKILL)
    assert out.startswith("Resuming runs/broken at step 100."), out
    assert Path("runs/broken/checkpoints/.partial").exists()

    out, err = train_until("disk", 202, 1)
    assert out.startswith("Resuming runs/broken at step 150."), out
    assert "goes on from step 200" in err and "Traceback" not in err, err

    # A fresh interpreter, which shares neither addresses nor the seed of its hashes with the forks.
    out, err = run_python("-m", "binaries.train_online", *FLAGS, "--run_name=broken", cwd=".")
    assert out.startswith("Resuming runs/broken at step 200."), out
    assert "Warning" not in err, err
    assert weights(Path("runs/broken")) == weights(Path("runs/whole"))
    assert curves(Path("runs/broken")) == curves(Path("runs/whole"))
