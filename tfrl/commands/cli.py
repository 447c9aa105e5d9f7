"""What the commands share: running one, with errors as messages, and the flags of training."""

import dataclasses
import os
import select
import signal
import sys
import textwrap
from collections.abc import Callable
from typing import Any, NoReturn

from tfrl.agents.catalogue import AGENTS
from tfrl.commands.process import set_up_signals_and_warnings, set_up_tensorflow
from tfrl.config.fields import Setting, declared_settings, option
from tfrl.config.flags import parse_flags, show_help_if_asked
from tfrl.config.stored_names import ARGUMENTS, NAMING
from tfrl.errors import TfrlError, UsageError
from tfrl.training.request import Request
from tfrl.training.resolution import (
    ALGAE,
    FOR_PLANTS,
    ONLINE,
    TD3_BC,
    own_settings,
    resolve,
    sections_of,
)
from tfrl.types import ModeName


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommandFlags:
    """Command"""

    config: str | None = option(None, "Read settings from this TOML file. Flags override them.")
    resume: bool = option(
        True,
        "Go on with the stored run that has these settings. With --noresume, start a new folder.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OutputFlags:
    """Output"""

    json: bool = option(False, "Print one JSON object that holds every number.")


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
        if not _reader_has_left():  # so it is a simulator's pipe, and deserves its traceback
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


def parse_training_flags(argv: list[str], about: str, mode: ModeName) -> Request:
    """Reads a training command, or answers its --help. Its agent decides which flags there are."""
    choice = deciding_flags(argv)
    file = choice.pop("config", None)
    if file or ":" in choice.get("agent", ""):
        set_up_tensorflow()  # before the user's module imports it
    settings = resolve(mode, choice, file)
    agent, agent_class = settings.values["agent"], settings.agent_class
    about += "\n" + textwrap.fill(f"The built-in agents are {', '.join(AGENTS)}.", 100)
    sections = [CommandFlags, *sections_of(mode, agent_class)]
    titles = {agent_class.Config: f"Agent {agent}"}
    show_help_if_asked(argv, about, sections, settings.values, titles)
    try:
        given = parse_flags(argv, declared_settings(*sections))
    except UsageError as error:
        if settings.why_agent and mode == ONLINE:
            error.add_note(f"The agent is {agent}, as {settings.why_agent}.")
        raise
    return Request.of_arguments(mode, **given | {"config": file})


def deciding_flags(argv: list[str]) -> dict[str, Any]:
    """Reads the flags that decide which other flags a training command has, and their defaults."""
    # A file's names of code are checked unless a flag overrides them, so those flags count too.
    names = *NAMING, *ARGUMENTS, *FOR_PLANTS, "dataset", "init_from", "config"
    choice = parse_flags(argv, {name: Setting(name, str, "") for name in names}, known_only=True)
    if "agent" not in choice:
        choice |= parse_flags(argv, own_settings(ALGAE) | own_settings(TD3_BC), known_only=True)
    return choice
