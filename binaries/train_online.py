"""Trains an agent by stepping an environment. The same command again resumes the run.

    python -m binaries.train_online --env_name=HalfCheetah-v4 [--agent=algae]

With --agent and --env_name, --help shows that agent's flags and its preset for that environment.
"""

from tfrl import cli, process
from tfrl.runs.modes import ONLINE


def main(argv: list[str]) -> None:
    request = cli.parse_training_flags(argv, __doc__, ONLINE)
    process.set_up_tensorflow()
    from tfrl.training.trainer import train

    train(request)


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
