"""A user's Keras optimisers and schedules in place of an agent's own."""

from collections.abc import Mapping
from typing import Any

import keras

from tfrl.errors import UsageError
from tfrl.networks.builder import Networks
from tfrl.networks.temperature import Temperature
from tfrl.optimizers.first_order import Optimizer, Schedule
from tfrl.runtime.variables import reachable


def use_own_optimizers(given: Any, agent: object, networks: Networks) -> set[str]:
    """Gives the roles that have one now.

    `given` is one for all networks, or a dict by role. Each is an optimiser, which is copied, a
    function that makes one, or a schedule.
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
            optimizer.give_way_to(_new(given))
        return known | {"all"}
    if unknown := given.keys() - known:
        raise UsageError(
            f"No optimiser trains a network called {', '.join(sorted(map(str, unknown)))}. The "
            f"roles are {', '.join(sorted(known)) or 'none, so give one optimiser for all'}."
        )
    for optimizer, own in roles.items():
        chosen = [given.get(role) for role in own]
        if any(each is not chosen[0] for each in chosen):
            raise UsageError(
                f"{' and '.join(sorted(own))} have one optimiser. Give them the same, or give one "
                "for all in place of the dict."
            )
        if chosen and chosen[0] is not None:
            optimizer.give_way_to(_new(chosen[0]))
    return set(given)


def _new(given: Any) -> Any:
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
