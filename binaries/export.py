"""Writes a saved policy in a form that runs without tfrl, with its normalisation and scaling.

python -m binaries.export --run_dir=runs/sac-Hopper-v4-seed42 --output=policy
python -m binaries.export --run_dir=runs/sac-Hopper-v4-seed42 --format=onnx --output=p.onnx
"""

from tfrl.commands import cli, process
from tfrl.commands.policy_flags import ExportConfig
from tfrl.config.fields import section
from tfrl.config.flags import parse_sections

SECTIONS = [ExportConfig]


def main(argv: list[str]) -> None:
    config = section(ExportConfig, parse_sections(argv, __doc__, SECTIONS))
    process.set_up_tensorflow_on_host()
    from tfrl.commands.export import export_policy, print_signature

    signature = export_policy(config)
    print(f"Wrote {config.output}.")
    print_signature(signature)


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
