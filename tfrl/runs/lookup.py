"""Finding the run that a command began, whatever has become of the defaults since.

A run's default name holds a digest of the settings that differed from the preset when it began,
and its summary lists those. All its other settings were that day's defaults, and stay in force.
"""

import dataclasses
import glob
import logging
from pathlib import Path
from typing import Any

from tfrl.config.fields import to_text
from tfrl.config.settings import Settings
from tfrl.config.stored_names import check_stored
from tfrl.runs.folder import holds_run, stored_settings
from tfrl.runs.migrations import FORMER_SETTINGS
from tfrl.runs.summary import read_summary


def find_run(settings: Settings, suffix: str = "") -> Settings:
    """The settings of the stored run that these stand for, or else of a new one, with its folder.

    `suffix` follows any name that is made from the settings.
    """
    found = _find(settings, suffix)
    _warn_of_other_defaults(found, settings)
    return found


def find_in(folder: Path, settings: Settings) -> Settings | None:
    """The run in the folder whose `config.toml` gave the settings, wherever that now lies."""
    is_named = bool(settings.values["run_name"])
    settings = settings.with_given({"save_dir": folder.parent})
    if is_named:
        settings = settings.with_given({"run_name": folder.name})
    found = _in_folder(settings, folder)
    if not is_named and _clashes(found):
        return None  # the file is a template, as with another seed
    _warn_of_other_defaults(found, settings)
    return found


def begun_folder(settings: Settings, suffix: str = "") -> Path | None:
    """The folder in which the agent of these settings has begun their run, if it has."""
    folder = _find(settings, suffix).directory()
    begun = holds_run(folder) and stored_settings(folder)["agent"] == settings.values["agent"]
    return folder if begun else None


def began_with_former_default(folder: Path) -> bool:
    """Whether a folder holds a run of AlgaeDICE or TD3+BC from when that was the default agent."""
    if not holds_run(folder):
        return False
    summary, stored = read_summary(folder), stored_settings(folder)
    if stored["agent"] == "td3_bc":
        return stored["reading_version"] < 3
    return not (summary and summary["agent_by_task"]) and stored["agent"] == "algae"


def _find(settings: Settings, suffix: str) -> Settings:
    settings = dataclasses.replace(settings, folder=None)
    if settings.values["run_name"]:
        return _in_folder(settings, settings.directory())
    save_dir, stem = settings.directory().parent, settings.default_run_name({})
    todays = save_dir / (settings.default_run_name() + suffix)
    matches = {}  # the number of settings in the digest of each folder that the command explains
    for folder in sorted(save_dir.glob(f"{glob.escape(stem)}*")):
        changes = _changes_if_begun(settings, folder)
        if changes is not None and folder.name == settings.default_run_name(changes) + suffix:
            matches[folder] = len(changes)
    for folder in [*sorted(matches, key=lambda each: (-matches[each], each != todays)), todays]:
        found = _in_folder(settings, folder)
        if not (clashes := _clashes(found)):
            return found
    # A given value has become the default, and today's name belongs to a run from before that.
    changes = settings.changes() | {name: settings.values[name] for name in clashes}
    new = dataclasses.replace(settings, pinned=frozenset(changes))
    return _in_folder(new, save_dir / (new.default_run_name(changes) + suffix))


def _changes_if_begun(settings: Settings, folder: Path) -> dict[str, Any] | None:
    """What this command would have put into the folder's name, if it could have begun it."""
    if not (summary := read_summary(folder) if folder.is_dir() else None):
        return None
    changed = settings.declared.keys() & summary["changed_settings"]
    given, names = dict(settings.given), settings.in_digest(changed)
    if "schedule_timesteps" in names and "max_timesteps" in given:
        given.setdefault("schedule_timesteps", given["max_timesteps"])
    elif "schedule_timesteps" in names and "max_timesteps" not in changed:
        given.setdefault("schedule_timesteps", stored_settings(folder)["max_timesteps"])
    return {name: given[name] for name in names} if given.keys() >= set(names) else None


def _in_folder(settings: Settings, folder: Path) -> Settings:
    """The same command in a folder, with the defaults under which any run there began."""
    settings = dataclasses.replace(settings, folder=folder)
    if not holds_run(folder):
        return settings
    summary, stored = read_summary(folder), stored_settings(folder)
    if summary:
        changed = settings.declared.keys() & summary["changed_settings"]
    else:  # the run is taken to have changed what this command changes
        changed = {*settings.changes(), *settings.for_summary()["incidental_settings"]}
    if stored["agent"] != settings.values["agent"]:
        return settings
    defaults = {
        name: setting.in_run(stored)
        for name, setting in settings.declared.items()
        if name not in changed and (name in stored or setting.affects_learning)
    }
    check_stored(defaults | settings.given, folder, settings.given)
    if stored.get("schedule_timesteps") == stored["max_timesteps"]:
        defaults["schedule_timesteps"] = None
    return dataclasses.replace(
        settings.with_defaults(defaults),
        pinned=frozenset([*settings.in_digest(changed), *(changed & settings.given.keys())]),
        fitted=frozenset(summary["fitted_settings"] if summary else ()),
    )


def _clashes(settings: Settings) -> dict[str, Any]:
    folder = settings.directory()
    return settings.differences(stored_settings(folder)) if holds_run(folder) else {}


def _warn_of_other_defaults(found: Settings, todays: Settings) -> None:
    todays = todays.with_defaults({name: found.defaults.get(name) for name in found.fitted})
    lines = [
        f"  {name}: {to_text(value)} there, {to_text(todays.values[name])} today"
        for name, value in found.values.items()
        # A setting that is newer than the run is named only where it turns out to matter.
        if value != todays.values[name] and name not in FORMER_SETTINGS
    ]
    if lines and not _clashes(found):
        logging.getLogger(__name__).warning(
            "\n".join([f"{found.directory()} began under other defaults, and keeps them:", *lines])
            + "\nFor a new run with today's, add --noresume."
        )
