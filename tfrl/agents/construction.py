"""Building a seeded agent from its class, with any custom networks and optimisers."""

from collections.abc import Mapping
from typing import Any

import keras

from tfrl.agents.base import Agent
from tfrl.agents.configs import AgentConfig, EncoderConfig
from tfrl.errors import UsageError
from tfrl.networks import NetworkFactory, Networks, Temperature
from tfrl.networks.builder import seeded_initializers
from tfrl.optimizers.first_order import Optimizer, Schedule
from tfrl.optimizers.keras_training import mark_as_target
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
        # From replay, the actor's loss would bend the features that the critics read.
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
    """An agent whose initial weights, in custom networks too, depend only on `seed`."""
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
    ours = reachable(agent, Optimizer).values()
    of_keras = reachable(agent, keras.Optimizer).values()
    if not (ours or of_keras):
        return
    trained = {id(weight) for each in of_keras for weight in each._trainable_variables}
    for _, network in networks.built:
        by_keras = any(id(weight) in trained for weight in network.trainable_weights)
        if not (by_keras or any(each.trains(network) for each in ours)):
            mark_as_target(network)


def use_custom_optimizers(given: Any, agent: object, networks: Networks) -> set[str]:
    """Replaces an agent's optimisers or their rates. Returns the roles that this affects.

    `given` is one replacement for all networks, or a dict of them by role. Each is a Keras
    optimiser, which is copied, a function that makes one, or a schedule.
    """
    if given is None:
        return set()
    temperatures = [each.optimizer for each in reachable(agent, Temperature).values()]
    optimizers = [each for each in reachable(agent, Optimizer).values() if each not in temperatures]
    if not optimizers:
        raise UsageError(f"{type(agent).__name__} has no optimiser of tfrl's to replace.")
    roles = {
        optimizer: {role for role, network in networks.built if optimizer.trains(network)}
        for optimizer in optimizers
    }
    known = set().union(*roles.values())
    if not isinstance(given, Mapping):
        for optimizer in optimizers:
            optimizer.replace_with(_new_optimizer(given))
        return known | {"all"}
    if unknown := given.keys() - known:
        raise UsageError(
            f"No optimiser trains a network called {', '.join(sorted(map(str, unknown)))}. The "
            f"roles are {', '.join(sorted(known)) or 'none, so give one optimiser for all'}."
        )
    for optimizer, its_roles in roles.items():
        chosen = [given.get(role) for role in its_roles]
        if any(each is not chosen[0] for each in chosen):
            raise UsageError(
                f"{' and '.join(sorted(its_roles))} have one optimiser. Give them the same, or "
                "give one for all in place of the dict."
            )
        if chosen and chosen[0] is not None:
            optimizer.replace_with(_new_optimizer(chosen[0]))
    return set(given)


def _new_optimizer(given: Any) -> Any:
    """An optimiser holds the averages of one set of weights, so each set needs its own."""
    if isinstance(given, Schedule):
        return given
    if isinstance(given, keras.Optimizer):
        return type(given).from_config(given.get_config())
    if not (callable(given) and isinstance(made := given(), keras.Optimizer) and not made.built):
        raise UsageError(
            "optimizers takes a Keras optimiser, a function that makes a new one, or a "
            f"LearningRateSchedule, not {given!r}."
        )
    return made
