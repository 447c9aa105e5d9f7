"""Finding the run that a command began, whatever has become of the defaults since.

A run's default name holds a digest of the settings that departed from the preset when it began,
and its summary lists those. All its other settings were that day's defaults, and stay in force.
"""

import dataclasses
import glob
import logging
from pathlib import Path
from typing import Any

from tfrl.config.fields import to_text
from tfrl.config.stored_names import check_stored
from tfrl.errors import UsageError
from tfrl.runs.migrations import FORMER_SETTINGS
from tfrl.runs.modes import ALGAE, ONLINE
from tfrl.runs.settings import Settings, holds_run, resolve, stored_settings
from tfrl.runs.summary import read_summary


def find_run(settings: Settings, suffix: str = "", announce: bool = True) -> Settings:
    """The settings of the stored run that these stand for, or else of a new one.

    `suffix` follows any name that is made from the settings.
    """
    found = _find(settings, suffix)
    if (former := as_algae(settings)) and not _has_begun(found[0]):
        earlier = _find(former, suffix)
        found = earlier if began_as_algae(earlier[0].directory()) else found
    return _announced(*found) if announce else found[0]


def as_algae(settings: Settings) -> Settings | None:
    """What an earlier release made of an online command that names no agent, if that differs."""
    if not (settings.why_agent and settings.mode == "online" and settings.values["agent"] != ALGAE):
        return None
    try:
        former = resolve(ONLINE, settings.given | {"agent": ALGAE}, None)
    except UsageError:  # it has settings of another agent
        return None
    return dataclasses.replace(
        former, objects=settings.objects, base=settings.base, why_agent="this run began with it"
    )


def began_as_algae(folder: Path) -> bool:
    """Whether it holds a run of AlgaeDICE from a release in which that was the default."""
    if not holds_run(folder) or (read_summary(folder) or {}).get("agent_by_task"):
        return False
    return stored_settings(folder)["agent"] == ALGAE


def _has_begun(settings: Settings) -> bool:
    folder = settings.directory()
    return holds_run(folder) and stored_settings(folder)["agent"] == settings.values["agent"]


def _find(settings: Settings, suffix: str) -> tuple[Settings, Settings]:
    """The run's settings, and those that a new run would have."""
    if settings.values["run_name"]:
        return _as_stored(settings, settings.directory()), settings
    save_dir, stem = settings.directory().parent, settings.default_run_name({})
    todays = save_dir / (settings.default_run_name() + suffix)
    begun = {
        folder: len(changes)
        for folder in sorted(save_dir.glob(f"{glob.escape(stem)}*"))
        if (changes := _changes_if_begun(settings, folder)) is not None
        and folder.name == settings.default_run_name(changes) + suffix
    }
    for folder in [*sorted(begun, key=lambda f: (-begun[f], f != todays)), todays]:
        stored = _as_stored(settings, folder)
        if not (clashes := _clashes(stored)):
            return stored, settings
    # A given value has become the default, and today's name belongs to a run from before that.
    changes = settings.changes() | {name: settings.values[name] for name in clashes}
    new = dataclasses.replace(settings, pinned=frozenset(changes))
    return _as_stored(new, save_dir / (new.default_run_name(changes) + suffix)), new


def find_in(folder: Path, settings: Settings) -> Settings | None:
    """The run in the folder whose `config.toml` gave the settings, wherever that now lies."""
    place = {"save_dir": str(folder.parent)}
    place |= {"run_name": folder.name} if settings.values["run_name"] else {}
    stored = _as_stored(settings.restacked(given=place), folder)
    if _clashes(stored) and not settings.values["run_name"]:
        return None  # the file is a template, as with another seed
    return _announced(stored, settings.restacked(given=place))


def _changes_if_begun(settings: Settings, folder: Path) -> dict[str, Any] | None:
    """What this command would have put into the folder's name, if it could have begun it."""
    if (changed := _changed_in(folder, settings)) is None:
        return None
    given, names = dict(settings.given), settings.in_digest(changed)
    if "schedule_timesteps" in names and "max_timesteps" in given:
        given.setdefault("schedule_timesteps", given["max_timesteps"])
    elif "schedule_timesteps" in names and "max_timesteps" not in changed:
        given.setdefault("schedule_timesteps", stored_settings(folder)["max_timesteps"])
    return {name: given[name] for name in names} if given.keys() >= set(names) else None


def _changed_in(folder: Path, settings: Settings) -> set[str] | None:
    summary = read_summary(folder) if folder.is_dir() else None
    return settings.options.keys() & summary["changed_settings"] if summary else None


def _as_stored(settings: Settings, folder: Path) -> Settings:
    """The same command in a folder, with the defaults under which any run there began."""
    settings = dataclasses.replace(settings, folder=folder)
    if not holds_run(folder):
        return settings
    changed, stored = _changed_in(folder, settings), stored_settings(folder)
    options = settings.options
    if changed is None:
        changed = {*settings.changes(), *(k for k in options if not options[k].affects_learning)}
    if stored["agent"] != settings.values["agent"]:
        return settings
    then = {
        name: declared.in_run(stored)
        for name, declared in options.items()
        if name not in changed and (name in stored or declared.affects_learning)
    }
    check_stored(then | settings.given, folder, settings.given)
    if stored.get("schedule_timesteps") == stored["max_timesteps"]:
        then["schedule_timesteps"] = None
    pinned = frozenset([*settings.in_digest(changed), *(changed & settings.given.keys())])
    fitted = frozenset((read_summary(folder) or {}).get("fitted_settings", ()))
    return dataclasses.replace(settings.restacked(defaults=then), pinned=pinned, fitted=fitted)


def _clashes(settings: Settings) -> dict[str, Any]:
    folder = settings.directory()
    return settings.differences(stored_settings(folder)) if holds_run(folder) else {}


def _announced(stored: Settings, todays: Settings) -> Settings:
    todays = todays.restacked({name: stored.defaults.get(name) for name in stored.fitted})
    lines = [
        f"  {name}: {to_text(value)} there, {to_text(todays.values[name])} today"
        for name, value in stored.values.items()
        # A setting with a former value is named only where it turns out to matter.
        if value != todays.values[name] and name not in FORMER_SETTINGS
    ]
    if lines and not _clashes(stored):
        logging.getLogger(__name__).warning(
            "\n".join([f"{stored.directory()} began under other defaults, and keeps them:", *lines])
            + "\nFor a new run with today's, add --noresume."
        )
    return stored
