"""The base class of all agents."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from tfrl.agents.configs import AgentConfig
from tfrl.agents.lazy import nets, replay, tf
from tfrl.types import ActionKind, Decision, ModeName, Spec, Transition

if TYPE_CHECKING:
    from tfrl.runtime.replicas import Replicas


class Agent(abc.ABC):
    """An algorithm: variables made in the constructor, and two methods of plain TensorFlow.

    The loop compiles the methods, seeds them, logs what they return, and saves every variable that
    it can reach through the agent's attributes.

    Attributes:
        Config: The dataclass of the agent's settings. Each field becomes a flag.
        defaults: The agent's defaults for settings of the loop, such as `num_random_actions`.
        offline_defaults: Defaults that hold in place of `defaults` in offline training.
        history_defaults: Defaults that hold where a log is found to need a history.
        modes: Whether the agent trains "online", "offline" or both.
        on_policy: If true, `update` gets each rollout once, with leading axes [T, num_envs], in
            place of batches from replay.
        online_successor: Another agent that `init_from` can give all of this one's variables to.
        on_discrete: The agent that stands in for this one on a log of discrete actions.
        needs: Fields that the loop adds to a batch's `extras`. From replay: "initial_observation"
            and, offline, "next_action", which means nothing where the transition `ended`. In a
            rollout: "next_value", the extra "value" that `act` gives for the next observation, and
            "teacher_action", with which the agent may be given a `teacher`. Only then do rollouts
            have that, and "imitating", which is false once the teacher has stopped.
        data_parallel: Whether an on-policy agent combines its gradients through `replicas`.
        concurrent: Whether its `update` is made of parts that pass through `fuse`, and its `act`
            changes no variable. The environments then step while it learns, a few updates behind.
        autograph: If false in the agent's own class, its methods have no Python control flow on
            tensors, and are traced a second or two sooner.
        logarithms: Maps a setting to the path of the variable that starts at its logarithm.
        action_kinds: The kinds of action that the agent can produce; see `Spec`.
        delayed: An `Every` that each update calls once, which a loop may then plan ahead.
        unit_free: If true, the agent normalises its inputs itself, and the loop fits no normaliser.
        needs_rewards: If false, the agent also trains on data without rewards.
        reward_per_choice: If true, rewards have a last axis, with one for each branch of an action:
            each player's reward in a team, and otherwise the same for all.
        fresh_in_new_run: The attributes whose variables `init_from` leaves as they are built.
        n_step: If set, a transition spans up to this many steps, and has the extra "discount".
        prioritized: Whether batches are drawn by the "priority" that `update` returns.
        state_size: The length of the policy's memory, which is zero at an episode's start.
    """

    Config: ClassVar[type[AgentConfig]] = AgentConfig
    defaults: ClassVar[Mapping[str, Any]] = {}
    offline_defaults: ClassVar[Mapping[str, Any]] = {}
    history_defaults: ClassVar[Mapping[str, Any]] = {}
    modes: ClassVar[tuple[ModeName, ...]] = ("online", "offline")
    on_policy: ClassVar[bool] = False
    online_successor: ClassVar[str | None] = None
    on_discrete: ClassVar[str | None] = None
    needs: tuple[str, ...] = ()
    data_parallel: ClassVar[bool] = False
    concurrent: ClassVar[bool] = False
    autograph: ClassVar[bool] = True
    logarithms: ClassVar[Mapping[str, str]] = {}
    action_kinds: ClassVar[tuple[ActionKind, ...]] = ("bounded",)
    delayed: nets.Every
    unit_free: ClassVar[bool] = False
    needs_rewards: ClassVar[bool] = True
    reward_per_choice: ClassVar[bool] = False
    fresh_in_new_run: ClassVar[tuple[str, ...]] = ("delayed",)
    state_size: int = 0
    n_step: int | None = None
    prioritized: bool = False

    @abc.abstractmethod
    def __init__(self, spec: Spec, config: Any, networks: nets.Networks) -> None:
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

    @functools.cached_property
    def replicas(self) -> Replicas:
        """The workers that train this agent together. A loop with several of them sets it."""
        from tfrl.runtime.replicas import ALONE

        return ALONE

    def fuse(self, part: Callable[..., Any]) -> Callable[..., Any]:
        """Marks a part of an update that XLA compiles on its own, where it cannot take the whole.

        An XLA call has one core. Parts run side by side unless one writes what the other uses, so
        the result is always that of running them in turn.
        """
        return part

    def observe(self, step: Transition) -> None:
        """Sees each step of all sub-environments as it goes into replay, before the next `act`.

        The rows are not normalised. This is the place for work at an episode's end. The extra
        "disturbed" is true where the loop chose the action or, as on some resumes, cut the episode.
        A `unit_free` agent gets the rewards as its batches will have them.
        """
        del step

    def survey(self, rows: Transition) -> None:
        """Sees all of a data set, block by block, before offline training, if it is `unit_free`."""
        del rows

    def prepare(self, sample: Transition, rows: int, seed: int) -> None:
        """Sees a sample of a data set in NumPy, before offline training on so many `rows`.

        This comes after any weights of another run have been copied.
        """
        del sample, rows, seed

    def compose_replay(self, config: Any) -> replay.Replay:
        """Says how batches are made: by default, as `n_step` and `prioritized` say."""
        sampler = replay.Prioritized if self.prioritized else replay.Uniform
        if not self.n_step:
            return replay.Replay(sampler())
        steps = self.n_step if self.n_step > 1 else None
        return replay.Replay(sampler(steps), [replay.NStep(config.discount)])

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """What a `Policy` can be asked beside its action. The arguments have one row.

        Returns:
            Any of the discrete actions' "probabilities" in training and their "choice_values", of
            shape [1, actions], and the "action_value" of `action` and the "state_value", of shape
            [1]. Values are on the scale of the rewards that `update` gets.
        """
        del observation, state, action
        return {}

    def describe(self) -> dict[str, str]:
        """Texts about the policy as it is now, by file name, to be kept in the run's folder."""
        return {}
