"""Putting a run together that learns from a data set alone."""

import contextlib
import dataclasses
import logging
from pathlib import Path

import numpy as np

from tfrl.agents import Agent
from tfrl.agents.brisk import Brisk
from tfrl.agents.catalogue import check_agent_fits
from tfrl.config.sections import RETURN_RANGE, NormalizationConfig, OfflineConfig
from tfrl.config.settings import Settings
from tfrl.datasets.action_spaces import check_switches, with_switches
from tfrl.datasets.dataset import Dataset, DatasetConfig, Task
from tfrl.datasets.encoding import encoded_blocks, encoded_sample, fit_dataset, observation_moments
from tfrl.datasets.holdout import split_episodes
from tfrl.datasets.inspection import warn_of_inferences
from tfrl.datasets.memory import history_for_log
from tfrl.datasets.readers.d4rl import CATALOGUE, fetch
from tfrl.datasets.replay_error import check_simulator
from tfrl.datasets.sources import DataSource, read_dataset
from tfrl.envs.batch import EnvBatch
from tfrl.envs.factory import EnvConfig, EnvSource
from tfrl.errors import DatasetError, UsageError, did_you_mean
from tfrl.eval.episodes import EvalConfig, open_eval_envs
from tfrl.eval.evaluation import Evaluation
from tfrl.eval.video import Camera
from tfrl.policies.saving import read_snapshot
from tfrl.replay.experience import LoggedExperience, check_rewards
from tfrl.runs.summary import check_column_order, dataset_facts
from tfrl.training import task_defaults
from tfrl.training.assembly import Assembly, start_policy
from tfrl.training.diagnostics import Diagnostics
from tfrl.training.learner import Learner
from tfrl.training.loops.offline import OfflineLoop
from tfrl.training.rehearsal import rehearse
from tfrl.training.request import NeedsOtherAgent, Request
from tfrl.training.resolution import BRISK, TD3_BC, agent_for_discrete_data, has_provisional_agent
from tfrl.wrappers.action_columns import ActionColumns
from tfrl.wrappers.config import PipelineConfig
from tfrl.wrappers.pipeline import Pipeline

_FEWEST_ROWS, _SAMPLE_ROWS = 8, 250_000


def assemble_offline(request: Request, closing: contextlib.ExitStack) -> Assembly:
    """Builds the parts, and puts those that must be closed onto `closing`."""
    settings, run = request.settings, request.settings.run
    scoring, agent = settings.section(EvalConfig), settings.agent_class
    is_brisk, env = issubclass(agent, Brisk), settings.section(EnvConfig)
    dataset, task, envs, note = _open_data_and_envs(request, closing)
    whole, pipeline = _fit_to_agent(request, dataset, task, envs)
    request = request.with_settings(settings, [note] if note else [])
    dataset, replay = whole, settings.section(OfflineConfig)
    if replay.holdout_share:
        dataset = split_episodes(whole, replay.holdout_share, settings.values["reading_version"])[0]
    if is_brisk and replay.replay_capacity:  # which must not cut the replays of those rows short
        dataset = dataset.part(np.arange(len(dataset)) >= len(dataset) - replay.replay_capacity)
        replay = dataclasses.replace(replay, replay_capacity=None)

    if task_defaults.is_new(request):
        # The papers' defaults were made for the benchmarks, which come with reference scores.
        example = envs.example if envs else None
        is_known = bool(task.reference_scores) or task_defaults.has_known_units(settings, example)
        request = _fit_history(request, dataset, pipeline, is_known)
        if is_brisk:
            request = task_defaults.fitted(request, task_defaults.fit_to_rows(len(dataset)))
        if not (agent.unit_free or task.reference_scores):
            request = _fit_to_units(request, dataset, pipeline)
        settings = request.settings
    scaling = settings.section(NormalizationConfig)
    scale = scaling.reward_scale * (_reward_scale(dataset) if scaling.normalize_rewards else 1)
    scaling = dataclasses.replace(scaling, normalize_rewards=False, reward_scale=scale)
    xla = is_brisk and not (run.eager or request.networks)  # which XLA may not compile
    learner = Learner(request, pipeline.spec, run.seed, scaling, xla)
    if moments := learner.observation_normalizer.moments:
        mean, std = (m[pipeline.spec.numbers] for m in observation_moments(dataset, pipeline))
        moments.set(len(dataset), mean, std)
    for block in encoded_blocks(dataset, pipeline) if agent.unit_free else ():
        learner.survey(block)
    graph = start_policy(settings, learner, pipeline)
    taught = dataset
    if is_brisk and settings.values["learned_simulator"]:
        taught, note = rehearse(dataset, pipeline, run.seed)
        request = request.with_settings(settings, [note])
    if type(learner.agent).prepare is not Agent.prepare:
        learner.prepare(encoded_sample(dataset, pipeline, _SAMPLE_ROWS), len(taught))
    experience = LoggedExperience(
        learner.replay_spec(),
        taught,
        pipeline,
        replay.replay,
        replay.sample_batch_size,
        replay.replay_capacity,
    )
    facts = dataset_facts(whole, dataset, settings.values["init_from"]) | {
        "task": dataclasses.asdict(task),
        "reward_scale": scale,
    }
    diagnostics = Diagnostics(settings, pipeline.spec)
    if not envs:
        diagnostics.watch_policy(graph, dataset, pipeline)
    del dataset, whole, taught  # the buffer has its own copy
    loop = OfflineLoop(learner, experience, run.eager)

    evaluation = camera = None
    if envs:
        evaluation = Evaluation(
            graph.player, envs, pipeline, scoring, run.seed + 1, task.reference_scores
        )
    elif scoring.baselines:
        raise UsageError("baselines are played in an environment: give env_name.")
    if not scoring.eval_episodes:
        raise UsageError("eval_episodes must be at least 1, not 0.")
    if scoring.record_video:
        if not envs:
            raise UsageError("record_video needs an environment: give env_name.")
        env = task.applied_to(env)
        camera = Camera(request.objects.get("env_name", env.env_name), env, scoring, pipeline)
    first = envs.example if envs else None
    return Assembly(
        learner,
        loop,
        pipeline,
        graph,
        diagnostics,
        evaluation,
        camera,
        first,
        facts,
        request,
        on_request=evaluation,
    )


