"""A run's settings: defaults, then the preset, then a file, then flags or keyword arguments."""

import dataclasses
import fnmatch
import functools
import hashlib
import json
import logging
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import tomli_w

from tfrl.agents import Agent
from tfrl.agents.catalogue import AGENTS, find_agent
from tfrl.config import fields as config
from tfrl.config.sections import FITTED, RunConfig
from tfrl.config.stored_names import check_file, is_stored
from tfrl.errors import RunFolderError, UsageError
from tfrl.runs.checkpoints import checkpointed_settings, has_checkpoint
from tfrl.runs.migrations import migrate_settings
from tfrl.types import ModeName

Config = TypeVar("Config")

SPELLED_OUT = ("agent", "env_name", "seed")
_PACKAGE = Path(__file__).parent.parent
# A checkout keeps the presets beside the package. Installed there, they would hide a user's own
# `configs` folder, so a wheel has them inside.
_PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


@dataclasses.dataclass(frozen=True)
class Mode:
    """A way of training, as far as its settings go.

    Attributes:
        default_agent: Gives the agent for settings that name none, and the reason for it.
        sections: Gives the dataclasses of its settings for an agent, beside `RunConfig` and the
            agent's own.
        inherit: Gives defaults that depend on what was chosen, the agent and its settings.
    """

    name: ModeName
    default_agent: Callable[[Mapping[str, Any]], tuple[str, str]]
    sections: Callable[[type[Agent]], Sequence[type]]
    inherit: Callable[[Mapping[str, Any], type[Agent], Mapping[str, config.Option]], dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Settings:
    """Every setting of a run, each checked once: by its flat name, or typed by its `section`.

    Attributes:
        traits: Those of the agent. For a user's own, this is its class.
        options: The declarations.
        defaults: The values that the agent has for this environment when nothing else is given.
        given: What a file, flags or keyword arguments set.
        objects: The names of what was given as a Python object, for which a value cannot stand.
        folder: The run's folder, once it has been looked for.
        pinned: Settings that its run counts as changed, even if they have become the defaults.
        fitted: Those whose defaults were fitted to this run when it began.
        why_agent: The reason for an agent that the user did not name.
        base: The working folder when the settings were made, where a relative `save_dir` lies.
    """

    mode: ModeName
    traits: type[Agent]
    options: dict[str, config.Option]
    defaults: dict[str, Any]
    given: dict[str, Any]
    objects: dict[str, str] = dataclasses.field(default_factory=dict)
    folder: Path | None = None
    pinned: frozenset[str] = frozenset()
    fitted: frozenset[str] = frozenset()
    why_agent: str = ""
    base: Path = dataclasses.field(default_factory=Path.cwd)

    @functools.cached_property
    def preset(self) -> dict[str, Any]:
        """The values that would be in force if nothing had been given."""
        return _with_schedule(self.defaults)

    @functools.cached_property
    def values(self) -> dict[str, Any]:
        """The values in force."""
        return _with_schedule(self.defaults | self.given)

    def restacked(
        self, defaults: dict[str, Any] | None = None, given: dict[str, Any] | None = None
    ) -> Self:
        """A copy with more in one of the two layers."""
        return dataclasses.replace(
            self, defaults=self.defaults | (defaults or {}), given=self.given | (given or {})
        )

    def fitted_with(self, defaults: dict[str, Any]) -> Self:
        """A copy with defaults that suit this run better than its preset's."""
        return dataclasses.replace(self.restacked(defaults), fitted=self.fitted.union(defaults))

    def section(self, config_class: type[Config]) -> Config:
        """The settings that one dataclass declares."""
        fields: Any = dataclasses.fields(config_class)  # type: ignore[arg-type]
        return config_class(**{field.name: self.values[field.name] for field in fields})

    @functools.cached_property
    def run(self) -> RunConfig:
        """The section that every run has."""
        return self.section(RunConfig)

    @property
    def agent(self) -> Any:
        """A built-in agent's name, or the user's class."""
        return self.values["agent"] if self.values["agent"] in AGENTS else self.traits

    def with_given(self, given: Mapping[str, Any]) -> Self:
        """A copy with more settings, from flags' text or Python's values."""
        return self.restacked(given=config.parse_all(self.options, given))

    def differences(self, other: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that affect learning and have another value in `other`, with that value."""
        if other.get("agent", self.values["agent"]) != self.values["agent"]:
            return {"agent": other["agent"]}  # whose settings of one name may be of another type
        return {
            name: theirs
            for name, declared in self.options.items()
            if declared.affects_learning and (theirs := declared.in_run(other)) != self.values[name]
        }

    def in_digest(self, names: Iterable[str]) -> list[str]:
        """Those of the names whose change a run's default name holds only in its digest."""
        return [n for n in names if self.options[n].affects_learning and n not in SPELLED_OUT]

    def changes(self) -> dict[str, Any]:
        """The values of such settings that depart from the preset."""
        values = self.values
        return {k: values[k] for k in self.in_digest(values) if values[k] != self.preset[k]}

    def default_run_name(self, changes: Mapping[str, Any] | None = None) -> str:
        """Agent, task and seed, and a digest of the `changes`. Stored runs are found by it."""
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
        run = self.run
        name = run.run_name or self.default_run_name()
        return self.base / (self.folder or Path(run.save_dir).expanduser() / name)

    def roles(self) -> dict[str, Any]:
        """What it takes to tell runs apart, without the agent's code."""
        changed = [k for k, v in self.values.items() if v != self.preset[k] or k in self.pinned]
        return {
            "changed_settings": changed,
            "fitted_settings": sorted(self.fitted.difference(changed)),
            "incidental_settings": [k for k, v in self.options.items() if not v.affects_learning],
            "objects": self.objects,
        }

    def for_another_process(self) -> dict[str, Any]:
        """The values, without the defaults that the run is to fit to itself once it is there."""
        return {k: v for k, v in self.values.items() if k in self.given or k not in FITTED}

    def to_toml(self, only: Collection[str] | None = None) -> str:
        """The text of a file that `config` takes back. TOML has no null, hence the flags' text."""
        return tomli_w.dumps(
            {
                name: config.to_text(value) if value is None or isinstance(value, dict) else value
                for name, value in self.values.items()
                if only is None or name in only
            },
            multiline_strings=True,
        )


def resolve(mode: Mode, given: Mapping[str, Any], file: str | os.PathLike[str] | None) -> Settings:
    """Stacks the settings of `RunConfig`, of the mode and of the chosen agent."""
    from_file = settings_in(file)
    chosen = from_file | dict(given)
    if file is not None:
        check_file(chosen, file, given)
    agent, why = (chosen["agent"], "") if "agent" in chosen else mode.default_agent(chosen)
    traits = find_agent(agent)
    name = agent if isinstance(agent, str) else f"{agent.__module__}:{agent.__qualname__}"
    chosen["agent"] = name
    if mode.name not in traits.modes:
        raise UsageError(f"{name} does not train {mode.name}. Use train_{traits.modes[0]}.")

    options: dict[str, config.Option] = {}
    for config_class in [RunConfig, *mode.sections(traits), traits.Config]:
        declared = config.options_of(config_class)
        if taken := declared.keys() & options.keys():
            raise UsageError(
                f"{config_class.__name__} declares {', '.join(sorted(taken))} again. "
                "Give the loop's settings other defaults in the agent's `defaults`."
            )
        options |= declared

    if "dataset" in chosen and traits.on_policy:
        raise UsageError(f"{name} learns only from its own rollouts, so it takes no dataset.")

    defaults = dict(traits.defaults)
    if mode.name == "offline" and "online" in traits.modes:
        # A capacity that suits collecting would cut a data set short.
        defaults = {k: v for k, v in defaults.items() if k in options and k != "replay_capacity"}
    base = [
        defaults,
        traits.offline_defaults if mode.name == "offline" else {},
        *presets_for(name, chosen),
        mode.inherit(chosen, traits, options),
    ]
    if file is not None and is_stored(file):
        from_file |= {k: options[k].as_content(v) for k, v in from_file.items() if k in options}
    try:
        parsed = config.parse_all(options, from_file)
    except UsageError as error:
        raise UsageError(f"In {file}, for the agent {name}: {error}") from None
    settings = Settings(mode.name, traits, options, config.stack(options, base), parsed)
    return dataclasses.replace(settings.with_given({**given, "agent": name}), why_agent=why)


def settings_in(file: str | os.PathLike[str] | None) -> dict[str, Any]:
    """What the file that `config` names gives."""
    if file is None:
        return {}
    folder = run_folder_of(file)
    return written_settings(folder) if folder else read_toml(Path(file))


def _with_schedule(values: dict[str, Any]) -> dict[str, Any]:
    """Its length is written out, so that a longer run with a longer one counts as another run."""
    if values.get("schedule_timesteps", 0) is None and values.get("lr_schedule") != "constant":
        return values | {"schedule_timesteps": values["max_timesteps"]}
    return values


def run_folder_of(file: str | os.PathLike[str]) -> Path | None:
    """The folder of the run whose own settings the file holds, if it does."""
    path = Path(file).expanduser()
    if path.name != "config.toml" or not (path.parent / "checkpoints").is_dir():
        return None
    return path.parent if path.parent.name not in ("", "..") else path.parent.resolve()


def holds_run(folder: Path) -> bool:
    """Whether training has begun in a folder."""
    return (folder / "config.toml").is_file() or has_checkpoint(folder)


def stored_settings(run_dir: Path) -> dict[str, Any]:
    """The settings of the run in a folder, with those that are newer than the run."""
    return migrate_settings(written_settings(run_dir))


def written_settings(run_dir: Path) -> dict[str, Any]:
    """The settings that a run wrote. What its `config.toml` has lost comes from a checkpoint."""
    path, backup, problem = run_dir / "config.toml", checkpointed_settings(run_dir), ""
    try:
        stored = read_toml(path)
    except UsageError as error:
        stored, problem = {}, str(error)
    # Every agent has a discount, and the agent's settings come last in the file.
    if lost := sorted({"agent", "discount", *backup} - stored.keys()):
        problem = problem or f"{path} is damaged: it lacks settings such as {lost[0]}."
        if not backup:
            raise RunFolderError(
                f"{problem} Restore it from a backup, or start a new folder with --noresume."
            )
        _warn_once(f"{problem} The settings come from the run's last checkpoint instead.")
    return backup | stored


@functools.lru_cache(maxsize=1)
def _warn_once(text: str) -> None:
    logging.getLogger(__name__).warning(text)


def read_toml(path: Path) -> dict[str, Any]:
    """A file of settings."""
    try:
        return tomllib.loads(config.read_text(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not TOML, with lines such as `discount = 0.99`: {error}."
        ) from error


def presets_for(agent: str, chosen: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The tables of the agent's presets with a shell pattern in their heading that matches."""
    tasks = [str(chosen.get(key, "")) for key in ("env_name", "dataset")]
    files = {path.stem: path for path in _PRESETS.iterdir()}
    tables = read_toml(files[agent]) if agent in files else {}
    return [
        table
        for heading, table in tables.items()
        if any(fnmatch.fnmatchcase(task, pattern) for pattern in heading.split() for task in tasks)
    ]
