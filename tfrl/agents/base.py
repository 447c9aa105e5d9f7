"""What every agent is."""

import abc
from typing import Any, ClassVar

import tensorflow as tf

from tfrl.networks import Every, Networks
from tfrl.replay import Replay
from tfrl.runtime.replicas import ALONE, Replicas
from tfrl.settings.agent import Traits
from tfrl.types import ActionKind, Decision, Spec, Transition


class Agent(Traits, abc.ABC):
    """An algorithm: variables made in the constructor, and two methods of plain TensorFlow.

    The loop compiles the methods, seeds them, logs what they return, and saves every variable that
    it can reach through the agent's attributes. `Traits` has those that decide a run's settings.

    Attributes:
        action_kinds: The kinds of action that the agent can produce; see `Spec`.
        delayed: An `Every` that each update calls once, which a loop may then plan ahead.
        unit_free: If true, it learns the same in any units, so it gets no fitted normalisation.
        needs_rewards: If false, it also trains on data that has none.
        reward_per_choice: If true, rewards have a last axis, with one for each choice of an action:
            the player's own in a team, and otherwise the same for all.
        fresh_in_new_run: The attributes whose variables `init_from` leaves as they are built.
        replicas: The workers, which the loop sets.
        state_size: Length of the policy's memory, which is zero at an episode's start.
    """

    action_kinds: ClassVar[tuple[ActionKind, ...]] = ("bounded",)
    delayed: Every
    unit_free: ClassVar[bool] = False
    needs_rewards: ClassVar[bool] = True
    reward_per_choice: ClassVar[bool] = False
    fresh_in_new_run: ClassVar[tuple[str, ...]] = ("delayed",)
    replicas: Replicas = ALONE
    state_size: int = 0

    @abc.abstractmethod
    def __init__(self, spec: Spec, config: Any, networks: Networks) -> None:
        """Builds every network, optimiser and variable. `config` is an instance of `Config`."""

    @abc.abstractmethod
    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        """Chooses actions.

        Args:
            observation: Shape [B, observation_size].
            state: The previous decision's state, shape [B, state_size].
            seed: For stateless random ops, shape [2].
            explore: True in training. False in evaluation and in the saved policy.
        """

    @abc.abstractmethod
    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        """Learns from a batch. Returns scalars, which are logged as `train/<name>`."""

    def observe(self, step: Transition) -> None:
        """Sees each step of all environments as it goes into replay, before the next `act`.

        The rows are not normalised. This is the place for work at an episode's end. The extra
        "disturbed" is true where the loop chose the action or, as on some resumes, cut the episode.
        A `unit_free` agent gets the rewards as its batches will have them.
        """
        del step

    def survey(self, rows: Transition) -> None:
        """Sees all of a data set, block by block, before offline training, if it is `unit_free`."""
        del rows

    def compose_replay(self, config: Any) -> Replay:
        """How the batches of `update` are made. By default they are single steps, drawn evenly."""
        del config
        return Replay()

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """What a `Policy` can be asked beside its action. The arguments have one row.

        Returns:
            Any of "probabilities" of the options in training and their "choice_values", of shape
            [1, options], and the "action_value" of `action` and the "state_value", of shape [1].
            Values are in the units of the rewards that `update` gets.
        """
        del observation, state, action
        return {}

    def describe(self) -> dict[str, str]:
        """Texts about the policy as it is now, by file name, to be kept in the run's folder."""
        return {}
