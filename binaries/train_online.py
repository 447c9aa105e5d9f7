"""Trains an agent by stepping an environment. The same command again resumes the run.

    python -m binaries.train_online --env_name=HalfCheetah-v4 [--agent=sac]

With no --agent it takes brisk, or AlgaeDICE (algae) on Gymnasium's MuJoCo tasks and where one of
AlgaeDICE's own flags is given. --help shows the flags and the preset of the agent that the rest of
the command chooses, so --agent=algae --help shows AlgaeDICE's.
"""

from tfrl.commands import cli, process
from tfrl.training.resolution import ONLINE


def main(argv: list[str]) -> None:
    request = cli.parse_training_flags(argv, __doc__, ONLINE)
    process.set_up_tensorflow()
    from tfrl.training.functions import train

    train(request)


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
