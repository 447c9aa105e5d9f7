"""Searches for an agent's best settings on your task, and writes them to best.toml.

    python -m binaries.tune --agent=ppo --env_name=my_module:make_env --max_timesteps=50000 \\
        --trials=20 --save_dir=search

Poor trials are stopped early. The best few, and the defaults, are then trained on fresh seeds.
The same command again goes on with the search.
"""

from tfrl.commands import cli, process
from tfrl.config.fields import section
from tfrl.config.flags import parse_sections
from tfrl.errors import needs_extra
from tfrl.studies.planning import RayConfig
from tfrl.studies.search_plan import SearchPlan, TuneConfig

SECTIONS = [TuneConfig, RayConfig]


def main(argv: list[str]) -> None:
    given = parse_sections(argv, __doc__, SECTIONS, known_only=True)
    process.set_up_tensorflow()
    plan = SearchPlan(section(TuneConfig, given), section(RayConfig, given), argv)
    with needs_extra("tune", "A search"):
        from tfrl.studies.tuning import run_search

    run_search(plan)


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
