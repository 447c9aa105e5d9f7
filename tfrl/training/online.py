"""Online training: puts environments, agent, loop and driver together."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium

from tfrl.agents.registry import build_agent, check_agent_fits
from tfrl.config import option
from tfrl.datasets.dataset import DatasetConfig
from tfrl.datasets.encoding import fit_dataset
from tfrl.datasets.inspection import warn_of_inferences
from tfrl.datasets.loading import DataSource, read_dataset
from tfrl.envs.making import EnvConfig, EnvSource, make_env, time_limit
from tfrl.envs.vector import open_vector
from tfrl.errors import UsageError
from tfrl.eval.episodes import EvalConfig, open_eval_envs, run_episodes, summarize
from tfrl.networks.mlp import NetworkFactory
from tfrl.runs.settings import Mode, RunConfig
from tfrl.runs.summary import Run, check_column_order, dataset_facts
from tfrl.training.collector import Collector, CollectorConfig
from tfrl.training.driver import Callback
from tfrl.training.experience import LoggedExperience
from tfrl.training.launching import Request, policy_graph
from tfrl.training.learner import Learner, NormalizationConfig
from tfrl.training.normalizers import RewardScaler
from tfrl.training.off_policy import OffPolicyConfig, OffPolicyLoop
from tfrl.training.warm_start import copy_weights, inherited_settings
from tfrl.wrappers.adapter import Adapter
from tfrl.wrappers.episodes import RecordedEpisodes


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadStartConfig(DatasetConfig):
    """Going on from offline training, and logged data to mix into each batch"""

    init_from: str = option("", "The folder of an offline run, whose networks to start from.")


ONLINE = Mode(
    "online",
    "algae",
    (EnvConfig, CollectorConfig, EvalConfig, NormalizationConfig, OffPolicyConfig, HeadStartConfig),
    inherited_settings,
)


def train_online(
    env_name: EnvSource | None = None,
    *,
    dataset: DataSource | None = None,
    config: str | os.PathLike[str] | None = None,
    resume: bool = True,
    networks: Mapping[str, NetworkFactory] | None = None,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> Run:
    """Trains an agent by stepping an environment, or resumes doing so.

    Args:
        env_name: A Gymnasium id, or a function that takes `env_kwargs` and makes an environment.
        dataset: Logged experience to mix into each batch: anything that `load_dataset` takes.
        config: A TOML file of settings, such as a run's `config.toml`.
        resume: If false, start a new folder even where this run has one.
        networks: Your own Keras networks by role, as in `{"actor": make_actor}`. Each function
            takes an input size and an output size, and returns a new model.
        callbacks: Each is called with every line of `metrics.jsonl`, as a dict. A true result
            stops the run.
        **settings: Any flag of `binaries.train_online`. `agent` may also be a class.

    Raises:
        TfrlError: For a mistake in the arguments, a problem with the folder, or a NaN.
    """
    sources = {"env_name": env_name, "dataset": dataset}
    request = Request.resolve(ONLINE, sources, settings, config, resume, networks, callbacks)
    if not request.source("env_name"):
        raise UsageError("Name an environment, as in --env_name=HalfCheetah-v4.")
    with contextlib.ExitStack() as closing:
        return _train(request, closing)


def _train(request: Request, closing: contextlib.ExitStack) -> Run:
    settings = request.settings
    run, collection = settings.section(RunConfig), settings.section(CollectorConfig)
    evaluation, off_policy = settings.section(EvalConfig), settings.section(OffPolicyConfig)
    envs, eval_envs, adapter = _open_envs(request, closing)
    learner = _build_learner(request, adapter)
    logged, facts = _open_dataset(request, learner, adapter, time_limit(eval_envs[0]))
    collector = Collector(envs, run.seed, learner.agent.state_size, collection.replay_open_episode)
    loop = OffPolicyLoop(learner, collector, off_policy, logged, run.eager)
    if init_from := settings.values["init_from"]:
        copy_weights(Path(init_from).expanduser(), loop.variables, adapter)
    policy = policy_graph(learner, loop)

    def evaluate() -> dict[str, float]:
        with loop.lending_envs() if collection.eval_in_training_env else contextlib.nullcontext():
            return summarize(run_episodes(policy, eval_envs, evaluation, run.seed + 1))

    if run.max_timesteps <= off_policy.start_training_timesteps:
        logging.getLogger(__name__).warning(
            f"This run will make no update, as start_training_timesteps is "
            f"{off_policy.start_training_timesteps:,} and max_timesteps {run.max_timesteps:,}."
        )
    return request.launch(loop, policy, adapter, evaluate, facts)


def _open_envs(
    request: Request, closing: contextlib.ExitStack
) -> tuple[Any, list[RecordedEpisodes], Adapter]:
    """The vector that trains, the environments that evaluate, and the adapter of all."""
    settings, source = request.settings, request.source("env_name")
    env, collection = settings.section(EnvConfig), settings.section(CollectorConfig)
    evaluation = settings.section(EvalConfig)
    if collection.eval_in_training_env and env.eval_env_kwargs:
        raise UsageError(
            "eval_env_kwargs needs environments of its own: drop eval_in_training_env."
        )
    make = functools.partial(make_env, source, env)
    envs: Any = closing.enter_context(
        open_vector(make, collection.num_envs, collection.subprocess_envs)
    )
    adapter = envs.get_attr("adapter")[0]
    name = settings.values["agent"]
    check_agent_fits(settings.agent_class, name, adapter.spec, adapter.action_space, "online")
    if collection.eval_in_training_env:
        _check_distinct(envs.envs)
        return envs, envs.envs[: evaluation.width], adapter
    eval_envs = open_eval_envs(source, env, evaluation, closing)
    adapter.check_matches(eval_envs[0].get_wrapper_attr("adapter"))
    _check_distinct([*getattr(envs, "envs", []), *eval_envs])
    return envs, eval_envs, adapter


def _check_distinct(envs: Sequence[gymnasium.Env]) -> None:
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise UsageError(
            "The function returned the same environment twice. Make a new one in each call or, "
            "if there can be only one, set eval_in_training_env."
        )


def _build_learner(request: Request, adapter: Adapter) -> Learner:
    settings, seed = request.settings, request.settings.values["seed"]
    config = settings.section(settings.agent_class.Config)
    agent = build_agent(settings.agent_class, adapter.spec, config, seed, request.networks)
    scaling = settings.section(NormalizationConfig)
    scaler = None
    if scaling.normalize_rewards:
        scaler = RewardScaler(settings.values["num_envs"], config.discount)
    return Learner(
        agent, adapter.spec, seed, scaling.normalize_observations, scaling.reward_scale, scaler
    )


def _open_dataset(
    request: Request, learner: Learner, adapter: Adapter, limit: int | None
) -> tuple[LoggedExperience | None, dict[str, Any] | None]:
    source, replay = request.source("dataset"), request.settings.section(OffPolicyConfig)
    if isinstance(source, str) and not source:
        return None, None
    batch_size = replay.logged_batch_size()
    dataset = read_dataset(source, request.settings.section(DatasetConfig), limit)
    if init_from := request.settings.values["init_from"]:
        check_column_order(dataset, Path(init_from).expanduser())
    dataset = fit_dataset(dataset, adapter)
    warn_of_inferences(dataset)
    logged = LoggedExperience(learner, dataset, adapter, replay.replay, batch_size)
    return logged, dataset_facts(dataset)
