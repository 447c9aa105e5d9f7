"""Records the experience of a saved policy, or with --baselines of a rule, in D4RL's layout.

python -m binaries.collect --run_dir=runs/sac-Hopper-v4-seed42 --num_steps=100000 --output=a.hdf5
"""

from tfrl.commands import cli, process
from tfrl.commands.policy_flags import RecordingConfig
from tfrl.config.fields import section
from tfrl.config.flags import parse_sections

SECTIONS = [RecordingConfig]


def main(argv: list[str]) -> None:
    config = section(RecordingConfig, parse_sections(argv, __doc__, SECTIONS))
    process.set_up_tensorflow_on_host()
    from tfrl.commands.collect import record

    print(f"Wrote {config.num_steps:,} transitions to {record(config)}.")


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
