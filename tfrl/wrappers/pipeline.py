"""The one list of stages between an environment's own spaces and an agent.

Training, evaluation, data sets, a `Policy` and the exports all run it. A saved policy has no
environment to wrap, so the stages are plain objects, and not Gymnasium's wrappers.

Normalisation follows the last stage. It is part of the agent's graph, because replay keeps
observations as they leave this list, and normalises them with the statistics of the time.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.types import ActionSpec, Array, Field, Player, Spec
from tfrl.wrappers.action_columns import action_labels
from tfrl.wrappers.actions import ActionCodec
from tfrl.wrappers.config import PipelineConfig
from tfrl.wrappers.encoding import FillGaps, OneHot
from tfrl.wrappers.frame_stack import FrameStack
from tfrl.wrappers.history import History
from tfrl.wrappers.layout import FrameLayout
from tfrl.wrappers.masks import MASK, allows_action, mask_paths, observes_mask, read_masks
from tfrl.wrappers.proposal import Proposal
from tfrl.wrappers.rate_limit import RateLimit
from tfrl.wrappers.rows import Table
from tfrl.wrappers.spaces import (
    check_sizes,
    describe_space,
    leaves,
    ordered_like,
    path_name,
    rebuild_space,
)
from tfrl.wrappers.stage import Features, Inputs, PipelineState, Stage
from tfrl.wrappers.time_feature import TimeFeature

_SETTINGS = [field.name for field in dataclasses.fields(PipelineConfig)]


class Pipeline:
    """Runs the stages on batches. It holds no state of an episode, so its callers can share it.

    Attributes:
        spec: The task as the agent sees it.
        stages: The stages, in the order in which they see an observation.
        actions: The codec that takes an action from the stages to the environment.
        layout: The stage that sorts a frame into pixels, numbers and an action mask.
        history: The stage that adds the past, if there is one.
        table: The columns of the log that a policy has learned from, if that was a table.
        masks_in_info: Whether an environment or a log has given a mask beside an observation.
        controller: The user's function or class that `config.controller` names. Whoever makes the
            pipeline finds it, as a name from a stored file may not be trusted.
    """

    controller: Callable[..., Any] | None = None

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        config: PipelineConfig | None = None,
        time_limit: int | None = None,
        table: Table | None = None,
        masks_in_info: bool = False,
    ) -> None:
        config = config or PipelineConfig()
        check_sizes(observation_space, action_space, config.num_stack_frames)
        for space in observation_space, action_space:
            describe_space(space)  # which refuses what a saved policy could not hold
        self.observation_space, self.action_space = observation_space, action_space
        self.time_limit, self.table, self.masks_in_info = time_limit, table, masks_in_info
        self.actions = ActionCodec(action_space, config.action_bins)
        paths = mask_paths(observation_space, action_space) if config.detect_masks else []
        self.layout = FrameLayout(observation_space, action_space, self.actions.spec, paths)

        frame_dtype = np.dtype(np.float32 if len(self.layout.numbers) else np.uint8)
        self._one_hot = OneHot(observation_space, frame_dtype)
        self._observes_mask = observes_mask(observation_space, action_space)
        self.arrange(config)
        if self.layout.mask is not None:
            self.read_masks([self.layout.mask])  # which refuses another length

    def arrange(self, config: PipelineConfig) -> None:
        """Makes the list of stages. A run calls it again if its review has revised the history."""
        self.config = config
        self.stages: list[Stage] = [self._one_hot] if self._one_hot.has_codes else []
        if self.table and self.table.fill_missing:
            self.stages.append(FillGaps(self.table))
        self._first_on_frames = len(self.stages)
        if len(self.layout.pixels) or self.layout.mask is not None:
            self.stages.append(self.layout)
        if config.num_stack_frames > 1:
            self.stages.append(FrameStack(self._features(), config.num_stack_frames))
        if config.controller:
            self.stages.append(Proposal(self._features(), self.actions))
        if config.max_action_change:
            self.stages.append(RateLimit(self._features(), self.actions, config.max_action_change))
        if config.time_feature:
            self.stages.append(TimeFeature(self._features(), self.time_limit))
        self.history = None
        if config.history == "on":
            seen, length = self._features(), config.history_length
            self.history = History(
                len(seen.low), self.actions.spec, length, seen, config.history_clock
            )
            self.stages.append(self.history)
        self.spec = self._make_spec(self._features(), self.actions.spec)
        self._dtype, self._mask_size = self.spec.stored_dtype, self.spec.actions.mask_size

    @property
    def remembers(self) -> bool:
        """Whether the agent's observation depends on the episode so far, gaps aside."""
        later = self.stages[self._first_on_frames :]
        return any(stage.state_size or stage.reads_steps for stage in later)

    @property
    def has_masks(self) -> bool:
        """Whether there have been action masks, in the observations or beside them."""
        return self.masks_in_info or self.layout.mask is not None

    @property
    def needs_mask(self) -> bool:
        """Whether training had action masks that the observations do not hold."""
        return self.masks_in_info and not self.layout.hides_mask

    def labels(self) -> tuple[dict[Any, list[str]], ...]:
        """Returns the labels of a log's columns in text, for which an environment has numbers."""
        return self.table.labels() if self.table else {}, action_labels(self.action_space)

    def initial_state(self, count: int) -> PipelineState:
        """Returns the state of `count` episodes before their first observation."""
        stages = [
            np.zeros((count, stage.state_size), stage.state_dtype) if stage.state_size else None
            for stage in self.stages
        ]
        return PipelineState(np.zeros((count, 1), np.int64), stages)

    def observe(
        self, observations: Array, masks: Any, state: PipelineState, controller_action: Array = None
    ) -> tuple[np.ndarray, PipelineState]:
        """Turns a checked batch of the environment's observations and masks into the agent's."""
        mask = None if masks is None or not self._mask_size else self.read_masks(masks)
        return self.run(np, self.join(observations), mask, state, False, controller_action)

    def join(self, observations: Array) -> np.ndarray:
        """Puts the raw numbers of a checked batch side by side, as an export takes them."""
        return self._one_hot.join(observations)

    def frames(self, observations: Array) -> np.ndarray:
        """Turns a checked batch into frames, as a data set holds them."""
        return self._one_hot.flatten(observations)

    def run(
        self,
        xp: Any,
        numbers: Array,
        mask: Array,
        state: PipelineState,
        frames: bool = False,
        controller_action: Array = None,
    ) -> tuple[Array, PipelineState]:
        """Runs the stages on the raw numbers of a batch or, with `frames`, on a data set's rows.

        Returns:
            The agent's observations, with pixels still from 0 to 255, and the next state.
        """
        pixels = None
        if self.stages:
            inputs = Inputs(numbers, state.steps, mask, None, controller_action)
            states = list(state.stages)
            for index in range(self._first_on_frames if frames else 0, len(states)):
                stage = self.stages[index]
                inputs, states[index] = stage.transform_observation(xp, inputs, states[index])
            numbers, mask, pixels = inputs.numbers, inputs.mask, inputs.pixels
            state = PipelineState(state.steps + 1, states)
        if mask is None and self._mask_size:
            count = xp.shape(numbers if pixels is None else pixels)[0]
            mask = xp.ones([count, self._mask_size], bool)
        if mask is not None or pixels is not None:
            numbers = xp.concatenate([x for x in (pixels, numbers, mask) if x is not None], 1)
        return xp.asarray(numbers, self._dtype), state

    def act(
        self, actions: Array, state: PipelineState, xp: Any = np
    ) -> tuple[Array, PipelineState]:
        """Turns a batch of the agent's actions into the environment's, and gives the next state."""
        if self.stages:
            states = list(state.stages)
            for index, stage in reversed(list(enumerate(self.stages))):
                actions, states[index] = stage.transform_action(xp, actions, states[index])
            state = PipelineState(state.steps, states)
        return self.actions.to_env(actions, xp), state

    def read_masks(self, masks: Any) -> np.ndarray:
        """Turns a mask for each row, in any form that users may give, into booleans."""
        if self.table and self.table.action_labels:
            masks = [None if mask is None else self.table.mask(mask) for mask in masks]
        return read_masks(masks, self._mask_size, self.action_space)

    def allows_action(self, observations: Array, xp: Any = np) -> Array:
        """Tells for each of the agent's observations whether its mask leaves a legal action."""
        mask, team = observations[:, self.spec.numbers.stop :], _is_team(self.action_space)
        return allows_action(xp, mask, self.spec.action_choices, team)

    def check_masks(self, observations: np.ndarray, masks: Any, final: np.ndarray) -> None:
        """Notes an environment's masks, and refuses those that mean nothing.

        Args:
            observations: The agent's observations.
            masks: The masks that came beside them, or None.
            final: Marks the rows that are an episode's last, where no action need be legal.
        """
        if masks is None and not (self.has_masks or self._observes_mask):
            return
        self.masks_in_info |= masks is not None and self._mask_size > 0
        if not self.config.detect_masks:
            return
        if not self._mask_size:
            raise UsageError(
                f"The environment gives an action mask, but its actions, {self.action_space}, "
                "are not discrete. Remove the mask, or ignore it with --nodetect_masks."
            )
        if not (self.allows_action(observations) | final).all():
            raise UsageError(
                "The environment's action mask allows no action, though the episode has not "
                "ended. End the episode there, or allow an action that does nothing. If its "
                'entry "mask" is not about actions, add --nodetect_masks.'
            )

    def newest_observation(self, observation: np.ndarray) -> Any:
        """Recovers the environment's own observation from one of the agent's."""
        layout, numbers, stack = self.layout, self.spec.numbers, self.config.num_stack_frames
        frame = np.zeros(layout.size)
        frame[layout.pixels] = observation[stack - 1 : numbers.start : stack]
        start = numbers.start + (stack - 1) * len(layout.numbers)
        frame[layout.numbers] = observation[start : start + len(layout.numbers)]
        if layout.hides_mask:
            layout.write_mask(frame, observation[numbers.stop :])
        return spaces.unflatten(self.observation_space, frame)

    def observation_bounds(self) -> tuple[np.ndarray, ...]:
        """Returns the lowest and the highest value of each of the spec's `numbers`."""
        bounds = self._features().low, self._features().high
        with np.errstate(over="ignore"):
            return tuple(each.astype(np.float32).astype(np.float64) for each in bounds)

    def check_matches(self, env: Self) -> None:
        """Refuses an environment's pipeline if a policy that was trained with this cannot play."""
        for name in _SETTINGS if env.spec != self.spec else ():
            if (trained := getattr(self.config, name)) != (given := getattr(env.config, name)):
                raise UsageError(f"The policy was trained with {name}={trained}, and not {given}.")
        if (env.spec, env.action_space) != (self.spec, self.action_space):
            raise UsageError(
                f"The policy takes {self.observation_space} and gives {self.action_space}, but "
                f"the environment has {env.observation_space} and {env.action_space}. Check the "
                "environment's arguments. Offline, declare the bounds: action_low, action_high."
            )
        if env.actions.paths_by_column() != (order := self.actions.paths_by_column()):
            raise UsageError(
                f"The policy gives {', '.join(map(path_name, order))}, but the environment has "
                "those in another order. Declare them so, as a list of pairs. Or train offline "
                "with that environment as env_name."
            )
        if self.labels() != env.labels():
            raise UsageError(
                "The policy learned from a log whose categories have other labels. Give it data "
                "with the same columns and labels."
            )
        ours, theirs = self.observation_space, env.observation_space
        if [*dict(leaves(ordered_like(theirs, ours)))] != [*dict(leaves(theirs))]:
            raise UsageError(
                f"The policy takes {ours}, but the environment has its keys in another order: "
                f"{theirs}. Declare them in the policy's order, as a list of pairs."
            )

    def for_env(self, observations: spaces.Space, actions: spaces.Space) -> "Pipeline":
        """Fits a policy's pipeline, whose log may have been flat or narrow, to an environment."""
        if self.labels() != ({}, action_labels(actions)):
            raise UsageError(
                "The policy learned from a log with categories in text, and nothing says which of "
                "an environment's numbers stands for which label. Estimate it with --dataset."
            )
        env = Pipeline(observations, actions, self.config, self.time_limit)
        if env.spec.numbers != self.spec.numbers or not self.actions.stays_within(actions):
            self.check_matches(env)
        observations = ordered_like(observations, self.observation_space)
        settings = self.config, self.time_limit, None, self.masks_in_info
        fitted = Pipeline(observations, self.action_space, *settings)
        fitted.controller = self.controller
        return fitted

    def with_table(self, table: Table) -> "Pipeline":
        """Returns the same pipeline for a table with these columns."""
        spaces_ = self.observation_space, self.action_space
        return Pipeline(*spaces_, self.config, self.time_limit, table, self.masks_in_info)

    def describe(self) -> dict[str, Any]:
        """Describes the pipeline in plain data, for a saved policy."""
        return {name: getattr(self.config, name) for name in _SETTINGS} | {
            "observation_space": describe_space(self.observation_space),
            "action_space": describe_space(self.action_space),
            "time_feature_limit": self.time_limit if self.config.time_feature else None,
            "masks_in_info": self.masks_in_info,
            "table": self.table and self.table.describe(),
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> Self:
        """Makes the pipeline that `describe` has described. It lacks any newer stage."""
        return cls(
            rebuild_space(description["observation_space"]),
            rebuild_space(description["action_space"]),
            PipelineConfig(
                **{name: description[name] for name in _SETTINGS if name in description}
            ),
            description["time_feature_limit"],
            description["table"] and Table.rebuild(description["table"]),
            description["masks_in_info"],
        )

    def _features(self) -> Features:
        """Describes what the stages so far give."""
        described = [stage.features for stage in self.stages if stage.features]
        return described[-1] if described else self.layout.features

    def _make_spec(self, features: Features, actions: ActionSpec) -> Spec:
        size = features.size + actions.mask_size
        fields: dict[str, Field] = {}
        for key, field in features.fields.items():
            fields.setdefault(key if isinstance(key, str) else path_name(key), field)
        if actions.branches:
            fields.setdefault(MASK, Field((actions.mask_size,), (slice(features.size, size),)))
        players = self._players(features)
        return Spec(size, actions, features.images, features.one_hot, players, fields=fields)

    def _players(self, features: Features) -> tuple[Player, ...]:
        """A task is a team's where observations and actions are Dicts with the same keys."""
        seen: Any = self.observation_space
        done: Any = self.action_space
        if not (_is_team(done) and isinstance(seen, spaces.Dict) and list(seen) == list(done)):
            return ()
        if self.config.controller:  # which acts for all of them
            return ()
        if self.history:
            raise UsageError("A team's players can have no history. Use num_stack_frames.")
        players, mask_start = [], features.size
        for name in seen:
            spec = Pipeline(seen[name], done[name], self.config, self.time_limit).spec
            fields = [x for k, x in features.fields.items() if isinstance(k, str) or k[0] == name]
            spans = [span for field in fields for span in field.spans]
            spans.append(slice(mask_start, mask_start + spec.action_size))
            mask_start += spec.action_size
            players.append(Player(spec, tuple(sorted(np.r_[tuple(spans)].tolist()))))
        return tuple(players)


def _is_team(actions: spaces.Space) -> bool:
    return isinstance(actions, spaces.Dict) and all(
        type(part) is spaces.Discrete for part in actions.values()
    )
