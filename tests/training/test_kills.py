"""Fresh processes that are stopped in every way, and still end as an unbroken run does."""

import os
import signal

import pytest

from tests.helpers import TINY, as_flags, curves, run_python, start_python, weights

# The command, with a mishap arranged at a chosen step. Its arguments: the mishap, then the flags.
COMMAND = """
import os, resource, signal, sys
from binaries.train_online import main
from tfrl.commands import cli

def main_with_mishap(argv):
    from tfrl.training.loops.off_policy import OffPolicyLoop
    mishap, step = argv.pop(1).split("@")
    advance, documents = OffPolicyLoop.advance, OffPolicyLoop.state

    def advance_with_mishap(loop, until, by_episode):
        if loop.step == int(step) and mishap.startswith("SIG"):
            target = os.kill if mishap == "SIGKILL" else os.killpg
            target(os.getpid(), getattr(signal, mishap))
        if loop.step == int(step) and mishap == "disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))  # less than a checkpoint
        advance(loop, loop.step + 1, by_episode)

    def documents_with_mishap(loop):
        for document in documents(loop):
            yield document
            if loop.step == int(step) and mishap == "checkpoint":
                os.kill(os.getpid(), signal.SIGKILL)

    OffPolicyLoop.advance, OffPolicyLoop.state = advance_with_mishap, documents_with_mishap
    main(argv)

cli.run(main_with_mishap)
"""

FLAGS = as_flags(
    TINY
    | {
        "env_name": "Hopper-v4",
        "num_envs": 2,
        "subprocess_envs": True,
        "normalize_observations": True,
        "normalize_rewards": True,
        "num_stack_frames": 2,
        "checkpoint_interval": 50,
        "max_timesteps": 260,
    }
)


@pytest.mark.long
@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_every_way_of_stopping_resumes_to_the_bit(tmp_path):
    def sitting(mishap, status):
        # This returns only once the workers, who share the pipes, have gone too.
        arguments = "-c", COMMAND, mishap, *FLAGS, "--run_name=broken"
        return run_python(*arguments, cwd=tmp_path, status=status, start_new_session=True)

    command = "-m", "binaries.train_online", *FLAGS, "--run_name=whole"
    with start_python(*command, cwd=tmp_path) as unbroken:
        out, err = sitting("SIGINT@32", 128 + signal.SIGINT)
        assert "Saved at step 34" in out
        assert "Traceback" not in err
        unbroken.communicate()

    out, err = sitting("SIGTERM@58", 128 + signal.SIGTERM)
    assert out.startswith("Resuming runs/broken at step 34.")
    assert "Traceback" not in err

    out, _ = sitting("SIGKILL@142", -signal.SIGKILL)
    assert out.startswith("Resuming runs/broken at step 60.")

    out, _ = sitting("checkpoint@200", -signal.SIGKILL)
    assert out.startswith("Resuming runs/broken at step 100.")
    assert (tmp_path / "runs/broken/checkpoints/.partial").exists()

    out, err = sitting("disk@202", 1)
    assert out.startswith("Resuming runs/broken at step 150.")
    assert "goes on from step 200" in err
    assert "Traceback" not in err

    out, err = sitting("none@0", 0)
    assert out.startswith("Resuming runs/broken at step 200.")
    assert "Warning" not in err
    assert weights(tmp_path / "runs/broken") == weights(tmp_path / "runs/whole")
    assert curves(tmp_path / "runs/broken") == curves(tmp_path / "runs/whole")
