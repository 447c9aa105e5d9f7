"""The evaluation environment for D4RL's door (Rajeswaran et al. 2018, arXiv:1709.10087)."""

import numpy as np

from tfrl.envs.adroit import Hand, Step

_HINGE, _HANDLE, _PALM_TO_HANDLE = 28, slice(32, 35), slice(35, 38)
_BONUSES = {0.2: 2, 1.0: 8, 1.35: 10}  # by the hinge's angle


class Door(Hand):
    """Opens a latched door."""

    def step(self, action: np.ndarray) -> Step:
        observation, _, terminated, truncated, info = self.env.step(action)
        angle, speeds = observation[_HINGE], self.hand.data.qvel
        cost = 0.1 * np.linalg.norm(observation[_PALM_TO_HANDLE]) + 0.1 * (angle - 1.57) ** 2
        bonus = sum(paid for least, paid in _BONUSES.items() if angle > least)
        return observation, bonus - cost - 1e-5 * speeds @ speeds, terminated, truncated, info

    def _place_goal(self, observation: np.ndarray, offset: np.ndarray) -> None:
        self.hand.model.body_pos[self.hand.door_body_id] += offset[_HANDLE]
