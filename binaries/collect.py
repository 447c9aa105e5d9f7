"""Records a saved policy's experience in D4RL's layout.

python -m binaries.collect --run_dir=runs/sac-Hopper-v4-seed42 --num_steps=100000 --output=a.hdf5
"""

from tfrl import cli
from tfrl.config import section


def main(argv: list[str]) -> None:
    # This imports TensorFlow, which must wait until `cli.run` has set the process up.
    from tfrl.runs.recording import RecordingConfig, record

    config = section(RecordingConfig, cli.parse_sections(argv, __doc__, [RecordingConfig]))
    print(f"Wrote {config.num_steps:,} transitions to {record(config)}.")


if __name__ == "__main__":
    cli.run(main)
