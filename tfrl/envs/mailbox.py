"""The stand-ins for an environment, where a plant owns the loop and calls tfrl."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from tfrl.envs.batch import Episode
from tfrl.envs.resume import ResumableRunner


class Mailbox(gymnasium.Env):
    """Gives what was put into it, so a plant's readings pass all the checks of an environment's.

    Attributes:
        content: What the next `reset` or `step` returns.
    """

    content: Any

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, **arguments: Any) -> Any:
        return self.content

    def step(self, action: Any) -> Any:
        return self.content


class FedRunner(ResumableRunner):
    """Only counts the steps that a loop is fed. A plant's open episode cannot be replayed."""

    def reset(self, seeds: Sequence[int | None], which: np.ndarray | None = None) -> None:
        assert self.pipeline
        spec = self.pipeline.spec
        self.observation = np.ones((1, spec.observation_size), spec.stored_dtype)

    def count(self, began: np.ndarray, episodes: list[Episode]) -> None:
        """Notes a step, which `began` an episode or not, and has ended any `episodes`."""
        self.steps = self.clock = self.steps + 1
        self.began, self.episodes = began, episodes

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps}

    def restore(self, state: dict[str, Any], replay: bool = True) -> np.ndarray:
        self.steps = self.clock = state["steps"]
        return np.ones(1, bool)
