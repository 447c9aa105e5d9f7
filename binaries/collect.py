"""Records a saved policy's experience in D4RL's layout.

python -m binaries.collect --run_dir=runs/sac-Hopper-v4-seed42 --num_steps=100000 --output=a.hdf5
"""

from tfrl import cli, process
from tfrl.config import section
from tfrl.runs.choices import RecordingConfig

SECTIONS = [RecordingConfig]


def main(argv: list[str]) -> None:
    config = section(RecordingConfig, cli.parse_sections(argv, __doc__, SECTIONS))
    process.set_up_tensorflow_on_host()
    from tfrl.runs.recording import record

    print(f"Wrote {config.num_steps:,} transitions to {record(config)}.")


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
