"""The resolved settings of one run, the name that they give it, and their TOML form."""

import dataclasses
import functools
import hashlib
import json
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import tomli_w

from tfrl.config.fields import Section, Setting, parse_all, read_text, to_text
from tfrl.config.sections import RunConfig
from tfrl.errors import UsageError
from tfrl.types import ModeName

SPELLED_OUT = ("agent", "env_name", "seed")  # in a run's default name


@dataclasses.dataclass(frozen=True)
class Settings:
    """Every setting of a run, each checked once. Read one from `values`, or many by `section`.

    What is `given` overrides the `defaults`. To learn whether the user asked for a value, even one
    that equals its default, test `name in settings.given`.

    Attributes:
        mode: Whether the run trains online or offline.
        agent_class: The subclass of `Agent` that trains.
        declared: The declaration of each setting.
        defaults: The agent's defaults for this task, or those under which a resumed run began.
        given: What the user set, in a file, by flags or by keyword arguments, and always the agent.
            From these, another process resolves the same run.
        fitted: The settings whose defaults were fitted to the task when the run began.
        pinned: The settings that the run counts as changed, even if the default now equals them.
        objects: The name of each Python object that was given, for which no value can stand.
        why_agent: The reason for an agent that the user did not name.
        folder: The run's folder, once it has been looked for.
        working_folder: Where a relative `save_dir` lies, even if the process later moves.
    """

    mode: ModeName
    agent_class: Any
    declared: dict[str, Setting]
    defaults: dict[str, Any]
    given: dict[str, Any]
    fitted: frozenset[str] = frozenset()
    pinned: frozenset[str] = frozenset()
    objects: dict[str, str] = dataclasses.field(default_factory=dict)
    why_agent: str = ""
    folder: Path | None = None
    working_folder: Path = dataclasses.field(default_factory=Path.cwd)

    @functools.cached_property
    def values(self) -> dict[str, Any]:
        """The values in force."""
        return _with_schedule(self.defaults | self.given)

    @functools.cached_property
    def run(self) -> RunConfig:
        """The section that every run has."""
        return self.section(RunConfig)

    def section(self, config_class: type[Section]) -> Section:
        """The settings that one dataclass declares, as an instance of it."""
        fields: Any = dataclasses.fields(config_class)  # type: ignore[arg-type]
        return config_class(**{field.name: self.values[field.name] for field in fields})

    def with_given(self, given: Mapping[str, Any]) -> Self:
        """A copy in which these settings are given too, as flags' text or as Python values."""
        return dataclasses.replace(self, given=self.given | parse_all(self.declared, given))

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """A copy with other defaults for some settings."""
        return dataclasses.replace(self, defaults={**self.defaults, **defaults})

    def fitted_with(self, defaults: Mapping[str, Any]) -> Self:
        """A copy with defaults that suit this run better than its preset's, and are noted so."""
        return dataclasses.replace(self.with_defaults(defaults), fitted=self.fitted.union(defaults))

    def changed(self) -> list[str]:
        """The settings whose values differ from their defaults."""
        defaults = _with_schedule(self.defaults)
        return [name for name, value in self.values.items() if value != defaults[name]]

    def differences(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that affect learning and have another value in `stored`, with that value."""
        if stored.get("agent", self.values["agent"]) != self.values["agent"]:
            return {"agent": stored["agent"]}  # whose settings of one name may be of another type
        theirs = {
            name: setting.in_run(stored)
            for name, setting in self.declared.items()
            if setting.affects_learning
        }
        return {name: value for name, value in theirs.items() if value != self.values[name]}

    def in_digest(self, names: Iterable[str]) -> list[str]:
        """Selects the settings whose change shows in the digest that ends a run's default name."""
        return [n for n in names if self.declared[n].affects_learning and n not in SPELLED_OUT]

    def changes(self) -> dict[str, Any]:
        """The changed values from which that digest is made."""
        return {name: self.values[name] for name in self.in_digest(self.changed())}

    def default_run_name(self, changes: Mapping[str, Any] | None = None) -> str:
        """Joins agent, task, seed and a digest of the `changes`. Stored runs are found by it."""
        agent, env_name, seed = (self.values[name] for name in SPELLED_OUT)
        task = env_name or Path(self.values.get("dataset", "")).stem[:100]
        name = re.sub(r"[^\w.-]+", "_", "-".join(filter(None, [agent, task, f"seed{seed}"])))
        changes = self.changes() if changes is None else changes
        if not changes:
            return name
        digest = hashlib.sha256(json.dumps(changes, sort_keys=True).encode()).hexdigest()
        return f"{name}-{digest[:8]}"

    def directory(self) -> Path:
        """The run's folder, unless it is taken and the run does not resume."""
        name = self.run.run_name or self.default_run_name() + ("-own" if self.objects else "")
        return self.working_folder / (self.folder or Path(self.run.save_dir).expanduser() / name)

    def for_summary(self) -> dict[str, Any]:
        """The entries of `summary.json` that tell runs apart without the agent's code."""
        changed = self.pinned.union(self.changed())
        return {
            "changed_settings": [name for name in self.values if name in changed],
            "fitted_settings": sorted(self.fitted - changed),
            "incidental_settings": [k for k, v in self.declared.items() if not v.affects_learning],
            "objects": self.objects,
        }

    def to_toml(self, only: Collection[str] | None = None) -> str:
        """The text of a file that `config` takes back. TOML has no null, hence the flags' text."""
        return tomli_w.dumps(
            {
                name: to_text(value) if value is None or isinstance(value, dict) else value
                for name, value in self.values.items()
                if only is None or name in only
            },
            multiline_strings=True,
        )


def read_toml(path: Path) -> dict[str, Any]:
    """Reads a file of settings, without checking them."""
    try:
        return tomllib.loads(read_text(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not TOML, with lines such as `discount = 0.99`: {error}."
        ) from error


def _with_schedule(values: dict[str, Any]) -> dict[str, Any]:
    """Writes a schedule's length out, so that a run with a longer one counts as another run."""
    if values.get("schedule_timesteps", 0) is None and values.get("lr_schedule") != "constant":
        return values | {"schedule_timesteps": values["max_timesteps"]}
    return values
