"""Finding the same place in an episode again, after a restart."""

import logging
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import iterate

from tfrl.training.collector import Collector
from tfrl.wrappers.episodes import LONGEST_REPLAY


class ResumableCollector(Collector):
    """A collector whose state is what its environments were told since their last reset."""

    _explained: frozenset[str] = frozenset()

    def state(self) -> dict[str, Any]:
        """What `restore` needs, as nests of JSON values and arrays."""
        return {
            "steps": self.steps,
            "observation": self.observation,
            "starting": self.starting,
            "recordings": self.envs.call("recording"),
        }

    def restore(self, state: dict[str, Any], replay: bool = True) -> np.ndarray:
        """Returns to a state by replaying the open episodes. Tells which began anew instead."""
        self.steps, self.observation = state["steps"], state["observation"]
        self.starting = state["starting"]
        lost = np.zeros(self.num_envs, bool)
        for index, recording in enumerate(state["recordings"]):
            if reason := self._replay(index, recording) if replay else "replay_open_episode is off":
                lost[index] = True
                self._explain_once(reason)
        if lost.any():
            # New seeds, or each restart would repeat the run's first episodes.
            seeds = np.random.SeedSequence([self._seed, self.steps]).generate_state(self.num_envs)
            self.starting = self.starting | lost
            self._begin(lost, (seeds >> 1).tolist())
        return lost

    def _replay(self, index: int, recording: dict[str, Any] | None) -> str | None:
        """Replays one environment's open episode, or gives the reason why that fails."""
        if recording is None:
            return f"it is longer than {LONGEST_REPLAY:,} steps"
        only = np.arange(self.num_envs) == index
        observation, info = self.envs.reset(options={"reset_mask": only, "replay": recording})
        now, then = (
            list(iterate(self.envs.observation_space, rows))[index]
            for rows in (observation, self.observation)
        )
        same = info["replayed"][index] and data_equivalence(now, then, exact=True)
        return None if same else "the environment did not replay it the same"

    def _explain_once(self, reason: str) -> None:
        if reason not in self._explained:
            self._explained |= {reason}
            logging.getLogger(__name__).warning(
                f"Cannot go on inside the open episode, as {reason}. A new episode begins, so "
                "this run will differ from an unbroken one."
            )
