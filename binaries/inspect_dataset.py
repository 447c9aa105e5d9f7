"""Describes a data set as training would read it, and what is suspect in it.

python -m binaries.inspect_dataset --dataset=plant_log.csv [--observation_columns='state_*']
"""

import dataclasses
import json
import textwrap
from typing import Any

from tfrl.commands import cli
from tfrl.config.fields import option, section
from tfrl.config.flags import parse_sections
from tfrl.config.stored_names import check_file
from tfrl.datasets.encoding import fit_dataset
from tfrl.datasets.inspection import describe
from tfrl.datasets.readers.d4rl import CATALOGUE
from tfrl.datasets.sources import ReadingConfig, read_dataset
from tfrl.envs.factory import EnvConfig, make_env, time_limit
from tfrl.runs.folder import settings_in
from tfrl.wrappers.rows import list_labels

_MOST_LINES = 30  # of one field


@dataclasses.dataclass(frozen=True, kw_only=True)
class InspectFlags:
    """Settings beside the data's"""

    config: str | None = option(None, "A TOML file for train_offline, whose columns to read.")
    env_name: str = option("", "A Gymnasium id or D4RL name, whose spaces the data must fit.")
    env_kwargs: dict[str, Any] = option({}, "Arguments of the environment, as JSON.")


SECTIONS = [ReadingConfig, InspectFlags, cli.OutputFlags]


def main(argv: list[str]) -> None:
    given = parse_sections(argv, __doc__, SECTIONS)
    if file := given.pop("config", None):
        stated = settings_in(file) | given
        check_file({key: stated.get(key) for key in ("env_name", "env_kwargs")}, file, given)
        given = stated
    config, env_config = section(ReadingConfig, given), section(EnvConfig, given)
    source = config.dataset
    if d4rl := CATALOGUE.get(env_config.env_name):
        source, env_config = source or env_config.env_name, d4rl.task.applied_to(env_config)
    if env_config.env_name:
        with make_env(env_config.env_name, env_config) as env:
            dataset = read_dataset(source, config, time_limit(env))
            dataset = fit_dataset(dataset, env.get_wrapper_attr("adapter"))
    else:
        dataset = read_dataset(source, config, env_config.max_episode_steps)
    facts = describe(dataset)
    if given.get("json"):
        print(json.dumps(facts))
    else:
        show(facts)


def show(facts: dict[str, Any]) -> None:
    print(
        "{rows:,} rows, {transitions:,} transitions, {episodes:,} episodes".format(**facts), end=""
    )
    print(f", {facts['terminals']:,} of them terminal")
    print(f"Actions: {facts['action_space']}")
    print(f"Its own environment: {facts['env_name'] or 'none named'}")
    for field, names in facts["columns"].items():
        print(textwrap.fill(f"Read as {field}: {', '.join(names)}", 100, subsequent_indent="  "))
    for name, labels in facts["categories"].items():
        print(f"The category {name} has {len(labels):,} labels: {list_labels(labels)}")

    print(f"\n{'':32}{'min':>13}{'mean':>13}{'max':>13}")
    for field in ("episode_lengths", "episode_returns", "rewards"):
        if facts[field]:
            show_line(field.replace("_", " "), *facts[field].values())
    for field in ("observations", "actions"):
        spreads, names = list(zip(*facts[field].values(), strict=True)), facts["columns"][field]
        names = facts["observation_names"] if field == "observations" else names
        for index, spread in enumerate(spreads[:_MOST_LINES]):
            show_line(names[index] if len(names) == len(spreads) else f"{field}[{index}]", *spread)
        if len(spreads) > _MOST_LINES:
            print(f"... {len(spreads) - _MOST_LINES} more, which --json gives")

    print("\nSuspect:" if facts["suspect"] else "\nNothing is suspect.")
    for finding in facts["suspect"]:
        print(textwrap.fill(finding, 100, initial_indent="- ", subsequent_indent="  "))


def show_line(name: str, *numbers: float) -> None:
    print(f"{name:32}" + "".join(f" {number:>12.6g}" for number in numbers))


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
