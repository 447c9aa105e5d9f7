"""Putting a run together that steps environments."""

import contextlib
import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any

import gymnasium

from tfrl.agents import Agent
from tfrl.agents.catalogue import check_agent_fits
from tfrl.config.sections import (
    CollectionConfig,
    OffPolicyConfig,
    OnlineNormalizationConfig,
    OnPolicyConfig,
    RunConfig,
    TeacherConfig,
)
from tfrl.config.settings import Settings
from tfrl.datasets.dataset import Dataset, DatasetConfig
from tfrl.datasets.encoding import fit_dataset
from tfrl.datasets.inspection import warn_of_inferences
from tfrl.datasets.sources import read_dataset
from tfrl.envs.batch import EnvBatch
from tfrl.envs.factory import EnvConfig, check_distinct, open_envs, pipeline_for
from tfrl.envs.goals import ACHIEVED, DESIRED, Goals, why_no_goals
from tfrl.envs.mailbox import FedRunner, Mailbox
from tfrl.envs.resume import ResumableRunner, resumable_runner
from tfrl.errors import UsageError
from tfrl.eval.episodes import EvalConfig, open_eval_envs
from tfrl.eval.evaluation import Evaluation
from tfrl.eval.video import Camera
from tfrl.replay.experience import LoggedExperience
from tfrl.replay.hindsight import Hindsight
from tfrl.runs.summary import check_column_order, dataset_facts
from tfrl.training import plants, task_defaults
from tfrl.training.assembly import Assembly, start_policy
from tfrl.training.diagnostics import Diagnostics
from tfrl.training.distributed.workers import Cluster, ParallelLoop
from tfrl.training.learner import Learner
from tfrl.training.loops.fed import FedLoop
from tfrl.training.loops.lagged import LaggedLoop, can_lag
from tfrl.training.loops.off_policy import OffPolicyLoop
from tfrl.training.loops.on_policy import OnPolicyLoop
from tfrl.training.loops.online import OnlineLoop
from tfrl.training.request import NeedsOtherAgent, Request
from tfrl.training.resolution import agent_in_place_of_brisk, has_provisional_agent
from tfrl.training.safety.supervisor import Supervisor
from tfrl.training.safety.verdict import Judge
from tfrl.training.teacher import Teacher
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.rules import copied_for_each_episode, find_rule


def assemble_online(
    request: Request, cluster: Cluster | None, closing: contextlib.ExitStack
) -> Assembly:
    """Builds the parts, and puts those that must be closed onto `closing`."""
    seed = cluster.own_seed(request.settings.run.seed) if cluster else request.settings.run.seed
    request = task_defaults.narrowed(plants.with_one_environment(request))
    envs, eval_envs, pipeline = _open_envs(request, closing)
    request = plants.with_history(request, pipeline)
    is_fed = isinstance(request.source("env_name"), Mailbox)
    runner = (FedRunner if is_fed else resumable_runner)(envs, pipeline, seed)
    request = _fit(request, cluster, runner, eval_envs, pipeline)
    settings, run = request.settings, request.settings.run
    collection, scoring = settings.section(CollectionConfig), settings.section(EvalConfig)
    plants.check_evaluations(settings)
    # XLA's convolutions on a CPU are far slower than oneDNN's.
    xla = settings.values["xla"] and not (run.eager or pipeline.spec.images)
    learner = _build_learner(request, pipeline, runner.num_envs, seed, xla)
    fit_moments = functools.partial(_fit_moments, settings, learner, pipeline, envs)
    fit_moments()
    graph = start_policy(settings, learner, pipeline)

    loop: OnlineLoop
    parallel = facts = evaluation = camera = supervisor = judge = on_request = None
    limit = settings.values["cost_limit"]
    if settings.agent_class.on_policy:
        if cluster:
            learner.agent.replicas = cluster.replicas()
        if cluster and xla:  # which cannot span an exchange between workers
            learner.compile_parts()
        rollouts = dataclasses.replace(settings.section(OnPolicyConfig), xla=xla)
        teacher = _teacher(request, pipeline, runner)
        loop = OnPolicyLoop(learner, runner, collection, rollouts, teacher, run.eager)
        if cluster:
            parallel = closing.enter_context(ParallelLoop(loop, cluster).together())
    else:
        logged, facts = _open_dataset(request, learner, pipeline, eval_envs.time_limit)
        replay = settings.section(OffPolicyConfig)
        hindsight = _open_hindsight(request, runner, pipeline, closing)
        if pipeline.controller or envs.has_costs:
            supervisor = Supervisor(runner, seed, bool(pipeline.controller), limit)
        kind: type[OffPolicyLoop] = OffPolicyLoop
        if isinstance(runner, FedRunner):
            kind = FedLoop
        elif not run.eager and can_lag(learner):
            kind = LaggedLoop
        loop = kind(
            learner, runner, pipeline, collection, replay, logged, hindsight, run.eager, supervisor
        )

    diagnostics = Diagnostics(settings, pipeline.spec)
    if not (cluster and cluster.rank):
        loop.watch = diagnostics.watch
        lend = loop.lending_envs if collection.eval_in_training_env else None
        # A pipeline of its own, or masks that only evaluation has would be asked of users.
        fitted = pipeline.for_env(eval_envs.observation_space, eval_envs.action_space)
        if not isinstance(runner, FedRunner):
            on_request = Evaluation(
                graph.player, eval_envs, fitted, scoring, run.seed + 1, None, lend
            )
            evaluation = on_request if scoring.eval_episodes else None
        if supervisor:
            judge = Judge(evaluation, supervisor.trial, bool(pipeline.controller), limit)
        _warn_if_too_short(run, learner.agent, loop.first_update * learner.agent.replicas.count)
        if scoring.record_video:
            env = settings.section(EnvConfig)
            camera = Camera(request.source("env_name"), env, scoring, pipeline)
    return Assembly(
        learner,
        parallel or loop,
        pipeline,
        graph,
        diagnostics,
        evaluation,
        camera,
        envs.example,
        facts,
        request,
        runner,
        fit_moments,
        judge,
        on_request,
    )


