"""From a name to an agent's class, and from the class to a seeded agent."""

import dataclasses
import inspect
import pkgutil
from collections.abc import Mapping

import keras

from tfrl.agents.base import Agent
from tfrl.errors import UsageError
from tfrl.networks.builder import Networks, seeded_initializers
from tfrl.networks.custom import NetworkFactory, mark_as_target
from tfrl.optimizers.first_order import Optimizer
from tfrl.runtime.variables import reachable
from tfrl.settings.agent import AgentConfig, EncoderConfig
from tfrl.settings.catalogue import AGENTS, import_path
from tfrl.types import ModeName, Spec


def find_agent(agent: str | type[Agent]) -> type[Agent]:
    """The class for a built-in agent's name, for `my_module:MyAgent`, or the class itself."""
    found: object = agent
    if isinstance(agent, str):
        try:
            found = pkgutil.resolve_name(import_path(agent))
        except (ImportError, AttributeError, ValueError) as error:
            raise UsageError(f"Cannot import the agent {agent}: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise UsageError(f"{agent} is not a subclass of tfrl.agents.Agent.")
    if inspect.isabstract(found):
        raise UsageError(f"{agent} must define {', '.join(sorted(found.__abstractmethods__))}.")
    # The decorator takes a class's options out of its attributes.
    undecorated = any(isinstance(value, dataclasses.Field) for value in vars(found.Config).values())
    if undecorated or not issubclass(found.Config, AgentConfig):
        raise UsageError(
            f"{found.__name__}.Config must extend tfrl.agents.AgentConfig, under "
            "@dataclasses.dataclass(frozen=True, kw_only=True)."
        )
    return found


def check_agent_fits(
    agent_class: type[Agent], name: str, spec: Spec, action_space: object, mode: ModeName
) -> None:
    """Refuses a kind of action that the agent cannot produce, and names the agents that can."""
    kind = spec.action_kind
    if kind in agent_class.action_kinds:
        return
    others = {other: find_agent(other) for other in AGENTS}
    fitting = [
        n for n, other in others.items() if kind in other.action_kinds and mode in other.modes
    ]
    cure = " Give every action finite bounds." if kind == "unbounded" else ""
    if kind == "bounded" and "discrete" in agent_class.action_kinds:
        cure = " Make it discrete with action_bins."
    if kind == "discrete" and mode == "offline":
        cure = " If logged actions are quantities, declare action_low and action_high."
    raise UsageError(
        f"{name} cannot act in the {kind} action space {action_space}.{cure} Agents that fit it: "
        f"{', '.join(fitting) or 'none built in; your own can, through action_kinds'}."
    )


def networks_for(
    agent_class: type[Agent],
    spec: Spec,
    config: AgentConfig,
    factories: Mapping[str, NetworkFactory] | None = None,
) -> Networks:
    """The builder that an agent with these settings gets."""
    if keras.backend.backend() != "tensorflow":
        raise UsageError("tfrl needs Keras on TensorFlow: set KERAS_BACKEND=tensorflow.")
    trained_by: tuple[str, ...] = ()
    if isinstance(config, EncoderConfig) and config.share_encoder:
        # From replay, the actor's loss would bend the features that the critics judge it by.
        trained_by = ("actor", "critic") if agent_class.on_policy else ("critic",)
    return Networks(
        config.hidden_sizes, factories, spec, config.image_features, config.bfloat16, trained_by
    )


def build_agent(
    agent_class: type[Agent],
    spec: Spec,
    config: AgentConfig,
    seed: int,
    networks: Networks | None = None,
) -> Agent:
    """An agent whose initial weights, in users' own networks too, depend only on `seed`."""
    networks = networks or networks_for(agent_class, spec, config)
    with seeded_initializers(seed):
        agent = agent_class(spec, config, networks)
    if unknown := networks.unused_factories():
        raise UsageError(
            f"{agent_class.__name__} has no network called {', '.join(sorted(unknown))}. "
            f"Its networks are {', '.join(sorted(networks.roles))}."
        )
    _mark_targets(agent, networks)
    return agent


def _mark_targets(agent: Agent, networks: Networks) -> None:
    """A network that no optimiser trains is a target too, however it was built."""
    ours, of_keras = (reachable(agent, kind).values() for kind in (Optimizer, keras.Optimizer))
    trained = {id(weight) for each in of_keras for weight in each._trainable_variables}
    for _, network in networks.built if ours or of_keras else ():
        by_keras = any(id(weight) in trained for weight in network.trainable_weights)
        if not (by_keras or any(each.trains(network) for each in ours)):
            mark_as_target(network)
