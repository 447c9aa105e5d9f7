"""Evaluation by whole episodes."""

import contextlib
import dataclasses
import itertools
import logging
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from tfrl.config.fields import option
from tfrl.envs.batch import TOTAL_COST, EnvBatch, Episode, derive_seeds
from tfrl.envs.factory import EnvConfig, EnvSource, open_envs, pipeline_for
from tfrl.envs.stepper import BatchPolicy, Stepper
from tfrl.wrappers.pipeline import Pipeline

DEFAULT_MAX_STEPS = 10_000
# It sees a stepper after its reset and each step, and the number of the episode in its first row.
Watch: TypeAlias = Callable[[Stepper, int], None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """Evaluation"""

    eval_episodes: int = option(
        10,
        "An evaluation plays this many episodes. With eval_in_training_env, 0 plays none.",
        at_least=0,
        at_most=1_000_000,
        affects_learning=False,
    )
    num_eval_envs: int = option(
        10,
        "At most this many evaluation episodes run side by side.",
        at_least=1,
        affects_learning=False,
    )
    eval_max_steps: int | None = option(
        None,
        "Evaluation cuts an episode after this many steps. By default that is the time limit, or "
        f"else {DEFAULT_MAX_STEPS}.",
        at_least=1,
        affects_learning=False,
    )
    baselines: str = option(
        "",
        "Score these policies on the same episodes, as in random,my_module:rule.",
        affects_learning=False,
    )
    record_video: bool = option(
        False,
        "Record each evaluation's first episode in the run's videos/.",
        affects_learning=False,
    )

    @property
    def width(self) -> int:
        """The number of environments that an evaluation can keep busy."""
        return min(self.num_eval_envs, self.eval_episodes or 1)

    def on_request(self, episodes: int | None = None) -> Self:
        """The settings of an evaluation that the user has called for, also in a run with none."""
        episodes = episodes or self.eval_episodes or EvalConfig().eval_episodes
        return dataclasses.replace(self, eval_episodes=episodes)


def open_eval_envs(
    source: EnvSource, env: EnvConfig, config: EvalConfig, closing: contextlib.ExitStack
) -> tuple[EnvBatch, Pipeline]:
    """Makes as many environments as an evaluation can use, which close with `closing`."""
    envs = closing.enter_context(open_envs(source, env.for_evaluation(), config.width))
    return envs, pipeline_for(envs, env)


def episode_cap(config: EvalConfig, envs: EnvBatch) -> int:
    """Returns the number of steps after which an evaluation cuts an episode."""
    return config.eval_max_steps or envs.time_limit or DEFAULT_MAX_STEPS


def run_episodes(
    policy: BatchPolicy,
    envs: EnvBatch,
    pipeline: Pipeline | None,
    config: EvalConfig,
    seed: int,
    watch: Watch | None = None,
) -> list[Episode]:
    """Plays `eval_episodes` episodes, with one call of the policy for all sub-environments.

    Each episode has a seed of its own and is played to its end, so short ones are not favoured.
    """
    max_steps, seeds = episode_cap(config, envs), derive_seeds(seed, config.eval_episodes)
    episodes, cut = [], 0
    for start in range(0, len(seeds), envs.num_envs):
        group = seeds[start : start + envs.num_envs]
        stepper = Stepper(envs.first(len(group)), pipeline, "evaluation environment")
        stepper.reset(group)
        active, first = np.arange(stepper.num_envs) < len(group), dict[int, Episode]()
        for _ in itertools.chain([None], itertools.islice(stepper.play(policy, active), max_steps)):
            first = stepper.finished | first
            if watch:
                watch(stepper, start)
        episodes += [first.get(index) or stepper.episode(index) for index in range(len(group))]
        cut += int(active.sum())
    if cut:
        logging.getLogger(__name__).warning(
            f"{cut} of {len(seeds)} evaluation episodes had not ended after {max_steps:,} steps "
            "and were cut there. Set eval_max_steps for another cap."
        )
    return episodes


def summarize(
    episodes: Sequence[Episode], reference_scores: Sequence[float] | None = None
) -> dict[str, float]:
    """Averages the returns, the lengths, and each `info` number over the episodes that gave it.

    A flag's mean is over all episodes, as one that lacks it did not set it.
    With `reference_scores`, it also gives the return on the scale where those two are 0 and 100.
    """
    metrics = {
        "average returns": float(np.mean([episode.total_reward for episode in episodes])),
        "average episode length": float(np.mean([episode.length for episode in episodes])),
    }
    infos = [dict(episode.info) for episode in episodes]
    if TOTAL_COST in infos[0]:
        metrics["average cost"] = statistics.fmean(info.pop(TOTAL_COST) for info in infos)
    if reference_scores:
        low, high = reference_scores
        metrics["normalized score"] = 100 * (metrics["average returns"] - low) / (high - low)
    for key in sorted({key for info in infos for key in info}):
        values = [info[key] for info in infos if key in info]
        is_flag = any(isinstance(value, bool) for value in values)
        metrics[f"info/{key}"] = float(np.sum(values) / len(episodes if is_flag else values))
    return metrics


def scores(
    episodes: Sequence[Episode],
    reference_scores: Sequence[float] | None,
    baselines: Mapping[str, Sequence[Episode]],
) -> dict[str, Any]:
    """Summarises episodes in JSON values for a user, beside each baseline's returns."""

    def of(played: Sequence[Episode]) -> dict[str, Any]:
        returns, metrics = [episode.total_reward for episode in played], summarize(played)
        mean, std = metrics["average returns"], statistics.pstdev(returns)
        cost = {"mean_cost": metrics["average cost"]} if "average cost" in metrics else {}
        return {"mean_return": mean, "std_return": std, "returns": returns, **cost}

    metrics = summarize(episodes, reference_scores)
    return of(episodes) | {
        **({"normalized_score": metrics["normalized score"]} if reference_scores else {}),
        "mean_length": metrics["average episode length"],
        "info": {k.removeprefix("info/"): x for k, x in metrics.items() if k.startswith("info/")},
        "baselines": {name: of(played) for name, played in baselines.items()},
    }
