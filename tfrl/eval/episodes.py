"""Evaluation by whole episodes."""

import contextlib
import dataclasses
import logging
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tfrl.config.fields import option
from tfrl.envs.factory import EnvConfig, EnvSource, make_env, time_limit
from tfrl.envs.first_world import first_world
from tfrl.envs.vector import derive_seeds
from tfrl.envs.worlds import Worlds
from tfrl.errors import NumericalError
from tfrl.types import Array
from tfrl.wrappers.episodes import Episode, RecordedEpisodes

DEFAULT_MAX_STEPS = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """Evaluation"""

    eval_episodes: int = option(
        10, "Episodes in an evaluation.", at_least=1, at_most=1_000_000, affects_learning=False
    )
    num_eval_envs: int = option(
        10, "The most episodes that run side by side.", at_least=1, affects_learning=False
    )
    eval_max_steps: int | None = option(
        None,
        f"Steps after which an episode is cut; none means the time limit, or {DEFAULT_MAX_STEPS}.",
        at_least=1,
        affects_learning=False,
    )
    baselines: str = option(
        "",
        "What to score on the same episodes, as in random,my_module:rule.",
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
        return min(self.num_eval_envs, self.eval_episodes)


class BatchPolicy(Protocol):
    """A deterministic policy on batches of an agent's observations."""

    state_size: int

    def act(self, observation: Array, state: Array) -> tuple[Array, Array]:
        """The actions, and the policy's next state."""


def open_eval_envs(
    source: EnvSource, env: EnvConfig, config: EvalConfig, closing: contextlib.ExitStack
) -> list[RecordedEpisodes]:
    """As many environments as an evaluation can use, which close with `closing`."""
    envs: list[RecordedEpisodes] = []
    while len(envs) < config.width and not (envs and first_world(envs[0])):
        envs.append(
            closing.enter_context(make_env(source, env, config.width, **env.eval_env_kwargs))
        )
    return envs


def episode_cap(config: EvalConfig, env: RecordedEpisodes) -> int:
    """The steps after which an evaluation cuts an episode."""
    return config.eval_max_steps or time_limit(env) or DEFAULT_MAX_STEPS


def run_episodes(
    policy: BatchPolicy, envs: Sequence[RecordedEpisodes], config: EvalConfig, seed: int
) -> list[Episode]:
    """Plays `eval_episodes` episodes, one call of the policy serving all of `envs`.

    Each episode has a seed of its own and is played to its end, so short ones are not favoured.
    """
    max_steps = episode_cap(config, envs[0])
    seeds = derive_seeds(seed, config.eval_episodes)
    episodes: list[Episode] = []
    cut = 0
    first = first_world(envs[0])
    width = first.vector.num_envs if first else len(envs)
    for start in range(0, len(seeds), width):
        group_seeds = seeds[start : start + width]
        if first:
            adapter = envs[0].get_wrapper_attr("adapter")
            worlds = Worlds(first.vector, adapter, first.limit)
            # An option that one world allows may be illegal in another, so none is copied.
            deciding = width if adapter.actions.choices else len(group_seeds)
            decide = _deciding(policy, worlds, deciding)
            played, unfinished = worlds.play(decide, len(group_seeds), group_seeds[0], max_steps)
            episodes, cut = episodes + played, cut + unfinished
            continue
        group = envs[: len(group_seeds)]
        cut += _play(policy, group, group_seeds, max_steps)
        episodes += [env.episode() for env in group]
    if not np.isfinite([episode.total_reward for episode in episodes]).all():
        raise NumericalError("The evaluation environment gave a NaN or infinite reward.")
    if cut:
        logging.getLogger(__name__).warning(
            f"{cut} of {len(seeds)} evaluation episodes had not ended after {max_steps:,} steps "
            "and were cut there. Set eval_max_steps for another cap."
        )
    return episodes


def summarize(
    episodes: Sequence[Episode], reference_scores: Sequence[float] | None = None
) -> dict[str, float]:
    """Mean return, mean length, and each `info` number's mean over the episodes that gave it.

    A flag's mean is over all episodes, as one that lacks it did not set it.
    With `reference_scores`, also the return on the scale where those two are 0 and 100.
    """
    metrics = {
        "average returns": float(np.mean([episode.total_reward for episode in episodes])),
        "average episode length": float(np.mean([episode.length for episode in episodes])),
    }
    if reference_scores:
        low, high = reference_scores
        metrics["normalized score"] = 100 * (metrics["average returns"] - low) / (high - low)
    for key in sorted({key for episode in episodes for key in episode.info}):
        values = [episode.info[key] for episode in episodes if key in episode.info]
        is_flag = any(isinstance(value, bool) for value in values)
        metrics[f"info/{key}"] = float(np.sum(values) / len(episodes if is_flag else values))
    return metrics


def scores(
    episodes: Sequence[Episode],
    reference_scores: Sequence[float] | None,
    baselines: Mapping[str, Sequence[float]],
) -> dict[str, Any]:
    """The same as JSON values for a user, beside each baseline's returns."""

    def of(returns: Sequence[float]) -> dict[str, Any]:
        mean, deviation = statistics.fmean(returns), statistics.pstdev(returns)
        return {"mean_return": mean, "std_return": deviation, "returns": list(returns)}

    metrics = summarize(episodes, reference_scores)
    return of([episode.total_reward for episode in episodes]) | {
        "mean_return": metrics.pop("average returns"),
        **({"normalized_score": metrics.pop("normalized score")} if reference_scores else {}),
        "mean_length": metrics.pop("average episode length"),
        "info": {name.removeprefix("info/"): mean for name, mean in metrics.items()},
        "baselines": {name: of(returns) for name, returns in baselines.items()},
    }


def _deciding(policy: BatchPolicy, worlds: Worlds, count: int) -> Callable[[int], Array]:
    """The policy plays the first `count` worlds. The others copy those, at no cost in networks."""
    state = np.zeros((count, policy.state_size), np.float32)

    def decide(_: int) -> Array:
        nonlocal state
        actions, state = policy.act(worlds.observation[:count], state)
        if not np.isfinite(actions := np.asarray(actions)).all():
            raise NumericalError("A NaN or infinite observation or action arose in evaluation.")
        return actions[np.arange(worlds.count) % count]

    return decide


def _play(
    policy: BatchPolicy, envs: Sequence[RecordedEpisodes], seeds: list[int], max_steps: int
) -> int:
    """Plays one episode in each environment. Returns how many had to be cut."""
    observations = np.stack([env.reset(seed=s)[0] for env, s in zip(envs, seeds, strict=True)])
    state = np.zeros((len(envs), policy.state_size), np.float32)
    rewards = np.zeros(len(envs))
    playing = list(range(len(envs)))
    for step in range(max_steps):
        actions, state = policy.act(observations, state)
        actions = np.asarray(actions)
        if np.isfinite(observations).all() and not np.isfinite(actions).all():
            raise NumericalError("The policy gave a NaN or infinite action in evaluation.")
        for index in playing.copy():
            observations[index], rewards[index], *ends, _ = envs[index].step(actions[index])
            if any(ends):
                playing.remove(index)
        if not (np.isfinite(observations).all() and np.isfinite(rewards).all()):
            raise NumericalError(
                "The evaluation environment gave a NaN or infinite observation or reward, "
                f"{step + 1:,} steps into an episode."
            )
        if not playing:
            break
    return len(playing)
