"""The settings of a run and of its loop. A section's docstring is its title in --help."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from tfrl.config import option
from tfrl.errors import UsageError
from tfrl.settings.catalogue import AGENTS

RETURN_RANGE = 1000  # of scaled rewards, as in IQL


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """Run"""

    agent: str = option("algae", f"One of {', '.join(AGENTS)}, or my_module:MyAgent.")
    seed: int = option(42, "Decides everything random.", at_least=0, at_most=2**32 - 2)
    max_timesteps: int = option(
        500_000,
        "Environment steps, or offline, updates. A larger one extends a run.",
        at_least=1,
        affects_learning=False,
    )
    save_dir: str = option("runs", "The folder of runs' folders.", affects_learning=False)
    run_name: str = option(
        "", "The run's folder; by default made from the settings.", affects_learning=False
    )
    eval_interval: int = option(
        5_000, "Steps between evaluations; 0: only at the end.", at_least=0, affects_learning=False
    )
    log_interval: int = option(
        1_000,
        "Steps between training metrics; 0: only at the end.",
        at_least=0,
        affects_learning=False,
    )
    checkpoint_interval: int = option(
        10_000,
        "Steps between checkpoints; 0: only on stopping.",
        at_least=0,
        affects_learning=False,
    )
    stop_at_return: float | None = option(
        None, "Finish once an evaluation's mean return reaches this.", affects_learning=False
    )
    keep_policies: bool = option(False, "Keep each evaluation's policy.", affects_learning=False)
    device: str = option(
        "auto",
        "Where the networks live: cpu, gpu, or one such as gpu:1. auto prefers a GPU.",
        affects_learning=False,
    )
    eager: bool = option(
        False, "Compile no training step, for print and debuggers.", affects_learning=False
    )
    mlflow: bool = option(
        False, "Also record the settings, metrics and policy in MLflow.", affects_learning=False
    )
    wandb: bool = option(
        False,
        "Also record the settings, metrics and policy in Weights & Biases.",
        affects_learning=False,
    )
    quiet: bool = option(False, "Show only warnings and errors.", affects_learning=False)

    def is_finished(self, summary: Mapping[str, Any] | None) -> bool:
        """Whether a run with this `summary.json` has nothing left to do."""
        if not (summary and summary["finished"]):
            return False
        return summary["steps"] >= self.max_timesteps or self.is_enough(summary["last_score"])

    def is_enough(self, score: float | None) -> bool:
        """Whether an evaluation's score ends the run."""
        goal = self.stop_at_return
        return score is not None and goal is not None and score >= goal

    def __post_init__(self) -> None:
        if Path(self.run_name).name != self.run_name or self.run_name == "..":
            raise UsageError(
                f"run_name must be one folder's name, not {self.run_name!r}. Put the path in "
                "save_dir."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworksConfig:
    """Networks"""

    init_from: str = option("", "The folder of another run, whose networks to start from.")
    # A new run has it on. This default is that of the runs which are older than the setting.
    keras_training: bool = option(
        False, "Apply the dropout, batch statistics, regularisers and constraints of own networks."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class CollectionConfig:
    """Collection"""

    num_envs: int = option(1, "Training environments that step together.", at_least=1, at_most=4096)
    clip_rewards: bool = option(
        False, "Learn from the sign of the environment's rewards.", inherited=True
    )
    subprocess_envs: bool = option(
        False, "Give each training environment a process.", affects_learning=False
    )
    eval_in_training_env: bool = option(
        False,
        "Make no environment for evaluation; borrow those that train.",
        affects_learning=False,
    )
    replay_open_episode: bool = option(
        True,
        "To go on inside an episode, repeat its actions. Switch off for real hardware.",
        affects_learning=False,
    )

    def __post_init__(self) -> None:
        if self.eval_in_training_env and self.subprocess_envs:
            raise UsageError("eval_in_training_env cannot borrow from subprocess_envs: drop one.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class NormalizationConfig:
    """Normalisation"""

    normalize_observations: bool = option(
        False, "Standardise by running statistics.", inherited=True
    )
    normalize_rewards: bool = option(False, "Divide by the running deviation of the return.")
    reward_scale: float = option(1.0, "Multiplies the rewards that the agent learns from.", above=0)
    reward_shift: float = option(0.0, "Is added to them, after reward_scale.", inherited=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnlineNormalizationConfig(NormalizationConfig):
    """Normalisation"""

    scale_observations: bool = option(
        False, "Map their declared bounds onto -1 and 1.", inherited=True
    )

    def __post_init__(self) -> None:
        if self.scale_observations and self.normalize_observations:
            raise UsageError("Choose scale_observations or normalize_observations, not both.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineNormalizationConfig(NormalizationConfig):
    """Normalisation"""

    normalize_observations: bool = option(
        False, "Standardise by the data's statistics.", inherited=True
    )
    normalize_rewards: bool = option(False, f"Scale the range of returns to {RETURN_RANGE}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig:
    """Replay"""

    replay: Literal["tfrl", "tf_agents"] = option("tfrl", "Whose TFUniformReplayBuffer to use.")
    replay_capacity: int = option(1_000_000, "Transitions kept.", at_least=1)
    sample_batch_size: int = option(256, "Transitions in an update.", at_least=1, at_most=2**20)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(ReplayConfig):
    """Replay"""

    num_random_actions: int = option(10_000, "Steps of uniform actions at first.", at_least=0)
    start_training_timesteps: int = option(1_000, "Steps before the first update.", at_least=0)
    num_updates_per_env_step: float = option(
        1.0, "Updates for each transition; 0.25 is one for every four.", above=0
    )
    update_interval: int = option(1, "Steps whose updates are made together.", at_least=1)
    checkpoint_replay: bool = option(
        True, "Save the buffer. Without it, a resumed run fills a new one.", affects_learning=False
    )
    xla: bool = option(
        False, "Compile updates with XLA, which suits small networks.", affects_learning=False
    )
    hindsight_goals: int = option(
        0,
        "Draws with a goal that was achieved later, for each with its own. 4 is usual.",
        at_least=0,
    )
    dataset_share: float = option(0.5, "Part of each batch that comes from dataset.", above=0)

    def logged_batch_size(self) -> int:
        """The rows of each batch that come from a data set, where there is one."""
        size = round(self.dataset_share * self.sample_batch_size)
        if not 0 < size < self.sample_batch_size:
            raise UsageError("dataset_share must leave rows of each kind in sample_batch_size.")
        return size


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineConfig(ReplayConfig):
    """Replay"""

    replay_capacity: int | None = option(  # type: ignore[assignment]
        None, "Train on only the last so many transitions; none means all.", at_least=1
    )
    holdout_share: float = option(
        0.0, "Share of the episodes to keep for `evaluate --dataset`.", at_least=0, at_most=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicyConfig:
    """Rollouts"""

    rollout_length: int = option(2048, "Steps of each environment between updates.", at_least=1)
    xla: bool = option(
        True, "Compile with XLA, unless observations have images.", affects_learning=False
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkersConfig:
    """Data-parallel training"""

    num_workers: int = option(
        1,
        "Processes, each with num_envs environments. TF_CONFIG sets it.",
        at_least=1,
        at_most=1024,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TeacherConfig:
    """Imitation"""

    teacher: str = option(
        "", "A function from an observation to the action to imitate, as my_module:function."
    )
    imitation_timesteps: int = option(
        20_000, "Steps for which the agent imitates the teacher.", at_least=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class IdleConfig:
    """Taken so that online presets and AlgaeDICE's command lines run; no effect offline"""

    num_envs: int = option(1, "Unused.", affects_learning=False)
    num_random_actions: int = option(0, "Unused.", affects_learning=False)
    start_training_timesteps: int = option(0, "Unused.", affects_learning=False)
    num_updates_per_env_step: float = option(1.0, "Unused.", affects_learning=False)
