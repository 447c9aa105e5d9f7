"""The folders of a sweep's runs, named as in sac-Hopper-v4-seed0-actor_lr=0.001,tau=0.01."""

import glob
import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfrl.config.fields import to_text
from tfrl.runs.lookup import as_algae, began_as_algae, find_in, find_run
from tfrl.runs.redaction import redacted
from tfrl.runs.settings import SPELLED_OUT, Settings, holds_run, stored_settings

_LONGEST_VALUE, _LONGEST_NAME = 40, 200


class RunNames:
    """Gives each run the folder that holds it already, or else one that no other run has."""

    def __init__(self) -> None:
        self._taken: set[Path] = set()
        self._listings: dict[Path, list[Path]] = {}

    def place(self, settings: Settings, swept: Sequence[str]) -> Settings:
        """The settings with their folder. `swept` are those that differ between the runs."""
        swept = [name for name in swept if name not in SPELLED_OUT]
        found = self._stored(settings, swept)
        if not found and (former := as_algae(settings)):
            earlier = self._stored(former, swept)
            found = earlier if earlier and began_as_algae(earlier.directory()) else None
        found = found or self._new(settings, swept)
        self._taken.add(found.directory())
        return found

    def _stored(self, settings: Settings, swept: Sequence[str]) -> Settings | None:
        # These do not make another run for `find_run`, but here they do.
        incidental = {
            name: settings.values[name]
            for name in sorted(swept)
            if not settings.options[name].affects_learning
        }
        stem = _stem(settings)
        if stem not in self._listings:
            self._listings[stem] = sorted(stem.parent.glob(f"{glob.escape(stem.name)}[-,]*"))
        names, values = [*settings.in_digest(settings.values), *swept], settings.values
        # Earlier releases left secrets in the names.
        own = {*_spelled_out(redacted(values), names), *_spelled_out(values, names)}
        named = [
            folder
            for folder in self._listings[stem]
            if own >= _settings_in(folder.name.removeprefix(stem.name))
        ]
        for folder in [stem, *named]:
            if folder in self._taken or not holds_run(folder):
                continue
            stored, options = stored_settings(folder), settings.options
            same = all(
                k in stored and options[k].parse(stored[k]) == v for k, v in incidental.items()
            )
            if same and (found := find_in(folder, settings)):
                return found
        # Earlier releases named a sweep's runs as `train_online` does, with this suffix.
        digest = hashlib.sha256(json.dumps(incidental).encode()).hexdigest()[:8]
        found = find_run(settings, f"-{digest}" if incidental else "")
        is_there = holds_run(found.directory()) and found.directory() not in self._taken
        return found if is_there else None

    def _new(self, settings: Settings, swept: Sequence[str]) -> Settings:
        """Named by the swept settings and by all that depart from the preset."""
        stem, names = _stem(settings), dict.fromkeys([*swept, *settings.changes()])
        if not settings.values["env_name"]:  # so the stem names the data
            names.pop("dataset", None)
        suffix = ",".join(_spelled_out(redacted(settings.values), names))
        name = _cut("-".join(filter(None, [stem.name, suffix])))
        numbered = (f"{name},{number}" for number in itertools.count(2))
        free = next(
            folder
            for folder in map(stem.with_name, itertools.chain([name], numbered))
            if folder not in self._taken and not holds_run(folder)
        )
        return settings.restacked(given={"run_name": free.name})


def _settings_in(suffix: str) -> set[str]:
    """What a name spells out after its stem, without any number that `_new` has added."""
    return (
        set(re.sub(r",\d+$", "", suffix).removeprefix("-").split(","))
        if suffix[0] == "-"
        else set()
    )


def _stem(settings: Settings) -> Path:
    return settings.directory().with_name(settings.default_run_name({}))


def _spelled_out(values: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    texts = {
        name: re.sub(r"[^\w.+-]+", "_", to_text(values[name]), flags=re.ASCII) for name in names
    }
    return [f"{name}={text.strip('_')[-_LONGEST_VALUE:]}" for name, text in texts.items()]


def _cut(name: str) -> str:
    """To what a file system takes, by whole settings."""
    return name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME].rsplit(",", 1)[0]
