"""The flags of the commands that take a saved policy.

They are apart from the work, so that `--help` and a mistyped flag need not wait for TensorFlow.
"""

import dataclasses
from pathlib import Path
from typing import Any, Literal

from tfrl.config.fields import option
from tfrl.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class SavedPolicy:
    """Which policy."""

    run_dir: str = option("", "The run's folder.")
    best: bool = option(
        False, "Take the best policy. The default is the last, unless that is clearly worse."
    )
    step: int | None = option(None, "Take the policy of this step: the last, or a kept one.")

    @property
    def directory(self) -> Path:
        """The run's folder."""
        if not self.run_dir:
            raise UsageError("Name the run, as in --run_dir=runs/algae-HalfCheetah-v4-seed42.")
        return Path(self.run_dir).expanduser()


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyChoice(SavedPolicy):
    """Which policy, in which environment."""

    env_name: str | None = option(None, "A Gymnasium id with the same spaces as the run's.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoringConfig(PolicyChoice):
    """Evaluation (where a flag is none, the run's own setting holds)"""

    eval_episodes: int | None = option(None, "Episodes to play.", at_least=1)
    eval_max_steps: int | None = option(None, "Steps after which an episode is cut.", at_least=1)
    num_eval_envs: int | None = option(None, "The most episodes that run side by side.", at_least=1)
    seed: int | None = option(
        None,
        "The seed of the episodes. With none, they are those of training's evaluations.",
        at_least=0,
    )
    eval_env_kwargs: dict[str, Any] | None = option(
        None, "Arguments of the environment that replace the run's own, as JSON."
    )
    baselines: str | None = option(
        None, "What to score on the same episodes, as in random,my_module:rule."
    )
    render: bool = option(False, "Show the episodes in a window, one after another.")
    video: str | None = option(None, "An .mp4 or .gif file to record the first episode in.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EstimateConfig:
    """Estimates from a log"""

    discount: float | None = option(
        None,
        "The discount of the estimated return. none means the run's own.",
        at_least=0,
        at_most=1,
    )
    max_policies: int = option(10, "The most kept policies to rank, evenly spaced.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordingConfig(PolicyChoice):
    """Recording"""

    output: str = option("", "The .hdf5 file to write, which must not exist yet.")
    num_steps: int = option(100_000, "Transitions to record.", at_least=1)
    seed: int = option(0, "Seed of the episodes and the noise.", at_least=0)
    exploration_noise: float = option(
        0.0,
        "Deviation of noise on actions, in half ranges; if discrete, the share of random ones.",
        at_least=0,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportConfig(SavedPolicy):
    """Export"""

    format: Literal["saved_model", "tflite", "onnx"] = option(
        "saved_model", "A SavedModel is a folder, and the other formats are one file."
    )
    output: str = option("", "Where to write it. Nothing may be there yet.")

    def __post_init__(self) -> None:
        ending = Path(self.output).suffix.lower()[1:]
        if ending in ("tflite", "onnx") and self.format != ending:
            raise UsageError(f"{self.output} would hold a {self.format}. Add --format={ending}.")
