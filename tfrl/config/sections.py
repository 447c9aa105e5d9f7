"""The settings of a run and of its loop. A section's docstring is its title in --help."""

import dataclasses
import fractions
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from tfrl.config.fields import option
from tfrl.errors import UsageError

# These settings leave learning as it is, but change what a last score means.
OF_SCORING = {"max_timesteps", "max_minutes", "eval_env_kwargs", "eval_max_steps"}
INTERVALS = frozenset(["eval_interval", "log_interval", "checkpoint_interval"])
RETURN_RANGE = 1000  # what offline returns span under normalize_rewards, as in IQL


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """Run"""

    agent: str = option("brisk", "Train this built-in agent, or a custom one as my_module:MyAgent.")
    seed: int = option(
        42, "Seed everything random in the run with this.", at_least=0, at_most=2**32 - 2
    )
    max_timesteps: int = option(
        500_000,
        "Train for this many environment steps or, offline, updates. A larger number extends a "
        "run.",
        at_least=1,
        affects_learning=False,
    )
    max_minutes: float | None = option(
        None,
        "Finish after so many minutes of training, if max_timesteps has not come first. A larger "
        "number extends a run.",
        above=0,
        affects_learning=False,
    )
    save_dir: str = option("runs", "Put the run's folder inside this one.", affects_learning=False)
    run_name: str = option(
        "",
        "Name the run's folder so. By default, the name is made from the settings.",
        affects_learning=False,
    )
    eval_interval: int = option(
        5_000,
        "Evaluate after every so many steps. With 0, evaluate only at the end.",
        at_least=0,
        affects_learning=False,
    )
    log_interval: int = option(
        1_000,
        "Log training metrics after every so many steps. With 0, log only at the end.",
        at_least=0,
        affects_learning=False,
    )
    checkpoint_interval: int = option(
        10_000,
        "Save a checkpoint after every so many steps. With 0, save only on stopping.",
        at_least=0,
        affects_learning=False,
    )
    stop_at_return: float | None = option(
        None, "Finish once an evaluation's mean return reaches this.", affects_learning=False
    )
    keep_policies: bool = option(
        False, "Keep the policy of every evaluation.", affects_learning=False
    )
    device: str = option(
        "auto",
        "Put the networks on cpu, gpu, or one GPU such as gpu:1. auto prefers a GPU.",
        affects_learning=False,
    )
    eager: bool = option(
        False,
        "Run without compiling, so that print and debuggers work inside an agent.",
        affects_learning=False,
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
        at_end = summary["steps"] >= self.max_timesteps or self.is_out_of_time(summary["wall_time"])
        return at_end or self.is_enough(summary["last_score"])

    def is_out_of_time(self, seconds: float) -> bool:
        """Whether so much training ends the run."""
        return self.max_minutes is not None and seconds >= 60 * self.max_minutes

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

    init_from: str = option("", "Start from the networks of the run in this folder.")
    keras_training: bool = option(
        True,
        "Apply the dropout, batch statistics, regularisers and constraints of custom networks.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class CollectionConfig:
    """Collection"""

    num_envs: int = option(
        1, "Step this many training environments together.", at_least=1, at_most=4096
    )
    clip_rewards: bool = option(
        False, "Learn from the sign of the environment's rewards.", inherited=True
    )
    subprocess_envs: bool = option(
        False, "Give each training environment a process.", affects_learning=False
    )
    eval_in_training_env: bool = option(
        False,
        "Evaluate in the training environments, for a simulator that cannot be made twice.",
        affects_learning=False,
    )
    replay_open_episode: bool = option(
        True,
        "On resuming, repeat the open episode's actions to get back to its state. Switch "
        "this off for real hardware.",
        affects_learning=False,
    )

    def __post_init__(self) -> None:
        if self.eval_in_training_env and self.subprocess_envs:
            raise UsageError("eval_in_training_env cannot borrow from subprocess_envs: drop one.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class NormalizationConfig:
    """Normalisation"""

    normalize_observations: bool = option(
        False,
        "Standardise observations by their running mean and standard deviation. On a task that "
        "has no preset, this is switched on where it is needed.",
        inherited=True,
    )
    normalize_rewards: bool = option(
        False, "Divide rewards by the running standard deviation of the return."
    )
    reward_scale: float = option(
        1.0,
        "Multiply the rewards that the agent learns from by this. On a task that has no preset, a "
        "factor is chosen where one is needed.",
        above=0,
    )
    reward_shift: float = option(
        0.0,
        "Add this to the rewards that the agent learns from, after reward_scale.",
        inherited=True,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnlineNormalizationConfig(NormalizationConfig):
    """Normalisation"""

    scale_observations: bool = option(
        False, "Map the declared bounds of observations onto -1 and 1.", inherited=True
    )

    def __post_init__(self) -> None:
        if self.scale_observations and self.normalize_observations:
            raise UsageError("Choose scale_observations or normalize_observations, not both.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineNormalizationConfig(NormalizationConfig):
    """Normalisation"""

    normalize_observations: bool = option(
        False, "Standardise observations by the data's mean and standard deviation.", inherited=True
    )
    normalize_rewards: bool = option(
        False, f"Scale rewards so that the data's returns span {RETURN_RANGE}."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig:
    """Replay"""

    replay: Literal["tfrl", "tf_agents"] = option(
        "tfrl", "Use this library's TFUniformReplayBuffer."
    )
    replay_capacity: int = option(
        1_000_000, "Keep at most this many transitions in the replay buffer.", at_least=1
    )
    sample_batch_size: int = option(
        256, "Draw this many transitions for each update.", at_least=1, at_most=2**20
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(ReplayConfig):
    """Replay"""

    num_random_actions: int = option(
        10_000, "Act uniformly at random for this many steps at the start.", at_least=0
    )
    start_training_timesteps: int = option(
        1_000, "Collect this many steps before the first update.", at_least=0
    )
    num_updates_per_env_step: float = option(
        1.0,
        "Make this many updates for each transition. With 0.25, make one for every four.",
        above=0,
    )
    update_boost: float = option(
        1.0,
        "Make this many times as many updates for boost_timesteps. The factor then falls in "
        "proportion to 1 / step, down to 1.",
        at_least=1,
        at_most=1e6,
    )
    boost_timesteps: int = option(1, "Apply update_boost in full for so many steps.", at_least=1)
    update_interval: int = option(
        1, "Collect so many steps, and then make all the updates that are due for them.", at_least=1
    )
    checkpoint_replay: bool = option(
        True,
        "Save the replay buffer in checkpoints. Without it, a resumed run fills a new one.",
        affects_learning=False,
    )
    xla: bool = option(
        False, "Compile updates with XLA, which suits small networks.", affects_learning=False
    )
    hindsight_goals: int = option(
        0,
        "Use hindsight experience replay, with this many relabelled goals for each real one. 4 is "
        "usual, and 0 switches it off.",
        at_least=0,
    )
    dataset_share: float = option(0.5, "Draw this share of each batch from --dataset.", above=0)

    def updates_after(self, steps: int) -> int:
        """The number of updates that are due once so many steps have followed the warm-up."""
        steps -= steps % self.update_interval
        boost, full = self.update_boost, self.boost_timesteps
        if boost > 1:  # the integral of the factor
            falling = boost * full * math.log(min(max(steps / full, 1), boost))
            steps = int(boost * min(steps, full) + falling + max(steps - boost * full, 0))
        numerator, denominator = self._ratio
        return steps * numerator // denominator

    @functools.cached_property
    def _ratio(self) -> tuple[int, int]:
        return fractions.Fraction(str(self.num_updates_per_env_step)).as_integer_ratio()

    def logged_batch_size(self) -> int:
        """The number of transitions in each batch that come from the data set."""
        size = round(self.dataset_share * self.sample_batch_size)
        if not 0 < size < self.sample_batch_size:
            raise UsageError("dataset_share must leave rows of each kind in sample_batch_size.")
        return size


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineConfig(ReplayConfig):
    """Replay"""

    replay_capacity: int | None = option(  # type: ignore[assignment]
        None, "Train on only the last so many transitions. With none, train on all.", at_least=1
    )
    holdout_share: float = option(
        0.0,
        "Hold out this share of the units, or of a few units' time, for `evaluate --dataset`.",
        at_least=0,
        at_most=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicyConfig:
    """Rollouts"""

    rollout_length: int = option(
        2048, "Collect this many steps in each environment between updates.", at_least=1
    )
    xla: bool = option(
        True, "Compile with XLA, unless observations have images.", affects_learning=False
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorkersConfig:
    """Data-parallel training"""

    num_workers: int = option(
        1,
        "Train in this many processes, each with num_envs environments. TF_CONFIG overrides it.",
        at_least=1,
        at_most=1024,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TeacherConfig:
    """Imitation"""

    teacher: str = option(
        "",
        "Begin by imitating this function from an observation to an action, named as "
        "my_module:function.",
    )
    imitation_timesteps: int = option(
        20_000, "Imitate the teacher for this many steps.", at_least=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class IdleConfig:
    """No effect (accepted so that online presets and AlgaeDICE's command lines run)"""

    num_envs: int = option(1, "This has no effect offline.", affects_learning=False)
    num_random_actions: int = option(0, "This has no effect offline.", affects_learning=False)
    start_training_timesteps: int = option(0, "This has no effect offline.", affects_learning=False)
    num_updates_per_env_step: float = option(
        1.0, "This has no effect offline.", affects_learning=False
    )
