"""Trains an agent by stepping an environment. The same command again resumes the run.

    python -m binaries.train_online --env_name=HalfCheetah-v4 [--agent=algae]

With --agent and --env_name, --help shows that agent's flags and its preset for that environment.
"""

import dataclasses

import tfrl
from tfrl import cli
from tfrl.config import option, options_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommandFlags:
    """The flags that are not settings of the run."""

    config: str | None = option(None, "A TOML file of settings, which flags override.")
    resume: bool = option(True, "With --noresume, start a new folder even if this run has one.")


def main(argv: list[str]) -> None:
    # These import TensorFlow, which must wait until `cli.run` has set the process up.
    from tfrl.envs.making import EnvConfig
    from tfrl.runs.settings import RunConfig, resolve
    from tfrl.training.online import SECTIONS

    # The agent decides which flags there are, so it is read first.
    common = options_of(CommandFlags) | options_of(RunConfig) | options_of(EnvConfig)
    first = cli.parse_flags(argv, common, known_only=True)
    choice = {name: value for name, value in first.items() if name in ("agent", "env_name")}
    settings = resolve(SECTIONS, choice, first.get("config"))

    groups = [
        ("Command", CommandFlags),
        *((str(section.__doc__), section) for section in (RunConfig, *SECTIONS)),
        (f"Agent {settings.values['agent']}", settings.agent_class.Config),
    ]
    cli.show_help_if_asked(argv, __doc__, groups, settings.values)
    tfrl.train_online(**cli.parse_flags(argv, options_of(CommandFlags) | settings.options))


if __name__ == "__main__":
    cli.run(main)
