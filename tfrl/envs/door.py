"""The evaluation environment for D4RL's door (Rajeswaran et al. 2018, arXiv:1709.10087)."""

from typing import Any

import gymnasium
import numpy as np

from tfrl.errors import needs_extra

_HINGE, _PALM_TO_HANDLE = 28, slice(35, 38)
_BONUSES = {0.2: 2, 1.0: 8, 1.35: 10}  # by the hinge's angle


class Door(gymnasium.Wrapper):
    """Gymnasium-Robotics' hand with the files' reward, as its 1.4 pays for keeping away."""

    def __init__(self, **kwargs: Any) -> None:
        with needs_extra("robotics", "Evaluating D4RL's door"):
            from gymnasium_robotics.envs.adroit_hand import AdroitHandDoorEnv
        super().__init__(AdroitHandDoorEnv(**kwargs))

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, info = self.env.step(action)
        angle, speeds = observation[_HINGE], self.get_wrapper_attr("data").qvel
        cost = 0.1 * np.linalg.norm(observation[_PALM_TO_HANDLE]) + 0.1 * (angle - 1.57) ** 2
        bonus = sum(paid for least, paid in _BONUSES.items() if angle > least)
        return observation, bonus - cost - 1e-5 * speeds @ speeds, terminated, truncated, info
