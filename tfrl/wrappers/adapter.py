"""Translation between an environment's spaces and the flat vectors that agents use.

Training and a saved policy must translate alike, and the policy has no environment to wrap. So
this is a plain object that both use, rather than a stack of Gymnasium's wrappers.
"""

import collections
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.errors import UsageError
from tfrl.types import Spec
from tfrl.wrappers.spaces import describe_space, rebuild_space

# Bounds beyond this, such as the largest float32, are a way of saying "no bound".
_LARGEST_BOUND = 1e15


class Adapter:
    """The translation for one pair of spaces."""

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        num_stack_frames: int = 1,
        time_feature_limit: int | None = None,
    ) -> None:
        """With `time_feature_limit`, observations end with the share of that many steps used."""
        describe_space(observation_space)  # refuses what a saved policy could not hold
        self.observation_space = observation_space
        self.action_space = action_space
        self.num_stack_frames = num_stack_frames
        self.time_feature_limit = time_feature_limit
        self.frame_size = spaces.flatdim(observation_space)
        size = self.frame_size * num_stack_frames + (time_feature_limit is not None)
        if isinstance(action_space, spaces.Discrete):
            self.spec = Spec(size, int(action_space.n), "discrete")
        elif isinstance(action_space, spaces.Box) and action_space.dtype.kind == "f":
            self._low = action_space.low.ravel().astype(np.float64)
            self._high = action_space.high.ravel().astype(np.float64)
            bounded = np.maximum(abs(self._low), abs(self._high)) < _LARGEST_BOUND
            low, high = np.where(bounded, self._low, -1), np.where(bounded, self._high, 1)
            self._centre, self._radius = (high + low) / 2, (high - low) / 2
            self.spec = Spec(size, bounded.size, "bounded" if bounded.all() else "unbounded")
        else:
            raise UsageError(
                f"No agent takes the action space {action_space}. Wrap the environment so that "
                "its actions are a Box of floats."
            )

    def env_action(self, action: np.ndarray) -> Any:
        """An agent's action as the environment's own: [-1, 1] spans the bounds, which it keeps."""
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return int(space.start) + int(action)
        scaled = (self._centre + self._radius * action).clip(self._low, self._high)
        return scaled.astype(space.dtype).reshape(space.shape)

    def agent_actions(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `env_action`, for rows of flat actions. Clips those out of bounds."""
        if isinstance(self.action_space, spaces.Discrete):
            return (actions - self.action_space.start).astype(np.int32)
        offsets = actions.clip(self._low, self._high) - self._centre
        return (offsets / np.where(self._radius > 0, self._radius, 1)).astype(np.float32)

    def newest_frame(self, observation: np.ndarray) -> np.ndarray:
        """The environment's last flat observation, out of an agent's."""
        return observation[: self.frame_size * self.num_stack_frames][-self.frame_size :]

    def check_matches(self, env: Self) -> None:
        """Refuses an environment that a policy trained on these spaces cannot play."""
        if (env.spec, env.action_space) != (self.spec, self.action_space):
            raise UsageError(
                f"The policy takes {self.observation_space} and gives {self.action_space}, but "
                f"the environment has {env.observation_space} and {env.action_space}. Check the "
                "environment's arguments. Offline, declare the bounds: action_low, action_high."
            )

    def describe(self) -> dict[str, Any]:
        """The adapter as plain data."""
        return {
            "observation_space": describe_space(self.observation_space),
            "action_space": describe_space(self.action_space),
            "num_stack_frames": self.num_stack_frames,
            "time_feature_limit": self.time_feature_limit,
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> Self:
        """The inverse of `describe`."""
        return cls(
            rebuild_space(description["observation_space"]),
            rebuild_space(description["action_space"]),
            description["num_stack_frames"],
            description["time_feature_limit"],
        )


class ObservationEncoder:
    """Turns one episode's observations, in order, into an agent's: flattened, stacked, timed."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._frames: collections.deque[np.ndarray] = collections.deque(
            maxlen=adapter.num_stack_frames
        )
        self._steps = 0

    def __call__(self, observation: Any) -> np.ndarray:
        """A new float32 vector. The episode's first observation fills the whole stack."""
        adapter = self._adapter
        frame = self._flatten(observation)
        self._frames.extend([frame] if self._frames else [frame] * adapter.num_stack_frames)
        parts = list(self._frames)
        if adapter.time_feature_limit is not None:
            parts.append(np.array([self._steps / adapter.time_feature_limit], np.float32))
        self._steps += 1
        return np.concatenate(parts)

    def _flatten(self, observation: Any) -> np.ndarray:
        space = self._adapter.observation_space
        try:
            frame = np.array(spaces.flatten(space, observation), np.float32)
            return frame.reshape(self._adapter.frame_size)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise UsageError(f"Expected one observation of the space {space}: {error}") from error


class Adapted(gymnasium.Wrapper):
    """An environment with an agent's observations and actions."""

    def __init__(self, env: gymnasium.Env, adapter: Adapter) -> None:
        super().__init__(env)
        self.adapter = adapter
        self._actions = adapter
        self._encode = ObservationEncoder(adapter)
        spec = adapter.spec
        self.observation_space = spaces.Box(-np.inf, np.inf, (spec.observation_size,))
        if spec.action_kind == "discrete":
            self.action_space = spaces.Discrete(spec.action_size)
        else:
            self.action_space = spaces.Box(-1, 1, (spec.action_size,))

    def play(self, policy: Adapter) -> None:
        """Acts through a saved policy's adapter, whose bounds a log may have made narrower."""
        ours, theirs = self.adapter.action_space, policy.action_space
        if isinstance(theirs, spaces.Discrete):
            extremes = [theirs.start, theirs.start + theirs.n - 1]
        else:
            extremes = [policy.env_action(np.full(policy.spec.action_size, s)) for s in (-1, 1)]
        same_input = policy.spec.observation_size == self.adapter.spec.observation_size
        if not (same_input and type(ours) is type(theirs) and all(map(ours.contains, extremes))):
            policy.check_matches(self.adapter)
        self._actions = policy

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._encode = ObservationEncoder(self.adapter)
        return self._encode(observation), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(
            self._actions.env_action(action)
        )
        reward = float(np.asarray(reward).item())  # many environments give an array of one
        return self._encode(observation), reward, bool(terminated), bool(truncated), info
