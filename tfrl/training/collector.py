"""Stepping environments into transitions, and finding the same place again after a restart."""

import dataclasses
import logging
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tfrl.config import option
from tfrl.envs.vector import derive_seeds
from tfrl.errors import NumericalError, UsageError
from tfrl.types import Decision, Transition
from tfrl.wrappers.episodes import LONGEST_REPLAY, Episode


@dataclasses.dataclass(frozen=True, kw_only=True)
class CollectorConfig:
    """Collection"""

    num_envs: int = option(1, "Training environments that step together.", at_least=1, at_most=4096)
    subprocess_envs: bool = option(
        False, "Give each training environment a process.", affects_learning=False
    )
    eval_in_training_env: bool = option(
        False,
        "Make no environment for evaluation; borrow those that train.",
        affects_learning=False,
    )
    replay_open_episode: bool = option(
        True,
        "To go on inside an episode, repeat its actions. Switch off for real hardware.",
        affects_learning=False,
    )

    def __post_init__(self) -> None:
        if self.eval_in_training_env and self.subprocess_envs:
            raise UsageError("eval_in_training_env cannot borrow from subprocess_envs: drop one.")


class Collector:
    """Steps a vector of `RecordedEpisodes` environments with the decisions that it is given.

    Attributes:
        steps: Transitions so far, over all environments.
        observation: What to act on next, shape [num_envs, observation_size].
        policy_state: The last decision's state, zeroed where an episode has begun since.
        starting: Which observations are an episode's first.
    """

    observation: np.ndarray

    def __init__(
        self, envs: SyncVectorEnv | AsyncVectorEnv, seed: int, state_size: int, replay: bool
    ) -> None:
        self.num_envs = envs.num_envs
        self.steps = 0
        self._envs = envs
        self._seed = seed
        self._replay = replay
        self._explained: set[str] = set()
        self.policy_state = np.zeros((self.num_envs, state_size), np.float32)
        self.starting = np.ones(self.num_envs, bool)
        self._begin(self.starting, seed=derive_seeds(seed, self.num_envs))

    def step(self, decision: Decision) -> tuple[Transition, list[Episode]]:
        """One transition of each environment, and the episodes that ended with it."""
        self.steps += self.num_envs
        self._check_finite("The agent gave an action", decision.action)
        next_observation, reward, terminated, truncated, _ = self._envs.step(decision.action)
        reward = reward.astype(np.float32)
        self._check_finite("The environment gave an observation", next_observation)
        self._check_finite("The environment gave a reward", reward)
        ended = terminated | truncated
        transition = Transition(
            self.observation,
            decision.action,
            reward,
            next_observation,
            terminated,
            ended,
            dict(decision.extras),
        )
        self.observation, self.policy_state, self.starting = next_observation, decision.state, ended
        if not ended.any():
            return transition, []
        episodes = [e for e, over in zip(self._envs.call("episode"), ended, strict=True) if over]
        self._begin(ended)
        return transition, episodes

    def state(self) -> dict[str, Any]:
        """What `restore` needs."""
        return {
            "steps": self.steps,
            "observation": self.observation,
            "policy_state": self.policy_state,
            "starting": self.starting,
            "recordings": self._envs.call("recording"),
        }

    def restore(self, state: dict[str, Any]) -> np.ndarray:
        """Returns to a state. Tells which environments could not, and began a new episode."""
        self.steps, self.observation = state["steps"], state["observation"]
        self.policy_state, self.starting = state["policy_state"], state["starting"]
        lost = np.zeros(self.num_envs, bool)
        for index, recording in enumerate(state["recordings"]):
            if reason := self._replay_one(index, recording):
                lost[index] = True
                self._explain_once(reason)
        if lost.any():
            # New seeds, or each restart would repeat the run's first episodes.
            seeds = np.random.SeedSequence([self._seed, self.steps]).generate_state(self.num_envs)
            self.starting = self.starting | lost
            self._begin(lost, seed=(seeds >> 1).tolist())
        return lost

    def _replay_one(self, index: int, recording: dict[str, Any] | None) -> str | None:
        """Replays one environment's open episode, or gives the reason why that fails."""
        if not self._replay:
            return "replay_open_episode is off"
        if recording is None:
            return f"it is longer than {LONGEST_REPLAY:,} steps"
        only = np.arange(self.num_envs) == index
        observation, _ = self._envs.reset(options={"reset_mask": only, "replay": recording})
        if not np.array_equal(observation[index], self.observation[index]):
            return "the environment did not replay it the same"
        return None

    def _explain_once(self, reason: str) -> None:
        if reason not in self._explained:
            self._explained.add(reason)
            logging.getLogger(__name__).warning(
                f"Cannot go on inside the open episode, as {reason}. A new episode begins, so "
                "this run will differ from an unbroken one."
            )

    def _begin(self, which: np.ndarray, seed: list[Any] | None = None) -> None:
        self.observation, _ = self._envs.reset(seed=seed, options={"reset_mask": which})
        self._check_finite("The environment's reset gave an observation", self.observation)
        self.policy_state = np.where(which[:, None], np.float32(0), self.policy_state)

    def _check_finite(self, source: str, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            raise NumericalError(f"{source} that is NaN or infinite.")
