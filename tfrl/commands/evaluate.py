"""Scoring a saved policy in its run's environment."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.commands.policy_flags import PolicyChoice, ScoringConfig
from tfrl.config.fields import declared_settings, section
from tfrl.config.stored_names import ARGUMENTS, check_stored
from tfrl.datasets.dataset import Task
from tfrl.envs.factory import EnvConfig
from tfrl.errors import UsageError
from tfrl.eval.baselines import baseline_names, play_baseline
from tfrl.eval.episodes import EvalConfig, open_eval_envs, run_episodes, scores
from tfrl.eval.video import Camera
from tfrl.policies.collapse import load_default
from tfrl.runs.folder import stored_settings
from tfrl.runs.summary import read_summary


def run_task(run_dir: Path) -> tuple[EnvConfig, tuple[float, float] | None]:
    """Returns a run's environment, which may have no name, and its reference scores."""
    env = _stored_env(run_dir)
    summary = read_summary(run_dir) or {}
    if summary.get("mode") != "offline":
        return env, None
    task = Task(**summary["dataset"]["task"])
    return task.applied_to(env), task.reference_scores


def run_environment(
    choice: PolicyChoice, overrides: Mapping[str, Any] | None = None
) -> tuple[EnvConfig, tuple[float, float] | None]:
    """Returns what `run_task` does, with the name that was chosen or the run's, once checked.

    `overrides` are the user's arguments for evaluation, which replace the stored ones.
    """
    env, references = run_task(choice.directory)
    if choice.env_name and choice.env_name != env.env_name:
        own = _stored_env(choice.directory)
        env = dataclasses.replace(own, env_name=choice.env_name, native_vector=False)
    if not env.env_name:
        raise UsageError(
            f"{choice.directory} names no environment. Give one with --env_name, or have "
            "`evaluate` estimate from logged data with --dataset."
        )
    given = dict(overrides or {})
    stored: dict[str, Any] = {"env_name": env.env_name}
    for key in ARGUMENTS:
        stored[key] = {k: v for k, v in getattr(env, key).items() if k not in given}
    check_stored(stored, choice.directory, given=["env_name"] if choice.env_name else [])
    return dataclasses.replace(env, eval_env_kwargs=env.eval_env_kwargs | given), references


def _stored_env(run_dir: Path) -> EnvConfig:
    stored = stored_settings(run_dir)
    return EnvConfig(
        **{name: each.in_run(stored) for name, each in declared_settings(EnvConfig).items()}
    )


def score_policy(config: ScoringConfig) -> dict[str, Any]:
    """Plays a saved policy, and returns its scores as JSON values."""
    if config.video and Path(config.video).expanduser().exists():
        raise UsageError(f"{config.video} exists. Choose another name for the video.")
    graph, pipeline, step = load_default(config.directory, config.best, config.step)
    stored = stored_settings(config.directory)
    values = stored | {k: v for k, v in dataclasses.asdict(config).items() if v is not None}
    values["baselines"] = config.baselines or ""  # the run's own rules may not be at hand
    if config.render or (stored.get("eval_in_training_env") and config.num_eval_envs is None):
        values["num_eval_envs"] = 1
    evaluation = section(EvalConfig, values)
    overrides = (config.eval_env_kwargs or {}) | ({"render_mode": "human"} if config.render else {})
    env, references = run_environment(config, overrides)

    with contextlib.ExitStack() as closing:
        envs, _ = open_eval_envs(env.env_name, env, evaluation, closing)
        fitted = pipeline.for_env(envs.observation_space, envs.action_space)
        seed = stored["seed"] + 1 if config.seed is None else config.seed
        names = baseline_names(evaluation)
        baselines = {name: play_baseline(name, envs, fitted, evaluation, seed) for name in names}
        if config.video:
            camera = Camera(env.env_name, env, evaluation, pipeline)
            camera.record(graph.player(), seed, Path(config.video).expanduser())
        episodes = run_episodes(graph.player(), envs, fitted, evaluation, seed)

    return {"env_name": env.env_name, "step": step, **scores(episodes, references, baselines)}
