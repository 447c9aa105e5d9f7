"""Settings as absl flags, and their `--help`."""

import shutil
import sys
import textwrap
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags

from tfrl.config.fields import Setting, declared_settings, to_text
from tfrl.errors import UsageError, did_you_mean

# These keep a stored run to the rules that it began with. A user has no reason to give them.
_HIDDEN = ("env_version", "reading_version")


def parse_sections(
    argv: list[str], about: str, sections: Sequence[type], known_only: bool = False
) -> dict[str, Any]:
    """Answers --help, or else returns the flags of these dataclasses that `argv` gives."""
    show_help_if_asked(argv, about, sections, {})
    return parse_flags(argv, declared_settings(*sections), known_only)


def parse_flags(
    argv: list[str], declared: Mapping[str, Setting], known_only: bool = False
) -> dict[str, Any]:
    """Returns the flags that `argv` gives. All but booleans are left as text."""
    # Not absl's global flags, which TensorFlow fills with its own.
    values = flags.FlagValues()
    for name, setting in declared.items():
        define: Any = flags.DEFINE_boolean if setting.type is bool else flags.DEFINE_string
        define(name, None, setting.help, flag_values=values)
    try:
        words = values(argv, known_only)[1:]
    except flags.UnrecognizedFlagError as error:
        known = [*declared, *(f"no{name}" for name in declared if declared[name].type is bool)]
        hint = did_you_mean(f"--{error.flagname}", [f"--{name}" for name in known])
        raise UsageError(f"Unknown flag --{error.flagname}.{hint} --help lists them all.") from None
    except flags.Error as error:
        raise UsageError(str(error)) from None
    if words and not known_only:
        raise UsageError(f"Unexpected argument {words[0]!r}. Write each flag as --name=value.")
    return {name: values[name].value for name in declared if values[name].present}


def shown_settings(*sections: type) -> dict[str, Setting]:
    """The settings of these dataclasses that --help and the manual list."""
    return {k: v for k, v in declared_settings(*sections).items() if k not in _HIDDEN}


def help_of(setting: Setting) -> str:
    """Says what a flag means, and lists its choices if it has any."""
    if typing.get_origin(setting.type) is not typing.Literal:
        return setting.help
    choices = ", ".join(filter(None, typing.get_args(setting.type)))
    return f"{setting.help} Choose from {choices}."


def show_help_if_asked(
    argv: list[str],
    about: str,
    sections: Sequence[type],
    defaults: Mapping[str, Any],
    titles: Mapping[type, str] | None = None,
) -> None:
    """On --help, prints each section's flags under its title or else its docstring, and exits."""
    if not {"-h", "-help", "--help", "--helpshort", "--helpfull"} & set(argv):
        return
    width = min(shutil.get_terminal_size().columns, 100)
    print(about.strip())
    for section in sections:
        print(f"\n{(titles or {}).get(section, section.__doc__)}:")
        for name, setting in shown_settings(section).items():
            flag = f"  --{name}={to_text(defaults.get(name, setting.default))}  "
            indents: Any = {"initial_indent": f"{flag:36}", "subsequent_indent": " " * 36}
            print(textwrap.fill(help_of(setting), width, **indents))
    sys.exit(0)
