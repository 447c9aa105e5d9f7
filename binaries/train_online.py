"""Trains an agent by stepping an environment. The same command again resumes the run.

    python -m binaries.train_online --env_name=HalfCheetah-v4 [--agent=algae]

With --agent and --env_name, --help shows that agent's flags and its preset for that environment.
"""

import tfrl
from tfrl import cli


def main(argv: list[str]) -> None:
    # This imports TensorFlow, which must wait until `cli.run` has set the process up.
    from tfrl.training.online import ONLINE

    tfrl.train_online(**cli.parse_training_flags(argv, __doc__, ONLINE))


if __name__ == "__main__":
    cli.run(main)
