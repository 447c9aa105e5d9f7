"""What `inspect_dataset` does: reading data as training would, and printing its facts."""

import dataclasses
import textwrap
from typing import Any

from tfrl.config.fields import option, section
from tfrl.config.stored_names import check_file
from tfrl.datasets.encoding import fit_dataset
from tfrl.datasets.inspection import describe
from tfrl.datasets.readers.d4rl import CATALOGUE
from tfrl.datasets.sources import ReadingConfig, read_dataset
from tfrl.envs.factory import EnvConfig, open_envs, pipeline_for
from tfrl.runs.folder import settings_in
from tfrl.wrappers.rows import list_labels

_MOST_LINES = 30  # of one field


@dataclasses.dataclass(frozen=True, kw_only=True)
class InspectFlags:
    """Further settings"""

    config: str | None = option(
        None, "Read the columns that this TOML file for train_offline names."
    )
    env_name: str = option(
        "", "Check that the data fits the spaces of this Gymnasium id or D4RL name."
    )
    env_kwargs: dict[str, Any] = option(
        {}, "Make the environment with the arguments in this JSON object."
    )


def inspect_dataset(given: dict[str, Any]) -> dict[str, Any]:
    """Reads the data set that the flags name, and returns what `describe` finds in it."""
    if file := given.get("config"):
        stated = settings_in(file) | given
        check_file({key: stated.get(key) for key in ("env_name", "env_kwargs")}, file, given)
        given = stated
    config, env_config = section(ReadingConfig, given), section(EnvConfig, given)
    source = config.dataset
    if d4rl := CATALOGUE.get(env_config.env_name):
        source, env_config = source or env_config.env_name, d4rl.task.applied_to(env_config)
    if env_config.env_name:
        with open_envs(env_config.env_name, env_config) as envs:
            dataset = read_dataset(source, config, envs.time_limit)
            dataset = fit_dataset(dataset, pipeline_for(envs, env_config))
    else:
        dataset = read_dataset(source, config, env_config.max_episode_steps)
    return describe(dataset)


def print_facts(facts: dict[str, Any]) -> None:
    """Prints what `inspect_dataset` returns."""
    print(
        f"{facts['rows']:,} rows, {facts['transitions']:,} transitions, "
        f"{facts['episodes']:,} episodes, {facts['terminals']:,} of them terminal"
    )
    print(f"Actions: {facts['action_space']}")
    print(f"Its own environment: {facts['env_name'] or 'none named'}")
    for field, names in facts["columns"].items():
        print(textwrap.fill(f"Read as {field}: {', '.join(names)}", 100, subsequent_indent="  "))
    for name, labels in facts["categories"].items():
        print(f"The category {name} has {len(labels):,} labels: {list_labels(labels)}")

    print(f"\n{'':32}{'min':>13}{'mean':>13}{'max':>13}")
    for field in ("episode_lengths", "episode_returns", "rewards"):
        if facts[field]:
            _print_row(field.replace("_", " "), *facts[field].values())
    for field in ("observations", "actions"):
        ranges = list(zip(*facts[field].values(), strict=True))
        names = facts["observation_names"] if field == "observations" else facts["columns"][field]
        if len(names) != len(ranges):
            names = [f"{field}[{index}]" for index in range(len(ranges))]
        for name, numbers in zip(names[:_MOST_LINES], ranges, strict=False):
            _print_row(name, *numbers)
        if len(ranges) > _MOST_LINES:
            print(f"... {len(ranges) - _MOST_LINES} more, which --json gives")

    print("\nSuspect:" if facts["suspect"] else "\nNothing is suspect.")
    for finding in facts["suspect"]:
        print(textwrap.fill(finding, 100, initial_indent="- ", subsequent_indent="  "))


def _print_row(name: str, *numbers: float) -> None:
    print(f"{name:32}" + "".join(f" {number:>12.6g}" for number in numbers))
