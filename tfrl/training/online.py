"""Putting a run together that steps environments."""

import contextlib
import dataclasses
import logging
from pathlib import Path
from typing import Any

from gymnasium import spaces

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
from tfrl.envs.factory import EnvConfig, make_env, time_limit
from tfrl.envs.first_world import first_world
from tfrl.envs.resumable_collector import ResumableCollector
from tfrl.envs.resumable_worlds import ResumableWorlds
from tfrl.envs.rewards import learned_rewards
from tfrl.envs.stepper import check_distinct
from tfrl.errors import UsageError
from tfrl.eval.episodes import EvalConfig, open_eval_envs
from tfrl.eval.evaluation import Evaluation
from tfrl.eval.video import Camera
from tfrl.replay.experience import LoggedExperience
from tfrl.runs.summary import check_column_order, dataset_facts
from tfrl.training import task_defaults
from tfrl.training.assembly import Assembly, start_policy
from tfrl.training.diagnostics import Diagnostics
from tfrl.training.distributed.workers import Cluster, ParallelLoop
from tfrl.training.goals import open_hindsight
from tfrl.training.learner import Learner
from tfrl.training.loops.collecting import CollectingLoop
from tfrl.training.loops.off_policy import OffPolicyLoop
from tfrl.training.loops.on_policy import OnPolicyLoop
from tfrl.training.request import NeedsOtherAgent, Request
from tfrl.training.resolution import BRISK, agent_in_place_of_brisk
from tfrl.training.teacher import Teacher
from tfrl.wrappers.adapter import Adapter
from tfrl.wrappers.episodes import RecordedEpisodes


def assemble_online(
    request: Request, cluster: Cluster | None, closing: contextlib.ExitStack
) -> Assembly:
    """All that has to be closed goes onto `closing`. A worker but the chief gets no evaluation."""
    seed = cluster.own_seed(request.settings.run.seed) if cluster else request.settings.run.seed
    collector, here, eval_envs, adapter = _open_envs(request, seed, closing)
    request = _fit(request, cluster, collector, eval_envs[0], adapter)
    settings, run = request.settings, request.settings.run
    collection, scoring = settings.section(CollectionConfig), settings.section(EvalConfig)
    # XLA's convolutions on a CPU are far slower than oneDNN's.
    xla = settings.values["xla"] and not (run.eager or adapter.spec.images)
    learner = _build_learner(request, adapter, collector.num_envs, seed, xla)
    if learner.observation_moments and _normalizes_raw_units(settings, eval_envs[0]):
        # The usual prior, a mean of 0 and a variance of 1, would outweigh data in raw units.
        learner.observation_moments.count.assign(1e-30)
    graph = start_policy(settings, learner, adapter)
    players = (len(adapter.spec.action_choices),) if learner.agent.reward_per_choice else ()
    if players or collection.clip_rewards or isinstance(adapter.action_space, spaces.Dict):
        clip = collection.clip_rewards
        collector.transform_with(lambda rows: learned_rewards(rows, players, clip))

    loop: CollectingLoop
    parallel = facts = evaluation = camera = None
    if settings.agent_class.on_policy:
        if cluster:
            learner.agent.replicas = cluster.replicas(xla)
        rollouts = dataclasses.replace(settings.section(OnPolicyConfig), xla=xla)
        teacher = _teacher(request, adapter, collector)
        loop = OnPolicyLoop(learner, collector, collection, rollouts, teacher, run.eager)
        if cluster:
            parallel = closing.enter_context(ParallelLoop(loop, cluster).together())
    else:
        logged, facts = _open_dataset(request, learner, adapter, time_limit(eval_envs[0]))
        replay = settings.section(OffPolicyConfig)
        hindsight = open_hindsight(request, adapter, here, collector.observation[0], closing)
        loop = OffPolicyLoop(
            learner, collector, adapter, collection, replay, logged, hindsight, run.eager
        )

    diagnostics = Diagnostics(settings, adapter.spec)
    if not (cluster and cluster.rank):
        loop.watch = diagnostics.watch
        lend = loop.lending_envs if collection.eval_in_training_env else None
        evaluation = Evaluation(graph.actor, eval_envs, scoring, run.seed + 1, None, lend)
        _warn_if_too_short(run, learner.agent, loop.first_update * learner.agent.replicas.count)
        if scoring.record_video:
            env = settings.section(EnvConfig)
            camera = Camera(request.source("env_name"), env, scoring, adapter)
    return Assembly(
        learner,
        parallel or loop,
        adapter,
        graph,
        diagnostics,
        evaluation,
        camera,
        eval_envs[0],
        facts,
        request,
        collector,
    )


