"""Starting from the networks of another run."""

import fnmatch
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tfrl.agents.catalogue import find_agent
from tfrl.config.settings import Settings
from tfrl.config.stored_names import check_stored
from tfrl.errors import UsageError
from tfrl.optimizers.first_order import Optimizer
from tfrl.policies.graph import PolicyGraph
from tfrl.policies.saving import load_graph, read_snapshot
from tfrl.runs.checkpoints import last_variables
from tfrl.runs.folder import stored_settings
from tfrl.runtime.variables import assign_all, named_variables, reachable
from tfrl.training.learner import Learner
from tfrl.wrappers.pipeline import Pipeline

_MOMENTS = "observation_moments"
_TRIALS = 64


def copy_weights(
    settings: Settings, learner: Learner, graph: PolicyGraph, pipeline: Pipeline
) -> None:
    """Gives the learner what it can use of the last checkpoint that `init_from` names."""
    run_dir, agent = Path(settings.values["init_from"]).expanduser(), settings.run.agent
    stored, theirs = last_variables(run_dir), stored_settings(run_dir)
    Pipeline.rebuild(read_snapshot(run_dir, "latest")["adapter"]).check_matches(pipeline)
    fresh = ["updates", "reward_scaler/sums", *settings.agent_class.logarithms.values()]
    if not (learner.reward_normalizer.moments and "reward_scaler/sums" in stored):
        fresh.append("reward_scaler")
    if settings.values.get("scale_observations") and not theirs.get("scale_observations"):
        fresh.append(_MOMENTS)
        logging.getLogger(__name__).warning(
            f"With scale_observations, the networks from {run_dir} see observations on another "
            "scale than they learned from. Leave it out to start from that run's policy."
        )
    successor = _successor_of(theirs["agent"], run_dir)
    if agent in (theirs["agent"], successor):
        _copy_all(learner, stored, fresh)
        if _MOMENTS not in fresh and not _act_alike(graph, run_dir, stored, pipeline):
            logging.getLogger(__name__).warning(
                f"With the weights of {run_dir}, this run's policy acts otherwise than that one. "
                "Give it the same networks and the same settings of their layers."
            )
        return
    refusal = f"{agent} cannot go on from this run of {theirs['agent']}"
    cure = f"Use --agent={successor or theirs['agent']}."
    taken = _copy_networks(learner, stored, fresh)
    if missing := [name for name in graph.weights if name not in taken and not _under(name, fresh)]:
        raise UsageError(f"{refusal}, whose networks do not fit: it lacks {missing[0]}. {cure}")
    if _MOMENTS not in fresh and not _act_alike(graph, run_dir, stored, pipeline):
        raise UsageError(f"{refusal}: on the same weights, the two act differently. {cure}")


def _copy_all(learner: Learner, stored: Mapping[str, np.ndarray], fresh: list[str]) -> None:
    """Copies optimisers too, unless one is of another kind or its schedule would have run out."""
    fresh = [*fresh, *(f"agent/{name}" for name in learner.agent.fresh_in_new_run)]
    for path, optimizer in reachable({"agent": learner.agent}, Optimizer).items():
        own, given = (_only(group, [path]) for group in (learner.variables, stored))
        if optimizer.follows_schedule() or own.keys() != given.keys():
            fresh.append(path)
    wanted, given = (
        {name: value for name, value in group.items() if not _under(name, fresh)}
        for group in (learner.variables, stored)
    )
    assign_all(wanted, given)


def _copy_networks(
    learner: Learner, stored: Mapping[str, np.ndarray], fresh: list[str]
) -> set[str]:
    """Copies the networks that both agents have alike, and returns their variables' names."""
    paths = {variable.ref(): name for name, variable in learner.variables.items()}

    def names_in(network: keras.Layer) -> list[str]:
        return [paths.get(variable.ref(), "") for variable in named_variables(network).values()]

    networks = reachable({"agent": learner.agent}, keras.Layer)
    groups = [
        _only(learner.variables, [path]) for path in [*networks, _MOMENTS, "reward_scaler/moments"]
    ]
    groups += [
        {k: v} for k, v in learner.variables.items() if v.trainable and not _under(k, networks)
    ]
    taken: set[str] = set()
    for group in groups:
        fitting = all(name in stored and v.shape == stored[name].shape for name, v in group.items())
        if fitting and not any(_under(name, fresh) for name in group):
            assign_all(group, {name: stored[name] for name in group})
            taken |= group.keys()
    for network, target in learner.networks.pairs:
        if not taken.issuperset(names_in(target)):
            target.set_weights(network.get_weights())
    return taken


def _act_alike(
    graph: PolicyGraph, run_dir: Path, stored: Mapping[str, np.ndarray], pipeline: Pipeline
) -> bool:
    """Compares actions, as equal shapes do not show another activation or meaning of an output."""
    theirs, spec = load_graph(run_dir, "latest")[0], pipeline.spec
    assign_all(theirs.weights, {name: stored[name] for name in theirs.weights})
    generator = np.random.default_rng(0)
    seen = np.ones((_TRIALS, spec.observation_size), np.float32)
    seen[:, : spec.numbers.start] = generator.integers(256, size=(_TRIALS, spec.numbers.start))
    noise = generator.normal(size=(_TRIALS, spec.numbers.stop - spec.numbers.start))
    mean, variance = stored.get(f"{_MOMENTS}/mean", 0), stored.get(f"{_MOMENTS}/variance", 1)
    seen[:, spec.numbers] = mean + np.sqrt(np.maximum(variance, 0)) * noise
    one, other = (g.act(seen, tf.zeros([_TRIALS, g.state_size]))[0] for g in (graph, theirs))
    return np.isclose(one, other, atol=1e-3).mean() > 0.95


def _successor_of(name: str, run_dir: Path) -> str | None:
    try:
        check_stored({"agent": name}, run_dir)
        return find_agent(name).online_successor
    except UsageError:  # its code is not at hand, and its networks may fit all the same
        return None


def _under(name: str, paths: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(f"{name}/", f"{path}/*") for path in paths)


def _only(variables: Mapping, paths: Iterable[str]) -> dict:
    return {name: value for name, value in variables.items() if _under(name, paths)}