def _fit_to_agent(
    request: Request, dataset: Dataset, task: Task, envs: EnvBatch | None
) -> tuple[Dataset, Pipeline]:
    """Returns the data in the spaces that the agent is to act in, and their pipeline."""
    settings, agent = request.settings, request.settings.agent_class
    env, init_from = settings.section(EnvConfig), settings.values["init_from"]
    if envs:
        pipeline = Pipeline(envs.observation_space, envs.action_space, env, envs.time_limit)
    else:
        if "mixed" in agent.action_kinds and not init_from:
            dataset = with_switches(dataset)
        if settings.values["reading_version"] > 1:
            check_switches(dataset)
        limit = env.max_episode_steps or task.max_episode_steps
        pipeline = Pipeline(dataset.observation_space, dataset.action_space, env, limit)
    _check_agent(request, dataset, pipeline)
    if init_from:
        check_column_order(dataset, Path(init_from).expanduser())
    dataset = fit_dataset(dataset, pipeline) if envs else dataset
    warn_of_inferences(dataset)
    pipeline.masks_in_info |= dataset.action_masks is not None
    table = dataset.table
    if table and pipeline.observation_space.shape and table.spans[-1].stop == pipeline.layout.size:
        pipeline = pipeline.with_table(table)
    return dataset, pipeline


def _check_agent(request: Request, dataset: Dataset, pipeline: Pipeline) -> None:
    """Refuses an agent that cannot learn from this data, unless it makes way for another."""
    settings, agent, spec = request.settings, request.settings.agent_class, pipeline.spec
    if spec.action_kind == "discrete" and (stand_in := agent_for_discrete_data(settings)):
        raise NeedsOtherAgent(request.for_agent(stand_in, dataset))
    if issubclass(agent, Brisk) and (spec.images or Brisk.refusal(spec)):
        why = f"{BRISK} takes neither images nor actions without bounds from a log"
        if has_provisional_agent(settings):
            raise NeedsOtherAgent(request.for_agent(TD3_BC, dataset, why))
        raise UsageError(f"{why}. Use --agent={TD3_BC} for images, or give the actions bounds.")
    check_agent_fits(agent, settings.run.agent, spec, pipeline.action_space, "offline")
    check_rewards(dataset, agent.needs_rewards)
    if issubclass(agent, Brisk) and len(dataset) < _FEWEST_ROWS:
        raise DatasetError(f"{BRISK} needs {_FEWEST_ROWS} transitions, not {len(dataset)}.")


def _fit_history(request: Request, dataset: Dataset, pipeline: Pipeline, is_known: bool) -> Request:
    """Settles `history=auto`. A custom network may rest on the observation's layout."""
    settings = request.settings
    if settings.values["history"] != "auto":
        return request
    longest, fits = settings.values["history_length"], []
    length = 0 if is_known or request.networks else history_for_log(dataset, pipeline, longest)
    if length:
        cause = "Earlier rows predict what the row does not"
        defaults = {"history": "on", "history_length": length}
        fits = [task_defaults.Fit(defaults | settings.agent_class.history_defaults, cause)]
    request = request.with_settings(settings.fitted_with({"history": "off"}))
    request = task_defaults.fitted(request, fits)
    pipeline.arrange(request.settings.section(PipelineConfig))
    return request