def _check_agent(request: Request, env: RecordedEpisodes) -> None:
    """Refuses an agent that cannot act here. One that the user did not name makes way instead."""
    settings, adapter = request.settings, env.get_wrapper_attr("adapter")
    unnamed = not ("agent" in settings.given or settings.values["init_from"])
    if unnamed and settings.run.agent == BRISK and (other := agent_in_place_of_brisk(env)):
        raise NeedsOtherAgent(request.for_agent(other[0], None, other[1]))
    agent = settings.agent_class
    check_agent_fits(agent, settings.run.agent, adapter.spec, adapter.action_space, "online")


def _fit(
    request: Request,
    cluster: Cluster | None,
    collector: ResumableCollector,
    env: RecordedEpisodes,
    adapter: Adapter,
) -> Request:
    """Fits a new run's defaults to it. Other workers take the chief's."""
    width = collector.num_envs * (cluster.count if cluster else 1)
    # Its own folder keeps a full-length run from going on with a shortened warm-up.
    suffix = task_defaults.SHORT * ("max_timesteps" in request.settings.fixed)
    leads = not (cluster and cluster.rank)
    if leads and task_defaults.is_new(request):
        request = task_defaults.fitted(request, task_defaults.fit_to_width(request.settings, width))
        request = task_defaults.fitted(request, _fit_to_units(request, collector, env, adapter))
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
    worlds = collector.num_envs if isinstance(collector, ResumableWorlds) else 1
    factor = worlds // (4 if settings.values["eval_in_training_env"] else 16)
    return request.with_settings(task_defaults.fit_intervals(settings, factor))


def _fit_to_units(
    request: Request, collector: ResumableCollector, env: RecordedEpisodes, adapter: Adapter
) -> list[task_defaults.Fit]:
    settings = request.settings
    stated = settings.fixed.keys() >= {"normalize_observations", "reward_scale"}
    if stated or settings.agent_class.unit_free or task_defaults.has_known_units(settings, env):
        return []
    collection = settings.section(CollectionConfig)
    if not collection.eval_in_training_env:
        numbers, rewards = task_defaults.sample_task(env, adapter.spec)
    elif collection.replay_open_episode:
        lent = collector.lend()
        numbers, rewards = task_defaults.sample_task(env, adapter.spec)
        collector.restore(lent)
    else:  # It may be real hardware.
        numbers, rewards = collector.observation[:, adapter.spec.numbers], None
    return task_defaults.fit_to_observations(request, numbers) + task_defaults.fit_to_rewards(
        settings, rewards
    )


def _normalizes_raw_units(settings: Settings, env: RecordedEpisodes) -> bool:
    """Goes by stored settings alone. A run from an earlier release keeps the prior that it had."""
    wanted = settings.values["normalize_observations"] and settings.values["env_version"] > 1
    return wanted and not task_defaults.has_known_units(settings, env)


def _warn_if_too_short(run: RunConfig, agent: Agent, first_update: int) -> None:
    if run.max_timesteps < first_update + (not agent.on_policy):
        cause = "rollout_length" if agent.on_policy else "start_training_timesteps"
        logging.getLogger(__name__).warning(
            f"This run will make no update, as {cause} puts the first at step "
            f"{first_update:,} and max_timesteps is {run.max_timesteps:,}."
        )


