"""Resolving a run's settings: its agent, the sections that it has, and the layers of their values.

Each of these overrides the one before: the declared defaults, the agent's `defaults`, its preset
in `configs/`, what `init_from` brings, a file, and flags or keyword arguments. Later,
`runs/lookup.py` puts a resumed run's defaults back, or `task_defaults.py` fits those of a new one.
"""

import dataclasses
import fnmatch
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import gymnasium

from tfrl.agents import Agent
from tfrl.agents.brisk import Brisk
from tfrl.agents.catalogue import AGENTS, find_agent
from tfrl.config import sections
from tfrl.config.fields import Setting, declared_settings, option, parse_all
from tfrl.config.settings import Settings, read_toml
from tfrl.config.stored_names import ARGUMENTS, check_file, check_stored, is_stored
from tfrl.datasets.dataset import LAYOUT_SETTINGS, DatasetConfig
from tfrl.datasets.readers.d4rl import CATALOGUE
from tfrl.envs import atari
from tfrl.envs.factory import EnvConfig
from tfrl.errors import UsageError
from tfrl.eval.episodes import EvalConfig
from tfrl.runs.checkpoints import last_variables
from tfrl.runs.folder import holds_run, learned_settings, settings_in, stored_settings
from tfrl.runs.summary import read_summary
from tfrl.types import ModeName
from tfrl.wrappers.pipeline import Pipeline

ONLINE: Final = "online"
OFFLINE: Final = "offline"
ALGAE, BRISK, TD3_BC = "algae", "brisk", "td3_bc"
# The settings for a real plant, any of which chooses brisk.
FOR_PLANTS = ("controller", "cost_limit", "max_action_change")
_ONLINE_ONLY = ("hold_steps", "burst_timesteps", "final_epsilon", "first_return_window")
DISCRETE_DATA = "the data has discrete actions"

_MUJOCO = "gymnasium.envs.mujoco"
_ON_MUJOCO = "no agent was named, and AlgaeDICE is the default on Gymnasium's MuJoCo tasks"
_NO_TUNING = "no agent was named, and it needs no tuning"
_NOT_DISCRETE = "no agent was named, and the logged actions are not one discrete choice"
_ON_D4RL = "no agent was named, and its published settings are for D4RL"
_LIKE_FIRST_RUN = "no agent was named, and it can go on from the run that init_from names"
_TD3_BC_SETTINGS = "one of its own settings was given"
_PACKAGE = Path(__file__).parent.parent
# A checkout keeps the presets beside the package. Installed there, they would hide a user's own
# `configs` folder, so a wheel has them inside.
_PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


