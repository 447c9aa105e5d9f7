"""Writes a saved policy in a form that runs without tfrl, with its normalisation and scaling.

python -m binaries.export --run_dir=runs/sac-Hopper-v4-seed42 --output=policy
python -m binaries.export --run_dir=runs/sac-Hopper-v4-seed42 --format=onnx --output=p.onnx
"""

from tfrl.commands import cli, process
from tfrl.commands.policy_flags import ExportConfig
from tfrl.config.fields import section
from tfrl.config.flags import parse_sections
from tfrl.wrappers.rows import list_labels

SECTIONS = [ExportConfig]


def main(argv: list[str]) -> None:
    config = section(ExportConfig, parse_sections(argv, __doc__, SECTIONS))
    process.set_up_tensorflow_on_host()
    from tfrl.commands.export import export_policy

    signature = export_policy(config)
    print(f"Wrote {config.output}.")
    for side in ("inputs", "outputs"):
        for name, spec in signature[side].items():
            shape = ", ".join(map(str, ["batch", *spec.shape[1:]]))
            notes = [f"  {side[:-1]:6}  {name}: {spec.dtype.name} [{shape}]"]
            for kind, key in ("column", "columns"), ("player", "players"):
                notes += [f"{kind} {signature[key][name]!r}"] if name in signature[key] else []
            labels = signature["labels"].get("action" if name == "action_mask" else name, ())
            print("  ".join([*notes, list_labels(labels)]).rstrip())
            for part, (start, end) in signature["parts"].items() if name == "observations" else ():
                print(f"            observations[:, {start}:{end}] is {part!r}")


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
