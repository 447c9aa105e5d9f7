"""What `evaluate` does: scoring a saved policy in its environment or from a log, and printing."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tfrl.commands.policy_flags import EstimateConfig, PolicyChoice, ScoringConfig
from tfrl.config.fields import declared_settings, section
from tfrl.config.stored_names import ARGUMENTS, check_stored
from tfrl.datasets.dataset import Task
from tfrl.envs.factory import EnvConfig
from tfrl.errors import UsageError
from tfrl.eval.baselines import baseline_names, play_baseline
from tfrl.eval.episodes import EvalConfig, open_eval_envs, run_episodes, scores
from tfrl.eval.offline.verdict import Estimate
from tfrl.eval.statistics import Interval
from tfrl.eval.video import Camera
from tfrl.policies.estimation import Estimation
from tfrl.policies.loading import load_default
from tfrl.policies.policy import load_policy
from tfrl.policies.saving import kept_steps
from tfrl.runs.folder import stored_settings
from tfrl.runs.summary import read_summary
from tfrl.training.display import return_text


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


def estimate_policies(given: Mapping[str, Any]) -> dict[str, Any]:
    """Takes the flags of `evaluate --dataset`, and returns what `--json` prints."""
    choice, config = section(ScoringConfig, given), section(EstimateConfig, given)
    rules = baseline_names(EvalConfig(baselines=choice.baselines or ""))
    policy = None
    if choice.run_dir or not rules:
        policy = load_policy(choice.directory, best=choice.best, step=choice.step)
    estimation = Estimation(policy, given["dataset"], given)
    result: dict[str, Any] = {"method": "fitted Q evaluation"}
    result["discount"] = estimation.estimator.discount
    baselines = {name: dataclasses.asdict(estimation.of_rule(name)) for name in rules}
    if policy:
        found = estimation.of_policy()
        values = {policy.step: Interval(found.value, found.low, found.high)}
        if not choice.best and choice.step is None:
            steps = sorted({*kept_steps(choice.directory), policy.step})
            others = sorted(_spread_out(steps, config.max_policies) - {policy.step})
            for step in tqdm(others, unit="policy", disable=None, leave=False):
                values[step] = estimation.value_of(load_policy(choice.directory, step=step))
        result["policies"] = [
            {"step": step, "estimated_return": value, "low": low, "high": high}
            for step, (value, low, high) in sorted(values.items(), key=lambda x: -x[1].value)
        ]
        estimation.save(found, ranked=len(values) > 1)
        result |= dataclasses.asdict(found)
    return result | {"baselines": baselines}


def _spread_out(steps: list[int], count: int) -> set[int]:
    """Picks at most `count` evenly spaced steps, the last among them."""
    places = np.linspace(len(steps) - 1, 0, min(count, len(steps))).round().astype(int)
    return {steps[place] for place in places}


def print_scores(result: dict[str, Any]) -> None:
    """Prints what `score_policy` returns."""
    count = len(result["returns"])
    episodes = f"{count} episodes" if count > 1 else "1 episode"
    print(f"{result['env_name']}, policy of step {result['step']:,}, {episodes}")
    print(f"  return            {_mean_and_std(result)}")
    if "normalized_score" in result:
        print(f"  normalized score  {result['normalized_score']:.1f}")
    print(f"  episode length    {result['mean_length']:.1f}")
    for name, mean in result["info"].items():
        print(f"  {f'info/{name}':16}  {mean:,.6g} at an episode's end")
    for name, baseline in result["baselines"].items():
        print(f"  baseline {name}: return {_mean_and_std(baseline)}")


def print_estimates(result: dict[str, Any]) -> None:
    """Prints what `estimate_policies` returns."""
    parts = [f"Baseline {name}\n{_estimate(each)}" for name, each in result["baselines"].items()]
    if "policies" in result:
        found = _estimate(result)
        if len(result["policies"]) > 1:
            lines = [
                f"  step {p['step']:>9,}{found.number(p['estimated_return']):>12}   "
                f"{found.number(p['low'])} to {found.number(p['high'])}"
                for p in result["policies"]
            ]
            title = "The run's policies by estimated return, best first, with 95% intervals:"
            parts.append("\n".join([title, *lines]))
        parts.append(f"Policy of step {found.details['step']:,}\n{found}")
    print("\n\n".join(parts))


def _mean_and_std(result: dict[str, Any]) -> str:
    return f"{return_text(result['mean_return'])} +- {return_text(result['std_return'])}"


def _estimate(fields: dict[str, Any]) -> Estimate:
    return Estimate(**{field.name: fields[field.name] for field in dataclasses.fields(Estimate)})