def _check_agent(request: Request, envs: EnvBatch) -> None:
    """Refuses an agent that cannot act here. One that the user did not name makes way instead."""
    settings = request.settings
    pipeline = pipeline_for(envs, settings.section(EnvConfig))
    other = agent_in_place_of_brisk(envs.example, pipeline)
    if other and has_provisional_agent(settings):
        raise NeedsOtherAgent(request.for_agent(other[0], None, other[1]))
    agent = settings.agent_class
    check_agent_fits(agent, settings.run.agent, pipeline.spec, pipeline.action_space, "online")


def _fit(
    request: Request,
    cluster: Cluster | None,
    runner: ResumableRunner,
    eval_envs: EnvBatch,
    pipeline: Pipeline,
) -> Request:
    """Fits a new run's defaults to it. Other workers take the chief's."""
    width = runner.num_envs * (cluster.count if cluster else 1)
    # Its own folder keeps a full-length run from going on with a shortened warm-up.
    suffix = task_defaults.SHORT * ("max_timesteps" in request.settings.given)
    leads = not (cluster and cluster.rank)
    if leads and task_defaults.is_new(request):
        if request.settings.values["num_envs"] != runner.num_envs:  # a vector has its own number
            adopted = request.settings.fitted_with({"num_envs": runner.num_envs})
            request = request.with_settings(adopted)
        request = task_defaults.fitted(request, task_defaults.fit_to_width(request.settings, width))
        request = task_defaults.fitted(request, task_defaults.fit_to_few_steps(request.settings))
        request = task_defaults.fitted(request, _fit_to_units(request, runner, eval_envs, pipeline))
        request = task_defaults.fitted(request, plants.fit_evaluations(request.settings))
        request = task_defaults.fitted(
            request, task_defaults.fit_to_length(request.settings, width), suffix
        )
    elif leads:
        task_defaults.check_extension(request.settings, width)
        if suffix and task_defaults.fit_to_length(request.settings, width):
            short = request.as_stored(suffix)  # beside the full-length run that was found
            request = request if task_defaults.is_new(short) else short
    settings = request.settings
    if cluster:
        [theirs] = cluster.share([{k: settings.defaults[k] for k in settings.fitted}], sender=0)
        settings = settings.fitted_with(theirs)
    # An evaluation that cuts the training episodes must leave them time to unfold.
    native = 1 if runner.envs.independent else runner.num_envs
    factor = native // (4 if settings.values["eval_in_training_env"] else 16)
    return request.with_settings(task_defaults.fit_intervals(settings, factor))


def _fit_to_units(
    request: Request, runner: ResumableRunner, eval_envs: EnvBatch, pipeline: Pipeline
) -> list[task_defaults.Fit]:
    settings = request.settings
    stated = settings.given.keys() >= {"normalize_observations", "reward_scale"}
    if (
        stated
        or settings.agent_class.unit_free
        or task_defaults.has_known_units(settings, eval_envs.example)
    ):
        return []
    collection = settings.section(CollectionConfig)
    if not collection.eval_in_training_env:
        numbers, rewards = task_defaults.sample_task(eval_envs, pipeline)
    elif collection.replay_open_episode:
        lent = runner.lend()
        numbers, rewards = task_defaults.sample_task(eval_envs, pipeline)
        runner.restore(lent)
    else:  # It may be real hardware.
        numbers, rewards = runner.observation[:, pipeline.spec.numbers], None
    return task_defaults.fit_to_observations(request, numbers) + task_defaults.fit_to_rewards(
        settings, rewards
    )


def _fit_moments(settings: Settings, learner: Learner, pipeline: Pipeline, envs: EnvBatch) -> None:
    """Goes by stored settings alone. A run from an earlier release keeps the prior that it had."""
    if not (moments := learner.observation_normalizer.moments):
        return
    if settings.values["scale_observations"]:
        moments.fix_to_bounds(*pipeline.observation_bounds())
    elif settings.values["env_version"] > 1 and not task_defaults.has_known_units(
        settings, envs.example
    ):
        # The usual prior, a mean of 0 and a variance of 1, would outweigh data in raw units.
        moments.count.assign(1e-30)


