"""What agents, buffers and loops hand to each other."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

# A NumPy array on the environment's side of a compiled step, a tensor on the agent's.
Array: TypeAlias = Any

ActionKind: TypeAlias = Literal["bounded", "unbounded", "discrete"]
ModeName: TypeAlias = Literal["online", "offline"]


@dataclasses.dataclass(frozen=True)
class Spec:
    """A task as an agent sees it: observations are flat float32 vectors.

    Attributes:
        observation_size: Length of an observation.
        action_size: Length of a continuous action, or the number of discrete actions.
        action_kind: "bounded" actions are float32 vectors in [-1, 1]; "unbounded" ones have some
            entry without bounds; "discrete" ones are int32 indices from 0.
    """

    observation_size: int
    action_size: int
    action_kind: ActionKind = "bounded"


class Decision(NamedTuple):
    """What `Agent.act` returns for a batch of observations.

    Attributes:
        action: Shape [B, action_size], or [B] if discrete.
        state: The policy's memory for the next step, shape [B, state_size].
        extras: Values to store with the transition; they come back in `Transition.extras`.
    """

    action: Array
    state: Array
    extras: Mapping[str, Array] = {}


class Transition(NamedTuple):
    """Steps of experience. Every field has the same leading axes, so a batch's rewards are [B].

    Attributes:
        terminated: The task itself ended, so nothing is bootstrapped from `next_observation`.
        ended: The episode ended for any reason, a time limit included, so returns stop here.
        extras: `Decision.extras`, and in a batch the fields that the agent lists in `needs`.
    """

    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    terminated: Array
    ended: Array
    extras: Mapping[str, Array] = {}
