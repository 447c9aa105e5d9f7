"""Scoring a saved policy in its run's environment."""

import contextlib
import dataclasses
import statistics
from pathlib import Path
from typing import Any

from tfrl.config import option, section
from tfrl.envs.making import EnvConfig, make_env
from tfrl.errors import UsageError
from tfrl.eval.episodes import EvalConfig, run_episodes, summarize
from tfrl.runs.policy import load_graph
from tfrl.runs.settings import read_toml


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoringConfig:
    """Evaluation (where a flag is none, the run's own setting holds)"""

    run_dir: str = option("", "The run's folder.")
    best: bool = option(False, "Score the best policy instead of the latest.")
    step: int | None = option(None, "Score the policy that keep_policies kept at this step.")
    eval_episodes: int | None = option(None, "Episodes to play.", at_least=1)
    eval_max_steps: int | None = option(None, "Steps after which an episode is cut.", at_least=1)
    num_eval_envs: int | None = option(None, "The most episodes side by side.", at_least=1)
    seed: int | None = option(None, "Seed of the episodes; none: those of training.", at_least=0)
    env_name: str | None = option(None, "A Gymnasium id with the same spaces.")
    eval_env_kwargs: dict[str, Any] | None = option(None, "Replace entries of env_kwargs; JSON.")
    render: bool = option(False, "Show the episodes in a window, one after another.")


def score_policy(config: ScoringConfig) -> dict[str, Any]:
    """Plays a saved policy, and returns its figures as JSON values."""
    if not config.run_dir:
        raise UsageError("Name the run, as in --run_dir=runs/algae-HalfCheetah-v4-seed42.")
    run_dir = Path(config.run_dir).expanduser()
    graph, adapter, step = load_graph(run_dir, config.best, config.step)
    stored = read_toml(run_dir / "config.toml")
    values = stored | {k: v for k, v in dataclasses.asdict(config).items() if v is not None}
    if config.render or (stored["eval_in_training_env"] and config.num_eval_envs is None):
        values["num_eval_envs"] = 1
    env, evaluation = section(EnvConfig, values), section(EvalConfig, values)
    if not env.env_name:
        raise UsageError(f"{run_dir} was trained on a function. Name an environment: --env_name.")

    overrides = env.eval_env_kwargs | ({"render_mode": "human"} if config.render else {})
    with contextlib.ExitStack() as closing:
        envs = [
            closing.enter_context(make_env(env.env_name, env, **overrides))
            for _ in range(evaluation.width)
        ]
        adapter.check_matches(envs[0].get_wrapper_attr("adapter"))
        seed = stored["seed"] + 1 if config.seed is None else config.seed
        episodes = run_episodes(graph, envs, evaluation, seed)

    figures = summarize(episodes)
    returns = [episode.total_reward for episode in episodes]
    return {
        "env_name": env.env_name,
        "step": step,
        "mean_return": figures.pop("average returns"),
        "std_return": statistics.pstdev(returns),
        "mean_length": figures.pop("average episode length"),
        "info": {name.removeprefix("info/"): mean for name, mean in figures.items()},
        "returns": returns,
    }