@dataclasses.dataclass(frozen=True, kw_only=True)
class MixedDatasetConfig(DatasetConfig):
    """Logged data to mix into each batch"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineEnvConfig(EnvConfig):
    """Environment (only for evaluation)"""

    env_name: str = option(
        "", "Evaluate in this Gymnasium id, or in the task of a D4RL name such as hopper-medium-v2."
    )


def resolve(
    mode: ModeName, given: Mapping[str, Any], file: str | os.PathLike[str] | None
) -> Settings:
    """Checks the settings that are `given` and those in the `file`, and adds all the defaults."""
    from_file = settings_in(file)
    chosen = from_file | dict(given)
    if file is not None:
        check_file(chosen, file, given)
    agent, why = (chosen["agent"], "") if "agent" in chosen else _default_agent(mode, chosen)
    agent_class = find_agent(agent)
    name = agent if isinstance(agent, str) else f"{agent.__module__}:{agent.__qualname__}"
    chosen["agent"] = name
    if mode not in agent_class.modes:
        raise UsageError(f"{name} does not train {mode}. Use train_{agent_class.modes[0]}.")
    declared = _declarations(mode, agent_class)
    if "dataset" in chosen and agent_class.on_policy:
        raise UsageError(f"{name} learns only from its own rollouts, so it takes no dataset.")
    defaults = _defaults(mode, chosen, agent_class, declared)

    if file is not None and is_stored(file):
        from_file |= {k: declared[k].as_content(v) for k, v in from_file.items() if k in declared}
    try:
        from_file = parse_all(declared, from_file)
    except UsageError as error:
        raise UsageError(f"In {file}, for the agent {name}: {error}") from None
    settings = Settings(mode, agent_class, declared, defaults, from_file, why_agent=why)
    settings = settings.with_given({**given, "agent": name})
    if settings.values["history"] == "auto" and agent_class.defaults.get("history") != "auto":
        raise UsageError(f"{name} cannot find out whether it needs a history, so choose on or off.")
    if mode == OFFLINE and settings.given.get("history") == "auto":  # which the log is to settle
        others = {key: value for key, value in settings.given.items() if key != "history"}
        settings = dataclasses.replace(settings, given=others)
    if issubclass(agent_class, Brisk):
        _check_log_settings(settings)
    _check_plant_settings(settings)
    return settings


def plant_settings(values: Mapping[str, Any]) -> list[str]:
    """Lists those of `FOR_PLANTS` that are switched on."""
    return [name for name in FOR_PLANTS if str(values.get(name)).lower() not in ("", "none", "()")]


def _check_plant_settings(settings: Settings) -> None:
    values = settings.values
    for name in plant_settings(values):
        if settings.mode == OFFLINE or not issubclass(settings.agent_class, Brisk):
            raise UsageError(f"{name} is for online training with --agent={BRISK}.")
        clashing = ["dataset", "hindsight_goals", "normalize_observations", "scale_observations"]
        clashing += ["num_random_actions", "burst_timesteps"] * (name == "controller")
        clashing += ["clip_rewards"] * (name == "cost_limit")
        if others := [other for other in clashing if values[other]]:
            raise UsageError(f"{name} does not go with {others[0]}. Leave one of them out.")


def _check_log_settings(settings: Settings) -> None:
    """`brisk` acts relative to a log's practice offline, and in all runs that go on from there."""
    values, is_offline = settings.values, settings.mode == OFFLINE
    has_practice = settings.defaults["max_deviations"] is not None
    if is_offline and not has_practice:
        raise UsageError(
            f"Offline, {BRISK} cannot go on from a run that began online. Leave out init_from, or "
            "use train_online with --dataset."
        )
    if has_practice != (values["max_deviations"] is not None):
        raise UsageError(
            f"max_deviations needs a number in offline runs of {BRISK} and in those that go on "
            "from one, and applies to no others."
        )
    unused = _ONLINE_ONLY if is_offline else ["learned_simulator"]
    for name in unused:
        if values[name] != settings.defaults[name]:
            raise UsageError(f"{name} has no effect {settings.mode}. Leave it out.")


def sections_of(mode: ModeName, agent: type[Agent]) -> list[type]:
    """The dataclasses that declare a run's settings, in the order of --help and `config.toml`."""
    middle: list[type]
    if mode == OFFLINE:
        middle = [DatasetConfig, OfflineEnvConfig, EvalConfig, sections.OfflineNormalizationConfig]
        middle += [sections.OfflineConfig, sections.IdleConfig]
    else:
        middle = [EnvConfig, sections.CollectionConfig, EvalConfig]
        middle.append(sections.OnlineNormalizationConfig)
        if agent.on_policy:
            middle.append(sections.OnPolicyConfig)
        else:
            middle += [sections.OffPolicyConfig, MixedDatasetConfig]
        if "teacher_action" in agent.needs:
            middle.append(sections.TeacherConfig)
        if agent.data_parallel:
            middle.append(sections.WorkersConfig)
    return [sections.RunConfig, *middle, sections.NetworksConfig, agent.Config]


def _declarations(mode: ModeName, agent: type[Agent]) -> dict[str, Setting]:
    *common, _ = sections_of(mode, agent)
    if taken := declared_settings(*common).keys() & declared_settings(agent.Config).keys():
        raise UsageError(
            f"{agent.Config.__name__} declares {', '.join(sorted(taken))} again. "
            "Give the loop's settings other defaults in the agent's `defaults`."
        )
    return declared_settings(*common, agent.Config)


