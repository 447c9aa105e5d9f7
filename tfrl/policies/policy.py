"""A policy in the environment's own terms, whether it is being trained or was loaded."""

import logging
import os
import reprlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from tfrl.errors import UsageError
from tfrl.policies.collapse import load_default
from tfrl.policies.graph import PolicyGraph
from tfrl.policies.memory import Memory, OpenEpisode
from tfrl.policies.saving import kept_steps, read_facts
from tfrl.runtime.devices import HOST
from tfrl.wrappers.adapter import Adapter, ObservationEncoder
from tfrl.wrappers.frames import is_nested, leaves
from tfrl.wrappers.observations import Misfit, flatten, flatten_rows
from tfrl.wrappers.rows import table_rows


class Origin(NamedTuple):
    """Where a policy comes from, for an estimate of it.

    Attributes:
        settings: The run's, unless its folder is to be read for them and for `dataset`.
        dataset: What the run keeps of its data.
        picked: Whether it was picked among the run's policies by its step.
    """

    directory: Path | None
    settings: Mapping[str, Any] = {}
    dataset: Mapping[str, Any] | None = None
    picked: bool = False

    def episodes(self) -> tuple[list[str], bool]:
        """The columns that named the units of its log, and whether each row was an episode."""
        settings, dataset = self.settings, self.dataset
        if self.directory and not settings:
            settings = read_facts(self.directory / "config.toml")
            dataset = read_facts(self.directory / "summary.json").get("dataset")
        columns = (dataset or {}).get("columns", {})
        units = columns.get("episodes") or columns.get("units", [])
        return units, settings.get("max_episode_steps") == 1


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
        self, graph: PolicyGraph, adapter: Adapter, step: Callable[[], int], origin: Origin
    ) -> None:
        self.observation_space = adapter.observation_space
        self.action_space = adapter.action_space
        self.graph, self.adapter, self.origin, self._step = graph, adapter, origin, step
        self._labels = adapter.table.action_labels if adapter.table else ()
        self._warned_of_rewards = False
        carries = adapter.table and (adapter.table.fill_missing == "previous" or self._has_memory)
        units, one_step = origin.episodes() if carries else ([], False)
        self._memory = Memory(adapter, graph.state_size, units, one_step)

    @property
    def step(self) -> int:
        """The training step that it is from."""
        return self._step()

    def reset(self) -> None:
        """Call at an episode's start: forgets earlier observations, the time and any memory."""
        self._memory.clear()

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """The deterministic action for one observation.

        Args:
            observation: As the environment gives it.
            action_mask: Nonzero for each legal action. It is required if training had masks that
                the observation does not hold.

        Raises:
            UsageError: If the observation holds a NaN or an infinity, or is not of its space, or
                if the mask is missing or allows no action.
        """
        episode, encoded = self._advance(observation, action_mask)
        return self._take(episode, *self._act(encoded, episode.state))

    def batch(self, observations: Any, action_masks: Any = None) -> Any:
        """The deterministic action for each of many observations, as a vector environment takes it.

        Args:
            observations: A list, an array with a row for each, or a dict or tuple of such arrays.
                For a policy from a table, also a data frame, a dict of columns or a list of rows.
                With `fill_missing="previous"`, they count as calls in their order.
            action_masks: One for each observation.
        """
        adapter = self.adapter
        if self._has_memory:
            raise UsageError(
                "This policy depends on the episode so far, through stacked frames, the time "
                "feature or a memory, so it takes no batch. Call it with one observation a step."
            )
        if adapter.table and (rows := table_rows(observations)) is not None:
            observations = [self._memory.frame_of(row) for row in rows]
            masks = [adapter.table.mask_in(row) for row in rows]
            if action_masks is None and any(mask is not None for mask in masks):
                action_masks = masks
        frames = self._flatten_many(observations)
        if action_masks is not None:
            if len(action_masks) != len(frames):
                raise UsageError(f"Give {len(frames)} action_masks, not {len(action_masks)}.")
            action_masks = np.array([self._read_mask(mask) for mask in action_masks])
        result: Any = create_empty_array(self.action_space, len(frames))
        if not len(frames):
            return result
        state = np.zeros((len(frames), self.graph.state_size), np.float32)
        self._check_mask_given(action_masks)
        actions, _ = self._act(self._checked(adapter.assemble([frames], 0, action_masks)), state)
        if self._labels:
            return np.array(self._labels, object)[actions]
        return concatenate(self.action_space, [*map(adapter.actions.to_env, actions)], result)

    def sample(self, observation: Any, *, seed: int | None = None, action_mask: Any = None) -> Any:
        """An action with the exploration of training. The same `seed` gives the same draw."""
        key = np.random.SeedSequence(seed).generate_state(2).astype(np.int64)
        episode, encoded = self._advance(observation, action_mask)
        answers = self._ask(encoded, episode.state, seed=key)
        return self._take(episode, answers["sample"], answers["state"])

    def probabilities(self, observation: Any, action_mask: Any = None) -> Any:
        """The chance that `sample` takes each option; for several choices, an array for each.

        Where options have labels, it is a dict by label, and so is the answer of `values`.
        """
        if not self.adapter.spec.action_choices:
            raise UsageError(
                f"Actions of {self.action_space} are no choices, and have no probabilities. "
                "`sample` draws them."
            )
        answers = self._ask(*self._look(observation, action_mask))
        if "probabilities" not in answers:
            raise UsageError("This policy's agent gives no probabilities. `sample` draws actions.")
        return self._by_choice(answers["probabilities"][0])

    def values(self, observation: Any, action: Any = None, *, action_mask: Any = None) -> Any:
        """The discounted return that the agent expects, in the rewards' own units.

        With an action, it is that action's. Without, it is that of each option, with minus infinity
        for illegal ones, if the agent has those, and otherwise the state's.
        """
        encoded, state = self._look(observation, action_mask, needs_mask=action is None)
        own = self._act(encoded, state)[0] if action is None else self._read_action(action)
        answers = self._ask(encoded, state, own)
        self._warn_of_changed_rewards()
        if "choice_values" in answers and (action is None or "action_value" not in answers):
            legal = encoded[0, self.adapter.spec.numbers.stop :] > 0
            values = self._by_choice(np.where(legal, answers["choice_values"][0], -np.inf))
            if action is None:
                return values
            if not isinstance(values, tuple):
                index = int(own.flat[0])
                return float(values[self._labels[index] if self._labels else index])
            return np.array([each[index] for each, index in zip(values, own[0], strict=True)])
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

    def _act(self, encoded: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        return self.graph.actor().act(encoded, state)

    def _take(self, episode: OpenEpisode, action: np.ndarray, state: Any) -> Any:
        if self.graph.remembers:  # any other state is exploration's, and would tie draws together
            episode.earlier_state, episode.state = episode.state, state
        return self._labels[action[0]] if self._labels else self.adapter.actions.to_env(action[0])

    @property
    def _has_memory(self) -> bool:
        timed = self.adapter.time_feature_limit is not None
        return self.graph.remembers or self.adapter.num_stack_frames > 1 or timed

    def _check_mask_given(self, mask: Any) -> None:
        if mask is None and self.adapter.needs_mask:
            raise UsageError(
                "This policy was trained with action masks, and has learned nothing about illegal "
                "actions. Pass the mask, as in policy(observation, action_mask=mask), or a batch's "
                "as action_masks. Where every action is legal, pass a mask of ones."
            )

    def _read_mask(self, mask: Any) -> np.ndarray:
        self._check_mask_given(mask)
        adapter = self.adapter
        return np.ones(adapter.spec.action_size, bool) if mask is None else adapter.read_mask(mask)

    def _checked(self, encoded: np.ndarray) -> np.ndarray:
        if self.adapter.actions.choices and self.adapter.lacks_legal_action(encoded).any():
            raise UsageError("The action mask allows no action. Give 1 for each legal action.")
        return encoded

    def _trial(
        self, observation: Any, action_mask: Any, needs_mask: bool = True
    ) -> tuple[OpenEpisode, ObservationEncoder, np.ndarray]:
        """Encodes with a copy of the episode's encoder, so that a refusal leaves no trace."""
        if action_mask is None and self.adapter.table and hasattr(observation, "items"):
            action_mask = self.adapter.table.mask_in(observation)
        episode = self._memory.episode_of(observation)
        trial = episode.encode.copy()
        encoded = trial(observation, action_mask)[None]
        if needs_mask:
            self._check_mask_given(action_mask)
        if action_mask is not None or self.adapter.has_masks:
            self._checked(encoded)
        return episode, trial, encoded

    def _advance(self, observation: Any, action_mask: Any) -> tuple[OpenEpisode, np.ndarray]:
        """The observation's episode, which takes a step, and the agent's observation."""
        episode, encoder, encoded = self._trial(observation, action_mask)
        episode.encode = encoder
        return episode, encoded

    def _look(
        self, observation: Any, action_mask: Any, needs_mask: bool = True
    ) -> tuple[np.ndarray, Any]:
        """The agent's observation and state, with no step taken."""
        episode, trial, encoded = self._trial(observation, action_mask, needs_mask)
        last = episode.encode
        if not (last.frames and np.array_equal(last.frames[-1], trial.frames[-1])):
            return encoded, episode.state
        mask = encoded[0, self.adapter.spec.numbers.stop :]
        return self.adapter.assemble(last.frames, last.steps, mask)[None], episode.earlier_state

    def _ask(
        self, encoded: np.ndarray, state: Any, action: Any = None, seed: Any = None
    ) -> dict[str, np.ndarray]:
        spec, (function, variables) = self.adapter.spec, self.graph.query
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

    def _by_choice(self, options: np.ndarray) -> Any:
        spec = self.adapter.spec
        if self._labels:
            return dict(zip(self._labels, options.tolist(), strict=True))
        if spec.action_kind != "multi_discrete":
            return options
        return tuple(np.split(options, np.cumsum(spec.action_choices)[:-1]))

    def _read_action(self, action: Any) -> np.ndarray:
        spec, coder, table = self.adapter.spec, self.adapter.actions, self.adapter.table
        action = table.option(action) if table and self._labels else action
        try:
            own = np.reshape(coder.one_to_agent(action), (1, *spec.action_shape))
            options = own.ravel()[: len(spec.action_choices)]
            fits = np.isfinite(own).all() and all((options >= 0) & (options < spec.action_choices))
            if isinstance(self.action_space, spaces.Discrete | spaces.MultiDiscrete):
                fits = fits and np.array_equal(np.ravel(coder.to_env(own[0])), np.ravel(action))
        except (TypeError, ValueError, LookupError):
            fits = False
        if not fits:
            raise UsageError(f"{reprlib.repr(action)} is not an action of {self.action_space}.")
        return own.astype(spec.action_dtype)

    def _flatten_many(self, observations: Any) -> np.ndarray:
        space, dtype = self.observation_space, self.adapter.dtype
        try:
            if is_nested(space) and not isinstance(observations, Mapping | tuple):
                rows = [flatten(space, each, dtype) for each in observations]
                frames = np.reshape(rows, (-1, self.adapter.frame_size))
            else:
                first = observations
                for key in next(leaves(space))[0]:
                    first = first[key]
                frames = np.zeros((0, 0))
                if len(first):
                    frames = flatten_rows(space, observations, len(first), dtype)
        except (Misfit, LookupError, TypeError) as error:
            cause = f": the {error}" if isinstance(error, Misfit) else ""
            raise UsageError(f"Give a batch of observations of the space {space}{cause}.") from None
        if not (finite := np.isfinite(frames).all(axis=1)).all():
            raise UsageError(f"Observation {finite.argmin()} holds a NaN or an infinity.")
        return frames


def load_policy(
    run_dir: str | os.PathLike[str], *, best: bool = False, step: int | None = None
) -> Policy:
    """Loads a run's policy. It needs neither the environment nor the agent's code.

    It takes the last policy, unless the run has shown that one to be clearly worse than its best.
    It then takes the best, and logs why.

    Args:
        run_dir: The run's folder.
        best: Load the policy with the highest evaluation.
        step: Load the policy of that step: the last, the best, or one that `keep_policies` kept.
    """
    directory = Path(run_dir).expanduser()
    graph, adapter, saved_at = load_default(directory, best, step)
    picked = step is not None and step < max(kept_steps(directory), default=0)
    return Policy(graph, adapter, lambda: saved_at, Origin(directory.absolute(), picked=picked))
