"""Translation between an environment's spaces and the flat vectors that agents use.

Training and a saved policy must translate alike, and the policy has no environment to wrap. So
this is a plain object that both use, rather than a stack of Gymnasium's wrappers.
"""

import collections
import itertools
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.types import Array, Field, Player, Spec
from tfrl.wrappers.actions import action_coder
from tfrl.wrappers.frames import FrameLayout, leaves
from tfrl.wrappers.interface import read_outcome
from tfrl.wrappers.masks import MASK, MaskInInfo, mask_paths, observes_mask
from tfrl.wrappers.observations import Misfit, flatten, moment
from tfrl.wrappers.rows import Table
from tfrl.wrappers.spaces import check_sizes, describe_space, ordered_like, rebuild_space


class Adapter:
    """The translation for one pair of spaces."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        num_stack_frames: int = 1,
        time_feature_limit: int | None = None,
        action_bins: int | None = None,
        masks_in_info: bool = False,
        table: Table | None = None,
        detect_masks: bool = True,
    ) -> None:
        """With `time_feature_limit`, observations also hold the share of that many steps used.

        `masks_in_info` is set once the environment or the log has given one. `table` is that of
        the log that a policy learned from. Without `detect_masks`, only an "action_mask" is a
        mask, and an environment may give one that allows nothing or that has no use.
        """
        self.masks_in_info, self.table, self.detect_masks = masks_in_info, table, detect_masks
        check_sizes(observation_space, action_space, num_stack_frames)
        describe_space(observation_space)  # refuses what a saved policy could not hold
        self.observation_space = observation_space
        self.action_space = action_space
        self.num_stack_frames = stack = num_stack_frames
        self.time_feature_limit = time_feature_limit
        self.action_bins = action_bins
        self.actions = actions = action_coder(action_space, action_bins)
        paths = mask_paths(observation_space, action_space) if detect_masks else []
        self.layout = layout = FrameLayout(observation_space, bool(actions.choices), paths)
        self._observes_mask = observes_mask(observation_space, action_space)
        self.frame_size, self.near_images = layout.size, layout.near_images

        seen = layout.size - layout.hidden
        timed = time_feature_limit is not None
        self.spec = Spec(
            seen * stack + timed + sum(actions.choices),
            actions.size,
            actions.kind,
            actions.choices,
            tuple((height, width, channels * stack) for height, width, channels in layout.images),
            () if timed else layout.choices * stack,
            actions.parameter_bounds,
            self._players(),
            fields=self._fields(),
        )
        self.dtype = self.spec.stored_dtype
        if layout.mask is not None:
            self.read_mask(layout.mask)

    def assemble(self, frames: Sequence[np.ndarray], steps: Array, mask: Array = None) -> Array:
        """An agent's observation, or a batch of them, with pixels still from 0 to 255.

        Args:
            frames: The stack, oldest first, each of shape [..., frame_size].
            steps: The episode's steps so far, shape [...].
            mask: The legal options. By default those that the newest frame names, or else all.
        """
        layout, batch = self.layout, frames[0].shape[:-1]
        parts = [frame[..., layout.others] for frame in frames]
        if layout.images:
            pixels = np.stack([frame[..., layout.pixels] for frame in frames], axis=-1)
            parts.insert(0, pixels.reshape(*batch, -1))
        if self.time_feature_limit is not None:
            parts.append(np.divide(steps, self.time_feature_limit)[..., None])
        if mask is not None:
            parts.append(mask)
        elif layout.mask is not None:
            parts.append(frames[-1][..., layout.mask] != 0)
        elif self.actions.choices:
            parts.append(np.ones((*batch, self.actions.size), bool))
        return np.concatenate(parts, axis=-1, dtype=self.dtype, casting="unsafe")

    def newest_observation(self, observation: np.ndarray) -> Any:
        """The environment's own observation, from one that `assemble` made."""
        layout, numbers, stack = self.layout, self.spec.numbers, self.num_stack_frames
        frame = np.zeros(layout.size)
        frame[layout.pixels] = observation[stack - 1 : numbers.start : stack]
        end = numbers.stop - (self.time_feature_limit is not None)
        frame[layout.others] = observation[end - (end - numbers.start) // stack : end]
        if layout.hidden:
            frame[layout.mask] = observation[numbers.stop :]
        return spaces.unflatten(self.observation_space, frame)

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest value of each of the spec's `numbers`."""
        flat: Any = spaces.flatten_space(self.observation_space)
        low, high = (
            self.assemble([frame] * self.num_stack_frames, steps)[self.spec.numbers]
            for frame, steps in [(flat.low, 0), (flat.high, self.time_feature_limit)]
        )
        return low.astype(np.float64), high.astype(np.float64)

    def _fields(self) -> dict[str, Field]:
        """Where `assemble` puts each part."""
        layout, stack = self.layout, self.num_stack_frames
        fields, start = {}, 0
        for name, (height, width, channels) in zip(layout.image_names, layout.images, strict=True):
            shape: tuple[int, ...] = height, width, channels * stack
            fields[name] = Field(shape, (slice(start, start + math.prod(shape)),))
            start += math.prod(shape)
        frame = sum(math.prod(shape) for _, shape in layout.shapes)
        for name, shape in layout.shapes:
            firsts = [start + age * frame for age in range(stack)]
            spans = tuple(slice(first, first + math.prod(shape)) for first in firsts)
            fields[name] = Field((stack, *shape) if stack > 1 else shape, spans)
            start += math.prod(shape)
        start += (stack - 1) * frame
        timed = self.time_feature_limit is not None
        for name, size in ("time", int(timed)), (MASK, sum(self.actions.choices)):
            if size:
                fields.setdefault(name, Field((size,), (slice(start, start + size),)))
            start += size
        return fields

    def _players(self) -> tuple[Player, ...]:
        """A task is a team's where observations and actions are Dicts with the same keys."""
        seen, done, stack = self.observation_space, self.action_space, self.num_stack_frames
        if not (isinstance(seen, spaces.Dict) and isinstance(done, spaces.Dict)):
            return ()
        if list(seen) != list(done):
            return ()
        own = [Adapter(seen[name], done[name], stack, self.time_feature_limit) for name in seen]
        numbers, everyone = np.arange(len(own)), -1
        of_frame = numbers.repeat([each.frame_size for each in own])
        owners = np.r_[
            of_frame[self.layout.pixels].repeat(stack),
            np.tile(of_frame[self.layout.others], stack),
            [everyone] * (self.time_feature_limit is not None),
            numbers.repeat(self.actions.choices),
        ]
        return tuple(
            Player(each.spec, tuple(np.flatnonzero(np.isin(owners, [index, everyone])).tolist()))
            for index, each in enumerate(own)
        )

    def read_mask(self, mask: Any) -> np.ndarray:
        """Booleans from one entry for each option, flat or in a part for each choice."""
        mask = self.table.mask(mask) if self.table else mask
        mask = list(mask.values()) if isinstance(mask, dict) else mask
        parts = mask if isinstance(mask, tuple | list) and len(mask) else [mask]
        flat = np.hstack([*map(np.ravel, parts)]) if np.ndim(parts[0]) else np.ravel(mask)
        if flat.shape != (self.actions.size,) or not self.actions.choices:
            raise UsageError(
                f"An {MASK} needs one entry for each option of Discrete or MultiDiscrete actions, "
                f"but this has {flat.size} for {self.action_space}."
            )
        if flat.dtype.kind not in "biu" and not all(_is_finite(each) for each in flat.tolist()):
            raise UsageError(
                f"An {MASK} holds a NaN, an infinity or something that is no number. Give 1 for "
                "each legal action, and else 0."
            )
        return flat != 0

    @property
    def has_masks(self) -> bool:
        """Whether there have been masks, in the observations or beside them."""
        return self.masks_in_info or self.layout.mask is not None

    @property
    def needs_mask(self) -> bool:
        """Whether training had masks that the observations do not hold."""
        return self.masks_in_info and not self.layout.hidden

    def lacks_legal_action(self, observations: np.ndarray) -> np.ndarray:
        """For an agent's observations, whether the mask leaves one of the choices no action.

        In a team some players may have none, as when they have left the game.
        """
        starts = [0, *itertools.accumulate(self.actions.choices[:-1])]
        legal = np.maximum.reduceat(observations[..., self.spec.numbers.stop :], starts, axis=-1)
        combine = np.any if isinstance(self.action_space, spaces.Dict) else np.all
        return ~combine(legal, axis=-1)

    def check_masks(self, observations: np.ndarray, info: Mapping[str, Any], final: Any) -> None:
        """Refuses an environment's masks that mean nothing. `final` marks an episode's end."""
        if not self.detect_masks:
            return
        if not self.actions.choices:
            if info.get(MASK) is not None or self._observes_mask:
                raise UsageError(
                    f"The environment gives an action mask, but its actions, {self.action_space}, "
                    "are not discrete. Remove the mask, or ignore it with --nodetect_masks."
                )
        elif self.has_masks and (self.lacks_legal_action(observations) > final).any():
            raise UsageError(
                "The environment's action mask allows no action, though the episode has not "
                "ended. End the episode there, or allow an action that does nothing. If its "
                'entry "mask" is not about actions, add --nodetect_masks.'
            )

    def check_matches(self, env: Self) -> None:
        """Refuses an environment that a policy trained on these spaces cannot play."""
        if (env.spec, env.action_space) != (self.spec, self.action_space):
            raise UsageError(
                f"The policy takes {self.observation_space} and gives {self.action_space}, but "
                f"the environment has {env.observation_space} and {env.action_space}. Check the "
                "environment's arguments. Offline, declare the bounds: action_low, action_high."
            )
        if (self.table.labels() if self.table else {}) != (env.table.labels() if env.table else {}):
            raise UsageError(
                "The policy learned from a log whose categories have other labels. Give it data "
                "with the same columns and labels."
            )
        ours, theirs = self.observation_space, env.observation_space
        if _keys(ordered_like(theirs, ours)) != _keys(theirs):
            raise UsageError(
                f"The policy takes {ours}, but the environment has its keys in another order: "
                f"{theirs}. Declare them in the policy's order, as a list of pairs."
            )

    def describe(self) -> dict[str, Any]:
        """The adapter as plain data."""
        return {
            "observation_space": describe_space(self.observation_space),
            "action_space": describe_space(self.action_space),
            "num_stack_frames": self.num_stack_frames,
            "time_feature_limit": self.time_feature_limit,
            "action_bins": self.action_bins,
            "masks_in_info": self.masks_in_info,
            "table": self.table and self.table.describe(),
            "detect_masks": self.detect_masks,
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> Self:
        """The inverse of `describe`."""
        keys = "observation_space", "action_space"
        rebuilt: dict[str, Any] = {key: rebuild_space(description[key]) for key in keys}
        rebuilt["table"] = (table := description.get("table")) and Table.rebuild(table)
        rebuilt["detect_masks"] = description.get("detect_masks", False)  # as older runs trained
        return cls(**description | rebuilt)


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real | np.bool_) and math.isfinite(value)


def _keys(space: spaces.Space) -> list[tuple]:
    return [path for path, _ in leaves(space)]


class ObservationEncoder:
    """Turns one episode's observations, in order, into an agent's.

    Attributes:
        frames: The stack so far, oldest first.
        steps: The episode's steps up to the newest frame.
    """

    def __init__(self, adapter: Adapter, for_policy: bool = False) -> None:
        """`for_policy` refuses NaN and infinity too. Training finds those in whole batches."""
        self._adapter, self._for_policy = adapter, for_policy
        self.frames: collections.deque[np.ndarray] = collections.deque(
            maxlen=adapter.num_stack_frames
        )
        self.steps = -1

    def __call__(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        """A new vector. The episode's first observation fills the whole stack."""
        adapter = self._adapter
        if adapter.table and hasattr(observation, "items"):
            action_mask = adapter.table.mask_in(observation) if action_mask is None else action_mask
            observation = adapter.table.encode(
                observation, self.frames[-1] if self.frames else None
            )
        mask = None if action_mask is None else adapter.read_mask(action_mask)
        frame = self._flatten(observation)
        self.frames.extend([frame] if self.frames else [frame] * adapter.num_stack_frames)
        self.steps += 1
        return adapter.assemble(self.frames, self.steps, mask)

    def copy(self) -> "ObservationEncoder":
        """One that goes on from here, and leaves this one as it is."""
        other = ObservationEncoder(self._adapter, self._for_policy)
        other.frames, other.steps = self.frames.copy(), self.steps
        return other

    def _flatten(self, observation: Any) -> np.ndarray:
        space = self._adapter.observation_space
        try:
            return flatten(space, observation, self._adapter.dtype, finite=self._for_policy)
        except Misfit as misfit:
            if not self._for_policy:
                raise misfit.from_environment(self.steps + 1) from None
            raise UsageError(
                f"The policy's {misfit}, {moment(self.steps + 1)}. Give it one observation of the "
                f"space {space}."
            ) from None


class Adapted(gymnasium.Wrapper):
    """An environment with an agent's observations and actions."""

    def __init__(self, env: gymnasium.Env, adapter: Adapter) -> None:
        self._masked = MaskInInfo(env, adapter.detect_masks)
        super().__init__(self._masked)
        self.adapter = adapter
        self.encoder = ObservationEncoder(adapter)
        spec = adapter.spec
        low, high = (0, 255) if adapter.dtype == np.uint8 else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, (spec.observation_size,), adapter.dtype.type)
        if spec.action_kind == "discrete":
            self.action_space = spaces.Discrete(spec.action_size)
        elif spec.action_kind == "multi_discrete":
            self.action_space = spaces.MultiDiscrete(list(spec.action_choices))
        else:
            self.action_space = spaces.Box(-np.inf, np.inf, spec.action_shape)

    def own_env(self) -> gymnasium.Env:
        """The environment with its own observations and actions."""
        return self.env

    def play(self, policy: Adapter) -> None:
        """Takes over a saved policy's adapter, whose spaces a log may have made flat or narrow."""
        if policy.table and policy.table.has_labels:
            raise UsageError(
                "The policy learned from a log with categories in text, and nothing says which of "
                "an environment's numbers stands for which label. Estimate it with --dataset."
            )
        ours, theirs = self.adapter.action_space, policy.action_space
        options = np.array(policy.spec.action_choices)
        ones = np.ones(np.prod(policy.spec.action_shape, dtype=int) - len(options))
        corners = np.stack([np.r_[0 * options, -ones], np.r_[options - 1, ones]])
        corners = corners.astype(policy.spec.action_dtype).reshape(2, *policy.spec.action_shape)
        extremes = map(policy.actions.to_env, corners)
        same_input = policy.spec.numbers == self.adapter.spec.numbers
        seen, given = policy.observation_space, self.adapter.observation_space
        if not (
            same_input and isinstance(theirs, type(ours)) and all(map(ours.contains, extremes))
        ):
            policy.check_matches(self.adapter)
        settings = policy.describe()
        settings.update(
            observation_space=ordered_like(given, seen), action_space=theirs, table=None
        )
        self.adapter, self._masked.detect_masks = Adapter(**settings), policy.detect_masks

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.encoder = ObservationEncoder(self.adapter)
        return self._encode(observation, info, final=False), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(
            self.adapter.actions.to_env(action)
        )
        outcome = read_outcome(reward, terminated, truncated, self.encoder.steps + 1)
        return self._encode(observation, info, final=any(outcome[1:])), *outcome, info

    def _encode(self, observation: Any, info: dict[str, Any], final: bool) -> np.ndarray:
        mask = info.get(MASK) if self.adapter.actions.choices else None
        self.adapter.masks_in_info |= mask is not None
        encoded = self.encoder(observation, mask)
        self.adapter.check_masks(encoded, info, final)
        return encoded
