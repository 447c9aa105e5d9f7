"""Peak memory of DQN on Pong with a replay buffer of 1 million frames.

    python -m benchmarks.atari_memory

The buffer is written through when it is made, so a short run needs as much as a full one.
"""

import resource
import tempfile

import tfrl
from tfrl.commands import cli


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as save_dir:
        tfrl.train_online(
            "PongNoFrameskip-v4",
            agent="dqn",
            replay_capacity=1_000_000,
            start_training_timesteps=1_000,
            max_timesteps=2_000,
            save_dir=save_dir,
            quiet=True,
        )
    print(f"Peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    cli.run(main)
