"""Building a seeded agent from its class."""

from collections.abc import Mapping

import keras

from tfrl.agents.base import Agent
from tfrl.agents.configs import AgentConfig, EncoderConfig
from tfrl.errors import UsageError
from tfrl.networks.builder import Networks, seeded_initializers
from tfrl.networks.custom import NetworkFactory, mark_as_target
from tfrl.optimizers.first_order import Optimizer
from tfrl.runtime.variables import reachable
from tfrl.types import Spec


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
