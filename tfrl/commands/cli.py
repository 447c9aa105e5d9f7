"""What the commands share: settings as absl flags, their help, and errors as messages."""

import dataclasses
import os
import select
import shutil
import signal
import sys
import textwrap
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from absl import flags

from tfrl.commands.process import set_up_signals_and_warnings, set_up_tensorflow
from tfrl.config.fields import Option, option, options_of, to_text
from tfrl.config.sections import RunConfig
from tfrl.config.stored_names import ARGUMENTS, NAMING
from tfrl.errors import TfrlError, UsageError, did_you_mean
from tfrl.runs.modes import algae_options
from tfrl.runs.settings import Mode, resolve, settings_in
from tfrl.training.request import Request, own_folder


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommandFlags:
    """Command"""

    config: str | None = option(None, "A TOML file of settings, which flags override.")
    resume: bool = option(True, "With --noresume, start a new folder even if this run has one.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OutputFlags:
    """Output"""

    json: bool = option(False, "Print one JSON object, with every number.")


def run(main: Callable[[list[str]], None], tensorflow: bool = True) -> NoReturn:
    """Runs a command. A user's mistake ends it with a message and no traceback."""
    try:
        set_up_signals_and_warnings()
        if tensorflow:
            set_up_tensorflow()
        main(sys.argv)
    except TfrlError as error:
        sys.exit("\n".join([f"Error: {error}", *getattr(error, "__notes__", [])]))
    except BrokenPipeError:
        if not _reader_has_left():  # so it is a simulator's own pipe, and deserves its traceback
            raise
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        if _reader_has_left():  # as `head` does; Python would complain of it on the way out
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(0)


def _reader_has_left() -> bool:
    if not hasattr(select, "poll"):
        return False
    output = select.poll()
    output.register(sys.stdout, select.POLLERR)
    return bool(output.poll(0))


def parse_sections(
    argv: list[str], about: str, sections: Sequence[type], known_only: bool = False
) -> dict[str, Any]:
    """The flags that the command line gives, of those that `sections` declare. Answers --help."""
    _show_help_if_asked(argv, about, [(str(section.__doc__), section) for section in sections], {})
    return parse_flags(argv, _options_of_all(sections), known_only)


def parse_training_flags(argv: list[str], about: str, mode: Mode) -> Request:
    """What a training command asks for. Its agent decides which flags there are."""
    choice = deciding_flags(argv)
    file = choice.pop("config", None)
    agent = (settings_in(file) | choice).get("agent")
    if file or ":" in str(agent):
        set_up_tensorflow()  # before the user's module imports it
    settings = resolve(mode, choice, file)
    common = [CommandFlags, RunConfig, *mode.sections(settings.traits)]
    groups = [(str(section.__doc__), section) for section in common]
    groups.append((f"Agent {settings.values['agent']}", settings.traits.Config))
    _show_help_if_asked(argv, about, groups, settings.values)
    try:
        given = parse_flags(argv, options_of(CommandFlags) | settings.options)
    except UsageError as error:
        if agent is None and mode.name == "online":
            error.add_note(f"The agent is {settings.values['agent']}, as {settings.why_agent}.")
        raise
    resume, _ = given.pop("resume", True), given.pop("config", None)
    return Request(
        settings.with_given(given),
        resume,
        own_folder(file, given),
        names_agent=agent is not None,
        with_agent=lambda other: parse_training_flags([*argv, f"--agent={other}"], about, mode),
    )


def deciding_flags(argv: list[str]) -> dict[str, Any]:
    """Those that decide which other flags a training command has, and their defaults."""
    # Names and arguments are here because the user's own spare those of a file its check.
    names = *NAMING, *ARGUMENTS, "dataset", "init_from", "config"
    choice = parse_flags(argv, {name: Option(name, str, "") for name in names}, known_only=True)
    return choice if "agent" in choice else choice | parse_flags(argv, algae_options(), True)


def _options_of_all(sections: Sequence[type]) -> dict[str, Option]:
    return {name: declared for part in sections for name, declared in options_of(part).items()}


def parse_flags(
    argv: list[str], options: Mapping[str, Option], known_only: bool = False
) -> dict[str, Any]:
    """The flags that the command line gives. All but booleans are left as text."""
    # Not absl's global flags, which TensorFlow fills with its own.
    values = flags.FlagValues()
    for name, declared in options.items():
        define: Any = flags.DEFINE_boolean if declared.type is bool else flags.DEFINE_string
        define(name, None, declared.help, flag_values=values)
    try:
        words = values(argv, known_only)[1:]
    except flags.UnrecognizedFlagError as error:
        known = [*options, *(f"no{name}" for name in options if options[name].type is bool)]
        hint = did_you_mean(f"--{error.flagname}", [f"--{name}" for name in known])
        raise UsageError(f"Unknown flag --{error.flagname}.{hint} --help lists them all.") from None
    except flags.Error as error:
        raise UsageError(str(error)) from None
    if words and not known_only:
        raise UsageError(f"Unexpected argument {words[0]!r}. Write each flag as --name=value.")
    return {name: values[name].value for name in options if values[name].present}


def help_of(declared: Option) -> str:
    """What a flag means, with its choices."""
    if typing.get_origin(declared.type) is not typing.Literal:
        return declared.help
    return f"{declared.help} One of {', '.join(filter(None, typing.get_args(declared.type)))}."


def _show_help_if_asked(
    argv: list[str], about: str, groups: Sequence[tuple[str, type]], defaults: Mapping[str, Any]
) -> None:
    """On --help, prints each group's flags under its title and exits."""
    if not {"-h", "-help", "--help", "--helpshort", "--helpfull"} & set(argv):
        return
    width = min(shutil.get_terminal_size().columns, 100)
    print(about.strip())
    for title, config_class in groups:
        print(f"\n{title}:")
        for name, declared in options_of(config_class).items():
            text = help_of(declared)
            flag = f"  --{name}={to_text(defaults.get(name, declared.default))}  "
            print(
                textwrap.fill(text, width, initial_indent=f"{flag:36}", subsequent_indent=" " * 36)
            )
    sys.exit(0)
