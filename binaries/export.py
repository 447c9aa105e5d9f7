"""Writes a saved policy in a form that runs without tfrl, with its normalisation and scaling.

python -m binaries.export --run_dir=runs/sac-Hopper-v4-seed42 --output=policy
python -m binaries.export --run_dir=runs/sac-Hopper-v4-seed42 --format=onnx --output=p.onnx
"""

from tfrl import cli, process
from tfrl.config import section
from tfrl.notices import hidden_notices
from tfrl.runs.choices import ExportConfig
from tfrl.wrappers.rows import list_labels

SECTIONS = [ExportConfig]


def main(argv: list[str]) -> None:
    config = section(ExportConfig, cli.parse_sections(argv, __doc__, SECTIONS))
    process.set_up_tensorflow_on_host()
    from tfrl.runs.exporting import export_policy

    with hidden_notices():
        signature = export_policy(config)
    print(f"Wrote {config.output}.")
    for side in ("inputs", "outputs"):
        for name, spec in signature[side].items():
            shape = ", ".join(map(str, ["batch", *spec.shape[1:]]))
            labels = list_labels(signature["labels"].get(name, ()))
            print(f"  {side[:-1]:6}  {name}: {spec.dtype.name} [{shape}]  {labels}".rstrip())


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
