"""Setting up hindsight replay for a run, or saying that it would help."""

import contextlib
import logging

import gymnasium

from tfrl.envs.factory import EnvConfig, open_envs
from tfrl.envs.goals import ACHIEVED, DESIRED, Goals, why_no_goals
from tfrl.envs.runner import Runner
from tfrl.errors import UsageError
from tfrl.replay.hindsight import Hindsight
from tfrl.training.request import Request
from tfrl.wrappers.pipeline import Pipeline


def open_hindsight(
    request: Request,
    runner: Runner,
    pipeline: Pipeline,
    closing: contextlib.ExitStack,
) -> Hindsight | None:
    """Returns the run's hindsight replay, if its settings ask for that."""
    settings, space = request.settings, pipeline.observation_space
    count, agent = settings.values["hindsight_goals"], settings.run.agent
    keyed = isinstance(space, gymnasium.spaces.Dict) and ACHIEVED in space.spaces
    if not (count or (keyed and agent == "brisk" and "hindsight_goals" not in settings.given)):
        return None
    config = settings.section(EnvConfig)
    envs = runner.envs
    if not envs.local:  # hindsight calls the environment's methods too often for a pipe
        envs = closing.enter_context(open_envs(request.source("env_name"), config))
    env = envs.example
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
    goal_starts = [pipeline.spec.fields[key].spans[0].start for key in (ACHIEVED, DESIRED)]
    if min(goal_starts) < pipeline.spec.numbers.start:
        raise UsageError("hindsight_goals takes goals that are numbers, and not images.")
    if settings.values["clip_rewards"] or settings.values["replay"] != "tfrl":
        raise UsageError("hindsight_goals goes with neither clip_rewards nor replay=tf_agents.")
    achieved = runner.observation[0, pipeline.spec.fields[ACHIEVED].spans[-1]]
    goals = Goals(env, space[ACHIEVED], achieved)  # type: ignore[index]
    return Hindsight(goals, pipeline.spec, count, envs.time_limit)
