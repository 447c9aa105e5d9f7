"""A policy in the environment's own terms, whether it is being trained or was loaded."""

import logging
import os
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces
from gymnasium.vector.utils import create_empty_array

from tfrl.errors import UsageError
from tfrl.policies.graph import PolicyGraph
from tfrl.policies.loading import load_to_act
from tfrl.policies.reader import ObservationReader, OpenEpisode, Origin
from tfrl.policies.saving import kept_steps
from tfrl.runtime.devices import HOST
from tfrl.types import combine_leaves
from tfrl.wrappers.action_columns import ActionColumns
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.spaces import leaf_at, leaves, unstack


class Policy:
    """A trained policy: the environment's own observation in, its own action out.

    One that learned from a table also takes a row by column names, and gives the log's own label.
    Rows with the run's `episode_column` may come from several units, which are remembered apart.

    A call and `sample` each take a step of an episode. `probabilities` and `values` take none: they
    are about the last step if they get its observation, and otherwise about the next.

    Attributes:
        observation_space: The space of the observations that it takes.
        action_space: The space of the actions that it gives.
    """

    observation_space: Space
    action_space: Space

    def __init__(
        self, graph: PolicyGraph, pipeline: Pipeline, step: Callable[[], int], origin: Origin
    ) -> None:
        self.observation_space = pipeline.observation_space
        self.action_space = pipeline.action_space
        self.graph, self.pipeline, self.origin, self._step = graph, pipeline, origin, step
        self._labels = pipeline.table.action_labels if pipeline.table else ()
        self._warned_of_rewards = False
        self._reader = ObservationReader(pipeline, graph, origin)

    @property
    def step(self) -> int:
        """The training step that it is from."""
        return self._step()

    def reset(self) -> None:
        """Forgets earlier observations, the time and any memory. Call it at an episode's start."""
        self._reader.reset()

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """Returns the deterministic action for one observation.

        Args:
            observation: As the environment gives it.
            action_mask: Nonzero for each legal action. It is required if training had masks that
                the observation does not hold.

        Raises:
            UsageError: If the observation holds a NaN or an infinity, or is not of its space, or
                if the mask is missing or allows no action.
        """
        episode, encoded = self._reader.advance(observation, action_mask)
        return self._take(episode, *self.graph.actor()(encoded, episode.memory))

    def batch(self, observations: Any, action_masks: Any = None) -> Any:
        """Returns the deterministic actions for many observations, batched as in Gymnasium.

        Args:
            observations: A list, an array with a row for each, or a dict or tuple of such arrays.
                For a policy from a table, also a data frame, a dict of columns or a list of rows.
                With `fill_missing="previous"`, they count as calls in their order. So they do
                with a history, if each row names its unit.
            action_masks: One for each observation, or a dict or tuple of arrays with such rows.
        """
        if self.graph.remembers or self.pipeline.remembers or self.pipeline.controller:
            return self._step_units(observations, action_masks)
        encoded = self._reader.read_batch(observations, action_masks)
        if not (count := len(encoded)):
            return create_empty_array(self.action_space, 0)
        actions, _ = self.graph.actor()(encoded, np.zeros((count, self.graph.state_size), "f"))
        return self._answers(self.pipeline.act(actions, self.pipeline.initial_state(count))[0])

    def sample(self, observation: Any, *, seed: int | None = None, action_mask: Any = None) -> Any:
        """Draws an action with the exploration of training. The same `seed` gives the same."""
        key = np.random.SeedSequence(seed).generate_state(2).astype(np.int64)
        episode, encoded = self._reader.advance(observation, action_mask)
        answers = self._ask(encoded, episode.memory, seed=key)
        return self._take(episode, answers["sample"], answers["state"])

    def probabilities(self, observation: Any, action_mask: Any = None) -> Any:
        """Returns the probability that `sample` takes each discrete action.

        A Discrete or a choice with parameters gives one array. Any other space gives a tuple with
        an array for each branch, in the space's order. Where actions have labels, it is a dict by
        label, and so is the answer of `values`.
        """
        if not self.pipeline.spec.action_choices:
            raise UsageError(
                f"Actions of {self.action_space} are not discrete, and have no probabilities. "
                "`sample` draws them."
            )
        answers = self._ask(*self._reader.peek(observation, action_mask))
        if "probabilities" not in answers:
            raise UsageError("This policy's agent gives no probabilities. `sample` draws actions.")
        return self._by_branch(answers["probabilities"][0])

    def values(self, observation: Any, action: Any = None, *, action_mask: Any = None) -> Any:
        """Returns the discounted return that the agent expects, on the rewards' own scale.

        With an action, it is that action's Q-value. Without, it is the Q-value of each discrete
        action if the agent has those, with minus infinity for illegal ones, and else V.
        """
        encoded, state = self._reader.peek(observation, action_mask, needs_mask=action is None)
        own = self.graph.actor()(encoded, state)[0] if action is None else self._read_action(action)
        answers = self._ask(encoded, state, own)
        self._warn_of_changed_rewards()
        if "choice_values" in answers and (action is None or "action_value" not in answers):
            legal = encoded[0, self.pipeline.spec.numbers.stop :] > 0
            values = self._by_branch(np.where(legal, answers["choice_values"][0], -np.inf))
            if action is None:
                return values
            if not isinstance(values, tuple):
                index = int(own.flat[0])
                return float(values[self._labels[index] if self._labels else index])
            return np.array([each[int(own[0, branch])] for branch, each in enumerate(values)])
        for name in ["state_value"] * (action is None) + ["action_value"]:
            if name in answers:
                return float(answers[name][0])
        if "state_value" in answers:
            raise UsageError("This policy's agent values only states. Leave out the action.")
        raise UsageError("This policy's agent learns no values, or does not offer them.")

    def _warn_of_changed_rewards(self) -> None:
        if self._warned_of_rewards:
            return
        self._warned_of_rewards, warn = True, logging.getLogger(__name__).warning
        if self.graph.clipped_rewards:
            warn("With clip_rewards, these values count each reward as -1, 0 or 1.")
        if self.graph.reward_shift:
            warn("These values include reward_shift, for each step that the episode may last.")

    def _step_units(self, observations: Any, masks: Any) -> Any:
        """Takes a step of each row's unit, in the rows' order."""
        if not (rows := self._reader.rows_of_units(observations)):
            raise UsageError(
                "This policy depends on the episode so far, as with a history, stacked frames, a "
                "controller or a memory, so it takes no batch, unless each row names its unit. "
                "Call it with one observation a step. A history can be switched off in training, "
                "with --history=off."
            )
        actor, taken = self.graph.actor(), []
        for row, mask in zip(rows, self._reader.masks_of(masks, len(rows)), strict=True):
            episode, encoded = self._reader.advance(row, mask)
            taken.append(self._advance(episode, *actor(encoded, episode.memory)))
        return self._answers(combine_leaves(np.concatenate, taken))

    def _advance(self, episode: OpenEpisode, action: np.ndarray, memory: Any) -> Any:
        if self.graph.remembers:  # any other state is exploration's, and would tie draws together
            episode.earlier_memory, episode.memory = episode.memory, memory
        taken, episode.stages = self.pipeline.act(action, episode.stages)
        return taken

    def _answers(self, taken: Any) -> Any:
        """Puts a batch of actions in a log's own terms."""
        if isinstance(self.action_space, ActionColumns):
            return self.action_space.answer(taken)
        return np.array(self._labels, object)[taken] if self._labels else taken

    def _take(self, episode: OpenEpisode, action: np.ndarray, memory: Any) -> Any:
        taken = self._advance(episode, action, memory)
        if isinstance(self.action_space, ActionColumns):
            return self.action_space.answer_one(taken)
        return self._labels[action[0]] if self._labels else unstack(self.action_space, taken)[0]

    def _ask(
        self, encoded: np.ndarray, state: Any, action: Any = None, seed: Any = None
    ) -> dict[str, np.ndarray]:
        spec, (function, variables) = self.pipeline.spec, self.graph.query
        action = np.zeros((1, *spec.action_shape), spec.action_dtype) if action is None else action
        seed = np.zeros(2, np.int64) if seed is None else seed
        # An agent may count the steps in which it explores, and this is none of training's.
        before = [(each, each.read_value()) for each in variables.values() if not each.trainable]
        try:
            with tf.device(HOST):
                answers = function(np.float32(encoded), state, action, seed)
        finally:
            for variable, value in before:
                variable.assign(value)
        return {name: answer.numpy() for name, answer in answers.items()}

    def _by_branch(self, numbers: np.ndarray) -> Any:
        spec = self.pipeline.spec
        if self._labels:
            return dict(zip(self._labels, numbers.tolist(), strict=True))
        if spec.action_kind in ("discrete", "hybrid"):
            return numbers
        return tuple(np.split(numbers, np.cumsum(spec.action_choices)[:-1]))

    def _read_action(self, action: Any) -> np.ndarray:
        codec, table = self.pipeline.actions, self.pipeline.table
        action = table.action_index(action) if table and self._labels else action
        if isinstance(self.action_space, ActionColumns):
            action = self.action_space.read(action)
        try:
            own = codec.one_to_agent(action)[None]
            indices = own.ravel()[: len(codec.spec.branches)]
            fits = np.isfinite(own).all() and all((indices >= 0) & (indices < codec.spec.branches))
            for path, leaf in leaves(self.action_space):
                if fits and not isinstance(leaf, spaces.Box):  # where a fraction would be cut
                    meant, given = leaf_at(codec.to_env(own), path), leaf_at(action, path)
                    fits = np.array_equal(np.ravel(meant), np.ravel(given))
        except (TypeError, ValueError, LookupError):
            fits = False
        if not fits:
            raise UsageError(f"{reprlib.repr(action)} is not an action of {self.action_space}.")
        return own


def load_policy(
    run_dir: str | os.PathLike[str],
    *,
    best: bool = False,
    step: int | None = None,
    controller: str | Callable[..., Any] | None = None,
) -> Policy:
    """Loads a run's policy. It needs neither the environment nor the agent's code.

    It takes the last policy, unless the run has shown that one to be clearly worse than its best.
    It then takes the best, and logs why. Of a run with a controller or a cost limit, it takes the
    policy that the run's verdict has kept.

    Args:
        run_dir: The run's folder.
        best: Load the policy with the highest evaluation.
        step: Load the policy of that step: the last, the best, or one that `keep_policies` kept.
        controller: The controller that the policy corrects, in place of the one that the run names.
    """
    directory = Path(run_dir).expanduser()
    graph, pipeline, saved_at = load_to_act(directory, best, step, controller)
    picked = step is not None and step < max(kept_steps(directory), default=0)
    return Policy(graph, pipeline, lambda: saved_at, Origin(directory.absolute(), picked=picked))
