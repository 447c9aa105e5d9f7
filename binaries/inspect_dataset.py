"""Describes a data set as training would read it, and what is suspect in it.

python -m binaries.inspect_dataset --dataset=plant_log.csv [--observation_columns='state_*']
"""

import json

from tfrl.commands import cli
from tfrl.commands.inspect_dataset import InspectFlags, inspect_dataset, print_facts
from tfrl.config.flags import parse_sections
from tfrl.datasets.sources import ReadingConfig

SECTIONS = [ReadingConfig, InspectFlags, cli.OutputFlags]


def main(argv: list[str]) -> None:
    given = parse_sections(argv, __doc__, SECTIONS)
    facts = inspect_dataset(given)
    if given.get("json"):
        print(json.dumps(facts))
    else:
        print_facts(facts)


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
