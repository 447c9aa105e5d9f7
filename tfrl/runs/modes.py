"""Which settings online and offline training have."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from tfrl.agents import Agent
from tfrl.agents.catalogue import AGENTS, find_agent
from tfrl.config import sections as training
from tfrl.config.fields import Option, option, options_of
from tfrl.datasets.dataset import DatasetConfig
from tfrl.envs import atari
from tfrl.envs.factory import EnvConfig
from tfrl.eval.episodes import EvalConfig
from tfrl.runs.inheriting import inherited_settings
from tfrl.runs.settings import Mode, holds_run, stored_settings

ALGAE, BRISK = "algae", "brisk"
_MUJOCO = "gymnasium.envs.mujoco"
_ON_MUJOCO = "no agent was named, and AlgaeDICE is the default on Gymnasium's MuJoCo tasks"


@dataclasses.dataclass(frozen=True, kw_only=True)
class MixedDatasetConfig(DatasetConfig):
    """Logged data to mix into each batch"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineEnvConfig(EnvConfig):
    """Environment (only for evaluation)"""

    env_name: str = option("", "A D4RL name such as hopper-medium-v2, or a Gymnasium id.")


def _online_sections(agent: type[Agent]) -> list[type]:
    own: list[type] = [training.OffPolicyConfig, MixedDatasetConfig]
    own = [training.OnPolicyConfig] if agent.on_policy else own
    own += [training.TeacherConfig] if "teacher_action" in agent.needs else []
    own += [training.WorkersConfig] if agent.data_parallel else []
    return [
        EnvConfig,
        training.CollectionConfig,
        EvalConfig,
        training.OnlineNormalizationConfig,
        *own,
        training.NetworksConfig,
    ]


def _offline_sections(agent: type[Agent]) -> list[type]:
    return [
        DatasetConfig,
        OfflineEnvConfig,
        EvalConfig,
        training.OfflineNormalizationConfig,
        training.OfflineConfig,
        training.IdleConfig,
        training.NetworksConfig,
    ]


def _online_defaults(
    chosen: Mapping[str, Any], agent: type[Agent], options: Mapping[str, Option]
) -> dict[str, Any]:
    preprocessing = atari.DEFAULTS if atari.is_atari(str(chosen.get("env_name"))) else {}
    return preprocessing | inherited_settings(chosen, agent, options)


def _online_agent(chosen: Mapping[str, Any]) -> tuple[str, str]:
    if own := [name for name in algae_options() if name in chosen]:
        return ALGAE, f"{own[0]} is one of AlgaeDICE's own settings"
    source = Path(chosen.get("init_from") or "").expanduser()
    if chosen.get("init_from") and holds_run(source):
        theirs = stored_settings(source)["agent"]
        traits = find_agent(theirs) if theirs in AGENTS else None
        name = (theirs if "online" in traits.modes else traits.online_successor) if traits else None
        return name or ALGAE, f"the run that init_from names is one of {theirs}"
    spec = gymnasium.registry.get(str(chosen.get("env_name")).rpartition(":")[2])
    if spec and str(spec.entry_point).startswith(_MUJOCO):
        return ALGAE, _ON_MUJOCO
    return BRISK, "no agent was named, and it needs no tuning"


def agent_in_place_of_brisk(env: gymnasium.Env) -> tuple[str, str] | None:
    """The default agent and the reason for it, where only the environment itself shows them."""
    adapter = env.get_wrapper_attr("adapter")
    if is_mujoco(env):
        return ALGAE, _ON_MUJOCO
    if (kind := adapter.spec.action_kind) in ("bounded", "discrete"):  # brisk's action_kinds
        return None
    why = f"no agent was named, and {BRISK} cannot act in {adapter.action_space}"
    return "pdqn" if kind == "hybrid" else "ppo", why


def is_mujoco(env: gymnasium.Env | None) -> bool:
    """Whether it is one of Gymnasium's MuJoCo tasks, for which the papers' defaults were made."""
    return env is not None and type(env.unwrapped).__module__.startswith(_MUJOCO)


def _offline_agent(chosen: Mapping[str, Any]) -> tuple[str, str]:
    return "td3_bc", "no agent was named, and the logged actions are not discrete"


def algae_options() -> dict[str, Option]:
    """The settings that AlgaeDICE has and `brisk` lacks. To give one is to choose AlgaeDICE."""
    shared = options_of(find_agent(BRISK).Config)
    return {k: v for k, v in options_of(find_agent(ALGAE).Config).items() if k not in shared}


ONLINE = Mode("online", _online_agent, _online_sections, _online_defaults)
OFFLINE = Mode("offline", _offline_agent, _offline_sections, inherited_settings)
DISCRETE_DEFAULT = "discrete_cql"  # offline, once the data shows such actions