def _defaults(
    mode: ModeName, chosen: Mapping[str, Any], agent: type[Agent], declared: Mapping[str, Setting]
) -> dict[str, Any]:
    """The value of each setting if only the agent, the task and `init_from` are `chosen`."""
    defaults = dict(agent.defaults)
    if mode == OFFLINE:
        if ONLINE in agent.modes:
            # A capacity that suits collecting would cut a data set short.
            usable = declared.keys() - {"replay_capacity"}
            defaults = {name: value for name, value in defaults.items() if name in usable}
        defaults |= agent.offline_defaults
    for table in presets_for(chosen["agent"], chosen):
        defaults |= table
    if mode == ONLINE and atari.is_atari(str(chosen.get("env_name"))):
        defaults |= atari.DEFAULTS
    if chosen.get("init_from"):
        defaults |= _inherited(mode, chosen, agent, declared)
    has_controller = "controller" in plant_settings(defaults | dict(chosen))
    if has_controller and mode == ONLINE and issubclass(agent, Brisk):
        # A small correction shows its effect only against lasting noise.
        defaults |= {"burst_timesteps": 0, "entropy_steps": 100_000}
    if mode == ONLINE and defaults.get("max_deviations") is not None:
        defaults["burst_timesteps"] = 0  # The log has shown more than random actions would.
    return {name: each.default for name, each in declared.items()} | parse_all(declared, defaults)