def _warn_if_too_short(run: RunConfig, agent: Agent, first_update: int) -> None:
    if run.max_timesteps < first_update + (not agent.on_policy):
        cause = "rollout_length" if agent.on_policy else "start_training_timesteps"
        logging.getLogger(__name__).warning(
            f"This run will make no update, as {cause} puts the first at step "
            f"{first_update:,} and max_timesteps is {run.max_timesteps:,}."
        )


def _open_envs(
    request: Request, closing: contextlib.ExitStack
) -> tuple[EnvBatch, EnvBatch, Pipeline]:
    """Returns the training environments, the evaluation environments and their pipeline."""
    settings, source = request.settings, request.source("env_name")
    env, collection = settings.section(EnvConfig), settings.section(CollectionConfig)
    evaluation = settings.section(EvalConfig)
    if collection.eval_in_training_env and env.eval_env_kwargs:
        raise UsageError(
            "eval_env_kwargs needs environments of its own: drop eval_in_training_env."
        )
    check = functools.partial(_check_agent, request)
    envs = open_envs(source, env, collection.num_envs, collection.subprocess_envs, check)
    pipeline = pipeline_for(closing.enter_context(envs), env)
    if env.controller:
        rule = find_rule("controller", request.source("controller"))
        pipeline.controller = rule if plants.is_real(settings) else copied_for_each_episode(rule)
    if collection.num_envs > 1 and "num_envs" in settings.changed():
        envs.check_count(collection.num_envs)
    elif "num_envs" in settings.given and collection.num_envs != envs.num_envs:
        # No error, as an earlier release stored the preset's number beside any vector environment.
        logging.getLogger(__name__).warning(
            f"The vector environment has {envs.num_envs:,} sub-environments, so this run takes "
            f"those in place of num_envs={collection.num_envs}."
        )
    for space in pipeline.layout.near_images:
        logging.getLogger(__name__).warning(
            f"{space} gets no convolutions. If it is an image, make it uint8 from 0 to 255 with at "
            "most three axes, and leave stacking to num_stack_frames."
        )
    if collection.eval_in_training_env:
        return envs, envs.first(evaluation.width), pipeline
    eval_envs, theirs = open_eval_envs(source, env, evaluation, closing)
    pipeline.check_matches(theirs)
    check_distinct([*envs.local, *eval_envs.local])
    return envs, eval_envs, pipeline


def _build_learner(
    request: Request, pipeline: Pipeline, width: int, seed: int, xla: bool
) -> Learner:
    settings = request.settings
    spec = dataclasses.replace(
        pipeline.spec, num_envs=width, has_costs=settings.values["cost_limit"] is not None
    )
    scaling = settings.section(OnlineNormalizationConfig)
    if scaling.scale_observations:
        scaling = dataclasses.replace(
            scaling, scale_observations=False, normalize_observations=True
        )
    # The on-policy loop compiles its whole step with XLA, and not the update alone.
    return Learner(request, spec, seed, scaling, xla and not settings.agent_class.on_policy)


def _teacher(request: Request, pipeline: Pipeline, runner: ResumableRunner) -> Teacher | None:
    settings = request.settings
    if not ("teacher" in request.objects or settings.values.get("teacher")):
        return None
    steps = settings.section(TeacherConfig).imitation_timesteps
    steps = -(-steps // settings.values.get("num_workers", 1))  # this worker's share
    return Teacher(request.source("teacher"), steps, pipeline, runner.observation)


def _open_dataset(
    request: Request, learner: Learner, pipeline: Pipeline, limit: int | None
) -> tuple[LoggedExperience | None, dict[str, Any] | None]:
    source, settings = request.source("dataset"), request.settings
    replay, reading = settings.section(OffPolicyConfig), settings.section(DatasetConfig)
    changed = settings.changed()  # not the columns that `init_from` brings, which are defaults
    given = {name: value for name, value in vars(reading).items() if name in changed}
    if isinstance(source, str) and not source:
        if given:
            raise UsageError(f"{next(iter(given))} describes logged data, and needs dataset.")
        return None, None
    batch_size = replay.logged_batch_size()
    reading = DatasetConfig(**given) if isinstance(source, Dataset) else reading
    dataset = read_dataset(source, reading, limit)
    if init_from := settings.values["init_from"]:
        check_column_order(dataset, Path(init_from).expanduser())
    dataset = fit_dataset(dataset, pipeline)
    warn_of_inferences(dataset)
    if pipeline.masks_in_info and dataset.action_masks is None:
        logging.getLogger(__name__).warning(
            "The data set holds no action_mask, so its rows count every action as legal. Name its "
            "masks with --action_mask_columns, or put them into a Dict observation."
        )
    clip = settings.section(CollectionConfig).clip_rewards
    logged = LoggedExperience(
        learner.replay_spec(), dataset, pipeline, replay.replay, batch_size, None, clip
    )
    return logged, dataset_facts(dataset, dataset, init_from)


def _open_hindsight(
    request: Request, runner: ResumableRunner, pipeline: Pipeline, closing: contextlib.ExitStack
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
