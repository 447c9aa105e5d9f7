"""Writes a saved policy in a form that runs without tfrl, with its normalisation and scaling.

python -m binaries.export --run_dir=runs/sac-Hopper-v4-seed42 --output=policy
python -m binaries.export --run_dir=runs/sac-Hopper-v4-seed42 --format=tflite --output=p.tflite
"""

from tfrl import cli, process
from tfrl.config import section


def main(argv: list[str]) -> None:
    # This imports TensorFlow, which must wait until `cli.run` has set the process up.
    from tfrl.runs.exporting import ExportConfig, export_policy

    config = section(ExportConfig, cli.parse_sections(argv, __doc__, [ExportConfig]))
    with process.hidden_notices():
        signature = export_policy(config)
    print(f"Wrote {config.output}.")
    for side, tensors in signature.items():
        for name, spec in tensors.items():
            shape = ", ".join(map(str, ["batch", *spec.shape[1:]]))
            print(f"  {side[:-1]:6}  {name}: {spec.dtype.name} [{shape}]")


if __name__ == "__main__":
    cli.run(main)