def presets_for(agent: str, chosen: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The tables of the agent's presets that have a shell pattern for the task in their heading."""
    tasks = [str(chosen.get(key, "")) for key in ("env_name", "dataset")]
    files = {path.stem: path for path in _PRESETS.iterdir()}
    tables = read_toml(files[agent]) if agent in files else {}
    return [
        table
        for heading, table in tables.items()
        if any(fnmatch.fnmatchcase(task, pattern) for pattern in heading.split() for task in tasks)
    ]


def _inherited(
    mode: ModeName, chosen: Mapping[str, Any], agent: type[Agent], declared: Mapping[str, Setting]
) -> dict[str, Any]:
    """The settings of the run that `init_from` names that give its weights their meaning."""
    run_dir = Path(chosen["init_from"]).expanduser()
    if not (summary := read_summary(run_dir) if run_dir.is_dir() else None):
        raise UsageError(f"init_from must be the folder of a run, and {run_dir} is not.")
    stored = learned_settings(run_dir)
    defaults = {
        name: setting.as_content(stored[name])
        for name, setting in declared.items()
        if name in stored and (setting.inherited or name in LAYOUT_SETTINGS)
    }
    if stored["agent"] == BRISK and "max_deviations" in declared:
        defaults["max_deviations"] = declared["max_deviations"].in_run(stored)
    check_stored(defaults | dict(chosen), run_dir, [*chosen, *ARGUMENTS])
    defaults["reward_scale"] = stored["reward_scale"]
    if summary["mode"] == OFFLINE:  # where normalize_rewards is only a factor
        defaults["reward_scale"] = summary["dataset"]["reward_scale"]
    elif mode == ONLINE:
        defaults["normalize_rewards"] = stored["normalize_rewards"]
    else:
        defaults["normalize_observations"] |= stored["scale_observations"]
        if stored["normalize_rewards"]:
            variance = last_variables(run_dir)["reward_scaler/moments/variance"]
            defaults["reward_scale"] /= math.sqrt(variance + 1e-8)
    # As a default, a learned value is in config.toml, and any other choice overrides it.
    variables = last_variables(run_dir) if agent.logarithms else {}
    for name, path in agent.logarithms.items():
        if path in variables and not any(name in t for t in presets_for(chosen["agent"], chosen)):
            defaults[name] = math.exp(variables[path])
    if mode == ONLINE and not agent.on_policy:  # a trained policy needs no random actions first
        defaults |= {"num_random_actions": 0, "start_training_timesteps": 1_000}
    return defaults


def _default_agent(mode: ModeName, chosen: Mapping[str, Any]) -> tuple[str, str]:
    """The agent for settings that name none, and the reason for it."""
    if mode == OFFLINE:
        return _default_offline_agent(chosen)
    if own := plant_settings(chosen):
        return BRISK, f"{own[0]} is one of its own settings"
    if own := [name for name in own_settings(ALGAE) if name in chosen]:
        return ALGAE, f"{own[0]} is one of AlgaeDICE's own settings"
    source = Path(chosen.get("init_from") or "").expanduser()
    if chosen.get("init_from") and holds_run(source):
        theirs = stored_settings(source)["agent"]
        why = f"the run that init_from names is one of {theirs}"
        if theirs not in AGENTS:
            return ALGAE, why
        if ONLINE in find_agent(theirs).modes:
            return theirs, why
        return find_agent(theirs).online_successor or ALGAE, why
    spec = gymnasium.registry.get(str(chosen.get("env_name")).rpartition(":")[2])
    if spec and str(spec.entry_point).startswith(_MUJOCO):
        return ALGAE, _ON_MUJOCO
    return BRISK, _NO_TUNING


def _default_offline_agent(chosen: Mapping[str, Any]) -> tuple[str, str]:
    """Either agent makes way if the logged actions turn out to be one discrete choice."""
    source = Path(chosen.get("init_from") or "").expanduser()
    if chosen.get("init_from") and holds_run(source):
        return BRISK if stored_settings(source)["agent"] == BRISK else TD3_BC, _LIKE_FIRST_RUN
    if own_settings(TD3_BC).keys() & chosen.keys():
        return TD3_BC, _TD3_BC_SETTINGS
    tasks = [str(chosen.get(key, "")) for key in ("env_name", "dataset")]
    if any(task in CATALOGUE or task.startswith("D4RL/") for task in tasks):
        return TD3_BC, _ON_D4RL
    return BRISK, _NOT_DISCRETE


def own_settings(agent: str) -> dict[str, Setting]:
    """The settings that an agent has and `brisk` lacks. To give one is to choose that agent."""
    shared = declared_settings(find_agent(BRISK).Config)
    return {k: v for k, v in declared_settings(find_agent(agent).Config).items() if k not in shared}


def has_provisional_agent(settings: Settings) -> bool:
    """Whether the agent is a default that makes way if the environment or data needs another."""
    return settings.why_agent in (_NO_TUNING, _NOT_DISCRETE, _ON_D4RL, _LIKE_FIRST_RUN)


def agent_in_place_of_brisk(env: Any, pipeline: Pipeline) -> tuple[str, str] | None:
    """The default agent and the reason for it, where only the environment itself shows them."""
    if is_mujoco(env):
        return ALGAE, _ON_MUJOCO
    if pipeline.spec.action_kind == "discrete" or not Brisk.refusal(pipeline.spec):
        return None
    why = f"no agent was named, and {BRISK} cannot act in {pipeline.action_space}"
    return "ppo", why


def is_mujoco(env: gymnasium.Env | None) -> bool:
    """Whether it is one of Gymnasium's MuJoCo tasks, for which the papers' defaults were made."""
    return env is not None and type(env.unwrapped).__module__.startswith(_MUJOCO)


def agent_for_discrete_data(settings: Settings) -> str | None:
    """The agent that replaces an offline run's if the logged actions turn out to be discrete."""
    return "discrete_cql" if has_provisional_agent(settings) else settings.agent_class.on_discrete


def with_agent(settings: Settings, agent: str, why: str = DISCRETE_DATA) -> Settings:
    """Resolves the same command for another agent. `why` completes "The agent is ..., as"."""
    try:
        other = resolve(settings.mode, settings.given | {"agent": agent}, None)
    except UsageError as error:
        raise UsageError(
            f"As {why}, the agent is {agent}, which takes other settings. {error} In a sweep, "
            f"name it with --agents={agent}."
        ) from None
    return dataclasses.replace(
        other, why_agent=why, objects=settings.objects, working_folder=settings.working_folder
    )


def as_former_default(settings: Settings) -> Settings | None:
    """What an earlier release made of a command that names no agent, if that differs."""
    former = TD3_BC if settings.mode == OFFLINE else ALGAE
    return try_agent(settings, former, "this run began with it") if settings.why_agent else None


def try_agent(settings: Settings, agent: str | None, why: str = DISCRETE_DATA) -> Settings | None:
    """As `with_agent`, but returns None unless this is another agent, and has these settings."""
    if agent is None or agent == settings.values["agent"]:
        return None
    try:
        return with_agent(settings, agent, why)
    except UsageError:
        return None
