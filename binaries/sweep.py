"""Trains every combination of agents, tasks, seeds and a grid of flags, side by side on Ray.

    python -m binaries.sweep --agents=sac,td3 --env_names=Hopper-v4,Walker2d-v4 --seeds=0,1,2
    python -m binaries.sweep --agents=iql --datasets=log.csv --grid='{"expectile": [0.7, 0.9]}'

The same command again does only what is missing.
"""

import shlex

from tfrl.commands import cli, process
from tfrl.config.fields import section
from tfrl.config.flags import parse_sections
from tfrl.errors import TfrlError
from tfrl.studies.planning import RayConfig
from tfrl.studies.sweep import SweepConfig, plan_runs

SECTIONS = [SweepConfig, RayConfig]


def main(argv: list[str]) -> None:
    given = parse_sections(argv, __doc__, SECTIONS, known_only=True)
    sweep, ray = section(SweepConfig, given), section(RayConfig, given)
    process.set_up_tensorflow()
    from tfrl.studies.cluster import run_sweep

    runs = plan_runs(sweep, ray, argv)
    if failures := run_sweep(runs, ray):
        raise TfrlError(f"{len(failures)} of {len(runs)} runs failed: {', '.join(failures)}.")
    folder = shlex.quote(str(runs[0].directory.parent))
    print(f"Compare them: python -m binaries.report --save_dir={folder}")


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
