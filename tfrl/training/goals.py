"""Setting up hindsight replay for a run, or saying that it would help."""

import contextlib
import logging
from collections.abc import Sequence

import gymnasium
import numpy as np

from tfrl.envs.factory import EnvConfig, make_env, time_limit
from tfrl.envs.goals import ACHIEVED, DESIRED, Goals, why_no_goals
from tfrl.errors import UsageError
from tfrl.replay.hindsight import Hindsight
from tfrl.training.request import Request
from tfrl.wrappers.adapter import Adapter


def open_hindsight(
    request: Request,
    adapter: Adapter,
    envs: Sequence[gymnasium.Env],
    observation: np.ndarray,
    closing: contextlib.ExitStack,
) -> Hindsight | None:
    """`envs` are those that train, if they are in this process, and `observation` one of theirs."""
    settings, space = request.settings, adapter.observation_space
    count, agent = settings.values["hindsight_goals"], settings.run.agent
    keyed = isinstance(space, gymnasium.spaces.Dict) and ACHIEVED in space.spaces
    if not (count or (keyed and agent == "brisk" and "hindsight_goals" not in settings.given)):
        return None
    config = settings.section(EnvConfig)
    env = envs[0] if envs else closing.enter_context(make_env(request.source("env_name"), config))
    lacking = why_no_goals(env, space)
    if not count:
        if not lacking:
            logging.getLogger(__name__).warning(
                "This task has goals. If its rewards are sparse, add --hindsight_goals=4, which "
                "also learns from the goals that each episode happened to reach."
            )
        return None
    if lacking:
        raise UsageError(f"hindsight_goals needs an environment with {lacking}.")
    if {ACHIEVED, DESIRED} & set(adapter.layout.image_names):
        raise UsageError("hindsight_goals takes goals that are numbers, and not images.")
    if settings.values["clip_rewards"] or settings.values["replay"] != "tfrl":
        raise UsageError("hindsight_goals goes with neither clip_rewards nor replay=tf_agents.")
    achieved = observation[adapter.spec.fields[ACHIEVED].spans[-1]]
    goals = Goals(env, space[ACHIEVED], achieved)  # type: ignore[index]
    return Hindsight(goals, adapter.spec, count, time_limit(env))
