"""Online training: puts environments, agent, loop and driver together."""

import contextlib
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from tfrl.agents import Agent
from tfrl.agents.registry import AGENTS, build_agent, find_agent
from tfrl.envs.making import EnvConfig, EnvSource, make_env
from tfrl.envs.vector import open_vector
from tfrl.errors import UsageError
from tfrl.eval.episodes import EvalConfig, run_episodes, summarize
from tfrl.networks.mlp import NetworkFactory
from tfrl.runs.folder import claim_folder
from tfrl.runs.policy import PolicyGraph, PolicyWriter
from tfrl.runs.settings import RunConfig, Settings, resolve
from tfrl.runs.summary import Run
from tfrl.training.collector import Collector, CollectorConfig
from tfrl.training.driver import Callback, Driver
from tfrl.training.learner import Learner, NormalizationConfig
from tfrl.training.off_policy import OffPolicyConfig, OffPolicyLoop
from tfrl.wrappers.adapter import Adapter

SECTIONS = (EnvConfig, CollectorConfig, EvalConfig, NormalizationConfig, OffPolicyConfig)


def train_online(
    env_name: EnvSource | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    resume: bool = True,
    networks: Mapping[str, NetworkFactory] | None = None,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> Run:
    """Trains an agent by stepping an environment, or resumes doing so.

    Args:
        env_name: A Gymnasium id, or a function that takes `env_kwargs` and makes an environment.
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
    if isinstance(env_name, gymnasium.Env):
        raise UsageError("Pass a function that makes the environment, or its id, not an instance.")
    if env_name is not None:
        settings["env_name"] = "" if callable(env_name) else env_name
    resolved = resolve(SECTIONS, settings, config)
    source = env_name if callable(env_name) else resolved.values["env_name"]
    if not source:
        raise UsageError("Name an environment, as in --env_name=HalfCheetah-v4.")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise UsageError("callbacks must be a list of functions.")
    # The settings cannot tell one function from another, so only a name can say it is this run.
    if (callable(source) or networks) and not resolved.values["run_name"]:
        resolved.values["run_name"], resume = f"{resolved.default_run_name()}-own", False
    with contextlib.ExitStack() as closing:
        return _train(source, resolved, resume, networks, callbacks, closing)


def _train(
    source: EnvSource,
    settings: Settings,
    resume: bool,
    networks: Mapping[str, NetworkFactory] | None,
    callbacks: Sequence[Callback],
    closing: contextlib.ExitStack,
) -> Run:
    run, env = settings.section(RunConfig), settings.section(EnvConfig)
    collection, evaluation = settings.section(CollectorConfig), settings.section(EvalConfig)
    off_policy = settings.section(OffPolicyConfig)
    agent_config = settings.section(settings.agent_class.Config)
    borrowing = collection.eval_in_training_env
    if borrowing and env.eval_env_kwargs:
        raise UsageError(
            "eval_env_kwargs needs environments of its own: drop eval_in_training_env."
        )

    make = functools.partial(make_env, source, env)
    envs: Any = closing.enter_context(
        open_vector(make, collection.num_envs, collection.subprocess_envs)
    )
    adapter = envs.get_attr("adapter")[0]
    _check_agent_fits(settings.agent_class, run.agent, adapter)
    if borrowing:
        eval_envs = envs.envs[: evaluation.width]
    else:
        eval_envs = [
            closing.enter_context(make(**env.eval_env_kwargs)) for _ in range(evaluation.width)
        ]
        adapter.check_matches(eval_envs[0].get_wrapper_attr("adapter"))

    _check_distinct([*getattr(envs, "envs", []), *([] if borrowing else eval_envs)])

    agent = build_agent(settings.agent_class, adapter.spec, agent_config, run.seed, networks)
    learner = Learner(
        agent,
        adapter.spec,
        run.seed,
        settings.section(NormalizationConfig),
        collection.num_envs,
        agent_config.discount,
    )
    collector = Collector(envs, run.seed, agent.state_size, collection.replay_open_episode)
    loop = OffPolicyLoop(learner, collector, off_policy, run.eager)
    policy = PolicyGraph(
        learner.exploit, adapter.spec.observation_size, agent.state_size, loop.variables
    )

    def evaluate() -> dict[str, float]:
        with loop.lending_envs() if borrowing else contextlib.nullcontext():
            return summarize(run_episodes(policy, eval_envs, evaluation, run.seed + 1))

    if run.max_timesteps <= off_policy.start_training_timesteps:
        logging.getLogger(__name__).warning(
            f"This run will make no update, as start_training_timesteps is "
            f"{off_policy.start_training_timesteps:,} and max_timesteps {run.max_timesteps:,}."
        )
    # The folder comes last, so that a mistake leaves none behind.
    with claim_folder(settings, resume) as directory:
        policies = PolicyWriter(directory, policy, adapter)
        return Driver(directory, settings, loop, evaluate, policies, callbacks, resume).run()


def _check_distinct(envs: Sequence[gymnasium.Env]) -> None:
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise UsageError(
            "The function returned the same environment twice. Make a new one in each call or, "
            "if there can be only one, set eval_in_training_env."
        )


def _check_agent_fits(agent_class: type[Agent], name: str, adapter: Adapter) -> None:
    kind = adapter.spec.action_kind
    if kind in agent_class.action_kinds:
        return
    fitting = [other for other in AGENTS if kind in find_agent(other).action_kinds]
    cure = " Give every action finite bounds." if kind == "unbounded" else ""
    raise UsageError(
        f"{name} cannot act in the {kind} action space {adapter.action_space}.{cure} Agents that "
        f"fit it: {', '.join(fitting) or 'none built in; your own can, through action_kinds'}."
    )
