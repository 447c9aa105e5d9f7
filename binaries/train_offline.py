"""Trains an agent on logged experience. The same command again resumes the run.

    python -m binaries.train_offline --env_name=hopper-medium-v2 [--agent=td3_bc]
    python -m binaries.train_offline --dataset=plant_log.csv [--env_name=MyPlant-v0]

A step is one update. With --agent, --help shows that agent's flags.
"""

import tfrl
from tfrl import cli


def main(argv: list[str]) -> None:
    # This imports TensorFlow, which must wait until `cli.run` has set the process up.
    from tfrl.training.offline import OFFLINE

    tfrl.train_offline(**cli.parse_training_flags(argv, __doc__, OFFLINE))


if __name__ == "__main__":
    cli.run(main)
