"""Which settings online and offline training have."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfrl.config import Option, option
from tfrl.datasets.dataset import DatasetConfig
from tfrl.envs import atari
from tfrl.envs.making import EnvConfig
from tfrl.eval.episodes import EvalConfig
from tfrl.runs.inheriting import inherited_settings
from tfrl.runs.settings import Mode
from tfrl.settings import training
from tfrl.settings.agent import Traits


@dataclasses.dataclass(frozen=True, kw_only=True)
class MixedDatasetConfig(DatasetConfig):
    """Logged data to mix into each batch"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineEnvConfig(EnvConfig):
    """Environment (only for evaluation)"""

    env_name: str = option("", "A D4RL name such as hopper-medium-v2, or a Gymnasium id.")


def _online_sections(agent: type[Traits]) -> list[type]:
    own: list[type] = [training.OffPolicyConfig, MixedDatasetConfig]
    own = [training.OnPolicyConfig] if agent.on_policy else own
    own += [training.TeacherConfig] if agent.imitates or "teacher_action" in agent.needs else []
    own += [training.WorkersConfig] if agent.data_parallel else []
    return [
        EnvConfig,
        training.CollectionConfig,
        EvalConfig,
        training.OnlineNormalizationConfig,
        *own,
        training.NetworksConfig,
    ]


def _offline_sections(agent: type[Traits]) -> list[type]:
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
    chosen: Mapping[str, Any], agent: type[Traits], options: Mapping[str, Option]
) -> dict[str, Any]:
    preprocessing = atari.DEFAULTS if atari.is_atari(str(chosen.get("env_name"))) else {}
    return preprocessing | inherited_settings(chosen, agent, options)


ONLINE = Mode("online", "algae", _online_sections, _online_defaults)
OFFLINE = Mode("offline", "td3_bc", _offline_sections, inherited_settings)
DISCRETE_DEFAULT = "discrete_cql"  # offline, once the data shows such actions
