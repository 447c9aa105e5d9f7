"""What `evaluate` does: scoring a saved policy in its environment, and printing."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfrl.commands.policy_flags import PolicyChoice, ScoringConfig
from tfrl.config.fields import declared_settings, section
from tfrl.config.stored_names import ARGUMENTS, check_stored
from tfrl.datasets.dataset import Task
from tfrl.envs.factory import EnvConfig
from tfrl.errors import UsageError, needs_extra
from tfrl.eval.acceptance import POLICY, Recorder, compare, condition_grid, entry_names, table_of
from tfrl.eval.baselines import baseline_names, play_baseline
from tfrl.eval.episodes import EvalConfig, open_eval_envs, run_episodes, scores
from tfrl.eval.video import Camera
from tfrl.files import FORMAT_VERSION, replacing
from tfrl.policies.loading import load_to_act
from tfrl.policies.saving import read_verdict
from tfrl.runs.folder import stored_settings
from tfrl.runs.redaction import redacted
from tfrl.runs.summary import ACCEPTANCE_FILE, read_summary
from tfrl.training.display import return_text
from tfrl.wrappers.rules import copied_for_each_episode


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
    grid = [] if config.conditions is None else condition_grid(config.conditions)
    draw = _plotter(Path(config.plot).expanduser()) if config.plot else None
    graph, pipeline, step = load_to_act(
        config.directory, config.best, config.step, config.controller
    )
    pipeline.controller = copied_for_each_episode(pipeline.controller)
    stored = stored_settings(config.directory)
    values = stored | {k: v for k, v in dataclasses.asdict(config).items() if v is not None}
    values["baselines"] = config.baselines or ""  # the run's own rules may not be at hand
    if config.render or (stored.get("eval_in_training_env") and config.num_eval_envs is None):
        values["num_eval_envs"] = 1
    evaluation = section(EvalConfig, values).on_request()
    overrides = (config.eval_env_kwargs or {}) | ({"render_mode": "human"} if config.render else {})
    env, references = run_environment(config, overrides)
    seed = stored["seed"] + 1 if config.seed is None else config.seed

    def play(arguments: Mapping[str, Any]) -> dict[str, Recorder]:
        with contextlib.ExitStack() as closing:
            varied = dataclasses.replace(env, eval_env_kwargs={**env.eval_env_kwargs, **arguments})
            envs, _ = open_eval_envs(env.env_name, varied, evaluation, closing)
            fitted = pipeline.for_env(envs.observation_space, envs.action_space)
            played = {}
            for name in *baseline_names(evaluation, pipeline), POLICY:
                played[name] = recorder = Recorder(envs.action_space, evaluation.eval_episodes)
                given = envs, fitted, evaluation, seed, recorder if grid or draw else None
                if name == POLICY:
                    recorder.episodes = run_episodes(graph.player(), *given)
                else:
                    recorder.episodes = play_baseline(name, *given)
        return {POLICY: played[POLICY]} | played

    varied = [{"arguments": redacted(each), "scores": compare(play(each))} for each in grid]
    played = play({})
    if config.video:
        camera = Camera(env.env_name, env, evaluation, pipeline)
        camera.record(graph.player(), seed, Path(config.video).expanduser())
    baselines = {name: each.episodes for name, each in played.items() if name != POLICY}
    result = {"env_name": env.env_name, "step": step}
    if not (config.best or config.step is not None) and (verdict := read_verdict(config.directory)):
        result["verdict"] = verdict["sentence"]
    if grid or draw:
        result["conditions"] = [{"arguments": {}, "scores": compare(played)}, *varied]
        result["actions"] = entry_names(pipeline.action_space, "action")
        test = result | {
            "observations": entry_names(pipeline.observation_space, "observation"),
            "episodes": evaluation.eval_episodes,
            "episode": {name: each.first for name, each in played.items()},
            "cost_limit": env.cost_limit,
            "max_action_change": pipeline.config.max_action_change,
        }
        _store(test, config.directory)
        if draw:
            draw(test)
    return result | scores(played[POLICY].episodes, references, baselines)


def _plotter(path: Path) -> Callable[[Mapping[str, Any]], None]:
    """Checks, before any episode is played, that one can be drawn in this file."""
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UsageError("Name a file that ends in .png, .pdf or .svg, as in --plot=episode.png.")
    if path.exists():
        raise UsageError(f"{path} exists. Choose another name for the plot.")
    with needs_extra("report", "A plot"):
        from tfrl.eval.episode_plot import draw_episode

    def draw(test: Mapping[str, Any]) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draw_episode(test).savefig(path, dpi=130)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from error

    return draw


def _store(test: Mapping[str, Any], run_dir: Path) -> None:
    facts = {"format_version": FORMAT_VERSION, "verdict": None}
    facts["run_steps"] = (read_summary(run_dir) or {}).get("steps")
    try:
        with replacing(run_dir / ACCEPTANCE_FILE) as file:
            file.write(json.dumps(facts | dict(test)).encode())
    except OSError as error:
        logging.getLogger(__name__).warning(f"A report will lack this test: {error}")


def print_scores(result: dict[str, Any]) -> None:
    """Prints what `score_policy` returns."""
    count = len(result["returns"])
    episodes = f"{count} episodes" if count > 1 else "1 episode"
    print(f"{result['env_name']}, policy of step {result['step']:,}, {episodes}")
    print(f"  return            {_mean_and_std(result)}")
    if "normalized_score" in result:
        print(f"  normalized score  {result['normalized_score']:.1f}")
    print(f"  episode length    {result['mean_length']:.1f}")
    if "mean_cost" in result:
        print(f"  cost              {return_text(result['mean_cost'])}")
    for name, mean in result["info"].items():
        print(f"  {f'info/{name}':16}  {mean:,.6g} at an episode's end")
    for name, baseline in result["baselines"].items():
        print(f"  baseline {name}: return {_mean_and_std(baseline)}")
    for condition in result.get("conditions", ()):
        name = json.dumps(condition["arguments"]) if condition["arguments"] else "As in training"
        print(f"\n{name}, with 95% intervals:")
        rows = table_of(condition["scores"], result["actions"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  " + "   ".join(map(str.ljust, row, widths)).rstrip())
    if "verdict" in result:
        print(f"\n{result['verdict']}")


def _mean_and_std(result: dict[str, Any]) -> str:
    return f"{return_text(result['mean_return'])} +- {return_text(result['std_return'])}"