def _fit_to_units(request: Request, dataset: Dataset, pipeline: Pipeline) -> Request:
    settings = request.settings
    if task_defaults.has_known_units(settings, None):
        return request
    numbers = next(encoded_blocks(dataset, pipeline)).observation[:, pipeline.spec.numbers]
    fits = task_defaults.fit_to_observations(request, numbers)
    if dataset.rewards is not None and settings.agent_class.needs_rewards:
        fits += task_defaults.fit_to_rewards(settings, dataset.rewards)
    return task_defaults.fitted(request, fits)


def _open_data_and_envs(
    request: Request, closing: contextlib.ExitStack
) -> tuple[Dataset, Task, EnvBatch | None, str | None]:
    """Returns the data, the task to evaluate on, any environments of that, and a note on those."""
    settings = request.settings
    env_source, data_source = request.source("env_name"), request.source("dataset")
    d4rl = CATALOGUE.get(env_source) if isinstance(env_source, str) else None
    if isinstance(data_source, str) and not data_source:
        if not d4rl:
            raise _no_dataset(env_source)
        data_source = env_source
    env, reading = settings.section(EnvConfig), settings.section(DatasetConfig)

    if env_source and not d4rl:  # made first, as its time limit may be needed to read the data
        envs, _ = open_eval_envs(env_source, env, settings.section(EvalConfig), closing)
        limit = envs.time_limit
        dataset = request.read or read_dataset(data_source, reading, limit)
        return dataset, Task(env.env_name, {}, limit, dataset.task.reference_scores), envs, None

    limit = env.max_episode_steps or (d4rl.task.max_episode_steps if d4rl else None)
    dataset = request.read or _read_like_first_run(
        data_source, reading, limit, settings.values["init_from"]
    )
    task = d4rl.task if d4rl else dataset.task
    path = None
    if isinstance(data_source, str):
        path = fetch(data_source) if data_source in CATALOGUE else Path(data_source).expanduser()
    own_envs, note = _open_datasets_envs(task, dataset, path, settings, closing)
    return dataset, task, own_envs, note


def _read_like_first_run(
    source: DataSource, reading: DatasetConfig, limit: int | None, init_from: str
) -> Dataset:
    """The run that `init_from` names gives the bounds and labels, of which a log may lack some."""
    if not init_from or reading.reading_version == 1:
        return read_dataset(source, reading, limit)
    first = Pipeline.rebuild(read_snapshot(Path(init_from).expanduser(), "latest")["adapter"])
    dataset = read_dataset(source, reading, limit, like=first)
    check_column_order(dataset, Path(init_from).expanduser())
    declared = dataset.action_space_declared and dataset.action_space != first.action_space
    declared &= not isinstance(first.action_space, ActionColumns)
    return dataset if declared else fit_dataset(dataset, first)


def _open_datasets_envs(
    task: Task,
    dataset: Dataset,
    path: Path | None,
    settings: Settings,
    closing: contextlib.ExitStack,
) -> tuple[EnvBatch | None, str | None]:
    """Opens the environments that came with the data. Training can do without them."""
    reason = "The data set has no faithful Gymnasium environment"
    if task.env_name:
        env = task.applied_to(settings.section(EnvConfig))
        try:
            envs, _ = open_eval_envs(env.env_name, env, settings.section(EvalConfig), closing)
            return envs, check_simulator(envs.example, dataset, path)
        except UsageError as error:
            if settings.values["env_kwargs"] or settings.values["eval_env_kwargs"]:
                raise
            reason = str(error).rstrip(".")
    if task.env_name or task.reference_scores:
        logging.getLogger(__name__).warning(
            f"{reason}, so training goes without evaluation. To evaluate, give the data as "
            "--dataset and an environment as --env_name."
        )
    return None, None


def _no_dataset(env_source: EnvSource) -> UsageError:
    name = env_source if isinstance(env_source, str) else ""
    cause = f"{name} is not a D4RL data set.{did_you_mean(name, CATALOGUE)} " if name else ""
    return UsageError(
        f"{cause}Name the data, as in --env_name=hopper-medium-v2 or --dataset=log.csv."
    )


def _reward_scale(dataset: Dataset) -> float:
    returns = dataset.episode_returns
    if returns is None or not np.ptp(returns):
        raise DatasetError("normalize_rewards needs episodes with different returns.")
    return RETURN_RANGE / float(np.ptp(returns))