def _open_envs(
    request: Request, seed: int, closing: contextlib.ExitStack
) -> tuple[ResumableCollector, list[RecordedEpisodes], list[RecordedEpisodes], Adapter]:
    """The collector, its environments in this process, those that evaluate, and their adapter."""
    settings, source = request.settings, request.source("env_name")
    env, collection = settings.section(EnvConfig), settings.section(CollectionConfig)
    evaluation = settings.section(EvalConfig)
    if collection.eval_in_training_env and env.eval_env_kwargs:
        raise UsageError(
            "eval_env_kwargs needs environments of its own: drop eval_in_training_env."
        )
    first = make_env(source, env, collection.num_envs)
    made, native = [first], first_world(first)
    with contextlib.ExitStack() as on_failure:
        _check_agent(request, on_failure.enter_context(first))
        on_failure.pop_all()
    if native and collection.subprocess_envs:
        first.close()
        raise UsageError("A vector environment runs its own worlds: drop subprocess_envs.")
    # A vector environment knows its own number of worlds, unless the user has asked for another.
    adopts = native and "num_envs" not in settings.given
    collector = (ResumableWorlds if native else ResumableCollector)(
        lambda: made.pop() if made else make_env(source, env),
        1 if adopts else collection.num_envs,
        seed=seed,
        subprocess_envs=collection.subprocess_envs,
    )
    envs = closing.enter_context(collector).envs
    adapter = first.get_wrapper_attr("adapter") if native else envs.get_attr("adapter")[0]
    here = [first] if native else getattr(envs, "envs", [])
    for space in adapter.near_images:
        logging.getLogger(__name__).warning(
            f"{space} gets no convolutions. If it is an image, make it uint8 from 0 to 255 with at "
            "most three axes, and leave stacking to num_stack_frames."
        )
    if collection.eval_in_training_env:
        return collector, here, here[: evaluation.width], adapter
    eval_envs = open_eval_envs(source, env, evaluation, closing)
    adapter.check_matches(eval_envs[0].get_wrapper_attr("adapter"))
    for each in eval_envs:  # whose own time limit would give another time feature
        each.get_wrapper_attr("play")(adapter)
    check_distinct([*here, *eval_envs])
    return collector, here, eval_envs, adapter


def _build_learner(request: Request, adapter: Adapter, width: int, seed: int, xla: bool) -> Learner:
    settings = request.settings
    spec = dataclasses.replace(adapter.spec, num_envs=width)
    scaling = settings.section(OnlineNormalizationConfig)
    if by_bounds := scaling.scale_observations:
        scaling = dataclasses.replace(
            scaling, scale_observations=False, normalize_observations=True
        )
    # The on-policy loop compiles its whole step with XLA, and not the update alone.
    learner = Learner(request, spec, seed, scaling, xla and not settings.agent_class.on_policy)
    if by_bounds and learner.observation_moments:
        learner.observation_moments.fix_to_bounds(*adapter.observation_bounds())
    return learner


def _teacher(request: Request, adapter: Adapter, collector: ResumableCollector) -> Teacher | None:
    settings = request.settings
    if not ("teacher" in request.objects or settings.values.get("teacher")):
        return None
    steps = settings.section(TeacherConfig).imitation_timesteps
    steps = -(-steps // settings.values.get("num_workers", 1))  # this worker's share
    return Teacher(request.source("teacher"), steps, adapter, collector.observation)


def _open_dataset(
    request: Request, learner: Learner, adapter: Adapter, limit: int | None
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
    dataset = fit_dataset(dataset, adapter)
    warn_of_inferences(dataset)
    if adapter.masks_in_info and dataset.action_masks is None:
        logging.getLogger(__name__).warning(
            "The data set holds no action_mask, so its rows count every action as legal. Name its "
            "masks with --action_mask_columns, or put them into a Dict observation."
        )
    clip = settings.section(CollectionConfig).clip_rewards
    logged = LoggedExperience(
        learner.replay_spec(), dataset, adapter, replay.replay, batch_size, None, clip
    )
    return logged, dataset_facts(dataset, dataset, init_from)
