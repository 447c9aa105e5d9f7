"""The flags of the commands that take a saved policy.

They are apart from the work, so that `--help` and a mistyped flag need not wait for TensorFlow.
"""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from tfrl.config.fields import declared_settings, option
from tfrl.datasets.sources import ReadingConfig
from tfrl.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class SavedPolicy:
    """The flags that choose one of a run's saved policies."""

    run_dir: str = option("", "Take the policy from the run in this folder.")
    best: bool = option(
        False, "Take the best policy. The default is the last, unless that is clearly worse."
    )
    step: int | None = option(
        None, "Take the policy of this step, which must be the last or have been kept."
    )

    @property
    def directory(self) -> Path:
        """The run's folder."""
        if not self.run_dir:
            raise UsageError("Name the run, as in --run_dir=runs/algae-HalfCheetah-v4-seed42.")
        return Path(self.run_dir).expanduser()


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyChoice(SavedPolicy):
    """The flags that choose a saved policy, and the environment in which it plays."""

    env_name: str | None = option(
        None, "Play in this Gymnasium id, whose spaces must equal the run's."
    )
    controller: str | None = option(
        None, "Find the run's controller under this name, as my_module:rule."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoringConfig(PolicyChoice):
    """Evaluation (where a flag is none, the run's setting holds)"""

    eval_episodes: int | None = option(None, "Play this many episodes.", at_least=1)
    eval_max_steps: int | None = option(None, "Cut an episode after this many steps.", at_least=1)
    num_eval_envs: int | None = option(
        None, "Play at most this many episodes side by side.", at_least=1
    )
    seed: int | None = option(
        None,
        "Seed the episodes with this. With none, play those that training evaluated on.",
        at_least=0,
    )
    eval_env_kwargs: dict[str, Any] | None = option(
        None, "Override the run's arguments of the environment with this JSON object."
    )
    baselines: str | None = option(
        None, "Also score these baselines on the same episodes, as in random,my_module:rule."
    )
    conditions: dict[str, Any] | None = option(
        None,
        "Also score the policy and the baselines under each combination of these arguments of the "
        'environment, as in {"gain": [0.8, 1, 1.25]}.',
    )
    plot: str | None = option(
        None, "Draw the first episode of the policy and the baselines in this .png, .pdf or .svg."
    )
    render: bool = option(False, "Show the episodes in a window, one after another.")
    video: str | None = option(None, "Record the first episode in this .mp4 or .gif file.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EstimateConfig:
    """Estimates from a log"""

    discount: float | None = option(
        None,
        "Estimate the return with this discount. With none, take the run's.",
        at_least=0,
        at_most=1,
    )
    max_policies: int = option(
        10, "Rank at most this many kept policies, evenly spaced.", at_least=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordingConfig(PolicyChoice):
    """Recording"""

    output: str = option("", "Write this .hdf5 file, which must not exist yet.")
    baselines: str | None = option(
        None, "Record this rule in place of a run's policy, as random or my_module:rule."
    )
    env_kwargs: dict[str, Any] | None = option(
        None, "Give the environment these arguments, as a JSON object, over any of the run's."
    )
    num_steps: int = option(100_000, "Record this many transitions.", at_least=1)
    seed: int = option(0, "Seed the episodes and the noise with this.", at_least=0)
    exploration_noise: float = option(
        0.0,
        "Add noise with this standard deviation to actions that are scaled to [-1, 1]. With "
        "discrete actions, this is the share of random ones.",
        at_least=0,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportConfig(SavedPolicy):
    """Export"""

    format: Literal["saved_model", "tflite", "onnx"] = option(
        "saved_model",
        "Write this format. A SavedModel is a folder, and each of the others is one file.",
    )
    output: str = option("", "Write to this path, which must not exist yet.")

    def __post_init__(self) -> None:
        ending = Path(self.output).suffix.lower()[1:]
        if ending in ("tflite", "onnx") and self.format != ending:
            raise UsageError(f"{self.output} would hold a {self.format}. Add --format={ending}.")


def refuse_unused_flags(given: Collection[str]) -> None:
    """Refuses a flag of `evaluate` that is only for playing episodes, or only for an estimate."""
    if "dataset" in given:
        shared = {*declared_settings(SavedPolicy), "seed", "baselines"}
        if unused := sorted((declared_settings(ScoringConfig).keys() - shared) & set(given)):
            raise UsageError(f"An estimate from --dataset plays no episode, so drop --{unused[0]}.")
    elif unused := sorted(declared_settings(ReadingConfig, EstimateConfig).keys() & given):
        raise UsageError(f"--{unused[0]} is for an estimate from a log, and needs --dataset.")
