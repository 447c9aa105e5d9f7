"""Trains an agent on logged experience. The same command again resumes the run.

    python -m binaries.train_offline --env_name=hopper-medium-v2 [--agent=td3_bc]
    python -m binaries.train_offline --dataset=plant_log.csv [--env_name=MyPlant-v0]

A step is one update. With --agent, --help shows that agent's flags.
"""

from tfrl.commands import cli, process
from tfrl.training.resolution import OFFLINE


def main(argv: list[str]) -> None:
    request = cli.parse_training_flags(argv, __doc__, OFFLINE)
    process.set_up_tensorflow()
    from tfrl.training.functions import train

    train(request)


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
